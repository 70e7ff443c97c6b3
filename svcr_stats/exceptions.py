"""The package's own warning."""


class ConvergenceWarning(RuntimeWarning):
    """A fit stopped before it was certified to be at its optimum."""
