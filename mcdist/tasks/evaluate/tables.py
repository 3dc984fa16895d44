"""An evaluation's tables, but for that of values."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mcdist.core.labels import Labels
from mcdist.errors import McdistError
from mcdist.estimators.base import Slot
from mcdist.estimators.intervals.reading import Reading
from mcdist.estimators.tallies.histogram import HIGH, LOW, TOTAL, WEIGHT
from mcdist.problems.sampling import Sampling
from mcdist.results.estimates import Estimate
from mcdist.results.record import Row, strict
from mcdist.run.totals import Totals
from mcdist.tasks.estimating.differences import differences
from mcdist.tasks.estimating.metrics import metric_estimates
from mcdist.tasks.estimating.targets import Target, nullable

MOST_SEGMENTS = 10_000
SEGMENTS = pa.schema(
    {"target": pa.string(), "metric": pa.string(), "estimator": pa.string(), "episodes": pa.int64()}
    | dict.fromkeys(("value", "stderr", "difference", "difference_stderr"), pa.float64())
    | {"withheld": pa.string(), "impossible": pa.bool_()}
)


def curves_table(target: Target, totals: Totals, records: Mapping[Slot, np.ndarray]) -> pa.Table:
    """`records` are those of the run so far, at each of its marks and at its end."""
    weights, bounds, curves = target.weights(records), target.guaranteed(records, ended=False), []
    if bounds is None:
        bounds = np.full((len(weights.count), 2), np.nan)
    else:
        bounds[-1:] = target.guaranteed(totals)
    for name, slot in target.start_slots().items():
        if slot in records and not target.questions.clustered:
            reading = target.read(totals, slot, records[slot], weights)
        else:
            reading = target.start(totals, slot)  # which can be read only at the end
        last = slice(-len(reading.value), None)
        columns = {
            "estimator": pa.repeat(name, len(reading.value)),
            "episodes": weights.count[last].astype(np.int64),
            "value": nullable(reading.value),
            "stderr": nullable(reading.stderr),
            "guaranteed_low": nullable(bounds[last, 0]),
            "guaranteed_high": nullable(bounds[last, 1]),
        }
        curves.append(pa.table(columns))
    return pa.concat_tables(curves)


def returns_table(target: Target, totals: Totals) -> pa.Table:
    """A row for each bin of returns, from `low` to `high`, with their mean `value`."""
    bins = target.bins(totals)
    probability = bins[:, WEIGHT] / bins[:, WEIGHT].sum()
    value = np.clip(bins[:, TOTAL] / bins[:, WEIGHT], bins[:, LOW], bins[:, HIGH])
    columns = {"value": value, "low": bins[:, LOW], "high": bins[:, HIGH], "probability": probability}
    return pa.table({**columns, "cumulative": probability.cumsum()})


def unsupported_table(sampling: Sampling) -> pa.Table:
    """For each target, the pairs that it takes and a log lacks. Their masses sum to its `unsupported_mass`."""
    assert sampling.doubts is not None
    space, tables = sampling.source.space, []
    for name, pairs in zip(sampling.exact, sampling.doubts.never_logged, strict=False):
        if pairs is not None:
            labels = {**space.states.beside_figures(pairs.state), **space.actions.take(pairs.action)}
            columns = {"probability": pairs.probability, "rows": pairs.rows, "mass": pairs.mass}
            table = pa.table({**labels, **columns, "target": pa.repeat(name, len(pairs.mass))})
            tables.append(table.take(np.argsort(-pairs.mass, kind="stable")))
    return pa.concat_tables(tables)


def check_segments(labels: Labels) -> None:
    if len(labels) > MOST_SEGMENTS:
        raise McdistError(f"by makes {len(labels):,} segments, and {MOST_SEGMENTS:,} is the most. Bin its columns.")
    for name in labels.columns.keys() & set(SEGMENTS.names):
        raise McdistError(f"The table of segments has a column {name} of its own. Rename that of by.")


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


def segments_table(targets: dict[str, Target], reference: Target | None, totals: Totals, segments: Labels) -> pa.Table:
    """Each segment is read as a log of its own would be."""

    def within(target: Target) -> Target:
        return target.unsolved(questions=target.questions.of_segment)

    targets = {name: within(target) for name, target in targets.items()}
    reference = reference and within(reference)
    numbers, rows = [], []
    for number, segment in sorted(totals.segments.items()):
        if not segment.counts.episodes:
            continue
        compared = reference and _OfSegment(**vars(reference))
        for name, target in targets.items():
            of_value = _value_rows(_OfSegment(**vars(target)), compared, segment)
            for row in (*of_value, *_metric_rows(target, reference, segment)):
                rows.append({"target": name, "episodes": segment.counts.episodes, **row})
                numbers.append(number)
    has_metrics = any(target.questions.metrics for target in targets.values())
    estimates = pa.Table.from_pylist(strict(rows), SEGMENTS)
    if not has_metrics:
        estimates = estimates.drop_columns("metric")
    labels = segments.take(np.array(numbers))
    return pa.table({**labels, **dict(zip(estimates.column_names, estimates.columns, strict=True))})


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
