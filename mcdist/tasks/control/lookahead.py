"""Looks ahead through the counted transitions, for two things that averaged returns cannot do.

Returns cannot tell some actions apart. Without discounting, a step into a wall is worth as much as a step towards
the goal; under a step limit, the steps that were left sway a return more than its action does.
And returns say nothing of a reward that lies many unlikely steps away.
"""

from typing import Any

import numpy as np
from numpy import uint64

from mcdist.core import graph
from mcdist.core.table import END, Table
from mcdist.estimators.intervals.gate import figures
from mcdist.estimators.tallies.base import Part
from mcdist.kernels.jit import inline, kernel
from mcdist.tasks.control.improve import ActionValues
from mcdist.tasks.control.transitions import CUT, split

TIE_SPREAD, TIE_ERRORS = 0.3, 3  # tied: within this share of the returns' deviation, plus so many standard errors
SOFT = 0.1  # the exploration that a greedy policy should do better without
LOOPING = 0.01  # a greater chance of not ending may be a loop
NOVELTY = 100  # to a scout, a pair tried n times pays this many usual rewards, over n
ROUNDING, CONVERGED = 1e-12, 1e-7  # as shares of a value


@inline
def _q(table: Table, pair: int, gamma: float, later: np.ndarray) -> float:
    """The rewards are by pair, and the last state is the end. Unsigned indices are twice as fast."""
    q = 0.0
    for o in range(uint64(table.offsets[uint64(pair)]), uint64(table.offsets[uint64(pair + 1)])):
        q += table.probability[o] * later[uint64(table.next_state[o])]
    return float(table.reward[uint64(pair)] + gamma * q)


@kernel
def _back_up(
    table: Table, allowed: Any, choice: np.ndarray, gamma: float, epsilon: float, steps: int, v: np.ndarray
) -> None:
    """Sweep the values in v[0], with v[1] as room. With `epsilon`, allowed actions are explored, and else chosen from.

    A choice gives way only to a better action, so that of equal routes the quickest stays.
    """
    states, actions = len(choice), len(table.reward) // len(choice)
    now, later = v[0], v[1]
    for _ in range(steps):
        for state in range(states):
            later[state] = now[state]
        moved = False
        for state in range(states):
            best = _q(table, state * actions + choice[state], gamma, later)
            if allowed is not None:
                gain, count = 0.0, 0
                for action in range(actions):
                    if allowed[state, action]:
                        q = _q(table, state * actions + action, gamma, later)
                        gain += q - best
                        count += 1
                        if epsilon == 0 and q - best > ROUNDING * (abs(best) + 1):
                            best, choice[state] = q, action
                best += epsilon * gain / max(count, 1)
            now[state] = best
            moved |= abs(best - later[state]) > CONVERGED * abs(best)
        if not moved:
            break


