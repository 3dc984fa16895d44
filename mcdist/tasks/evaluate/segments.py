"""An evaluation's table `segments`: the estimates within each part of a log that `by` names."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mcdist.core.labels import Labels
from mcdist.errors import McdistError
from mcdist.estimators.base import Slot
from mcdist.estimators.intervals.reading import Reading
from mcdist.results.estimates import Estimate
from mcdist.results.record import Row, strict
from mcdist.run.totals import Totals
from mcdist.tasks.estimating.differences import differences
from mcdist.tasks.estimating.metrics import metric_estimates
from mcdist.tasks.estimating.targets import Target
from mcdist.tasks.evaluate.targets import Targets

MOST_SEGMENTS = 10_000
SEGMENTS = pa.schema(
    {"target": pa.string(), "metric": pa.string(), "estimator": pa.string(), "episodes": pa.int64()}
    | dict.fromkeys(("value", "stderr", "difference", "difference_stderr"), pa.float64())
    | {"withheld": pa.string(), "impossible": pa.bool_()}
)


def check_segments(labels: Labels) -> None:
    if len(labels) > MOST_SEGMENTS:
        raise McdistError(f"by makes {len(labels):,} segments, and the limit is {MOST_SEGMENTS:,}. Bin its columns.")
    for name in labels.columns.keys() & set(SEGMENTS.names):
        raise McdistError(f"The table of segments has a column {name} of its own. Rename that column of the log.")


class _OfSegment(Target):
    """A target within one segment. It reads each tally once, though values and differences all ask for it."""

    @functools.cached_property
    def _starts(self) -> dict[Slot | None, Reading]:
        return {}

    def start(self, totals: Totals, slot: Slot | None = None) -> Reading:
        if slot not in self._starts:
            self._starts[slot] = super().start(totals, slot)
        reading = self._starts[slot]
        return replace(reading, vetoes=list(reading.vetoes))  # the caller may add its own


def segments_table(targets: Targets, totals: Totals) -> pa.Table:
    """Each segment is read as a log of its own would be."""
    segments = targets.questions.sampling.segments
    assert segments is not None
    by_name = {name: _within_a_segment(target) for name, target in targets.by_name.items()}
    reference = targets.reference and _within_a_segment(targets.reference)
    numbers, rows = [], []
    for number, segment in sorted(totals.segments.items()):
        if not segment.counts.episodes:
            continue
        compared = reference and _OfSegment(**vars(reference))
        for name, target in by_name.items():
            of_value = _value_rows(_OfSegment(**vars(target)), compared, segment)
            for row in (*of_value, *_metric_rows(target, reference, segment)):
                rows.append({"target": name, "episodes": segment.counts.episodes, **row})
                numbers.append(number)
    estimates = pa.Table.from_pylist(strict(rows), SEGMENTS)
    if not targets.questions.metrics:
        estimates = estimates.drop_columns("metric")
    labels = segments.take(np.array(numbers))
    return pa.table({**labels, **dict(zip(estimates.column_names, estimates.columns, strict=True))})


def _within_a_segment(target: Target) -> Target:
    return replace(target.unsolved(), questions=target.questions.of_segment)


def _value_rows(target: Target, reference: Target | None, totals: Totals) -> Iterator[Row]:
    gains = differences(target, reference, totals) if reference else {}
    for estimator, estimate in target.estimates(totals).items():
        yield {"estimator": estimator, **_figures(estimate, gains.get(estimator))}


def _metric_rows(target: Target, reference: Target | None, totals: Totals) -> Iterator[Row]:
    for name, metric in metric_estimates(target, reference, totals).items():
        yield {"metric": name, "estimator": "weighted", **_figures(metric, metric.difference)}


def _figures(own: Estimate, gain: Estimate | None) -> Row:
    gain = gain or Estimate()
    return {
        "value": own.value,
        "stderr": own.stderr,
        "difference": gain.value,
        "difference_stderr": gain.stderr,
        "withheld": own.withheld or gain.withheld,
        "impossible": own.impossible,
    }
