"""The target's value in the model that the episodes' counts make. It needs no probabilities, but Markov states."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mcdist.core.arrays import dense_rows
from mcdist.counted.errors import MEMORY, ModelEstimate, PolicyRows
from mcdist.counted.model import CountedModel
from mcdist.counted.steps import records_of_block
from mcdist.counted.transitions import (
    CHANCE,
    KEY,
    MEAN,
    WIDTH,
    keys_of,
    pooled,
    records_of,
    renumbered_keys,
    split,
)
from mcdist.errors import McdistError
from mcdist.estimators.base import Estimator, Fitting, Slot
from mcdist.estimators.intervals.figures import ROUNDING, Figures
from mcdist.estimators.intervals.reading import Reading, judged_by_weights
from mcdist.estimators.tallies.base import Part, Tally
from mcdist.estimators.tallies.covariance import PairedTally
from mcdist.estimators.terms.batch import Batch
from mcdist.estimators.terms.facts import EpisodeFacts
from mcdist.exact.variance import Variances
from mcdist.policies.rows import NEEDS_TABLE, LazyTable, RowPolicy
from mcdist.settings.groups import EstimateSettings

ASSUMES = "The model assumes that the state holds all that matters."
GUESSED = "of the target's visits rest on what was seldom or never logged"
NOT_MARKOV = "so the state seems to miss something that matters. Add to it what the past still bears on."
MORE = "Use more episodes, fewer states, or a target closer to the behavior."
MOST_GUESSED = 0.1  # of the target's visits
FEWEST_ROWS = 10  # worth of evidence about the variance
MEMORY_ERRORS, DISAGREEMENT_ERRORS = 2.5, 3.0
MANY_RECORDS = 1 << 16  # from so many, a worker pools new ones only once they are as many again


@dataclass(frozen=True)
class ModelBased(Estimator):
    name = "model_based"
    by_stretch = False
    solves_a_model = True

    row_policies: tuple[RowPolicy, ...] = ()  # the targets of stored episodes
    on_policy: tuple[bool, ...] = ()

    def configured(self, settings: EstimateSettings, exact_q: Callable[[], list[np.ndarray]]) -> Estimator:
        if settings.step_size or settings.visits in ("every", "both"):
            raise McdistError(f"{self.name} counts every step once, so it takes neither visits nor step_size.")
        return self

    def fitted(self, fitting: Fitting) -> Estimator:
        for target, on_policy in zip(fitting.row_policies, fitting.on_policy, strict=False):
            is_table_or_blend = (
                target.table is not None and not target.computed and target.shares.keys() <= {"behavior"}
            )
            if not (on_policy or is_table_or_blend):
                raise McdistError(NEEDS_TABLE)
        return ModelBased(fitting.row_policies, fitting.on_policy)

    def tally(self, slot: Slot, facts: EpisodeFacts) -> Tally:
        is_tabled = bool(self.row_policies) and not self.on_policy[slot.target]
        return TransitionTally(slot, facts, self.row_policies[slot.target] if is_tabled else None)

    def read(
        self, slot: Slot, records: np.ndarray, weights: Figures, exact: Variances | None, confidence: float
    ) -> Reading:
        figures = np.full((len(weights.value), records.shape[1]), np.nan)
        figures[: len(records)] = records[: len(figures)]
        return _judged(figures, judged_by_weights(weights, exact, confidence))

    def pairing(self, own: Slot, reference: Slot) -> list[Slot]:
        return [own, reference]


class TransitionTally(PairedTally):
    """Except on a log, it carries the target's probabilities too, since only a worker may be able to tell them."""

    def __init__(self, slot: Slot, facts: EpisodeFacts, target: RowPolicy | None) -> None:
        self.slot, self.facts, self.target = slot, facts, target
        self.records = np.zeros((0, WIDTH))
        self._solved: np.ndarray | None = None  # the records that were last summarised

    def begin(self, ends: np.ndarray) -> None:
        self.records = np.zeros((0, WIDTH))
        self._waiting: list[np.ndarray] = []

    def add(self, batch: Batch) -> None:
        steps, starts = records_of_block(batch.block, batch.outcome_ratios(), batch.work.scratch)
        self._waiting += [steps, starts]
        if self.target is None and not batch.on_policy:
            table = batch.work.policy(batch.target)
            visited = np.unique(split(steps[:, KEY])[0] // self.facts.actions)
            self._waiting.append(_chances(table, visited))
        if len(self.records) < max(MANY_RECORDS, sum(map(len, self._waiting))):
            self._pool_waiting()

    def _pool_waiting(self) -> None:
        if self._waiting:
            self._absorb(*self._waiting)
        self._waiting = []

    def _absorb(self, *records: np.ndarray) -> None:
        self.records = pooled(np.vstack([self.records, *records]))

    def drain(self) -> Part:
        self._pool_waiting()
        records = self.records
        self.records = np.zeros((0, WIDTH))
        return Part(records[:, KEY].astype(np.int64), records[:, KEY + 1 :].copy())

    def renumber(self, part: Part, numbers: np.ndarray, actions: int) -> None:
        part.keys[:] = renumbered_keys(part.keys, numbers, actions)

    def merge(self, part: Part) -> None:
        self._absorb(np.column_stack(part))

    def summary(self) -> np.ndarray:
        """The figures of the start or of each cell, and last whether the model goes on where episodes were cut."""
        if self._solved is not self.records:
            self._figures = self._solve()
            self._solved = self.records
        return self._figures

    def _solve(self) -> np.ndarray:
        facts, scope = self.facts, self.slot.scope
        if not len(self.records):  # every count is 0 so far
            return np.full((1, MEMORY + 2), np.nan)
        counted = CountedModel(self.records, facts.actions, facts.gamma, facts.limit)
        estimate = ModelEstimate(counted, self._target(counted.states))
        if scope == "start":
            self.estimate = estimate
            figures = estimate.of_start()[None]
        elif scope == "states":
            figures = estimate.of_cells(by_action=False)
        else:
            figures = self._by_cell(estimate.of_cells(by_action=True), counted.pairs)
        passes_cuts = counted.limit is None and counted.has_cuts
        return np.insert(figures, MEMORY + 1, passes_cuts, axis=1)

    def _by_cell(self, by_pair: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        cell_pairs = self.facts.cell_pairs
        cells = pairs if cell_pairs is None else np.searchsorted(cell_pairs, pairs)
        figures = np.full((cells[-1] + 1, by_pair.shape[1]), np.nan)
        figures[cells] = by_pair
        return figures

    def _target(self, states: int) -> PolicyRows:
        """Its table, without any share that is the behavior's."""
        if self.target is not None:
            return self.target.table
        pair, after = split(self.records[:, KEY])
        places = np.flatnonzero(after == CHANCE)
        places = places[np.argsort(pair[places])]
        state, action = np.divmod(pair[places], self.facts.actions)
        rows = functools.partial(dense_rows, state, action, self.records[places, MEAN], width=self.facts.actions)
        return LazyTable(rows, states)

    def difference_variance(self, own: Tally, errors: tuple[float, float]) -> float:
        """Both tallies have been read by now."""
        if self.facts.apart:  # nothing is known of how two models' errors go together
            return sum(errors) ** 2
        assert isinstance(own, TransitionTally)
        if not (len(own.records) and len(self.records)):
            return np.nan
        return own.estimate.difference_variance(self.estimate)


def _chances(policy: PolicyRows, states: np.ndarray) -> np.ndarray:
    """The records of a policy's probabilities in these states."""
    chances = policy[states]
    place, action = np.nonzero(chances)
    pair = states[place] * chances.shape[1] + action
    return records_of(keys_of(pair, CHANCE), chances[place, action])


def _judged(records: np.ndarray, sampled: Reading) -> Reading:
    """`sampled` is the weighted estimate, which may contradict the model's."""
    value, error, evidence, guessed, memory, passes_cuts = records.T
    reading = replace(sampled, value=value, error=error, failures={}, vetoes=[])
    reading.assumes = ASSUMES
    share = f"Over {MOST_GUESSED:.0%}"
    if len(value) == 1 and guessed[0] > 0:
        share = f"Up to {np.ceil(100 * guessed[0]):.0f}%"
        reading.assumes += f" {share} {GUESSED}, which it takes to act like the behavior."
    reading.passes_cuts = bool((passes_cuts == 1).any())
    if reading.passes_cuts:
        reading.assumes += " In it, cut episodes go on like the others: its value does not stop at the cut."
    joint_error = np.hypot(error, sampled.stderr).clip(1e-300)
    gap = np.where(passes_cuts, 0, np.abs(value - sampled.value) / joint_error)
    for where, why in (
        (np.isnan(value), "In the counted model, rewards go on for ever. Set gamma below 1."),
        (np.isnan(error), "This table has no errors: it is too large, or its values depend on the step limit."),
        (np.abs(memory) > MEMORY_ERRORS, f"What follows a state and action depends on earlier steps, {NOT_MARKOV}"),
        (gap > DISAGREEMENT_ERRORS, f"Importance sampling has an interval and disagrees, {NOT_MARKOV}"),
        (guessed > MOST_GUESSED, f"{share} {GUESSED}, and {MOST_GUESSED:.0%} is the limit. {MORE}"),
        (error <= ROUNDING * np.abs(value), "Nothing varied, and nothing proves that it cannot. Use more episodes."),
        (~(evidence >= FEWEST_ROWS), f"Under {FEWEST_ROWS} rows, or actions never logged, make the variance. {MORE}"),
    ):
        reading.veto(where, why)
    return reading
