"""Tests of coefficients and terms: Wald's, the score's, and that of a constant effect."""
