"""The table `paths`: how each part of the state and each output runs over time, under each target.

Each target plays the run's first episodes again, so the main pass records nothing for this.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.core.cancelling import check_cancelled
from mcdist.errors import listing
from mcdist.estimators.metrics import named_metrics
from mcdist.kernels.scratch import Scratch
from mcdist.policies.roles import Policies
from mcdist.problems.base import Problem
from mcdist.problems.sampling import Sampling
from mcdist.problems.source import Requirements, Shard
from mcdist.settings.groups import EstimateSettings
from mcdist.store.shards import RESERVED, Encoder

EPISODES = 1000
MOST_SERIES = 64  # a part with more numbers, such as a picture, is left out
MOST_STEPS = 1024  # of longer episodes, only every second, fourth, ... step is listed
QUANTILES = {"low": 0.05, "median": 0.5, "high": 0.95}
NOT_FOLLOWED = set(RESERVED) - {"state", "observation", "reward"}


class Paths:
    """Collects the steps of one target's episodes."""

    def __init__(self) -> None:
        self.stride = 1
        self.steps: list[np.ndarray] = []
        self.series: list[dict[str, np.ndarray]] = []  # by batch
        self.left_out: dict[str, None] = {}

    def add(self, rows: pa.RecordBatch) -> None:
        step = np.asarray(rows["step"], np.int64)
        while step.max() >= MOST_STEPS * self.stride:
            self._thin()
        is_listed = step % self.stride == 0
        self.steps.append(step[is_listed])
        self.series.append(self._series_of(rows.filter(is_listed)))

    def _series_of(self, rows: pa.RecordBatch) -> dict[str, np.ndarray]:
        parts = [part for name in rows.schema.names if name not in NOT_FOLLOWED for part in _parts(name, rows[name])]
        found: dict[str, np.ndarray] = {}
        for name, part in sorted(parts, key=lambda part: _width(part[1].type) > 1):  # single numbers first
            if len(found) + _width(part.type) > MOST_SERIES:
                self.left_out[name] = None
            else:
                found |= dict(_numbers(name, part))
        return found

    def _thin(self) -> None:
        self.stride *= 2
        for place, step in enumerate(self.steps):
            is_listed = step % self.stride == 0
            self.steps[place] = step[is_listed]
            self.series[place] = {name: values[is_listed] for name, values in self.series[place].items()}

    def table(self, target: str) -> pa.Table:
        step = np.concatenate(self.steps)
        tables = []
        for name in dict.fromkeys(name for batch in self.series for name in batch):
            batches = zip(self.series, self.steps, strict=True)
            values = np.concatenate([batch.get(name, np.full(len(own), np.nan)) for batch, own in batches])
            figures = _by_step(step, values)
            size = len(figures["step"])
            tables.append(pa.table({"target": pa.repeat(target, size), "name": pa.repeat(name, size), **figures}))
        return pa.concat_tables(tables)


def _parts(name: str, column: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    """The fields of a struct by their names, or else the column itself."""
    if not pa.types.is_struct(column.type):
        yield name, column
        return
    for key, part in zip(column.type.names, column.flatten(), strict=True):
        yield from _parts(f"{name}[{key}]" if key.isdigit() else f"{name}.{key}", part)


def _width(kind: pa.DataType) -> int:
    """How many series a column of this type gives."""
    if pa.types.is_struct(kind):
        return sum(_width(field.type) for field in kind)
    if pa.types.is_fixed_size_list(kind):
        return int(kind.list_size) * _width(kind.value_type)
    return int(_is_number(kind) or pa.types.is_list(kind))


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind))


def _numbers(name: str, column: pa.Array) -> Iterator[tuple[str, np.ndarray]]:
    """Each number in a column, by its name. Of a list whose length varies, that is its length."""
    kind = column.type
    if pa.types.is_struct(kind):
        for part in _parts(name, column):
            yield from _numbers(*part)
    elif pa.types.is_fixed_size_list(kind):
        for place in range(kind.list_size):
            yield from _numbers(f"{name}[{place}]", pc.list_element(column, place))
    elif pa.types.is_list(kind):
        yield from _numbers(f"len({name})", pc.list_value_length(column))
    elif _is_number(kind):
        yield name, column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False).copy()


def _by_step(step: np.ndarray, values: np.ndarray) -> dict[str, np.ndarray]:
    """The mean and quantiles of the finite values at each step. A quantile is one of those values."""
    is_known = np.isfinite(values)
    step, values = step[is_known], values[is_known]
    order = np.lexsort((values, step))
    values = values[order]
    steps, firsts, episodes = np.unique(step[order], return_index=True, return_counts=True)
    figures = {"step": steps, "episodes": episodes, "mean": np.add.reduceat(values, firsts) / episodes}
    for name, share in QUANTILES.items():
        rank = np.ceil(share * episodes - 1e-9).astype(np.int64)
        figures[name] = values[firsts + rank - 1]
    return figures


def _paths_of(sampling: Sampling, episodes: int) -> Paths:
    source = sampling.source.recording or sampling.source
    paths = Paths()
    encoder = Encoder(sampling.columns(episodes, None))
    scratch = Scratch()
    for block in source.blocks(Shard(0, episodes), scratch):
        check_cancelled()
        paths.add(encoder.encode(block, source.numbering.labels(), scratch))
    return paths


def paths_table(problem: Problem, policies: Policies, settings: EstimateSettings) -> tuple[pa.Table, list[str]]:
    """The table, and any notes for the result. Of Gymnasium's `info`, it follows the keys that the metrics name."""
    needs = Requirements(saving=True, observations=True, paired=policies.play_apart, metrics=named_metrics(settings))
    tables = []
    left_out = dict[str, None]()
    for name, target in policies.targets.items():
        sampling = problem.sampling(Policies(target, {name: target}), needs)
        paths = _paths_of(sampling, min(problem.episodes, EPISODES))
        tables.append(paths.table(name))
        left_out |= paths.left_out
    note = f"paths follows up to {MOST_SERIES} numbers, so it leaves out {listing(list(left_out))}."
    return pa.concat_tables(tables), [note] if left_out else []
