"""The error model: its likelihood, its priors and the choice of its form."""
