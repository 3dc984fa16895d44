"""The table on a sweep's page, which has a row for each job and target."""

from mcdist.report.pieces import HeadedCells, TextTable
from mcdist.report.words import called, error_of, interval, percent, rounded
from mcdist.results.record import Row


def _estimate(lead: Row, name: str, prefix: str) -> HeadedCells:
    bounds = None if lead[f"{prefix}low"] is None else [lead[f"{prefix}low"], lead[f"{prefix}high"]]
    return [(name, rounded(lead[name], error_of(bounds))), (f"interval of {name}", interval(bounds))]


def cells_of(lead: Row, metrics: list[str]) -> HeadedCells:
    """`lead` is a target's row for its leading estimator, and `metrics` are the columns of those in it."""
    cells = [("target", called(lead["target"])), *_estimate(lead, "value", "")]
    if lead.get("verdict"):
        relative = lead["relative_difference"]
        cells += _estimate(lead, "difference", "difference_")
        cells.append(("relative", "" if relative is None else percent(relative, sign="+")))
        cells.append(("verdict", lead["verdict"]))
    for column in metrics:
        cells += _estimate(lead, column, f"{column}_")
    if lead.get("failed"):
        cells.append(("check", "fails"))
    return cells


def table_of(rows: list[HeadedCells]) -> TextTable:
    """Rows may lack cells that others have. The fullest sets the order of the columns."""
    fullest_first = sorted(rows, key=len, reverse=True)
    headings = list(dict.fromkeys(heading for row in fullest_first for heading, _ in row))
    return [headings, *([cells.get(heading, "") for heading in headings] for cells in map(dict, rows))]
