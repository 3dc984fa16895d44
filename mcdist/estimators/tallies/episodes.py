"""A row for each episode. The learner keeps none here: it takes them from each part, and streams them on."""

from collections.abc import Sequence

import numpy as np

from mcdist.core.metrics import LENGTH, Aggregate
from mcdist.estimators.tallies.base import Part, Tally
from mcdist.estimators.terms.batch import Batch

RETURN, STEPS, CUT, WEIGHT, AGGREGATES = range(5)


class EpisodeRows(Tally):
    """A part's keys are the episodes' positions."""

    def __init__(self, aggregates: Sequence[Aggregate]) -> None:
        self.aggregates = aggregates
        self.records = np.zeros((0, AGGREGATES + len(aggregates)))

    def begin(self, ends: np.ndarray) -> None:
        self.parts: list[Part] = []

    def add(self, batch: Batch) -> None:
        block = batch.block
        if block.copy == 0:
            own = batch.gain, batch.aggregate(Aggregate(LENGTH)), block.cut, batch.weight
            rows = np.column_stack([*own, *map(batch.aggregate, self.aggregates)])
            self.parts.append(Part(block.first + np.arange(len(rows)), rows))

    def drain(self) -> Part:
        parts = [Part(np.zeros(0, np.int64), self.records), *self.parts]
        self.parts = []
        return Part(np.concatenate([part.keys for part in parts]), np.concatenate([part.records for part in parts]))

    def merge(self, part: Part) -> None:
        pass
