"""Values in a counted model, with their errors by the delta method, and the figures that say whether to trust those.

A row with the weight w = d(s) π(a|s) / n(s,a) and the TD error δ = R + γV(s′) - Q(s,a) adds w²δ² to the variance.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from mcdist.core.arrays import in_slices
from mcdist.core.table import END
from mcdist.counted.chain import EXTRA_VISITS, PolicyChain
from mcdist.counted.model import CountedModel
from mcdist.counted.transitions import COUNT, M2, MEAN, PAST, PAST_REWARD, PAST_SQUARE, moments_about
from mcdist.exact.values import from_start

VALUE, ERROR, EVIDENCE, GUESSED, MEMORY = range(5)  # EVIDENCE is (Σz²)²/Σz⁴, and MEMORY a z-score
FIGURES = 5
MOST_ENTRIES = 30_000_000  # cells times states, up to which a table has errors


class PolicyRows(Protocol):
    """A table by state and action, which may be too large to hold."""

    def __getitem__(self, states: np.ndarray, /) -> np.ndarray: ...


class PolicySlice(NamedTuple):
    """A policy in a few states."""

    states: np.ndarray
    logged: np.ndarray  # its chances of the pairs that occurred there
    untried: np.ndarray  # its rows, with 0 for those pairs


class VarianceParts(NamedTuple):
    """The squares of `terms` sum to the variance, and those of two policies' differences to that of the difference."""

    terms: np.ndarray
    variance: np.ndarray  # by pair, as are the others
    fourth: np.ndarray
    pull: np.ndarray  # how far the extra visits move the value


def _slices(counted: CountedModel, policy: PolicyRows) -> Iterator[PolicySlice]:
    for states in in_slices(np.arange(counted.states), counted.actions):
        first, stop = np.searchsorted(counted.state, [states[0], states[-1] + 1])
        places = counted.pairs[first:stop] - states[0] * counted.actions
        rows = policy[states]
        logged = rows.flat[places]
        rows.flat[places] = 0
        yield PolicySlice(states, logged, rows)


def _unbiasing(n: np.ndarray) -> np.ndarray:
    return np.sqrt(n / np.maximum(n - 1, 1))


def _squares_about(rows: np.ndarray, gap: np.ndarray) -> np.ndarray:
    return moments_about(rows, gap)[0]


class TdErrors:
    """The TD target R + γV(s′) of each row, beside its mean over the pair and over the state."""

    def __init__(self, counted: CountedModel, later: np.ndarray) -> None:
        """`later` is V(s′), by row."""
        self.counted = counted
        rows = counted.rows
        self.target = rows[MEAN] + counted.gamma * later
        self.q = counted.mean(self.target)
        self.state_mean = counted.by_state(counted.behavior * self.q)[counted.state]  # by pair
        self.within_state = self.target - self.state_mean[counted.pair]
        squares = counted.by_state(counted.by_pair(_squares_about(rows, self.within_state)))
        self.state_variance = squares / np.maximum(counted.state_count - 1, 1)
        overall = np.average(self.target, weights=rows[COUNT])
        self.overall_variance = _squares_about(rows, self.target - overall).sum() / rows[COUNT].sum()
        self.of_untried = np.sqrt(np.maximum(self.state_variance, self.overall_variance))  # by state

    def variance_parts(self, chosen: np.ndarray, left: np.ndarray, guessed: np.ndarray) -> VarianceParts:
        """The variance of Q times `chosen`, plus Q times what is `left` to the behavior.

        The behavior's actions are themselves a sample.
        """
        counted = self.counted
        rows, pair = counted.rows, counted.pair
        n, state = counted.count[pair], counted.state[pair]
        if_alone = np.copysign(np.sqrt(self.state_variance[state]), self.within_state)
        within_pair = np.where(n > 1, self.target - self.q[pair], if_alone)
        own = chosen[pair] * counted.share * _unbiasing(n)
        shared = left[pair] * counted.share * _unbiasing(counted.state_count[state])
        weight = own + shared
        error = (own * within_pair + shared * self.within_state) / np.where(weight > 0, weight, 1)
        second, _, fourth = moments_about(rows, error)
        pull = guessed * (self.q - self.state_mean)
        between_rows = weight * error * np.sqrt(rows[COUNT])
        within_rows = weight * np.sqrt(rows[M2])
        terms = np.concatenate([between_rows, within_rows, [pull.sum()]])
        return VarianceParts(terms, counted.by_pair(weight**2 * second), counted.by_pair(weight**4 * fourth), pull)

    def memory(self) -> float:
        """The z-score of a test for a memory.

        If the state holds all that matters, then within a pair the TD error does not go with the episode's past.
        """
        counted = self.counted
        # Cut rows count too, with what follows the pair's others. Without them, late steps would all seem to end.
        going = counted.rows[COUNT] * (counted.next_state != END)
        later = counted.by_pair(going * (self.target - counted.rows[MEAN])) / np.maximum(counted.by_pair(going), 1)
        target = np.append(self.target, counted.cut_rows[MEAN] + later[counted.cut_pair])
        rows = np.hstack([counted.rows, counted.cut_rows])
        pair = np.append(counted.pair, counted.cut_pair)

        n = counted.count
        error = target - (np.bincount(pair, rows[COUNT] * target) / n)[pair]
        together = (rows[PAST_REWARD] + rows[PAST] * (error - rows[MEAN])).sum()
        past_squares = np.bincount(pair, rows[PAST_SQUARE]) - np.bincount(pair, rows[PAST]) ** 2 / n
        error_variance = np.bincount(pair, _squares_about(rows, error)) / np.maximum(n - 1, 1)
        variance = (past_squares * error_variance).sum()
        rounding = 1e-12 * self.overall_variance * n.sum()
        return float(together / np.sqrt(variance)) if variance > rounding > 0 else 0.0


