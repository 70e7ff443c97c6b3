"""From the options `transform` and `spread`, to the error models on offer."""

from dataclasses import replace

from svcr_stats.error_model.choice import ErrorForms
from svcr_stats.formula.terms import auxiliary_side
from svcr_stats.samples.sample import Design, Provenance, Term
from svcr_stats.specification.options import Options
from svcr_stats.specification.study import Study

MAX_SPREAD_COLUMNS = 50  # the likelihood's cost grows with their square, and its power falls


def read_forms(study: Study, options: Options) -> ErrorForms:
    bend, provenance = options.transform == "learned", study.data.provenance
    may_bend = options.transform == "auto" and provenance.is_time and options.debias
    spread = spread_terms(study.design, provenance, options.spread)
    # A precomputed kernel's columns are no covariates.
    searches = options.spread == "auto" and not spread and options.kernel != "precomputed"
    own = tuple(term for term in study.terms if not term.is_since)
    candidates = own if searches and len(study.columns) <= MAX_SPREAD_COLUMNS else ()
    return ErrorForms(None if may_bend else bend, spread, candidates)


def spread_terms(design: Design, provenance: Provenance, option: str) -> tuple[Term, ...]:
    """Those that the option names. Their columns are among `Rows.covariates`."""
    width, apart = len(design.columns), design.auxiliary
    own = [
        replace(term, columns=tuple(width + c for c in term.columns))
        for term in (apart.terms if apart else ())
        if not term.levels
    ]
    spread = [term for term in own if term.is_strata]  # as version 0.3 saved them
    if option == provenance.spread_formula:
        spread = own
    elif option.startswith("~"):
        spread += _find_terms(option, [*own, *(term for term in design.terms if not term.levels)])
    if (columns := sum(len(term.columns) for term in spread)) > MAX_SPREAD_COLUMNS:
        raise ValueError(
            f"The spread has {columns:,} columns, over the limit of {MAX_SPREAD_COLUMNS}. Merge "
            "levels or leave terms out; for many small groups, use strata()."
        )
    return tuple(spread)


def _find_terms(formula: str, known: list[Term]) -> list[Term]:
    """The rows have been read, so the spread can use only the columns that they have."""
    by_key = {term.variables: term for term in reversed(known)}
    side = auxiliary_side(formula, [term.name for term in known])
    named = [Term(":".join(side.variables[v].label for v in t), (), False) for t in side.terms]
    for wanted in named:
        if wanted.variables not in by_key:
            raise ValueError(
                f"spread names {wanted.name}, which is not a term of the rows as they were read: "
                f"{', '.join(term.name for term in known[:12]) or 'they have none'}. Use one of "
                "those, or give spread to the first fit, together with the data."
            )
    return [by_key[wanted.variables] for wanted in named]
