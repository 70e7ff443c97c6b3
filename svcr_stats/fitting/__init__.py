"""From a sample and options to a fit: the two losses, Newton's rounds, folds and tuning."""
