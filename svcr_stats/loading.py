"""Saved models, opened as the results that they were."""

import os
from pathlib import Path
from typing import Any

from svcr_stats.formula.evaluate import Functions
from svcr_stats.results.kinds import SVCRResults, results_of
from svcr_stats.storage import archive


def load(path: str | os.PathLike[str], *, functions: Functions | None = None) -> SVCRResults | Any:
    """Open a model written by a fit's ``save``.

    Parameters
    ----------
    functions : dict, optional
        Any functions of your own that the formula calls, since code is never saved.
    """
    return results_of(archive.read(Path(path).read_bytes(), str(path), (functions or {}).get))