class Lookahead:
    """The problem as the counts show it, over so many `steps`. Rewards are in units of their mean size."""

    def __init__(self, transitions: Part, values: ActionValues, gamma: float, steps: int) -> None:
        from scipy.sparse import csr_array

        self.values, self.gamma, self.steps = values, gamma, steps
        self.greedy = np.asarray(values.greedy.argmax(axis=1))
        states, actions = values.q.shape
        pair, next_state = split(transitions.keys)
        count, rewards = transitions.records.T
        goes_on, is_cut = next_state >= 0, next_state == CUT
        tries, onward, cuts, earned = (
            np.bincount(pair, weights, values.q.size) for weights in (count, count * goes_on, count * is_cut, rewards)
        )
        # A step at the limit went on as the pair's other steps did. If there are none, it stands as an ending.
        stretch = 1 + cuts / np.maximum(onward, 1)
        count_after_cuts = count * np.select([goes_on, is_cut], [stretch[pair], onward[pair] == 0], 1)
        unit = np.abs(rewards).sum() / count.sum() if rewards.any() else 1.0
        self.table = Table(
            offsets=np.searchsorted(pair, np.arange(values.q.size + 1)),
            next_state=np.where(goes_on, next_state, states),
            probability=count_after_cuts / tries[pair],
            reward=earned / np.maximum(tries, 1) / unit,
        )
        self.pair, self.tries = pair, tries.reshape(states, actions)
        self.starts = self.tries.sum(axis=1) - np.bincount(next_state[goes_on], count[goes_on], states)
        moves = pair[goes_on] // actions, next_state[goes_on]
        self.recurs = np.equal(*moves).any() or graph.has_cycle(csr_array((count[goes_on], moves), (states, states)))

    def _blank(self) -> np.ndarray:
        return np.zeros((2, len(self.greedy) + 1))

    def _worth(self, table: Table, choice: np.ndarray, epsilon: float = 0.0) -> np.ndarray:
        v = self._blank()
        _back_up(table, self.tries > 0 if epsilon else None, choice, self.gamma, epsilon, self.steps, v)
        return v[0, :END]

    def _may_loop(self) -> np.ndarray:
        """The states from which the greedy policy often does not end in time."""
        ends = self.table.probability * (self.table.next_state == len(self.greedy))
        counting, v = self.table._replace(reward=np.bincount(self.pair, ends, self.tries.size)), self._blank()
        _back_up(counting, None, self.greedy, 1.0, 0.0, self.steps, v)
        return np.asarray(1 - v[0, :END] > LOOPING)

    def _tied(self) -> np.ndarray:
        """The actions that returns do not show to be worse than the greedy one."""
        q, pairs = self.values.q, figures(self.values.records())
        greedy = np.arange(len(q))[:, None], self.greedy[:, None]
        with np.errstate(all="ignore"):
            root_samples = np.sqrt(pairs.effective).reshape(q.shape)
            spread = np.fmax.reduce(pairs.stderr.reshape(q.shape) * root_samples, axis=1, keepdims=True)
            margin = spread * (TIE_SPREAD + TIE_ERRORS / np.minimum(root_samples, root_samples[greedy]))
        is_worse = q[greedy] - q > np.nan_to_num(margin) + ROUNDING * np.abs(q)
        return np.asarray(~is_worse)

    def _errors(self, v: np.ndarray) -> np.ndarray:
        """By pair, the standard error of what follows it, from the variance of all its state's actions."""
        after, chance = np.append(v, 0.0)[self.table.next_state], self.table.probability
        mean = np.bincount(self.pair, chance * after, self.tries.size)
        squares = np.bincount(self.pair, chance * (after - mean[self.pair]) ** 2, self.tries.size)
        pooled = (squares.reshape(self.tries.shape) * self.tries).sum(axis=1) / np.maximum(self.tries.sum(axis=1), 1)
        return np.sqrt(pooled[:, None] / np.maximum(self.tries, 1)).ravel()

    def break_ties(self) -> np.ndarray:
        """By state, the greedy action or one tied with it."""
        if not self.recurs:
            return self.greedy
        # Greed for true values gains nothing from exploring. Where a loop would gain, Q is wrong.
        worth = self._worth(self.table, self.greedy)
        if (caught := self._may_loop()).any():
            caught &= self._worth(self.table, self.greedy, SOFT) > worth
        allowed = (self._tied() | caught[:, None]) & (self.tries > 0)
        # A seldom tried action may look good by luck, so each pays for its error.
        cautious = self.table._replace(reward=self.table.reward - self._errors(worth))
        # A policy cannot heed the steps that are left, so try the best for 1, 2, 4 and on.
        v, choice, candidates, left = self._blank(), self.greedy.copy(), [self.greedy], 0
        while left < self.steps:
            more = min(max(left, 1), self.steps - left)
            _back_up(cautious, allowed, choice, self.gamma, 0.0, more, v)
            left += more
            if not np.array_equal(choice, candidates[-1]):
                candidates.append(choice.copy())
        return max(reversed(candidates), key=lambda candidate: (self.starts * self._worth(cautious, candidate)).sum())

    def scouting(self) -> np.ndarray:
        """The behavior, turned towards rewards and seldom tried pairs. It explores as before, untried actions first."""
        behavior, available = self.values.behavior, self.values.available
        if not self.recurs:
            return behavior
        choice, tried = self.greedy.copy(), self.tries > 0
        hopeful = self.table._replace(reward=self.table.reward + NOVELTY / np.maximum(self.tries.ravel(), 1))
        _back_up(hopeful, tried, choice, self.gamma, 0.0, self.steps, self._blank())
        turned = available * behavior.min(axis=1, where=available, initial=1, keepdims=True)
        turned[np.arange(len(choice)), choice] += 1 - turned.sum(axis=1)
        is_known = tried.any(axis=1) & (tried == available).all(axis=1)
        return np.where(is_known[:, None], turned, behavior)
