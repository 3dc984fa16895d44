"""Shows a result, when it is printed, plotted or left in a notebook's cell."""

from typing import TYPE_CHECKING

from mcdist.report import page
from mcdist.report.summary import summarise
from mcdist.report.verdict import verdict
from mcdist.results.base import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ReportPresenter:
    """The `Presenter` that every finished or loaded result is given."""

    def verdict(self, result: Result) -> str:
        return " ".join(verdict(result))

    def summary(self, result: Result) -> str:
        return summarise(result)

    def html(self, result: Result) -> str:
        from mcdist.report import pictures  # which is slow to import

        return page.for_notebook(result, pictures.encoded(result, most=1))

    def figure(self, result: Result, name: str | None) -> "Figure":
        from mcdist.report import pictures

        return pictures.figure(result, name)
