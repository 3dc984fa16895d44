"""Values in a counted model, with their errors by the delta method, and the figures that say whether to trust those.

A row with the weight w = d(s) π(a|s) / n(s,a) and the surprise δ = R + γV(s′) - Q(s,a) adds w²δ² to the variance.
"""

from typing import Any, NamedTuple

import numpy as np

from mcdist.core.table import END
from mcdist.estimators import model_based_counts as counts
from mcdist.estimators.model_based_counts import COUNT, EXTRA_VISITS, M2, MEAN, Chain, CountedModel, moments_about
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
        self.q = counted.mean(self.gain)
        self.usual = counted.by_state(counted.behavior * self.q)[counted.state]
        self.within_state = self.gain - self.usual[counted.pair]
        squares = counted.by_state(counted.by_pair(moments_about(rows, self.within_state)[0]))
        self.state_variance = squares / np.maximum(counted.state_count - 1, 1)
        overall = np.average(self.gain, weights=rows[COUNT])
        self.overall_variance = moments_about(rows, self.gain - overall)[0].sum() / rows[COUNT].sum()
        self.of_untried = np.sqrt(np.maximum(self.state_variance, self.overall_variance))  # by state

    def noise(self, chosen: np.ndarray, left: np.ndarray, guessed: np.ndarray) -> Noise:
        """Of Q times `chosen`, plus Q times what is `left` to the behavior, whose actions are themselves a sample."""
        counted, rows, pair = self.counted, self.counted.rows, self.counted.pair
        n, state = counted.count[pair], counted.state[pair]
        alone = np.copysign(np.sqrt(self.state_variance[state]), self.within_state)
        within_pair = np.where(n > 1, self.gain - self.q[pair], alone)
        own = chosen[pair] * counted.share * _unbiasing(n)
        shared = left[pair] * counted.share * _unbiasing(counted.state_count[state])
        weight = own + shared
        surprise = (own * within_pair + shared * self.within_state) / np.where(weight > 0, weight, 1)
        second, _, fourth = moments_about(rows, surprise)
        pull = guessed * (self.q - self.usual)
        terms = np.concatenate([weight * surprise * np.sqrt(rows[COUNT]), weight * np.sqrt(rows[M2]), [pull.sum()]])
        return Noise(terms, counted.by_pair(weight**2 * second), counted.by_pair(weight**4 * fourth), pull)

    def memory(self) -> float:
        """If the state holds all that matters, then within a pair the surprise does not go with the episode's past."""
        counted = self.counted
        # Cut rows count too, with what follows the pair's others. Without them, late steps would all seem to end.
        going = counted.rows[COUNT] * (counted.next_state != END)
        later = counted.by_pair(going * (self.gain - counted.rows[MEAN])) / np.maximum(counted.by_pair(going), 1)
        gain = np.append(self.gain, counted.cut_rows[MEAN] + later[counted.cut_pair])
        rows, pair, n = (
            np.hstack([counted.rows, counted.cut_rows]),
            np.append(counted.pair, counted.cut_pair),
            counted.count,
        )

        surprise = gain - (np.bincount(pair, rows[COUNT] * gain) / n)[pair]
        together = (rows[counts.PAST_REWARD] + rows[counts.PAST] * (surprise - rows[MEAN])).sum()
        past_squares = np.bincount(pair, rows[counts.PAST_SQUARE]) - np.bincount(pair, rows[counts.PAST]) ** 2 / n
        surprise_variance = np.bincount(pair, moments_about(rows, surprise)[0]) / np.maximum(n - 1, 1)
        variance = (past_squares * surprise_variance).sum()
        return float(together / np.sqrt(variance)) if variance > 1e-12 * self.overall_variance * n.sum() > 0 else 0.0


