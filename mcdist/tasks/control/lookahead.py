"""Plans in the counted model, for two things that averaged returns cannot do.

Returns cannot tell some actions apart. Without discounting, a step into a wall is worth as much as a step towards
the goal; under a step limit, the steps that were left sway a return more than its action does.
And returns say nothing of a reward that lies many unlikely steps away.
"""

import numpy as np

from mcdist.core.table import END
from mcdist.counted.model import CountedModel
from mcdist.counted.transitions import COUNT, MEAN
from mcdist.estimators.intervals.figures import figures
from mcdist.exact.induction import Accuracy, Bellman, Induction
from mcdist.tasks.control.improve import ActionValues

TIE_SPREAD, TIE_ERRORS = 0.3, 3  # tied: within this share of the returns' deviation, plus so many standard errors
SOFT = 0.1  # the exploration that a greedy policy should do better without
LOOPING = 0.01  # a greater chance of not ending may be a loop
NOVELTY = 100  # to a scout, a pair tried n times pays this many usual rewards, over n
ROUNDING = 1e-12  # as a share of a value
ACCURACY = Accuracy(settled=1e-7, gain=ROUNDING)


class Lookahead:
    """The problem as the `records` of its transitions show it, over so many `steps`."""

    def __init__(self, records: np.ndarray, values: ActionValues, gamma: float, steps: int) -> None:
        states, actions = values.q.shape
        self.values, self.steps = values, steps
        self.greedy = np.asarray(values.greedy.argmax(axis=1))
        self.counted = counted = CountedModel(records, actions, gamma, steps, states)
        self.tries = counted.by_state_and_action(counted.count)
        self.is_tried = self.tries > 0
        reward = counted.by_state_and_action(counted.reward) / _usual_reward(records)
        self.bellman = Bellman(counted.table, reward, gamma, ACCURACY)

    def break_ties(self) -> np.ndarray:
        """By state, the greedy action or one tied with it."""
        if not self.counted.recurs:
            return self.greedy
        v = self.bellman.values(self.greedy, self.steps)
        allowed = (self._tied() | self._caught(v)[:, None]) & self.is_tried
        # A seldom tried action may look good by luck, so each pays for its error.
        cautious = self._with_bonus(-self._errors(v))
        # A policy cannot heed the steps that are left, so try the best for 1, 2, 4 and on.
        induction = Induction(cautious, allowed, self.greedy)
        candidates = [self.greedy]
        for _ in induction.doubling(self.steps):
            if not np.array_equal(induction.action, candidates[-1]):
                candidates.append(induction.action.copy())
        starts = self._starts()
        return max(reversed(candidates), key=lambda action: (starts * cautious.values(action, self.steps)).sum())

    def scouting(self) -> np.ndarray:
        """The behavior, turned towards rewards and seldom tried pairs. It explores as before, untried actions first."""
        behavior, available = self.values.behavior, self.values.available
        if not self.counted.recurs:
            return behavior
        hopeful = self._with_bonus(NOVELTY / np.maximum(self.tries, 1))
        induction = Induction(hopeful, self.is_tried, self.greedy)
        induction.advance_to(self.steps)
        exploration = behavior.min(axis=1, where=available, initial=1, keepdims=True)
        turned = available * exploration
        turned[np.arange(len(turned)), induction.action] += 1 - turned.sum(axis=1)
        is_known = self.is_tried.any(axis=1) & (self.is_tried == available).all(axis=1)
        return np.where(is_known[:, None], turned, behavior)

    def _with_bonus(self, bonus: np.ndarray) -> Bellman:
        return self.bellman._replace(reward=self.bellman.reward + bonus)

    def _starts(self) -> np.ndarray:
        """How many episodes began in each state: its steps that no other led to."""
        counted = self.counted
        goes_on = counted.next_state != END
        arrivals = np.bincount(counted.next_state[goes_on], counted.rows[COUNT][goes_on], counted.states)
        return np.asarray(counted.state_count - arrivals)

    def _caught(self, v: np.ndarray) -> np.ndarray:
        """The states where the greedy policy, of values `v`, often does not end and would gain by exploring.

        Greed for true values gains nothing from exploring, so there Q is wrong.
        """
        counted = self.counted
        ends_at_once = counted.by_state_and_action(counted.mean(counted.next_state == END))
        ends_in_time = self.bellman._replace(reward=ends_at_once, gamma=1.0).values(self.greedy, self.steps)
        may_loop = np.asarray(1 - ends_in_time > LOOPING)
        if not may_loop.any():
            return may_loop
        return np.asarray(may_loop & (self.bellman.soft_values(self.greedy, self.is_tried, SOFT, self.steps) > v))

    def _tied(self) -> np.ndarray:
        """The actions that returns do not show to be worse than the greedy one."""
        q = self.values.q
        returns = figures(self.values.records())
        greedy = np.arange(len(q))[:, None], self.greedy[:, None]
        with np.errstate(all="ignore"):
            root_samples = np.sqrt(returns.effective).reshape(q.shape)
            deviation = returns.stderr.reshape(q.shape) * root_samples
            spread = np.fmax.reduce(deviation, axis=1, keepdims=True)
            margin = spread * (TIE_SPREAD + TIE_ERRORS / np.minimum(root_samples, root_samples[greedy]))
        is_worse = q[greedy] - q > np.nan_to_num(margin) + ROUNDING * np.abs(q)
        return np.asarray(~is_worse)

    def _errors(self, v: np.ndarray) -> np.ndarray:
        """By [state, action], the standard error of the next state's value, from its state's pooled variance."""
        counted = self.counted
        after = counted.after(v)
        variance = counted.mean((after - counted.mean(after)[counted.pair]) ** 2)
        pooled = counted.by_state(variance * counted.count) / np.maximum(counted.state_count, 1)
        return np.asarray(np.sqrt(pooled[:, None] / np.maximum(self.tries, 1)))


def _usual_reward(records: np.ndarray) -> float:
    """The mean size of a reward, which is the unit that plans are made in."""
    count = records[:, COUNT]
    return float(np.abs(count * records[:, MEAN]).sum() / count.sum()) or 1.0
