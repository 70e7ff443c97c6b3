"""Saved models, opened as the results that they were."""

import os
from pathlib import Path
from typing import Any

from svcr_stats.classical.aft import AFTResults
from svcr_stats.formula.evaluate import Functions
from svcr_stats.results.competing import CompetingResults
from svcr_stats.results.fitted import SVCRResults
from svcr_stats.storage import archive
from svcr_stats.storage.schema import StoredAFT, StoredRisks


def load(path: str | os.PathLike[str], *, functions: Functions | None = None) -> SVCRResults | Any:
    """Open a model written by the ``save`` of `SVCRResults`, `AFTResults` or `CompetingResults`.

    Parameters
    ----------
    functions : dict, optional
        Any functions of your own that the formula calls, since code is never saved.
    """
    return restore(archive.read(Path(path).read_bytes(), str(path), (functions or {}).get))


def restore(stored: Any) -> Any:
    if isinstance(stored, StoredRisks):
        causes = dict(zip(stored.causes, map(restore, stored.fits), strict=True))
        return CompetingResults(causes, stored.data, None, stored.covariance)
    return AFTResults(stored) if isinstance(stored, StoredAFT) else SVCRResults(stored)
