"""What workers add episodes to and the learner merges. This has the base, and the moments that most estimators use."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mcdist.estimators import moments
from mcdist.estimators.batch import Batch, Terms
from mcdist.estimators.cells import Cells, Touched, add_cells, add_runs, count_cuts
from mcdist.estimators.gate import Figures, Gate, figures
from mcdist.estimators.moments import NARROW, WIDTH, grown, new_records, widened
from mcdist.estimators.reading import Reading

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
        self.records = records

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
        """The estimator's terms from each step on that counts as a visit."""
        terms = self.slot.estimator.by_visit(batch, self.slot.sampled_by)
        return terms if batch.counted is None else terms.take(batch.counted)


def judged_by_weights(weights: Figures, exact: Any, confidence: float) -> Reading:
    """The weighted estimate's reading, for a tally that has no moments of its own to judge."""
    return Reading.of(Gate(weights, weights, None, exact), confidence)


def resized(records: np.ndarray, size: int) -> np.ndarray:
    return grown(records, size)[:size]


class Moments(Tally):
    def read(self, records: np.ndarray, weights: Figures, exact: Any, confidence: float) -> Reading:
        own = weights if self.slot.is_weights else figures(resized(records, len(weights.value)))
        exact_variance = self.slot.estimator.exact_variance if self.slot.visits == "first" else None
        return Reading.of(Gate(own, weights, exact_variance, exact), confidence)


class StartMoments(Moments):
    """A worker keeps a record for each segment of its shard, and the learner one for all."""

    by_segment = heeds_repeats = True

    def begin(self, ends: np.ndarray) -> None:
        self.ends, self.records = ends, new_records(len(ends))

    def add(self, batch: Batch) -> None:
        if self.slot.visits == "first":
            terms = self.slot.estimator.by_episode(batch)
        else:
            terms = batch.visits_to_start(self.visit_terms(batch))
        if batch.repeats is None:
            moments.add_segments(self.records, self.ends, batch.block.first, *terms)
        else:
            keys = np.searchsorted(self.ends, batch.block.first + np.arange(len(terms.x)), "right")
            moments.add_repeated(self.records, keys, batch.repeats, *terms)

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


class CellMoments(Moments):
    """A record for each state, or each state and action. They are narrow for as long as they can be."""

    def __init__(self, slot: "Slot") -> None:
        self.slot, self.cells, self.records = slot, Cells(), new_records(0, NARROW)

    def begin(self, ends: np.ndarray) -> None:
        self.cells.drain()  # an interrupted shard may have left some

    def room(self, size: int, terms: Terms) -> Touched:
        return self.cells.reserve(size, NARROW if terms.d is None and terms.exponent is None else WIDTH)

    def add(self, batch: Batch) -> None:
        scope, block, terms = self.slot.scope, batch.visited, self.visit_terms(batch)
        cell_of, size = batch.cells(scope)
        if batch.work.recurs:
            visits = batch.visits(scope)
            by_visit = batch.first_visits if self.slot.visits == "first" else batch.whole_visits
            terms = by_visit(terms, scope)
            add_runs(self.room(size, terms), visits.cells, visits.ends, *terms)
        else:
            add_cells(self.room(size, terms), cell_of, block.outcome, *terms)
        if self.slot.is_weights and block.cut.any():
            count_cuts(self.cells.touched, cell_of, block.outcome, block.episode, block.cut, batch.first_steps(scope))

    def drain(self) -> Part:
        return Part(*self.cells.drain())

    def merge(self, part: Part) -> None:
        self.records = grown(widened(self.records, part.records.shape[1]), int(part.keys.max(initial=0)) + 1)
        moments.merge_rows(self.records, *part)

    def summary(self, gamma: float) -> np.ndarray:
        return widened(self.records)
