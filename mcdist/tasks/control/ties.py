"""Breaks ties between actions so that the greedy policy gets somewhere.

Without discounting, a step into a wall is worth as much as a step towards the goal, since the goal can
still be reached afterwards. Q cannot tell the two apart, so control also notes where each pair has led.
"""

from typing import Any

import numpy as np
from numpy import uint32, uint64

from mcdist.core import graph
from mcdist.estimators.gate import figures
from mcdist.estimators.moments import WIDTH
from mcdist.estimators.returns import Steps
from mcdist.estimators.totals import Counts
from mcdist.kernels.jit import inline, kernel
from mcdist.tasks.control.improve import ActionValues

# A pair's row of successors is a hash set of next states, each plus 1 so that 0 is empty, and then two flags.
SLOTS = WIDTH - 2
REWARDED = SLOTS  # it has given a reward other than 0
EXITS = SLOTS + 1  # it has ended an episode, or has too many next states to list
ENDED, CUT = -1, -2  # in place of a next state
TIE_ERRORS = 3  # actions within this many standard errors are tied
ROUNDING = 1e-9  # of Q, as a share of the largest


def no_successors(pairs: int) -> np.ndarray:
    return np.zeros((pairs, WIDTH), np.int32)


@inline
def _insert(row: np.ndarray, state: int) -> None:
    for probe in range(SLOTS):
        slot = uint32(state + probe) % uint32(SLOTS)
        if row[slot] == state + 1:
            return
        if row[slot] == 0:
            row[slot] = state + 1
            return
    row[EXITS] = 1


@kernel
def note_successors(
    successors: np.ndarray, steps: Steps, pair: np.ndarray, cut: np.ndarray, actions: int, next_state: np.ndarray
) -> None:
    """Add a block's steps. `next_state` is a buffer by episode."""
    for e in range(len(cut)):
        next_state[e] = CUT if cut[e] else ENDED
    for back in range(len(steps.episode)):
        i = uint64(len(steps.episode) - 1 - back)
        e, o = steps.episode[i], steps.outcome[i]
        row = successors[pair[o]]
        if not row[EXITS]:
            row[REWARDED] |= steps.reward[o] != 0
            if next_state[e] >= 0:
                _insert(row, next_state[e])
            elif next_state[e] == ENDED:
                row[EXITS] = 1
        next_state[e] = pair[o] // uint32(actions)


@kernel
def merge_successors(successors: np.ndarray, pairs: np.ndarray, rows: np.ndarray) -> None:
    for i in range(len(pairs)):
        row = successors[pairs[i]]
        row[REWARDED] |= rows[i, REWARDED]
        row[EXITS] |= rows[i, EXITS]
        for slot in range(SLOTS):
            if rows[i, slot] and not row[EXITS]:
                _insert(row, rows[i, slot] - 1)


def renumber_successors(rows: np.ndarray, number: np.ndarray) -> None:
    """Call state s number[s], in rows that are about to be merged."""
    rows[:, :SLOTS] = np.append(0, number + 1)[rows[:, :SLOTS]]


def break_ties(values: ActionValues, successors: np.ndarray, counts: Counts) -> np.ndarray:
    """By state, one greedy action: the first, unless states recur.

    Where they do, it begins the route that gives up the least Q on the way to where episodes end up, and of
    such routes the shortest. So an action that is not quite the best is taken only to leave a loop.
    """
    first = np.asarray(values.greedy.argmax(axis=1))
    states, actions = values.q.shape
    pair, next_state = _transitions(successors, end=states)
    seen = _graph(pair // actions, next_state, states + 1)
    if not graph.has_cycle(seen):
        return first

    chosen = np.arange(actions) == first[:, None]
    regret = np.fmax.reduce(values.q, axis=1, keepdims=True) - values.q
    rounding = ROUNDING * (np.fmax.reduce(np.abs(values.q), axis=None) or 1.0)
    margin = np.full(values.q.shape, rounding)
    if counts.truncated < counts.episodes / 2:  # otherwise going on for ever is usual, and noise is no reason to end
        error = np.nan_to_num(figures(values.records).stderr).reshape(values.q.shape)
        margin += TIE_ERRORS * np.hypot(error, error[chosen][:, None])
    # A loop without rewards is worth 0, whatever its Q promises.
    idle = _idle_states(successors, chosen, pair, next_state)
    allowed = np.flatnonzero(chosen | np.where(idle[:, None], values.q >= 0, regret <= margin))

    # The nodes are the states, the end, and then the pairs. Edges point backwards, so that one search serves all.
    pairs_from = states + 1
    size = pairs_from + values.q.size
    outcomes = _graph(next_state, pairs_from + pair, size, np.full(len(pair), rounding))
    choices = _graph(pairs_from + allowed, allowed // actions, size, np.nan_to_num(regret.flat[allowed]) + rounding)
    via = _cheapest_routes(outcomes + choices, _final_states(seen))[:states]
    return np.where(via >= 0, (via - pairs_from) % actions, first)


def _idle_states(successors: np.ndarray, chosen: np.ndarray, pair: np.ndarray, next_state: np.ndarray) -> np.ndarray:
    """The states from which the chosen actions lead neither to a reward nor to the end."""
    states, actions = chosen.shape
    followed = chosen.flat[pair]
    moves = _graph(pair[followed] // actions, next_state[followed], states + 1)
    rewarded = successors[chosen.ravel(), REWARDED] > 0
    return ~graph.leading_to(moves, np.append(rewarded, True))[:states]


def _transitions(successors: np.ndarray, end: int) -> tuple[np.ndarray, np.ndarray]:
    """Each pair with each of its next states, or with `end` alone."""
    exits = successors[:, EXITS] > 0
    pair, slot = np.nonzero((successors[:, :SLOTS] > 0) & ~exits[:, None])
    next_state = successors[pair, slot] - 1
    return np.append(pair, np.flatnonzero(exits)), np.append(next_state, np.full(exits.sum(), end))


def _graph(tails: np.ndarray, heads: np.ndarray, size: int, costs: np.ndarray | None = None) -> Any:
    from scipy.sparse import csr_array

    edges = tails.astype(np.int32), heads.astype(np.int32)
    return csr_array((np.ones(len(tails)) if costs is None else costs, edges), (size, size))


def _final_states(seen: Any) -> np.ndarray:
    """The end, and any set of states that was never left, such as a goal written as a self-loop."""
    component = graph.components(seen)
    tails, heads = (component[states] for states in seen.nonzero())
    return np.flatnonzero(~np.isin(component, tails[tails != heads]))


def _cheapest_routes(costs: Any, origins: np.ndarray) -> np.ndarray:
    """By node, the one before it on the cheapest route from any origin, or a negative number."""
    from scipy.sparse import csgraph

    return np.asarray(csgraph.dijkstra(costs, indices=origins, min_only=True, return_predecessors=True)[1])
