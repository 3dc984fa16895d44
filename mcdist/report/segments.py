"""The rows of the table `segments` that the summary and the picture show."""

from typing import NamedTuple

import pyarrow.compute as pc

from mcdist.estimators.intervals.gate import normal_quantile
from mcdist.report.pieces import Heading, Pieces
from mcdist.report.words import called, rounded, unit, yardstick
from mcdist.results.base import where_to_find
from mcdist.results.estimates import Estimate
from mcdist.results.tasks import Evaluation

MOST_SEGMENTS = 30
MOST_ROWS = 50  # in the summary


class Segment(NamedTuple):
    """One target within one segment, by the leading estimator."""

    name: str
    target: str
    episodes: int
    value: Estimate
    difference: Estimate


def _estimate(value: float | None, stderr: float | None, confidence: float) -> Estimate:
    if value is None or stderr is None:
        return Estimate(value)
    reach = normal_quantile(confidence) * stderr
    return Estimate(value, stderr, [value - reach, value + reach])


def largest_segments(result: Evaluation) -> list[Segment]:
    """The rows of the segments that have the most episodes, in the table's own order."""
    table = result.segments
    if result.metrics:
        table = table.filter(table["metric"].is_null())
    table = table.filter(pc.equal(table["estimator"], result.leading(result.estimates)))
    keys = table.column_names[: table.column_names.index("target")]
    rows = []
    for row in table.to_pylist():
        name = ", ".join(f"{key} {row[key]}" for key in keys)
        value = _estimate(row["value"], row["stderr"], result.confidence)
        difference = _estimate(row["difference"], row["difference_stderr"], result.confidence)
        rows.append(Segment(name, row["target"], row["episodes"], value, difference))
    sizes = {row.name: row.episodes for row in rows}
    largest = sorted(sizes, key=lambda name: -sizes[name])[:MOST_SEGMENTS]
    return [row for row in rows if row.name in largest]


def _cells(estimate: Estimate) -> list[str]:
    stderr = "withheld" if estimate.stderr is None else rounded(estimate.stderr, estimate.stderr)
    return [rounded(estimate.value, estimate.stderr), stderr]


def segment_pieces(result: Evaluation) -> Pieces:
    if "segments" not in result.tables:
        return
    yield Heading("Each segment by itself")
    headings = ["segment", "target", f"{unit(result)}s", "value", "stderr"]
    if result.compared:
        headings += [f"minus {yardstick(result)}", "stderr"]
    rows = []
    for segment in largest_segments(result)[:MOST_ROWS]:
        cells = [segment.name, called(segment.target), f"{segment.episodes:,}", *_cells(segment.value)]
        if result.compared:
            cells += ["", ""] if segment.target == result.compare_to else _cells(segment.difference)
        rows.append(cells)
    yield [headings, *rows]
    yield "The segments get no verdicts: among many, a few will stand out by chance."
    yield f"Every segment and estimator is in {where_to_find('segments')}."
