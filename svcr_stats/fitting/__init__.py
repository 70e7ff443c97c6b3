"""From a sample and options to a fit: the choice of solver, folds and tuning."""
