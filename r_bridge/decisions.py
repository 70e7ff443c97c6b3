"""What R asks on the way to a decision: forecasts and Weibull paper."""

from dataclasses import replace

import numpy as np
import pandas as pd

from r_bridge.held import Held
from r_bridge.requests import new_rows, plain
from r_bridge.tables import Packed, pack, unpack
from svcr_stats.arrays import Floats
from svcr_stats.predictions import forecasting
from svcr_stats.predictions.units import Units, read_units
from svcr_stats.validation.weibull_paper import weibull_paper


def forecast(fit: Held, new: Packed, units: Packed, options: Packed) -> Packed:
    model, asked = fit.whole.predictive_model, plain(options)
    read = read_units(model, new_rows(new), None, units["weights"])
    labels = pd.DataFrame(unpack(units["by"]), read.labels.index)
    sharing = {name: codes.astype(np.intp) - 1 for name, codes in units["sharing"].items()}
    whole = Units(
        replace(read.rows, index=pd.Index(unpack(units["rows"]))),
        read.counts,
        labels,
        sharing or read.sharing,
    )
    asked["within"] = options["within"]  # whose shape says if it is each unit's own
    result = forecasting.forecast(model, whole, None, **asked)
    return {"table": pack(result.table), "total": pack(result.total), "text": str(result)}


def weibull(fit: Held, used: Floats, codes: Floats, options: Packed) -> Packed:
    """`codes` has the group of each row that R `used`, from 1."""
    groups = codes[np.searchsorted(used - 1, fit.places)]
    return {
        f"{k:.0f}": weibull_paper(
            fit.with_rows, fit.rows.take(np.flatnonzero(groups == k)), **plain(options)
        )._asdict()
        for k in np.unique(groups[groups > 0])
    }
