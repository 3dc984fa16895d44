"""An evaluation's table of segments: each is read as a log of its own would be."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.errors import McdistError
from mcdist.estimators.totals import Totals
from mcdist.exact.answers import Exact
from mcdist.problems.source import Source
from mcdist.results.estimates import Estimate
from mcdist.results.record import strict
from mcdist.tasks.differences import differences
from mcdist.tasks.targets import Target

MOST_SEGMENTS = 10_000
SCHEMA = pa.schema(
    {"target": pa.string(), "estimator": pa.string(), "episodes": pa.int64()}
    | dict.fromkeys(("value", "stderr", "difference", "difference_stderr"), pa.float64())
    | {"withheld": pa.string(), "impossible": pa.bool_()}
)


def check_segments(source: Source) -> None:
    labels = source.column_labels["by"]
    if len(labels) > MOST_SEGMENTS:
        raise McdistError(f"by makes {len(labels):,} segments, and {MOST_SEGMENTS:,} is the most. Bin its columns.")
    for name in labels.columns.keys() & set(SCHEMA.names):
        raise McdistError(f"The table of segments has a column {name} of its own. Rename that of by.")


def segments_table(targets: dict[str, Target], reference: Target | None, totals: Totals, source: Source) -> pa.Table:
    numbers, rows = [], []
    for number, segment in sorted(totals.segments.items()):
        for row in _rows(targets, reference, segment) if segment.counts.episodes else ():
            numbers.append(number)
            rows.append(row)
    estimates = pa.Table.from_pylist(strict(rows), SCHEMA)
    labels = source.column_labels["by"].take(np.array(numbers))
    return pa.table({**labels, **dict(zip(SCHEMA.names, estimates.columns, strict=True))})


def _rows(targets: dict[str, Target], reference: Target | None, segment: Totals) -> Iterator[dict[str, Any]]:
    def within(target: Target) -> Target:
        """A table's exact variances are those of the whole."""
        return replace(target, request=segment.request, exact=Exact())

    for name, whole in targets.items():
        target = within(whole)
        gains = differences(target, within(reference), segment) if reference else {}
        for estimator, reading in target.starts(segment).items():
            own, gain = target.estimate(estimator, reading), gains.get(estimator, Estimate())
            row = (name, estimator, segment.counts.episodes, own.value, own.stderr, gain.value, gain.stderr)
            yield dict(zip(SCHEMA.names, (*row, own.withheld or gain.withheld, own.impossible), strict=True))
