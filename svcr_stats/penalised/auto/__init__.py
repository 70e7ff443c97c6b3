"""The learned kernel: its first blocks, the search for more, and its features."""
