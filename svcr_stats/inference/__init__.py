"""Standard errors, and the other records that follow from a fit."""
