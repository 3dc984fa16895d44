"""What workers add episodes to and the learner merges. This has the base, and the moments that most estimators use."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mcdist.estimators import moments
from mcdist.estimators.batch import Batch, Terms
from mcdist.estimators.gate import Figures, Gate, figures
from mcdist.estimators.moments import grown, new_records
from mcdist.estimators.reading import Reading
from mcdist.estimators.returns import samples
from mcdist.estimators.visits import collect, count_cuts

if TYPE_CHECKING:
    from mcdist.estimators.base import Slot
    from mcdist.estimators.totals import Totals


class Part(NamedTuple):
    """A tally as it travels: only the keys that a shard touched, and their records."""

    keys: np.ndarray
    records: np.ndarray


class Tally:
    """Records by key. A worker calls `begin`, `add` and `drain` for each shard, and the learner `merge` and `read`."""

    by_segment = False  # whether a worker keeps a record for each segment of its shard
    heeds_repeats = False  # whether it counts an episode as often as a log says that it occurred
    format_1_columns: Any = slice(None)  # where its fields stand in the 16 of a checkpoint of format 1

    def __init__(self, slot: "Slot") -> None:
        self.slot, self.records = slot, new_records(1)

    def begin(self, ends: np.ndarray) -> None:
        """Start empty. The shard's segments stop at the positions `ends`."""
        self.records[:] = 0

    def add(self, batch: Batch) -> None:
        raise NotImplementedError

    def drain(self) -> Part:
        raise NotImplementedError

    def merge(self, part: Part) -> None:
        raise NotImplementedError

    def merge_runs(self, part: Part, restarts: np.ndarray) -> None:
        """If `by_segment`: merge, and leave in each of the part's records the total since the last restart."""
        raise NotImplementedError

    def keys_per_state(self, actions: int) -> int:
        """0 if the keys are not by state."""
        return {"start": 0, "states": 1, "actions": actions}[self.slot.scope]

    def renumber(self, part: Part, numbers: np.ndarray, actions: int) -> None:
        """Give the part's keys the learner's number for each of the worker's states."""
        if width := self.keys_per_state(actions):
            part.keys[:] = numbers[part.keys // width] * width + part.keys % width

    def restore(self, records: np.ndarray) -> None:
        fits = records.shape[1] == self.records.shape[1]
        self.records = records if fits else np.ascontiguousarray(records[:, self.format_1_columns])

    def summary(self, gamma: float) -> np.ndarray:
        """The records that `read` takes."""
        return self.records

    def read(self, records: np.ndarray, weights: Figures, exact: Any, confidence: float) -> Reading:
        """`weights` are the figures of the target's weighted tally, and `exact` its true variances or None."""
        raise NotImplementedError

    def difference_variance(self, totals: "Totals", own: "Slot", errors: tuple[float, float]) -> float:
        """For a pairing: of the estimate of `own` minus the reference's, given the standard errors of the two."""
        raise NotImplementedError

    def visit_terms(self, batch: Batch) -> Terms:
        """The estimator's terms from each step on. Visits to the start state are visits to a state."""
        terms = self.slot.estimator.by_visit(batch, "actions" if self.slot.scope == "actions" else "states")
        return terms if batch.counted is None else terms.take(batch.counted)


def judged_by_weights(weights: Figures, exact: Any, confidence: float) -> Reading:
    """The weighted estimate's reading, for a tally that has no moments of its own to judge."""
    gate = Gate(weights, weights, None, exact)
    return Reading.of(gate, confidence)


def resized(records: np.ndarray, size: int) -> np.ndarray:
    return records[:size] if size <= len(records) else np.pad(records, ((0, size - len(records)), (0, 0)))


class Moments(Tally):
    def read(self, records: np.ndarray, weights: Figures, exact: Any, confidence: float) -> Reading:
        slot, first_visits = self.slot, self.slot.visits == "first"
        is_weights = first_visits and slot.name == "weighted"
        own = weights if is_weights else figures(resized(records, len(weights.value)))
        gate = Gate(own, weights, slot.estimator.exact_variance if first_visits else None, exact)
        return Reading.of(gate, confidence)

    def per_visit(self, batch: Batch) -> tuple[Terms, np.ndarray, np.ndarray]:
        """One (X, D) for each episode and cell, with its outcome and episode."""
        each, every = self.visit_terms(batch), self.slot.visits == "every"
        if not batch.work.recurs:
            return each, batch.visited.outcome, batch.visited.episode
        visits, size = batch.visits(self.slot.scope)
        out = samples(batch.work.scratch, "visit", size)
        collect(visits, size, each.x, each.d, each.exponent, every, out)
        d = out.d if every or each.d is not None else None
        exponent = None if each.exponent is None else out.exponent
        return Terms(out.x, d, exponent, each.shared), visits.outcome[:size], visits.episode[:size]


class StartMoments(Moments):
    """A worker keeps a record for each segment of its shard, and the learner one for all."""

    by_segment = heeds_repeats = True

    def begin(self, ends: np.ndarray) -> None:
        self.ends, self.records = ends, new_records(len(ends))

    def add(self, batch: Batch) -> None:
        if self.slot.visits == "first":
            terms = self.slot.estimator.by_episode(batch)
        else:
            terms, outcome, _ = self.per_visit(batch)
            at_start = batch.cells("start")[0].take(outcome) == 0
            terms = terms.take(np.flatnonzero(at_start))
        if batch.repeats is None:
            moments.add_segments(self.records, self.ends, batch.block.first, *terms)
        else:
            keys = np.searchsorted(self.ends, batch.block.first + np.arange(len(terms.x)), "right")
            moments.add_repeated(self.records, keys, batch.repeats, new_records(), *terms)

    def drain(self) -> Part:
        return Part(self.ends, self.records)

    def merge(self, part: Part) -> None:
        self.merge_runs(part, np.zeros(len(part.keys), bool))

    def merge_runs(self, part: Part, restarts: np.ndarray) -> None:
        moments.accumulate(self.records[0], part.records, restarts)

    def restore(self, records: np.ndarray) -> None:
        self.records = records
        if records[0, moments.D] and not records[0, moments.WITH_WEIGHT]:  # which 0.1 did not count
            records[0, moments.WITH_WEIGHT] = np.nan


class Cells:
    """Moments by cell, with a list of those touched, so that emptying them costs no more than filling."""

    def __init__(self) -> None:
        self.records, self.touched = new_records(0), np.zeros(1, np.int64)

    def reserve(self, size: int) -> "Cells":
        if size > len(self.records):
            self.records = grown(self.records, size)
            self.touched = np.pad(self.touched, (0, len(self.records) + 1 - len(self.touched)))
        return self

    def drain(self) -> Part:
        keys = self.touched[1 : 1 + self.touched[0]].copy()
        records = np.empty((len(keys), moments.WIDTH))
        moments.drain(self.records, self.touched, records)
        return Part(keys, records)


class CellMoments(Moments):
    """A record for each state, or each state and action."""

    def __init__(self, slot: "Slot") -> None:
        super().__init__(slot)
        self.cells = Cells()

    def begin(self, ends: np.ndarray) -> None:
        self.cells.drain()  # an interrupted shard may have left some

    def add(self, batch: Batch) -> None:
        cell_of, size = batch.cells(self.slot.scope)
        terms, outcome, episode = self.per_visit(batch)
        cells = self.cells.reserve(size)
        moments.add_cells(cells.records, cells.touched, cell_of, outcome, *terms)
        if batch.visited.cut.any():
            count_cuts(cells.records, cell_of, outcome, episode, batch.visited.cut)

    def drain(self) -> Part:
        return self.cells.drain()

    def merge(self, part: Part) -> None:
        self.records = grown(self.records, int(part.keys.max(initial=0)) + 1)
        moments.merge_rows(self.records, *part)
