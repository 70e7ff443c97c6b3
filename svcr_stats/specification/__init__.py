"""What is to be fitted: options, terms and groupings; and what the data cannot identify."""
