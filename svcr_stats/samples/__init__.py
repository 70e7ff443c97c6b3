"""The rows that every model is fitted to, and the passes over them."""
