"""The learner's side of a round: merge the tallies, then improve the policy in the states they touch."""

from typing import NamedTuple

import numpy as np

from mcdist.estimators.tallies import moments
from mcdist.estimators.tallies.moments import CENTRE, COUNT, D2, D_EXPONENT, X_EXPONENT, Z2, ZD, D, Z
from mcdist.kernels.jit import inline, kernel

METHODS = ("exploring_starts", "epsilon_soft", "glie", "off_policy", "q_learning")
EXPLORING_STARTS, EPSILON_SOFT, GLIE, OFF_POLICY, Q_LEARNING = range(len(METHODS))
DONE, REVISITS = 0, 1  # the entries of `progress`
UNTRIED = -1  # in place of a state's greedy action
# Old samples keep 0.8 of their weight in each growing round, and 0.4 under Q-learning, whose values
# move only one step a round.
FORGETTING, Q_FORGETTING = 2.3, 10.0
AT_LIMIT = 2.0**-60  # the weight that Q-learning gives a step at the limit
# The fields of a record that the learner keeps for each pair. Where no sample has a weight, the first five say all.
KEPT, UNWEIGHTED = (COUNT, CENTRE, D, Z, Z2, D2, ZD, X_EXPONENT), 5


class UpdateRule(NamedTuple):
    """How samples update the action values, and how those set the policy."""

    method: int
    epsilon: float
    epsilon_slope: float  # its change with each episode
    glie_c: float
    glie_power: float
    keeps_behavior: bool  # the user gave it
    step_size: float  # 0 for averages
    # Where states recur, old returns describe old policies: a sample from episode m of n weighs (m/n)^forgetting.
    forgetting: float
    gamma: float
    max_steps: int  # 0 for no limit
    every_visit: bool
    weighs: bool  # its samples have weights
    # Where states recur, one long greedy episode may outweigh all later rounds, unless each counts by its samples.
    evens_rounds: bool
    looks_ahead: bool  # through counted transitions, where states recur
    scouted: int  # the first episodes, whose behavior looks ahead
    sign: int  # -1 where rewards are costs. All that is learned is in terms of gains


class ActionValues(NamedTuple):
    """Q and the policies that follow from it, by pair or by state and action. Checkpoints keep this order."""

    kept: np.ndarray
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
    record: np.ndarray  # room for a whole one

    @property
    def counts(self) -> np.ndarray:
        return self.kept[:, KEPT.index(COUNT)].reshape(self.q.shape)

    def records(self) -> np.ndarray:
        """Each pair's moments, up to the second."""
        records = moments.new_records(len(self.kept))
        _unpack_all(self.kept, records)
        return records


def blank_values(available: np.ndarray, rule: UpdateRule) -> ActionValues:
    states = len(available)
    uniform = available / np.maximum(available.sum(axis=1, keepdims=True), 1)
    return ActionValues(
        kept=np.zeros((available.size, len(KEPT) if rule.weighs else UNWEIGHTED)),
        updated=np.zeros(available.size),
        q=np.full(available.shape, np.nan),
        available=np.array(available),
        behavior=uniform,
        greedy=uniform.copy(),
        best=np.zeros(states),
        visits=np.zeros(states),
        pending=np.zeros(states, bool),
        changed=np.zeros(states + 1, np.int64),
        progress=np.zeros(2, np.int64),
        record=moments.new_records(1)[0],
    )


@inline
def _unpack(kept: np.ndarray, record: np.ndarray) -> None:
    for field in range(len(record)):
        record[field] = 0.0
    for i in range(len(kept)):
        record[KEPT[i]] = kept[i]
    record[D_EXPONENT] = record[X_EXPONENT]
    if len(kept) == UNWEIGHTED:
        record[D2], record[ZD] = record[D], record[Z]


@kernel
def _unpack_all(kept: np.ndarray, records: np.ndarray) -> None:
    for pair in range(len(kept)):
        _unpack(kept[pair], records[pair])


@inline
def _mean(record: np.ndarray) -> float:
    return float(record[CENTRE] + record[Z] / record[D])


@inline
def _stepped(q: float, new: np.ndarray, step_size: float) -> float:
    """Q after as many single updates as there are new samples, all towards their mean."""
    old = 0.0 if np.isnan(q) else q
    samples = new[D]
    count, exponent, _ = moments.weighing(new)
    if exponent != 0:  # the weights are huge, or next to nothing
        samples = count if exponent > 0 else 0.0
    share = 1 - (1 - step_size) ** samples
    return float(old + share * (_mean(new) - old))


