"""What follows from a fit: standard errors, limits, identification and diagnostics."""
