"""What users hold: the two records of a fit, with a short method for each answer."""
