"""Which actions can make an episode end for certain, and which can keep it going for ever."""

from dataclasses import replace

import numpy as np

from mcdist.core.arrays import frozen
from mcdist.core.labels import Labels
from mcdist.core.model import Model
from mcdist.core.space import Space
from mcdist.core.table import END
from mcdist.kernels.jit import kernel


def _steps_to_end(model: Model, allowed: np.ndarray) -> np.ndarray:
    """The fewest steps, with luck, before the last one. inf if there is no way."""
    from scipy.sparse import csgraph

    exits = np.flatnonzero((allowed & model.can_end).any(axis=1))
    if not len(exits):
        return np.full(len(allowed), np.inf)
    return np.asarray(csgraph.dijkstra(model.matrix(allowed).T, indices=exits, unweighted=True, min_only=True))


def ending(model: Model, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The allowed actions after which ending can still be made certain, and a policy that makes it so."""
    while True:
        distance = np.append(_steps_to_end(model, allowed), -1).astype(np.float32)
        safe = allowed & (model.expected(np.isinf(distance)) == 0)
        if np.array_equal(safe, allowed):
            before = model.by_outcome(np.repeat(distance[:END], allowed.shape[1]))
            is_nearer = distance[model.next_state] < before
            progress = safe * model.by_pair(model.probability * is_nearer)
            return safe, progress.argmax(axis=1)
        allowed = safe


@kernel
def _prune(first: np.ndarray, pairs: np.ndarray, kept: np.ndarray, left: np.ndarray, stack: np.ndarray) -> None:
    """Drop each pair that may lead to a state with no pair `left`. Those that lead to s start at pairs[first[s]]."""
    size = 0
    for state in range(len(left)):
        stack[size] = state
        size += left[state] == 0
    while size > 0:
        size -= 1
        lost = stack[size]
        for i in range(first[lost], first[lost + 1]):
            state, action = divmod(pairs[i], kept.shape[1])
            if kept[state, action]:
                kept[state, action] = False
                left[state] -= 1
                stack[size] = state
                size += left[state] == 0


def staying(model: Model, allowed: np.ndarray) -> np.ndarray:
    """The allowed actions after which such actions can keep an episode going for ever."""
    from scipy.sparse import csr_array

    states = len(allowed)
    kept = allowed & ~model.can_end
    if not kept.any() or not model.recurs:
        return np.zeros_like(kept)
    outcomes = (model.by_outcome(kept), model.next_state % states, model.offsets.copy())
    arrivals = csr_array(outcomes, (kept.size, states)).tocsc()
    arrivals.eliminate_zeros()
    first, pairs = arrivals.indptr.astype(np.int64), arrivals.indices.astype(np.int64)
    _prune(first, pairs, kept, kept.sum(axis=1), np.empty(states + 1, np.int64))
    return kept


def with_stop(model: Model, states: np.ndarray) -> Model:
    """The model with one more action, the last, which ends the episode in these states and pays 0."""
    sizes = np.diff(model.offsets).reshape(model.space.shape)
    sizes = np.column_stack([sizes, states])
    actions = sizes.shape[1]
    places = model.offsets[(np.flatnonzero(states) + 1) * (actions - 1)]
    return replace(
        model,
        space=Space(model.space.states, Labels({"action": np.arange(actions)}), sizes > 0),
        offsets=np.append(0, np.cumsum(sizes)),
        next_state=frozen(np.insert(model.next_state, places, END)),
        probability=frozen(np.insert(model.probability, places, 1)),
        reward=frozen(np.insert(model.reward, places, 0)),
    )
