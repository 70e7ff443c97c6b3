"""Older files, brought up to the current schema one version at a time."""

from typing import Any

import numpy as np
from scipy.special import expit

from svcr_stats.distributions.family import SplineDistribution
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
    "Errors": ("error_model", {"law": "distribution"}),
    "SplineLaw": ("error_distribution", {}),
    "Uncertainty": ("uncertainty", {}),
    "Identification": ("identification", {"blind": "null_space"}),
    "Posterior": ("posterior", {}),
}


def migrate(model: Any, version: int) -> Any:
    for step in (_from_1, _from_2, _from_3, _from_4)[version - 1 :]:
        model = step(model)
    return model


def _from_4(value: Any) -> Any:
    """Its errors have a tail of 1, which is a parameter with no variance. An AFT model has one
    scale, and takes tied times as exact. No model's misfit or other doubts are known, nor whether
    its events repeat or its covariates change.

    A covariance is already as wide as few clusters ask, so no slope has fewer degrees of freedom.
    """
    if not isinstance(value, Record):
        return value
    fields = map_leaves(value.fields, _from_4)
    match value.name:
        case "error_distribution":
            fields["tail"] = 1.0
        case "uncertainty":
            fields["covariance"] = np.pad(fields["covariance"], (0, 1))
        case "level_errors":
            fields["loadings"] = np.pad(fields["loadings"], ((0, 0), (0, 0), (0, 1)))
        case "competing_risks" if fields["covariance"] is not None:
            each = [fit.fields.get("uncertainty") for fit in value.fields["fits"]]
            known = (one.fields["covariance"] for one in each if one)
            ends = np.cumsum([len(own) for own in known if not np.isnan(own).any()], dtype=int)
            for axis in (0, 1):
                fields["covariance"] = np.insert(fields["covariance"], ends, 0, axis)
        case "covariance":
            fields["df"] = np.inf
        case "blur":
            fields["of_rates"] = 0.0, 0.0
        case "data_info":
            fields |= {"repeats": False, "changing": ()}
        case "provenance":
            fields |= {
                "states": (),
                "starts": 1,
                "istate": "",
                "clock": "auto",
                "transition": "",
                "landmarks": (),
                "fills_by_default": False,
            }
        case "error_model":
            fields["unforeseen"] = None
        case "encoding":
            fields["is_open"] = False
        case "learned_kernel":
            fields["products"] = ()
        case "kernel_expansion":
            fields["levels"] = ()
        case "posterior":
            fields |= {"unforeseen": None, "levels": ()}
        case "model":
            fields |= {"misfit": None, "doubts": (), "heterogeneity": (0.0, 0.0)}
            _add_options_of_4(*(fields[name].fields for name in ("info", "errors", "error_info")))
        case "aft_model":
            options = {"scale": None, "spread": "constant", "rounding": "none"}
            empty = dict.fromkeys(["centre", "low", "high", "coef", "reference"], np.empty(0))
            fields["options"] = Record("aft_options", options | {"dist": fields.pop("dist")})
            fields["spread"] = Record("spread", empty | {"columns": np.arange(0)})
            fields |= {"ties": "", "steps": (0.0, 0.0), "doubts": (), "unit_sd": 0.0}
            fields["heterogeneity"] = 0.0, 0.0
    return Record(value.name, fields | ({"graph": None} if value.name == "competing_risks" else {}))


def _add_options_of_4(info: dict[str, Any], errors: dict[str, Any], words: dict[str, Any]) -> None:
    """Times with a heap at 0 were rounded down, and the quantile was always the pivot's."""
    is_read = info["debias"] and words["rounding"]
    info["rounding"] = "none" if not is_read else "down" if "rounded down" in is_read else "auto"
    words["steps"] = 0.0, 0.0
    g = SplineDistribution(**errors["distribution"].fields)
    words["quantile"] = float(expit(g.value(np.array(errors["pivot"])))) if errors["pivot"] else 0.5


