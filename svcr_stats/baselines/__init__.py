"""The four methods that the paper measures SVCR against. Each takes a formula and data."""

from svcr_stats.baselines.constraints import ccsvm
from svcr_stats.baselines.preference import gppl
from svcr_stats.baselines.ranker import RankerResults
from svcr_stats.baselines.regression import best_aft, svr

__all__ = ["RankerResults", "best_aft", "ccsvm", "gppl", "svr"]
