"""Several models, scored side by side on the same held-out folds."""
