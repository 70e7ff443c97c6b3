"""The learned kernel, ``kernel="auto"``: its first blocks, the search for more, and its
features."""