def _from_3(value: Any) -> Any:
    """Each record gains its new fields, with the values under which it behaves as it did."""
    if not isinstance(value, Record):
        return value
    fields = map_leaves(value.fields, _from_3)
    match value.name:
        case "term":
            function, bracket, _ = fields["name"].partition("(")
            fields["function"] = function if bracket and function in ("s", "strata") else ""
            fields["levels"] = ()  # its strata have dummies, and a spread alone
        case "encoding":
            fields["is_numbered"] = False
        case "model":
            fields |= {"groups": (), "score_tests": None, "inconstant": ()}
        case "identification":
            fields["separating"] = fields["null_space"][:, :0]
        case "aft_model":
            fields["region"] = None
        case "uncertainty":
            fields |= {"levels": (), "events": np.inf}
        case "data_info":
            fields["column_ranges"] = np.full((2, 1), np.nan)  # outside which nothing lies
        case "error_info":
            fields["spike"] = ""
        case "covariance":
            fields["stretch_sd"] = 0.0
        case "error_model":
            fields["log_rank_share"] = float(fields.pop("by_martingale"))
            fields |= {"strata": None, "blur": None, "pivot": 0.0}
        case "spread":
            is_dummy = (fields["low"] == 0) & (fields["high"] == 1)
            fields["reference"] = np.where(is_dummy, -fields["centre"], 0)
        case "learned_kernel":
            fields["factors"] = ()
    return Record(value.name, fields)


def _from_2(model: Record) -> Record:
    """Version 2 knows no late entry and no competing risks, and keeps no likelihood."""
    model.fields["diagnostics"].fields |= {"loglik": np.nan, "parameters": np.nan}
    model.fields["errors"].fields["by_martingale"] = False
    data = model.fields["info"].fields["data"].fields
    data |= {"late": 0.0, "first_entry": -np.inf}
    data["provenance"].fields |= {"in_pieces": False, "cause": ""}
    return model


def _from_1(parts: dict[str, Any]) -> Record:
    model = _renamed(Record("Model", parts))
    model.fields["design"] = _design_of_1(parts["design"])
    info, errors = model.fields["info"].fields, model.fields["errors"].fields
    info["errors_held_out"] = not info.pop("direct")
    info["trouble"] = info["trouble"].replace("error law", "error model")
    data = info["data"].fields
    weight_type = "sampling" if data.pop("sampling_weights") else ""
    provenance = data["provenance"].fields
    provenance |= {"spread_formula": "", "weight_type": weight_type, "weight_type_is_guessed": True}
    # It marks extrapolation on the upper side alone, and its limits are normal even with clusters.
    data["earliest"] = -np.inf
    model.fields["diagnostics"].fields["extrapolated_below"] = 0.0
    model.fields["design"].fields["spread"] = model.fields["smooths"] = None

    # Version 1 never bends, and its spread depends on every column or none, without limits.
    coef, centre = errors.pop("tilt"), errors.pop("centre")
    endless = np.full(len(coef), np.inf)
    spread = {"columns": np.arange(len(coef)), "low": -endless, "high": endless}
    errors |= {"spread": Record("spread", spread | {"centre": centre, "coef": coef}), "bend": None}
    how = "spread by every term" if len(coef) else "one spread"
    description = f"one flexible shape; {how}, as fitted by version 0.1"
    error_info = {"description": description, "rounding": "", "unknown": ()}
    model.fields["error_info"] = Record("error_info", error_info)
    if uncertainty := model.fields["uncertainty"]:
        uncertainty.fields |= {"df": np.inf, "surfaces": ()}
        # Its knots have a fixed place, which is a parameter with no variance.
        matrix = uncertainty.fields["covariance"]
        at = len(matrix) - len(coef) - len(errors["distribution"].fields["slopes"])
        uncertainty.fields["covariance"] = np.insert(np.insert(matrix, at, 0, 0), at, 0, 1)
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
    design["encodings"] = tuple(
        Record("encoding", encoding | {"contrast": Record("contrast", encoding["contrast"])})
        for encoding in design["encodings"]
    )
    variables = design["variables"].items()
    design["variables"] = {name: Record("variable", v | {"kind": ""}) for name, v in variables}
    design["functions"] = dict.fromkeys(design["functions"])
    return Record("formula_design", design)
