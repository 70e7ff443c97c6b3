"""Support vector regression on censored targets."""

from svcr_stats import datasets, metrics
from svcr_stats.model import SVCR, svcr
from svcr_stats.results import SVCRResults, load
from svcr_stats.targets import Interval, Surv
