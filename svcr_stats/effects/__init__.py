"""Standardised effects: predictions averaged over a population at each level of a variable."""
