"""What is kept of a learner once it is done, and the tables that list it."""

import numpy as np
import pyarrow as pa

from mcdist.policies.listed import policy_rows
from mcdist.tasks.control.improve import METHODS, OFF_POLICY
from mcdist.tasks.control.learner import UNTRIED, ControlLearner
from mcdist.tasks.control.scoring import Scorer, as_table
from mcdist.tasks.targets import nullable


class Lesson:
    """It takes a quarter of the learner's memory, which leaves room to judge the policy of a large table."""

    def __init__(self, learner: ControlLearner) -> None:
        values = learner.values
        self.source, self.sign, self.curve = learner.source, learner.rule.sign, learner.curve
        self.q, self.counts, self.available = values.q, values.counts.astype(np.int64), values.available
        self.actions, self.note = learner.actions(), _tails_note(learner)
        self.method, self.totals = METHODS[learner.rule.method], learner.counts
        self.rounds, self.settled = learner.rounds, learner.settled
        by_q = values.greedy.argmax(axis=1)
        self.looks_ahead = learner.rule.looks_ahead
        self.planned_states = int(np.count_nonzero((self.actions != by_q) & (self.actions != UNTRIED)))

    def policy(self) -> np.ndarray:
        return as_table(self.actions, self.available)

    def policy_rows(self, with_fallback: bool) -> pa.Table:
        space, rows = self.source.listing()
        policy = self.policy()[rows]
        if not with_fallback or (space.closed and not space.available.all()):  # no one row * is legal everywhere
            return policy_rows(policy, space)
        return policy_rows(policy * (self.actions != UNTRIED)[rows, None], space, space.uniform()[0])

    def value_rows(self, scorer: Scorer | None) -> pa.Table:
        """Q with its counts. It has no error bars: the policy changed while it was averaged."""
        space, rows = self.source.listing()
        listed = self.counts[rows] > 0
        exact, optimal = np.full(self.q.shape, np.nan), np.full(self.q.shape, -1, np.int8)
        if scorer:
            place, own = np.unique(scorer.rows(self.source), return_index=True)  # of two in a row, the first stands
            place, own = place[place >= 0], own[place >= 0]
            exact[place] = scorer.values(scorer.own(self.source, self.actions)).q[own]
            if scorer.best_actions is not None:
                optimal[place] = scorer.best_actions[own]
            if scorer.labels is None:
                listed |= space.available & scorer.process.model.playable[:, None]
        state, action = np.divmod(np.flatnonzero(listed).astype(np.int32), listed.shape[1])
        cell = rows.astype(np.int32)[state], action
        columns = {
            "estimator": pa.repeat(self.method, len(state)),
            "count": self.counts[cell],
            "value": nullable(self.sign * self.q[cell]),
            "stderr": pa.nulls(len(state), pa.float64()),
            "exact": nullable(self.sign * exact[cell]),
            "greedy": (self.policy() == 1)[cell],
            "optimal": pa.array(optimal[cell] == 1, mask=optimal[cell] < 0),
        }
        return pa.table({**space.states.beside_figures(state), **space.actions.take(action), **columns})


def _tails_note(learner: ControlLearner) -> str | None:
    """Importance sampling gives a step weight only if every later action was greedy."""
    taken, episodes = learner.values.counts, learner.counts.episodes
    strayed = taken.sum(where=learner.values.greedy == 0)
    if learner.rule.method != OFF_POLICY or strayed < 2 * episodes:
        return None
    return (
        f"off_policy learned only from the tails of episodes: about the last {taken.sum() / strayed:.0f} of "
        f"{taken.sum() / episodes:.0f} steps, after the last action that was not greedy."
    )
