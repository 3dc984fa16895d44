"""A policy's values in a counted model."""

import functools

import numpy as np

from mcdist.core.model import Model
from mcdist.core.table import END
from mcdist.counted.model import CountedModel
from mcdist.counted.transitions import MEAN
from mcdist.exact.linear import series
from mcdist.exact.sweeps import Sparse
from mcdist.exact.values import cut_chance, policy_values, sweeps

EXTRA_VISITS = 0.3
NEGLIGIBLE_CUTS = 1e-9  # the discounted chance of reaching the limit, below which the limit does not matter


class PolicyChain:
    """The Markov chain of a policy, which has `chances` by pair.

    Each pair has EXTRA_VISITS more, spread like all its state's rows. So an untried action acts like the behavior, and
    so does whatever a state's chances lack of 1.
    """

    def __init__(self, counted: CountedModel, chances: np.ndarray) -> None:
        self.counted, self.gamma, self.limit = counted, counted.gamma, counted.limit
        # By pair: the policy's chance that rests on the pair's own rows, and on its extra visits.
        self.chosen = chances * counted.count / (counted.count + EXTRA_VISITS)
        self.guessed = chances * EXTRA_VISITS / (counted.count + EXTRA_VISITS)
        lacking = np.maximum(1 - counted.by_state(self.chosen), 0)
        self.left = lacking[counted.state] * counted.behavior  # to the behavior
        self.acting = self.chosen + self.left
        self.model = Model.build(
            name="The counted model",
            states=counted.states,
            actions=1,
            state=counted.state[counted.pair],
            action=np.zeros(len(counted.pair), int),
            next_state=counted.next_state,
            probability=self.acting[counted.pair] * counted.probability,
            reward=counted.rows[MEAN],
            terminated=counted.next_state == END,
        )
        self._only_policy = self.model.space.uniform()
        self.v = policy_values(self.model, self._only_policy, self.gamma, self.limit).v

    def _later_values(self) -> np.ndarray:
        """The values after the first step."""
        if self.limit is None:
            return self.v
        if self.limit == 1:
            return 0 * self.v
        return policy_values(self.model, self._only_policy, self.gamma, self.limit - 1).v

    @functools.cached_property
    def _own_q(self) -> np.ndarray:
        """Each pair's value by its own rows alone."""
        counted = self.counted
        return counted.mean(counted.rows[MEAN] + self.gamma * counted.after(self._later_values()))

    def untried_q(self) -> np.ndarray:
        """By state, the value of an action that the behavior draws, and so of an untried one."""
        return self.counted.by_state(self.counted.behavior * self._own_q)

    def q(self) -> np.ndarray:
        count = self.counted.count
        untried = self.untried_q()[self.counted.state]
        return np.asarray((count * self._own_q + EXTRA_VISITS * untried) / (count + EXTRA_VISITS))

    def moves(self) -> Sparse:
        """The discounted chances, by [state, next state]."""
        return self.model.matrix(self.gamma * self._only_policy)

    def limit_matters(self, starts: np.ndarray) -> bool:
        if self.limit is None:
            return False
        return cut_chance(self.model, self.gamma * self._only_policy, starts, self.limit) > NEGLIGIBLE_CUTS

    def visits(self) -> tuple[np.ndarray, np.ndarray]:
        """The discounted visits to each state, and by row the value of its next state, averaged over those visits."""
        counted = self.counted
        arrivals = self.moves().T.tocsr()
        if self.limit is None or not self.limit_matters(counted.starts):
            return series(arrivals, counted.starts), counted.after(np.nan_to_num(self.v))
        state = counted.state[counted.pair]
        alive = counted.starts
        visits, later = np.zeros(counted.states), np.zeros(len(state))
        by_steps_left = list(sweeps(self.model, self._only_policy, self.gamma, self.limit))
        for _, next_values in reversed(by_steps_left):
            visits += alive
            later += alive[state] * next_values[counted.next_state]
            alive = arrivals @ alive
        return visits, later / np.where(visits > 0, visits, 1)[state]
