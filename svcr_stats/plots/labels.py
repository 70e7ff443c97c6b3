"""The words that the plots share."""

from svcr_stats.results.results import Results
from svcr_stats.samples.info import DataInfo
from svcr_stats.validation.observed_curves import check_own_times


def check_one_cause(fit: Results) -> None:
    if fit.data.provenance.landmarks:
        check_own_times(fit.predictive_model)
    if fit.causes:
        first = next(iter(fit.causes))
        raise ValueError(f"This plot is of one cause. Pass its fit, such as fit.causes[{first!r}].")


def captions(fit: Results) -> dict[str, str]:
    """Each column's name as a figure shows it."""
    design = fit.design
    return dict(zip(design.columns, getattr(design, "captions", design.columns), strict=True))


def response_label(data: DataInfo) -> str:
    provenance = data.provenance
    return as_text(provenance.response) + (f" ({provenance.unit})" if provenance.unit else "")


def survival_label(fit: Results) -> str:
    return "Share above" if fit.data.is_measurement else "Survival probability"


def ratio_label(fit: Results) -> str:
    """What a coefficient is shown as."""
    ratio = "Ratio" if fit.data.is_measurement else "Time ratio"
    return ratio if fit.data.log else "Coefficient"


def as_text(label: object) -> str:
    """matplotlib reads $ as mathematics, and hides a legend's entry that starts with _."""
    text = str(label).replace("$", r"\$")
    return " " + text if text.startswith("_") else text
