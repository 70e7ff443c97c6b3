"""What users hold: a fit's coefficients, predictions and summary."""
