"""The learner's side of a round: merge the tallies, then improve the policy in the states they touch."""

from typing import NamedTuple

import numpy as np

from mcdist.estimators.moments import CENTRE, COUNT, D_EXPONENT, D, Z, fade, merge
from mcdist.kernels.jit import inline, kernel

METHODS = ("exploring_starts", "epsilon_soft", "glie", "off_policy", "q_learning")
EXPLORING_STARTS, EPSILON_SOFT, GLIE, OFF_POLICY, Q_LEARNING = range(len(METHODS))
DONE, REVISITS = 0, 1  # the entries of `progress`


class Rule(NamedTuple):
    method: int
    epsilon: float
    glie_c: float
    step_size: float  # 0 for averages
    # Where states recur, old returns describe old policies: a sample from episode m of n weighs (m/n)^forgetting.
    forgetting: float
    gamma: float
    every_visit: bool


class Knowledge(NamedTuple):
    """By pair, or by state and action."""

    records: np.ndarray
    updated: np.ndarray  # the episode count at each pair's last update
    q: np.ndarray  # NaN until tried
    available: np.ndarray
    behavior: np.ndarray
    greedy: np.ndarray  # a policy table, which is uniform where nothing is known
    best: np.ndarray  # by state: the largest Q
    visits: np.ndarray  # by state
    pending: np.ndarray  # by state: touched in this round
    changed: np.ndarray  # room for a list of states
    progress: np.ndarray


@inline
def _update_pair(known: Knowledge, rule: Rule, pair: int, new: np.ndarray, done: int) -> None:
    record = known.records[pair]
    state, action = divmod(pair, known.q.shape[1])
    known.visits[state] += new[COUNT]
    if new[D] > 0 and (known.progress[REVISITS] > 0 or rule.method == Q_LEARNING):
        fade(record, (known.updated[pair] / done) ** rule.forgetting)
        if record[D] < 1e-100:
            fade(record, 0.0)
    merge(record, new)
    if new[D] == 0:
        return
    known.updated[pair] = done
    if rule.step_size:
        old = 0.0 if np.isnan(known.q[state, action]) else known.q[state, action]
        samples = new[D] if new[D_EXPONENT] == 0 else new[COUNT] * (new[D_EXPONENT] > 0)
        known.q[state, action] = old + (1 - (1 - rule.step_size) ** samples) * (new[CENTRE] + new[Z] / new[D] - old)
    else:
        known.q[state, action] = record[CENTRE] + record[Z] / record[D]


@inline
def _update_policy(known: Knowledge, rule: Rule, state: int) -> bool:
    """Untried actions are never greedy, but the behavior tries them first. Tied actions share their chance.

    Returns whether either policy changed.
    """
    q, available = known.q[state], known.available[state]
    top, choices, ties, untried = -np.inf, 0, 0, 0
    for action in range(len(q)):
        if available[action]:
            choices += 1
            if np.isnan(q[action]):
                untried += 1
            elif q[action] > top:
                top, ties = q[action], 1
            elif q[action] == top:
                ties += 1
    known.best[state] = max(top, 0.0) if untried else top
    if rule.method == OFF_POLICY and ties:
        untried = 0  # only greedy continuations give weight, so the behavior must mostly be greedy
    epsilon = rule.epsilon
    if rule.method == GLIE:
        epsilon = rule.glie_c / max(known.visits[state], 1)
    elif rule.method == EXPLORING_STARTS and known.progress[REVISITS] == 0:
        epsilon = 0.0  # with nothing to loop on, the starts are exploration enough
    changed = False
    for action in range(len(q)):
        if available[action]:
            favoured = np.isnan(q[action]) / untried if untried else (q[action] == top) / ties
            behavior = epsilon / choices + (1 - epsilon) * favoured
            greedy = (q[action] == top) / ties if ties else 1 / choices
            changed |= behavior != known.behavior[state, action] or greedy != known.greedy[state, action]
            known.behavior[state, action], known.greedy[state, action] = behavior, greedy
    return changed


@kernel
def improve(known: Knowledge, rule: Rule, pairs: np.ndarray, records: np.ndarray, episodes: int, revisits: int) -> int:
    """Returns how many states lead `known.changed`."""
    known.progress[DONE] += episodes
    known.progress[REVISITS] += revisits
    actions, changed = known.q.shape[1], 0
    for i in range(len(pairs)):
        _update_pair(known, rule, pairs[i], records[i], known.progress[DONE])
        known.pending[pairs[i] // actions] = True
    for pair in pairs:
        state = pair // actions
        if known.pending[state]:
            known.pending[state], known.changed[changed] = False, state
            changed += _update_policy(known, rule, state)
    return changed
