"""The file format, written out field by field, and its migrations."""
