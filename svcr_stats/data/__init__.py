"""From the user's tables, columns and arguments to a `Sample`."""
