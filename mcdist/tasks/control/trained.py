"""What is kept of a learner once it is done, and the tables that list it."""

import numpy as np
import pyarrow as pa

from mcdist.policies.listed import policy_rows
from mcdist.tasks.control.improve import METHODS, OFF_POLICY, UNTRIED
from mcdist.tasks.control.learner import ControlLearner
from mcdist.tasks.control.scoring import Scorer, as_table
from mcdist.tasks.estimating.targets import nullable

UNKNOWN = -1  # in place of whether an action is optimal


class TrainedPolicy:
    """A learner's outcome, in a quarter of its memory. That leaves room to judge the policy of a large table."""

    def __init__(self, learner: ControlLearner) -> None:
        state, values, rule = learner.state, learner.values, learner.rule
        self.source = learner.source
        self.method = METHODS[rule.method]
        self.sign = rule.sign
        self.has_planned = learner.has_planned()
        self.curve, self.settled = state.curve, state.settled
        self.total, self.rounds = state.total, state.rounds
        self.q, self.available = values.q, values.available
        self.counts = values.counts.astype(np.int64)
        self.actions = learner.actions()
        self.note = _tails_note(learner)
        is_planned = (self.actions != values.greedy.argmax(axis=1)) & (self.actions != UNTRIED)
        self.planned_states = int(np.count_nonzero(is_planned))

    def table(self) -> np.ndarray:
        return as_table(self.actions, self.available)

    def policy_rows(self, with_fallback: bool) -> pa.Table:
        """The table `policy`. With a fallback, the states where nothing was learned are left to the row *."""
        space, rows = self.source.numbering.listing()
        policy = self.table()[rows]
        no_row_is_always_legal = space.closed and not space.available.all()
        if not with_fallback or no_row_is_always_legal:
            return policy_rows(policy, space)
        is_learned = self.actions[rows] != UNTRIED
        return policy_rows(policy * is_learned[:, None], space, space.uniform()[0])

    def value_rows(self, scorer: Scorer | None) -> pa.Table:
        """Q with its counts. It has no error bars: the policy changed while it was averaged."""
        space, rows = self.source.numbering.listing()
        listed = self.counts[rows] > 0
        if scorer and scorer.labels is None:
            listed |= space.available & scorer.process.model.playable[:, None]
        exact, optimal = self._truth(scorer)
        state, action = np.divmod(np.flatnonzero(listed).astype(np.int32), listed.shape[1])
        cell = rows.astype(np.int32)[state], action
        columns = {
            "estimator": pa.repeat(self.method, len(state)),
            "count": self.counts[cell],
            "value": nullable(self.sign * self.q[cell]),
            "stderr": pa.nulls(len(state), pa.float64()),
            "exact": nullable(self.sign * exact[cell]),
            "greedy": (self.table() == 1)[cell],
            "optimal": pa.array(optimal[cell] == 1, mask=optimal[cell] == UNKNOWN),
        }
        return pa.table({**space.states.beside_figures(state), **space.actions.take(action), **columns})

    def _truth(self, scorer: Scorer | None) -> tuple[np.ndarray, np.ndarray]:
        """By the learner's [state, action]: the policy's exact Q, and whether the action is optimal."""
        exact = np.full(self.q.shape, np.nan)
        optimal = np.full(self.q.shape, UNKNOWN, np.int8)
        if scorer is None:
            return exact, optimal
        # Where several of the table's states share one of the learner's, the first stands.
        rows, states = np.unique(scorer.rows(self.source), return_index=True)
        was_met = rows >= 0
        rows, states = rows[was_met], states[was_met]
        exact[rows] = scorer.values(scorer.by_table_state(self.source, self.actions)).q[states]
        if scorer.best_actions is not None:
            optimal[rows] = scorer.best_actions[states]
        return exact, optimal


def _tails_note(learner: ControlLearner) -> str | None:
    """Importance sampling gives a step weight only if every later action was greedy."""
    taken, episodes = learner.values.counts, learner.state.total.episodes
    strayed = taken.sum(where=learner.values.greedy == 0)
    if learner.rule.method != OFF_POLICY or strayed < 2 * episodes:
        return None
    return (
        f"off_policy learned only from the tails of episodes: about the last {taken.sum() / strayed:.0f} of "
        f"{taken.sum() / episodes:.0f} steps, after the last action that was not greedy."
    )
