"""Values in a counted model, with their errors by the delta method, and the figures that say whether to trust those.

A row with the weight w = d(s) π(a|s) / n(s,a) and the surprise δ = R + γV(s′) - Q(s,a) adds w²δ² to the variance.
"""

from typing import NamedTuple

import numpy as np

from mcdist.core.table import END
from mcdist.estimators.model_based_counts import (
    COUNT,
    M2,
    MEAN,
    PAST,
    PAST_REWARD,
    PAST_SQUARE,
    CountedModel,
    moments_about,
)
from mcdist.exact.values import from_start

VALUE, ERROR, EVIDENCE, GUESSED, MEMORY = range(5)  # EVIDENCE is (Σz²)²/Σz⁴, and MEMORY a z-score
MOST_ENTRIES = 30_000_000  # cells times states, up to which a table has errors


class Noise(NamedTuple):
    """The squares of `terms` sum to the variance, and those of two policies' differences to that of the difference."""

    terms: np.ndarray
    variance: np.ndarray  # by pair, as are the others
    fourth: np.ndarray
    pull: np.ndarray  # how far the extra visits move the value


def _unbiasing(n: np.ndarray) -> np.ndarray:
    return np.sqrt(n / np.maximum(n - 1, 1))


class Surprises:
    """R + γV(s′) of each row, beside its mean over the pair and over the state."""

    def __init__(self, counted: CountedModel, later: np.ndarray) -> None:
        self.counted, rows = counted, counted.rows
        self.gain = rows[MEAN] + counted.gamma * later
        self.q = counted.by_pair(counted.share * rows[COUNT] * self.gain)
        self.usual = (counted.behavior * self.q).sum(axis=1, keepdims=True)
        self.state_rows = counted.count.sum(axis=1, keepdims=True)
        squares = counted.by_pair(moments_about(rows, self.gain - self.usual.flat[counted.state])[0])
        self.state_variance = squares.sum(axis=1, keepdims=True) / np.maximum(self.state_rows - 1, 1)
        overall = np.average(self.gain, weights=rows[COUNT])
        self.overall_variance = moments_about(rows, self.gain - overall)[0].sum() / rows[COUNT].sum()

    def noise(self, chosen: np.ndarray, left: np.ndarray, guessed: np.ndarray) -> Noise:
        """Of Q times `chosen`, plus Q times what is `left` to the behavior, whose actions are themselves a sample."""
        counted, rows, pair, state = self.counted, self.counted.rows, self.counted.pair, self.counted.state
        n, within_state = counted.count.flat[pair], self.gain - self.usual.flat[state]
        alone = np.copysign(np.sqrt(self.state_variance.flat[state]), within_state)
        within_pair = np.where(n > 1, self.gain - self.q.flat[pair], alone)
        own = chosen.flat[pair] * counted.share * _unbiasing(n)
        shared = left.flat[pair] * counted.share * _unbiasing(self.state_rows.flat[state])
        weight = own + shared
        surprise = (own * within_pair + shared * within_state) / np.where(weight > 0, weight, 1)
        untried = guessed * (counted.count == 0) * np.sqrt(np.maximum(self.state_variance, self.overall_variance))
        second, _, fourth = moments_about(rows, surprise)
        pull = guessed * (counted.count > 0) * (self.q - self.usual)
        terms = [weight * surprise * np.sqrt(rows[COUNT]), weight * np.sqrt(rows[M2]), untried.ravel(), [pull.sum()]]
        variance = counted.by_pair(weight**2 * second) + untried**2
        return Noise(np.concatenate(terms), variance, counted.by_pair(weight**4 * fourth) + untried**4, pull)

    def noise_of(self, policy: np.ndarray, visits: np.ndarray | float = 1.0) -> Noise:
        chosen = self.counted.chosen(policy)
        left = self.counted.acting(policy) - chosen
        return self.noise(visits * chosen, visits * left, visits * self.counted.guessed(policy))

    def _with_cut_rows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rows, their pairs and their gains. Without the cut ones, late steps would all seem to end."""
        counted = self.counted
        going = counted.rows[COUNT] * (counted.next_state != END)
        later = counted.by_pair(going * (self.gain - counted.rows[MEAN])) / np.maximum(counted.by_pair(going), 1)
        gain = np.append(self.gain, counted.cut_rows[MEAN] + later.flat[counted.cut_pair])
        return np.hstack([counted.rows, counted.cut_rows]), np.append(counted.pair, counted.cut_pair), gain

    def memory(self) -> float:
        """If the state holds all that matters, then within a pair the surprise does not go with the episode's past."""
        rows, pair, gain = self._with_cut_rows()

        def by_pair(by_row: np.ndarray) -> np.ndarray:
            return np.bincount(pair, by_row)

        n, past = np.maximum(by_pair(rows[COUNT]), 1), by_pair(rows[PAST])
        surprise = gain - (by_pair(rows[COUNT] * gain) / n)[pair]
        together = (rows[PAST_REWARD] + rows[PAST] * (surprise - rows[MEAN])).sum()
        past_squares = by_pair(rows[PAST_SQUARE]) - past**2 / n
        surprise_variance = by_pair(moments_about(rows, surprise)[0]) / np.maximum(n - 1, 1)
        variance = (past_squares * surprise_variance).sum()
        return float(together / np.sqrt(variance)) if variance > 1e-12 * self.overall_variance * n.sum() > 0 else 0.0


