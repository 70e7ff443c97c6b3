"""Run by ``make test-floors``, outside the checkout: the README's example, and a Polars frame."""

import importlib.util
import re
import sys
from pathlib import Path

import polars as pl

import svcr_stats

assert "site-packages" in svcr_stats.__file__
assert importlib.util.find_spec("pyarrow") is None

names = {}
exec(
    "\n".join(re.findall(r"^```python\n(.*?)^```", Path(sys.argv[1]).read_text(), re.S | re.M)),
    names,
)
lung = pl.DataFrame(names["lung"].to_dict("list")).with_columns(
    sex=pl.col("sex").cast(pl.String).cast(pl.Enum(["1", "2"])), status=pl.col("status") == 1
)
fit = svcr_stats.svcr("Surv(time, status) ~ age + sex", lung, subset=lung["age"] > 0)
assert abs(fit.params["sex[T.2]"] - names["fit"].params["sex"]) < 1e-6
for options in ({"kernel": "auto"}, {"debias": False}, {"spread": "~ age", "epsilon": 0.1}):
    fit.fit(**options).save("model.svcr")
    loaded = svcr_stats.load("model.svcr")
    assert len(loaded.get_prediction(lung).summary_frame()) == 228
    assert "Concordance" in loaded.summary().as_html()
    svcr_stats.plots.partial_effects(loaded, "age").figure.savefig("plot.png")
print("The README's example runs at the lowest declared versions.")
