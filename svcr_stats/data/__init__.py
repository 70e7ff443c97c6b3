"""From the user's columns and arrays to a `Sample`: the rows that every model is fitted to."""
