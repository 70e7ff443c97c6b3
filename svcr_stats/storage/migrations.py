"""Older files, brought up to the current schema one version at a time."""

from typing import Any

from svcr_stats.storage.tree import Record, map_leaves

# A record's name in version 1: its name in version 2, and those of its fields that changed.
_NAMES_OF_1: dict[str, tuple[str, dict[str, str]]] = {
    "Model": (
        "model",
        {"facts": "info", "function": "expansion", "tests": "covariance", "checks": "diagnostics"},
    ),
    "Term": ("term", {}),
    "Facts": ("fit_info", {}),
    "DataFacts": ("data_info", {"record": "provenance"}),
    "Record": ("provenance", {}),
    "Checks": ("diagnostics", {}),
    "Tests": ("covariance", {"covariance": "matrix"}),
    "Function": ("kernel_expansion", {}),
    "Scaling": ("scaling", {}),
    "Linear": ("linear_kernel", {}),
    "Polynomial": ("polynomial_kernel", {}),
    "Rbf": ("rbf_kernel", {}),
    "Additive": ("additive_kernel", {}),
    "Clinical": ("clinical_kernel", {}),
    "Precomputed": ("precomputed_kernel", {}),
    "Errors": ("error_model", {"law": "distribution", "tilt": "log_spread"}),
    "SplineLaw": ("spline", {}),
    "Uncertainty": ("uncertainty", {}),
    "Identification": ("identification", {"blind": "null_space"}),
    "Posterior": ("posterior", {}),
}


def migrate(model: Any, version: int) -> Any:
    for step in (_from_1,)[version - 1 :]:
        model = step(model)
    return model


def _from_1(parts: dict[str, Any]) -> Record:
    model = _renamed(Record("Model", parts))
    model.fields["design"] = _design_of_1(parts["design"])
    return model


def _renamed(value: Any) -> Any:
    if not isinstance(value, Record):
        return value
    name, changed = _NAMES_OF_1[value.name]
    fields = {changed.get(key, key): item for key, item in value.fields.items()}
    return Record(name, map_leaves(fields, _renamed))


def _design_of_1(design: dict[str, Any]) -> Record:
    """Version 1 holds a design as nested dicts."""
    if design.pop("kind") == "matrix":
        terms = tuple(Record("term", term) for term in design["terms"])
        return Record("matrix_design", design | {"terms": terms})
    records = {
        "encodings": tuple(
            Record("encoding", encoding | {"contrast": Record("contrast", encoding["contrast"])})
            for encoding in design["encodings"]
        ),
        "variables": {name: Record("variable", v) for name, v in design["variables"].items()},
        "functions": dict.fromkeys(design["functions"]),
    }
    return Record("formula_design", design | records)
