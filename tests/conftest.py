import matplotlib
import pytest
from hypothesis import HealthCheck, settings
from matplotlib import pyplot

import r_bridge
from svcr_stats import datasets

matplotlib.use("Agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _closed_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def lung():
    return datasets.load_lung()


@pytest.fixture(scope="session")
def r():
    """Evaluate R code, with keywords as R variables. Without R, a test that uses this fails."""
    r_bridge.register()
    from rpy2 import robjects

    def evaluate(code, **variables):
        for name, value in variables.items():
            robjects.globalenv[name] = r_bridge.to_r(value)
        return r_bridge.from_r(robjects.r(code, invisible=False))

    evaluate("suppressMessages(library(splines)); NULL")
    return evaluate
