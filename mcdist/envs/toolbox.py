"""A model from the arrays P and R, as the MDP toolboxes have them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from mcdist.core.model import Model
from mcdist.errors import McdistError

if TYPE_CHECKING:  # SciPy takes long to import, and many runs never need it
    from scipy.sparse import coo_array, csr_array

_SHAPES = "P must have the shape [actions, states, states], and R that, [states, actions] or [states]."


def arrays(transitions: Any, rewards: Any, starts: Any = None, max_steps: int | None = None) -> Model:
    """A transition table from the arrays that the MDP toolboxes use.

    `transitions` is P[a, s, s'], in which each action's matrix may be sparse. A row of zeros means that the state
    lacks that action. `rewards` is R[s], R[s, a] or R[a, s, s'].
    """
    from scipy.sparse import coo_array, csr_array, issparse

    try:
        moves = [coo_array(matrix, dtype=float) for matrix in transitions]
        size = moves[0].shape[0]
        by_move = issparse(rewards[0]) or np.ndim(rewards[0]) == 2
        paid = [csr_array(matrix) for matrix in rewards] if by_move else np.asarray(rewards, float)
    except (TypeError, ValueError, IndexError, KeyError) as error:
        raise McdistError(f"P and R must be arrays of numbers: {error}") from None
    if any(matrix.shape != (size, size) for matrix in moves):
        raise McdistError(_SHAPES)
    state = np.concatenate([matrix.row for matrix in moves])
    action = np.repeat(np.arange(len(moves)), [matrix.nnz for matrix in moves])
    next_state = np.concatenate([matrix.col for matrix in moves])
    return Model.build(
        states=size,
        actions=len(moves),
        state=state,
        action=action,
        next_state=next_state,
        probability=np.concatenate([matrix.data for matrix in moves]),
        reward=_by_move(paid, moves) if isinstance(paid, list) else _by_pair(paid, size, len(moves))[state, action],
        terminated=~np.isin(next_state, state),
        starts=starts,
        max_steps=max_steps,
    )


def _by_move(rewards: list[csr_array], moves: list[coo_array]) -> np.ndarray:
    """The reward of each outcome, from R[a, s, s']."""
    if [matrix.shape for matrix in rewards] != [matrix.shape for matrix in moves]:
        raise McdistError(_SHAPES)
    return np.concatenate([paid[move.row, move.col] for paid, move in zip(rewards, moves, strict=True) if move.nnz])


def _by_pair(rewards: np.ndarray, states: int, actions: int) -> np.ndarray:
    """The rewards by [state, action], from R[s] or R[s, a]."""
    if rewards.shape not in ((states,), (states, actions)):
        raise McdistError(_SHAPES)
    return np.broadcast_to(rewards.reshape(states, -1), (states, actions))