@inline
def _even_out(record: np.ndarray) -> None:
    """Scale the weights to add up to the effective number of samples. Control reads only the mean and its error."""
    factor = record[D] / record[D2]
    for field in (D, Z):
        record[field] *= factor
    for field in (D2, ZD, Z2):
        record[field] *= factor * factor
    record[X_EXPONENT] = record[D_EXPONENT] = 0.0


@inline
def _update_pair(values: ActionValues, rule: UpdateRule, pair: int, new: np.ndarray, done: int) -> None:
    record = values.record
    _unpack(values.kept[pair], record)
    state, action = divmod(pair, values.q.shape[1])
    values.visits[state] += moments.weighing(new)[0]
    forgets = values.progress[REVISITS] > 0 or rule.method == Q_LEARNING or rule.forgetting == np.inf
    if forgets and new[D] > 0:
        share = (values.updated[pair] / done) ** rule.forgetting
        moments.fade(record, share if share * record[D] >= 1e-100 else 0.0)
        if rule.evens_rounds:
            _even_out(new)
    moments.merge(record, new)
    for i in range(values.kept.shape[1]):
        values.kept[pair, i] = record[KEPT[i]]
    if new[D] == 0:
        return
    values.updated[pair] = done
    only_at_limit = rule.method == Q_LEARNING and record[D] <= AT_LIMIT * record[COUNT]
    if rule.step_size and not only_at_limit:
        values.q[state, action] = _stepped(values.q[state, action], new, rule.step_size)
    else:
        values.q[state, action] = _mean(record)


@inline
def _epsilon(values: ActionValues, rule: UpdateRule, state: int) -> float:
    if rule.method == GLIE:
        return float(rule.glie_c / max(values.visits[state], 1) ** rule.glie_power)
    if rule.method == EXPLORING_STARTS and values.progress[REVISITS] == 0:
        return 0.0  # with nothing to loop on, the starts are exploration enough
    return float(rule.epsilon + rule.epsilon_slope * values.progress[DONE])


@inline
def _update_policy(values: ActionValues, rule: UpdateRule, state: int) -> bool:
    """Untried actions are never greedy, but the behavior tries them first. Tied actions share their chance.

    Returns whether either policy changed.
    """
    q, available = values.q[state], values.available[state]
    top = -np.inf
    choices = ties = untried = 0
    for action in range(len(q)):
        if available[action]:
            choices += 1
            if np.isnan(q[action]):
                untried += 1
            elif q[action] > top:
                top, ties = q[action], 1
            elif q[action] == top:
                ties += 1
    values.best[state] = max(top, 0.0) if untried else top
    if rule.method == OFF_POLICY and ties:
        untried = 0  # only greedy continuations give weight, so the behavior must mostly be greedy
    epsilon = _epsilon(values, rule, state)
    changed = False
    for action in range(len(q)):
        if available[action]:
            greedy = (q[action] == top) / ties if ties else 1 / choices
            favoured = np.isnan(q[action]) / untried if untried else greedy
            behavior = epsilon / choices + (1 - epsilon) * favoured
            if rule.keeps_behavior:
                behavior = values.behavior[state, action]
            changed |= behavior != values.behavior[state, action] or greedy != values.greedy[state, action]
            values.behavior[state, action] = behavior
            values.greedy[state, action] = greedy
        else:  # a mask may have ruled it out in this round
            values.behavior[state, action] = values.greedy[state, action] = 0.0
    return changed


@kernel
def improve(
    values: ActionValues, rule: UpdateRule, pairs: np.ndarray, records: np.ndarray, episodes: int, revisits: int
) -> int:
    """Learn from a round's records. Returns how many states changed: they lead `values.changed`."""
    values.progress[DONE] += episodes
    values.progress[REVISITS] += revisits
    actions = values.q.shape[1]
    for i in range(len(pairs)):
        _update_pair(values, rule, pairs[i], records[i], values.progress[DONE])
        values.pending[pairs[i] // actions] = True
    changed = 0
    for pair in pairs:
        state = pair // actions
        if values.pending[state]:
            values.pending[state] = False
            if _update_policy(values, rule, state):
                values.changed[changed] = state
                changed += 1
    return changed
