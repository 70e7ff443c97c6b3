"""Support vector regression on censored targets."""