class Appraisal:
    """A policy's values and errors. `table[states]` gives its probabilities, which may sum to less than 1."""

    def __init__(self, counted: CountedModel, table: Any) -> None:
        self.counted, self.table = counted, table
        chances, sums = [], []
        for _, logged, untried in counted.slices(table):
            squares = untried * untried
            chances.append(logged)
            sums.append([untried.sum(axis=1), squares.sum(axis=1), (squares * squares).sum(axis=1)])
        self.chain = chain = Chain(counted, np.concatenate(chances))
        untried, self.untried_squares, self.untried_fourths = np.hstack(sums)
        dead_ends = chain.acting * counted.dead_ends * (counted.limit is None)
        self.guessed = counted.by_state(chain.guessed + dead_ends) + untried
        self.terms, self.untried_noise = np.full(1, np.nan), np.full(counted.states, np.nan)

    @np.errstate(invalid="ignore")
    def of_start(self) -> np.ndarray:
        """VALUE to MEMORY."""
        counted, chain = self.counted, self.chain
        value = from_start(counted.starts, chain.v)
        if np.isnan(value):
            return np.full(5, np.nan)
        visits, later = chain.visits()
        surprises, reached = Surprises(counted, later), visits[counted.state]
        noise = surprises.noise(reached * chain.chosen, reached * chain.left, reached * chain.guessed)
        opening = np.nan_to_num(chain.v - value) / counted.openings.sum()
        self.terms = np.append(noise.terms, opening * np.sqrt(counted.openings))
        self.untried_noise = visits * surprises.of_untried
        untried = self.untried_noise**2 @ self.untried_squares
        variance = noise.variance.sum() + untried + counted.openings @ opening**2
        fourth = noise.fourth.sum() + self.untried_noise**4 @ self.untried_fourths + counted.openings @ opening**4
        error, guessed = np.sqrt(np.square(self.terms).sum() + untried), visits @ self.guessed / visits.sum()
        return np.array([value, error, variance**2 / fourth, guessed, surprises.memory()])

    def difference_variance(self, other: "Appraisal") -> float:
        """Of two start values in the same model, once both have been asked for."""
        variance = np.square(self.terms - other.terms).sum()
        both = zip(self.counted.slices(self.table), other.counted.slices(other.table), strict=True)
        for (states, _, ours), (_, _, theirs) in both:
            gaps = self.untried_noise[states, None] * ours - other.untried_noise[states, None] * theirs
            variance += np.square(gaps).sum()
        return float(variance)

    @np.errstate(invalid="ignore")
    def of_cells(self, by_action: bool) -> np.ndarray:
        """The same for each state, or each pair. Each is reached by the noise of the states that it leads to."""
        from scipy.sparse import csr_array

        counted, chain, states, seen = self.counted, self.chain, self.counted.states, self.counted.state_count > 0
        values = chain.q() if by_action else chain.v
        figures = np.full((len(values), 5), np.nan)
        figures[:, VALUE] = values
        is_large = states**2 * (counted.actions if by_action else 1) > MOST_ENTRIES
        if is_large or np.isnan(chain.v[seen]).any() or chain.limit_matters(1.0 * seen):
            return figures
        surprises = Surprises(counted, counted.after(chain.v))
        visits = np.linalg.inv(np.eye(states) - chain.moves().toarray())
        variance = fourth = pull = guessed = own_visits = np.zeros(len(values))
        if by_action:
            chances, after = counted.share * counted.rows[COUNT], chain.model.next_state % (states + 1)
            moves = csr_array((chances, (counted.pair, after)), (len(values), states + 1))
            visits = counted.gamma * moves[:, :states] @ visits
            own_visits, guessed = np.ones(len(values)), EXTRA_VISITS / (counted.count + EXTRA_VISITS)
            _, variance, fourth, pull = surprises.noise(own_visits, 0 * own_visits, guessed)
            returns = visits[range(len(values)), counted.state]  # to its own state, where its rows count again
            variance = variance * (1 + 2 * chain.acting * returns)
        noise, untried = surprises.noise(chain.chosen, chain.left, chain.guessed), surprises.of_untried
        variance = variance + visits**2 @ (counted.by_state(noise.variance) + untried**2 * self.untried_squares)
        fourth = fourth + np.square(visits**2) @ (counted.by_state(noise.fourth) + untried**4 * self.untried_fourths)
        figures[:, ERROR] = np.hypot(np.sqrt(variance), pull + visits @ counted.by_state(noise.pull))
        figures[:, EVIDENCE] = variance**2 / fourth
        figures[:, GUESSED] = (guessed + visits @ self.guessed) / (own_visits + visits.sum(axis=1))
        figures[:, MEMORY] = surprises.memory()
        return figures
