"""How well a model fits and predicts: scores, residuals, observed curves and nested tests."""
