"""Which tables an evaluation has, and how the short ones are made."""

from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa

from mcdist.estimators.base import Slot
from mcdist.estimators.tallies.histogram import HIGH, LOW, TOTAL, WEIGHT
from mcdist.problems.sampling import Sampling
from mcdist.run.totals import Totals
from mcdist.store.packing import Document
from mcdist.store.spool import TableMaker
from mcdist.tasks.estimating.questions import Questions
from mcdist.tasks.estimating.targets import Target, nullable
from mcdist.tasks.evaluate.learner import EvaluationLearner
from mcdist.tasks.evaluate.segments import segments_table
from mcdist.tasks.evaluate.targets import Targets
from mcdist.tasks.evaluate.values import values_table


def names(questions: Questions) -> list[str]:
    """The tables that a run may write."""
    settings, uncertainty = questions.settings, questions.sampling.uncertainty
    wanted = {
        "curves": True,
        "values": settings.values != "start",
        "returns": settings.quantiles,
        "unsupported": uncertainty and any(uncertainty.unsupported),
        "segments": settings.by,
        "per_episode": questions.per_episode,
        "paths": settings.paths,
        "snapshots": settings.values != "start",
    }
    return [name for name, is_wanted in wanted.items() if is_wanted]


def makers(targets: Targets, learner: EvaluationLearner, made: Mapping[str, TableMaker]) -> dict[str, TableMaker]:
    """Each table of a finished run. Those that it has not `made` already are made when they are first asked for."""
    totals = learner.totals
    known: dict[str, TableMaker] = {
        "curves": lambda: _by_target(targets, curves_table, totals, learner.whole_history()),
        "values": lambda: _by_target(targets, values_table, totals),
        "returns": lambda: _by_target(targets, returns_table, totals),
        "unsupported": lambda: unsupported_table(targets.questions.sampling),
        "segments": lambda: segments_table(targets, totals),
        **made,
    }
    if learner.snapshots:
        known["snapshots"] = lambda: pa.concat_tables(_snapshot(targets, state) for state in learner.snapshots)
    return {name: known[name] for name in names(targets.questions) if name in known}


def _by_target(targets: Targets, make: Callable[..., pa.Table], *arguments: object) -> pa.Table:
    """Each target's table, one below another, with the column `target` if they are compared."""
    parts = []
    for name, target in targets.by_name.items():
        table = make(target, *arguments)
        parts.append(table.append_column("target", pa.repeat(name, len(table))) if targets.reference else table)
    return pa.concat_tables(parts)


def _snapshot(targets: Targets, state: Document) -> pa.Table:
    totals = Totals(targets.questions.request).restore(state)
    table = _by_target(targets, values_table, totals)
    return table.append_column("episodes", pa.repeat(totals.counts.episodes, len(table)))


def curves_table(target: Target, totals: Totals, records: Mapping[Slot, np.ndarray]) -> pa.Table:
    """The estimates as episodes add up. `records` are those of the run at each of its marks, and at its end."""
    weights = target.weights(records)
    bounds = target.guaranteed(records, ended=False)
    if bounds is None:
        bounds = np.full((len(weights.count), 2), np.nan)
    else:
        bounds[-1:] = target.guaranteed(totals)
    curves = []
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
    assert sampling.uncertainty is not None
    space = sampling.source.space
    tables = []
    for name, pairs in zip(sampling.exact, sampling.uncertainty.never_logged, strict=False):
        if pairs is not None:
            labels = {**space.states.beside_figures(pairs.state), **space.actions.take(pairs.action)}
            columns = {"probability": pairs.probability, "rows": pairs.rows, "mass": pairs.mass}
            table = pa.table({**labels, **columns, "target": pa.repeat(name, len(pairs.mass))})
            tables.append(table.take(np.argsort(-pairs.mass, kind="stable")))
    return pa.concat_tables(tables)
