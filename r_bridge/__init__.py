"""R's data in Python, and svcr() in R. Needs R and the extra ``r``, but only when first used."""

from r_bridge.embedded import from_r, list_datasets, load_dataset, register, to_r

__all__ = ["from_r", "list_datasets", "load_dataset", "register", "to_r"]
