"""What R asks on the way to a decision: forecasts, reasons, draws and Weibull paper."""

from dataclasses import replace

import numpy as np
import pandas as pd

from r_bridge.requests import fitted_rows, new_rows, open_fit, plain
from r_bridge.tables import Packed, pack, unpack
from svcr_stats.arrays import Floats
from svcr_stats.predictions import forecasting
from svcr_stats.validation.weibull_paper import weibull_paper


def forecast(saved: bytes, new: Packed, units: Packed, options: Packed) -> Packed:
    fit, asked = open_fit(saved).predictive_model, plain(options)
    read = forecasting.read_units(fit, new_rows(new), None, units["weights"])
    labels = pd.DataFrame(unpack(units["by"]), read.labels.index)
    sharing = {name: codes.astype(np.intp) - 1 for name, codes in units["sharing"].items()}
    whole = forecasting.Units(
        replace(read.rows, index=pd.Index(unpack(units["rows"]))),
        read.counts,
        labels,
        sharing or read.sharing,
    )
    asked["within"] = options["within"]  # whose shape says if it is each unit's own
    result = forecasting.forecast(fit, whole, **asked)
    return {"table": pack(result.table), "total": pack(result.total), "text": str(result)}


def explain(saved: bytes, new: Packed) -> Packed:
    table = open_fit(saved).explain(new_rows(new))
    return {"parts": table.to_numpy(), "terms": list(table), "constant": table.attrs["constant"]}


def simulate(saved: bytes, new: Packed, options: Packed) -> Packed:
    fit = open_fit(saved)
    draws = fit.simulate(new_rows(new), **plain(options))
    if not fit.causes:
        return {"time": draws.to_numpy()}
    codes = pd.Index(list(fit.causes)).get_indexer(draws["cause"].to_numpy().ravel())
    return {"time": draws["time"].to_numpy(), "cause": codes.reshape(len(draws), -1) + 1}


def weibull(saved: bytes, fitted: Packed, used: Floats, codes: Floats, options: Packed) -> Packed:
    """`codes` has the group of each row that R `used`, from 1."""
    rows = fitted_rows(fit := open_fit(saved), fitted)
    groups = codes[np.searchsorted(used - 1, rows.positions)] if "data" in fitted else codes
    return {
        f"{k:.0f}": weibull_paper(
            fit.predictive_model, rows.take(np.flatnonzero(groups == k)), **plain(options)
        )._asdict()
        for k in np.unique(groups[groups > 0])
    }
