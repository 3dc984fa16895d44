"""The target's value in the model that the episodes' counts make. It needs no probabilities, but Markov states."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcdist.core.arrays import dense_rows
from mcdist.core.table import END
from mcdist.errors import McdistError
from mcdist.estimators import model_based_counts as counts
from mcdist.estimators.base import Estimator, Fitting, Slot
from mcdist.estimators.intervals.gate import ROUNDING, Figures
from mcdist.estimators.intervals.reading import Reading, judged_by_weights
from mcdist.estimators.model_based_counts import CHANCE, KEY, CountedModel, keys_of, pooled, split
from mcdist.estimators.model_based_errors import MEMORY, Appraisal
from mcdist.estimators.tallies.base import Part, Tally
from mcdist.estimators.tallies.covariance import PairedTally
from mcdist.estimators.terms.batch import Batch, EpisodeFacts
from mcdist.exact.variance import Variances
from mcdist.policies.base import RowPolicy, Sliced
from mcdist.settings.groups import EstimateSettings

ASSUMES = "The model assumes that the state holds all that matters."
GUESSED = "of the target's visits rest on what was seldom or never logged"
NOT_MARKOV = "so the state seems to miss something that matters. Add to it what the past still bears on."
MORE = "Use more episodes, fewer states, or a target closer to the behavior."
MOST_GUESSED = 0.1  # of the target's visits
FEWEST_ROWS = 10  # worth of evidence about the variance
MEMORY_ERRORS, DISAGREEMENT_ERRORS = 2.5, 3.0
LARGEST_RATIO = 10.0  # in the test for a memory, which a few rows must not decide


@dataclass(frozen=True)
class ModelBased(Estimator):
    name = "model_based"
    by_stretch, solves_a_model = False, True

    row_policies: tuple[RowPolicy, ...] = ()  # the targets of stored episodes
    on_policy: tuple[bool, ...] = ()

    def configured(self, settings: EstimateSettings, exact_q: Callable[[], list[np.ndarray]]) -> Estimator:
        if settings.step_size or settings.visits in ("every", "both"):
            raise McdistError(f"{self.name} counts every step once, so it takes neither visits nor step_size.")
        return self

    def fitted(self, fitting: Fitting) -> Estimator:
        return ModelBased(fitting.row_policies, fitting.on_policy)

    def tally(self, slot: Slot, facts: EpisodeFacts) -> Tally:
        is_tabled = bool(self.row_policies) and not self.on_policy[slot.target]
        return Transitions(slot, facts, self.row_policies[slot.target] if is_tabled else None)

    def read(
        self, slot: Slot, records: np.ndarray, weights: Figures, exact: Variances | None, confidence: float
    ) -> Reading:
        figures = np.full((len(weights.value), records.shape[1]), np.nan)
        figures[: len(records)] = records[: len(figures)]
        return judged(figures, judged_by_weights(weights, exact, confidence))

    def pairing(self, own: Slot, reference: Slot) -> list[Slot]:
        return [own, reference]


def _counted(keys: np.ndarray, reward: np.ndarray, past: np.ndarray | float = 0.0) -> np.ndarray:
    """The records of steps, which come one for each entry."""
    columns = np.zeros((counts.WIDTH, len(keys)))
    columns[KEY], columns[counts.COUNT], columns[counts.MEAN] = keys, 1.0, reward
    columns[counts.PAST], columns[counts.PAST_SQUARE], columns[counts.PAST_REWARD] = past, past * past, past * reward
    return pooled(columns)


class Transitions(PairedTally):
    """Except on a log, it carries the target's probabilities too, since only a worker may be able to tell them."""

    def __init__(self, slot: Slot, facts: EpisodeFacts, target: RowPolicy | None) -> None:
        self.slot, self.facts, self.target = slot, facts, target
        self.records = np.zeros((0, counts.WIDTH))
        self._solved: np.ndarray | None = None  # the records that were last summarised

    def begin(self, ends: np.ndarray) -> None:
        self.records = np.zeros((0, counts.WIDTH))

    def add(self, batch: Batch) -> None:
        block, episode, state = batch.block, batch.episode, batch.state
        pair, last = state * block.outcomes.actions + batch.action, np.bincount(episode).cumsum() - 1
        first = np.append(0, last[:-1] + 1)
        after = np.roll(state, -1)
        following = -1 if batch.next_state is None else batch.next_state[last]
        after[last] = np.where(block.cut, np.where(following >= 0, following, counts.CUT), END)
        excess = np.minimum(batch.ratio, LARGEST_RATIO) - 1
        past = excess.cumsum() - excess
        pieces = [
            _counted(keys_of(pair, after), batch.reward, past - past[first][episode]),
            _counted(keys_of(pair[first], counts.START), 1.0 * block.cut),
        ]
        table = None if batch.on_policy else batch.work.departure(batch.target)  # which refuses a target that has none
        if table is not None and self.target is None:
            visited = np.flatnonzero(np.bincount(state))
            chances = table[visited]
            place, action = np.nonzero(chances)
            pieces.append(_counted(keys_of(visited[place] * chances.shape[1] + action, CHANCE), chances[place, action]))
        self._absorb(*pieces)

    def _absorb(self, *records: np.ndarray) -> None:
        self.records = pooled(np.vstack([self.records, *records]).T)

    def drain(self) -> Part:
        records, self.records = self.records, np.zeros((0, counts.WIDTH))
        return Part(records[:, KEY].astype(np.int64), records[:, KEY + 1 :].copy())

    def renumber(self, part: Part, numbers: np.ndarray, actions: int) -> None:
        pair, after = split(part.keys)
        after[after >= 0] = numbers[after[after >= 0]]
        part.keys[:] = keys_of(numbers[pair // actions] * actions + pair % actions, after)

    def merge(self, part: Part) -> None:
        self._absorb(np.column_stack(part))

    def summary(self) -> np.ndarray:
        """The figures of the start or of each cell, and last whether the model goes on where episodes were cut."""
        if self._solved is not self.records:
            self._figures, self._solved = self._solve(), self.records
        return self._figures

    def _solve(self) -> np.ndarray:
        facts, scope = self.facts, self.slot.scope
        counted = CountedModel(self.records, facts.actions, facts.gamma, facts.limit)
        appraisal = Appraisal(counted, self._target(counted.states))
        if scope == "start":
            self.appraisal, figures = appraisal, appraisal.of_start()[None]
        else:
            figures = appraisal.of_cells(scope == "actions")
        if scope == "actions":
            cells = counted.pairs if facts.cell_pairs is None else np.searchsorted(facts.cell_pairs, counted.pairs)
            by_pair, figures = figures, np.full((cells[-1] + 1, figures.shape[1]), np.nan)
            figures[cells] = by_pair
        return np.insert(figures, MEMORY + 1, counted.limit is None and counted.has_cuts, axis=1)

    def _target(self, states: int) -> Any:
        """Its table, without any share that is the behavior's."""
        facts = self.facts
        if self.target is not None:
            return self.target.table
        records = self.records[split(self.records[:, KEY])[1] == CHANCE]
        records = records[np.argsort(records[:, KEY])]
        state, action = np.divmod(split(records[:, KEY])[0], facts.actions)
        rows = functools.partial(dense_rows, state, action, records[:, counts.MEAN], width=facts.actions)
        return Sliced(rows, states)

    def difference_variance(self, own: Tally, errors: tuple[float, float]) -> float:
        """Both tallies have been read by now."""
        if self.facts.apart:  # nothing is known of how two models' errors go together
            return sum(errors) ** 2
        assert isinstance(own, Transitions)
        return own.appraisal.difference_variance(self.appraisal)


def judged(records: np.ndarray, sampled: Reading) -> Reading:
    """`sampled` is the weighted estimate, which may contradict the model's."""
    value, error, evidence, guessed, memory, passes_cuts = records.T
    reading = replace(sampled, value=value, error=error, failures={}, vetoes=[])
    reading.assumes, share = ASSUMES, f"Over {MOST_GUESSED:.0%}"
    if len(value) == 1 and guessed[0] > 0:
        share = f"Up to {np.ceil(100 * guessed[0]):.0f}%"
        reading.assumes += f" {share} {GUESSED}, which it takes to act like the behavior."
    if (passes_cuts == 1).any():
        reading.assumes += " In it, cut episodes go on like the others: its value does not stop at the cut."
    gap = np.where(passes_cuts, 0, np.abs(value - sampled.value) / np.hypot(error, sampled.stderr).clip(1e-300))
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