def _guessed_by_state(counted: CountedModel, policy: np.ndarray) -> np.ndarray:
    dead_ends = counted.acting(policy) * counted.dead_ends * (counted.limit is None)
    return np.asarray((counted.guessed(policy) + dead_ends).sum(axis=1))


@np.errstate(invalid="ignore")
def start_figures(counted: CountedModel, policy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """VALUE to MEMORY for the start, and the terms of its error."""
    v = counted.values(policy).v
    value = from_start(counted.starts, v)
    if np.isnan(value):
        return np.full(5, np.nan), np.full(1, np.nan)
    visits, later = counted.visits(policy, v)
    surprises = Surprises(counted, later)
    noise = surprises.noise_of(policy, visits[:, None])
    opening = np.nan_to_num(v - value) / counted.openings.sum()
    terms = np.append(noise.terms, opening * np.sqrt(counted.openings))
    variance = noise.variance.sum() + counted.openings @ opening**2
    evidence = variance**2 / (noise.fourth.sum() + counted.openings @ opening**4)
    guessed = visits @ _guessed_by_state(counted, policy) / visits.sum()
    return np.array([value, np.linalg.norm(terms), evidence, guessed, surprises.memory()]), terms


@np.errstate(invalid="ignore")
def cell_figures(counted: CountedModel, policy: np.ndarray, scope: str) -> np.ndarray:
    """The same for each state, or each pair. Each is reached by the noise of the states that it leads to."""
    from scipy.sparse import csr_array

    (v, q), (states, actions), acting = counted.values(policy), counted.shape, counted.acting(policy)
    seen = np.asarray(counted.count.any(axis=1))
    values = v if scope == "states" else np.where(counted.count > 0, q, np.nan).ravel()
    figures = np.full((len(values), 5), np.nan)
    figures[:, VALUE] = values
    if len(values) * states > MOST_ENTRIES or np.isnan(v[seen]).any() or counted.limit_matters(policy, 1.0 * seen):
        return figures
    surprises = Surprises(counted, counted.after(v))
    noise = surprises.noise_of(policy)
    visits = np.linalg.inv(np.eye(states) - counted.model.matrix(counted.gamma * acting).toarray())
    variance = fourth = pull = guessed = own_visits = np.zeros(len(values))
    if scope == "actions":
        model, every = counted.model, np.ones(counted.shape)
        moves = csr_array((model.probability, model.next_state % (states + 1), model.offsets), (q.size, states + 1))
        visits = counted.gamma * moves[:, :states] @ visits
        own = surprises.noise(every, 0 * every, counted.guessed(every))
        returns = visits[range(q.size), np.arange(q.size) // actions]  # to its own state, where its rows count again
        variance, fourth = own.variance.ravel() * (1 + 2 * acting.ravel() * returns), own.fourth.ravel()
        pull, guessed, own_visits = own.pull.ravel(), counted.guessed(every).ravel(), every.ravel()
    variance = variance + visits**2 @ noise.variance.sum(axis=1)
    figures[:, ERROR] = np.hypot(np.sqrt(variance), pull + visits @ noise.pull.sum(axis=1))
    figures[:, EVIDENCE] = variance**2 / (fourth + np.square(visits**2) @ noise.fourth.sum(axis=1))
    figures[:, GUESSED] = (guessed + visits @ _guessed_by_state(counted, policy)) / (own_visits + visits.sum(axis=1))
    figures[:, MEMORY] = surprises.memory()
    return figures
