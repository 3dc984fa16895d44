"""Doubly robust's control variate: a table of action values, cross-fitted on the parity of episodes."""

import numpy as np

from mcdist.core.episodes import Outcomes
from mcdist.estimators.moments import CENTRE, COUNT, D, Z
from mcdist.estimators.returns import Variate

FIT_EPISODES = 100_000  # the table is fitted on at most this many, the first of the run


def fitted(records: np.ndarray, actions: int) -> np.ndarray:
    """[parity served, state, action], from weighted estimates keyed by 2 * pair + parity.

    A pair without weight gets its state's mean, and a state without any the overall mean. One more
    row of that is for all later states.
    """
    states = int(np.flatnonzero(records[:, COUNT]).max()) // (2 * actions) + 1
    size = 2 * (states + 1) * actions
    records = np.pad(records[:size], ((0, max(size - len(records), 0)), (0, 0)))
    folds = records.reshape(states + 1, actions, 2, -1).transpose(2, 0, 1, 3)[::-1]
    known = folds[..., D] > 0
    with np.errstate(all="ignore"):
        q = np.where(known, folds[..., CENTRE] + folds[..., Z] / folds[..., D], 0)
        overall = np.nan_to_num(q.sum(axis=(1, 2), keepdims=True) / known.sum(axis=(1, 2), keepdims=True))
        by_state = q.sum(axis=2, keepdims=True) / known.sum(axis=2, keepdims=True)
    return np.where(known, q, np.where(np.isnan(by_state), overall, by_state))


def variate(q_hat: np.ndarray, policy: np.ndarray, outcomes: Outcomes) -> Variate:
    """V and Q by parity and outcome."""
    q_hat = q_hat[:, np.minimum(np.arange(len(policy)), q_hat.shape[1] - 1)]
    v_hat = (q_hat * policy).sum(axis=2)
    return Variate(v_hat.take(outcomes.state, axis=1), q_hat.reshape(2, -1).take(outcomes.pair, axis=1))