class ModelEstimate:
    """A policy's values in a counted model, and their errors. Its probabilities may sum to less than 1."""

    def __init__(self, counted: CountedModel, policy: PolicyRows) -> None:
        self.counted, self.policy = counted, policy
        chances, powers = [], []
        for _, logged, untried in _slices(counted, policy):
            squares = untried * untried
            chances.append(logged)
            powers.append([untried.sum(axis=1), squares.sum(axis=1), (squares * squares).sum(axis=1)])
        self.chain = chain = PolicyChain(counted, np.concatenate(chances))
        # By state, the sums of powers of the chances of untried actions:
        untried, self.untried_squares, self.untried_fourths = np.hstack(powers)
        dead_ends = chain.acting * counted.dead_ends if counted.limit is None else 0.0
        self.guessed = counted.by_state(chain.guessed + dead_ends) + untried
        # What `of_start` leaves for `difference_variance`:
        self.terms = np.full(1, np.nan)
        self.untried_error = np.full(counted.states, np.nan)

    @np.errstate(invalid="ignore")
    def of_start(self) -> np.ndarray:
        """The FIGURES of the start value."""
        counted, chain = self.counted, self.chain
        value = from_start(counted.starts, chain.v)
        if np.isnan(value):
            return np.full(FIGURES, np.nan)
        visits, later = chain.visits()
        td = TdErrors(counted, later)
        reached = visits[counted.state]
        parts = td.variance_parts(reached * chain.chosen, reached * chain.left, reached * chain.guessed)

        starts = counted.start_count
        start_error = np.nan_to_num(chain.v - value) / starts.sum()
        self.terms = np.append(parts.terms, start_error * np.sqrt(starts))
        self.untried_error = visits * td.of_untried
        untried = self.untried_error**2 @ self.untried_squares
        error = np.sqrt(np.square(self.terms).sum() + untried)

        variance = parts.variance.sum() + untried + starts @ start_error**2
        fourth = parts.fourth.sum() + self.untried_error**4 @ self.untried_fourths + starts @ start_error**4
        guessed = visits @ self.guessed / visits.sum()
        return np.array([value, error, variance**2 / fourth, guessed, td.memory()])

    def difference_variance(self, other: "ModelEstimate") -> float:
        """The variance of the difference of two start values in one model, once both have been asked for."""
        variance = np.square(self.terms - other.terms).sum()
        for ours, theirs in zip(_slices(self.counted, self.policy), _slices(other.counted, other.policy), strict=True):
            our_errors = self.untried_error[ours.states, None] * ours.untried
            their_errors = other.untried_error[ours.states, None] * theirs.untried
            variance += np.square(our_errors - their_errors).sum()
        return float(variance)

    @np.errstate(invalid="ignore")
    def of_cells(self, by_action: bool) -> np.ndarray:
        """The FIGURES of each state, or each pair. Each has the errors of the states that it leads to."""
        counted, chain = self.counted, self.chain
        values = chain.q() if by_action else chain.v
        figures = np.full((len(values), FIGURES), np.nan)
        figures[:, VALUE] = values
        seen = counted.state_count > 0
        cells = counted.states * counted.actions if by_action else counted.states
        if cells * counted.states > MOST_ENTRIES or np.isnan(chain.v[seen]).any() or chain.limit_matters(1.0 * seen):
            return figures

        td = TdErrors(counted, counted.after(chain.v))
        visits = np.linalg.inv(np.eye(counted.states) - chain.moves().toarray())  # by [cell, state]
        # What a pair's own first step adds, which a state has among its visits:
        variance = fourth = pull = guessed = own_visits = np.zeros(len(values))
        if by_action:
            visits = self._visits_after_pairs(visits)
            own_visits = np.ones(len(values))
            guessed = EXTRA_VISITS / (counted.count + EXTRA_VISITS)
            _, variance, fourth, pull = td.variance_parts(own_visits, np.zeros(len(values)), guessed)
            returns = visits[range(len(values)), counted.state]  # to its own state, where its rows count again
            variance = variance * (1 + 2 * chain.acting * returns)

        parts = td.variance_parts(chain.chosen, chain.left, chain.guessed)
        state_variance = counted.by_state(parts.variance) + td.of_untried**2 * self.untried_squares
        state_fourth = counted.by_state(parts.fourth) + td.of_untried**4 * self.untried_fourths
        variance = variance + visits**2 @ state_variance
        fourth = fourth + np.square(visits**2) @ state_fourth
        figures[:, ERROR] = np.hypot(np.sqrt(variance), pull + visits @ counted.by_state(parts.pull))
        figures[:, EVIDENCE] = variance**2 / fourth
        figures[:, GUESSED] = (guessed + visits @ self.guessed) / (own_visits + visits.sum(axis=1))
        figures[:, MEMORY] = td.memory()
        return figures

    def _visits_after_pairs(self, visits: np.ndarray) -> np.ndarray:
        """From the discounted visits by [state, state] to those by [pair, state], after the pair's own step."""
        from scipy.sparse import csr_array

        counted = self.counted
        next_state = self.chain.model.next_state  # by row. The chain also ends where it would rest for ever
        goes_on = next_state != END
        places = counted.pair[goes_on], next_state[goes_on]
        moves = csr_array((counted.probability[goes_on], places), (len(counted.pairs), counted.states))
        return np.asarray(counted.gamma * moves @ visits)
