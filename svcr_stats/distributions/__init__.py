"""Each subject's predicted distribution, and the delta method for any function of it."""
