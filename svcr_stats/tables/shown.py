"""Results that show as their summary. statsmodels is slow to import, so it is only named here."""

from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from statsmodels.iolib import summary

Summary: TypeAlias = "summary.Summary"


class ShownAsSummary:
    def summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return str(self.summary().as_html())
