"""From the options `transform` and `spread`, to the error models on offer."""

from dataclasses import replace

from svcr_stats.error_model.choice import ErrorForms
from svcr_stats.formula.terms import auxiliary_side
from svcr_stats.samples.sample import Term
from svcr_stats.specification.options import Options
from svcr_stats.specification.study import Study

MAX_SPREAD_COLUMNS = 50  # the likelihood's cost grows with their square, and its power falls


def read_forms(study: Study, options: Options) -> ErrorForms:
    design, provenance = study.design, study.data.provenance
    bend = options.transform == "learned"
    may_bend = options.transform == "auto" and provenance.is_time and options.debias
    width, apart = len(design.columns), design.auxiliary
    own = [
        replace(term, columns=tuple(width + c for c in term.columns))
        for term in (apart.terms if apart else ())
        if not term.levels
    ]
    spread = [term for term in own if term.is_strata]  # as version 0.3 saved them
    if options.spread == provenance.spread_formula:
        spread = own
    elif options.spread.startswith("~"):
        spread += _find_terms(options.spread, [*own, *design.terms])
    if (columns := sum(len(term.columns) for term in spread)) > MAX_SPREAD_COLUMNS:
        raise ValueError(
            f"The spread has {columns:,} columns, over the limit of {MAX_SPREAD_COLUMNS}. Merge "
            "levels or leave terms out; for many small groups, use strata()."
        )
    # A precomputed kernel's columns are no covariates.
    searches = options.spread == "auto" and not spread and options.kernel != "precomputed"
    candidates = study.terms if searches and len(study.columns) <= MAX_SPREAD_COLUMNS else ()
    return ErrorForms(None if may_bend else bend, tuple(spread), candidates)


def _find_terms(formula: str, known: list[Term]) -> list[Term]:
    """The rows have been read, so the spread can use only the columns that they have."""

    def key(name: str) -> frozenset[str]:
        return frozenset("".join(name.split()).split(":"))

    by_key = {key(term.name): term for term in reversed(known)}
    side = auxiliary_side(formula, [term.name for term in known])
    names = [":".join(side.variables[v].label for v in term) for term in side.terms]
    for name in names:
        if key(name) not in by_key:
            raise ValueError(
                f"spread names {name}, which is not a term of the rows as they were read: "
                f"{', '.join(term.name for term in known[:12]) or 'they have none'}. Use one of "
                "those, or give spread to svcr() together with the data."
            )
    return [by_key[key(name)] for name in names]
