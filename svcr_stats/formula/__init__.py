"""Formulas in R's dialect or statsmodels', read into bounds, a design matrix and one row mask."""
