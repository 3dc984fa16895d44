"""Checks what a user builds a model from, and puts its outcomes in order."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mcdist.core.arrays import frozen, is_index, numbers
from mcdist.core.episodes import MAX_BLOCK_STEPS
from mcdist.core.space import TOLERANCE, Space
from mcdist.core.table import END, Table
from mcdist.errors import McdistError

MAX_REWARD = 1e24
MAX_OUTCOMES = 1 << 26
COLUMNS = ("state", "action", "next_state", "probability", "reward", "terminated")


def checked_limit(max_steps: Any, name: str) -> int | None:
    if max_steps is None:
        return None
    is_number = isinstance(max_steps, Real) and not isinstance(max_steps, bool)
    if not is_number or not 1 <= max_steps <= MAX_BLOCK_STEPS or max_steps % 1:
        raise McdistError(f"{name}: max_steps must be a whole number from 1 to {MAX_BLOCK_STEPS:,}, not {max_steps!r}.")
    return int(max_steps)


def check_outcomes(name: str, space: Space, columns: dict[str, Any]) -> None:
    """Refuse columns that do not describe outcomes. Each is made an array, in place."""
    columns.update({key: numbers(column, f"{name}: {key}") for key, column in columns.items()})
    state, action, next_state, probability, reward, terminated = (columns[key] for key in COLUMNS)
    if any(column.shape != (state.size,) for column in columns.values()):
        raise McdistError(f"{name}: the columns must be flat lists of one length.")
    if not 0 < len(state) <= MAX_OUTCOMES:
        raise McdistError(f"{name} has {len(state):,} outcomes; it needs 1 to {MAX_OUTCOMES:,}.")
    states, actions = space.shape
    for key, right, rule in (
        ("state", is_index(state, states), f"a whole number from 0 to {states - 1}"),
        ("action", is_index(action, actions), f"a whole number from 0 to {actions - 1}"),
        ("terminated", is_index(terminated, 2), "true or false"),
        ("next_state", (terminated == 1) | is_index(next_state, states), f"a whole number from 0 to {states - 1}"),
        ("probability", (probability >= 0) & (probability <= np.float64(1 + TOLERANCE)), "between 0 and 1"),
        ("reward", np.abs(reward, dtype=float) <= MAX_REWARD, f"within ±{MAX_REWARD:g}"),
    ):
        if not right.all():
            outcome = right.argmin()
            raise McdistError(f"{name}: the {key} of outcome {outcome} is {columns[key][outcome]}, not {rule}.")


def sorted_table(name: str, space: Space, columns: dict[str, Any]) -> Table:
    """The possible outcomes in the order of their pairs. It empties `columns`, so that each is freed once copied."""
    actions = len(space.actions)
    pair = columns.pop("state").astype(np.int32) * np.int32(actions) + columns.pop("action").astype(np.int32)
    totals = np.bincount(pair, columns["probability"], space.available.size)
    off = np.abs(totals - 1) > TOLERANCE
    if len(wrong := np.unique(pair[off[pair]])):
        cases = "; ".join(
            f"state {space.states.name(p // actions)}, action {space.actions.name(p % actions)} sums to {totals[p]:.9g}"
            for p in wrong[:3]
        )
        raise McdistError(f"{name}: probabilities must sum to 1, but {cases} ({len(wrong):,} in all).")
    pair[columns["probability"] == 0] = len(totals)  # after all others, where the order stops
    offsets = np.append(0, np.bincount(pair, minlength=len(totals))[: len(totals)].cumsum())
    order = np.argsort(pair, kind="stable")[: offsets[-1]].astype(np.int32)
    del pair
    next_state = np.where(columns.pop("terminated") == 1, np.int32(END), columns.pop("next_state"))[order]
    reward = columns.pop("reward")[order].astype(float, copy=False)
    probability = columns.pop("probability")[order].astype(float, copy=False)
    probability /= np.repeat(totals, np.diff(offsets))
    return Table(*map(frozen, (offsets, next_state.astype(np.int32, copy=False), probability, reward)))


def checked_starts(name: str, given: ArrayLike, playable: np.ndarray) -> np.ndarray:
    starts = numbers(given, f"{name}: starts").astype(float)
    if starts.shape != playable.shape or not (starts >= 0).all():
        raise McdistError(f"{name}: starts must give a probability for each of the {len(playable):,} states.")
    if abs(starts.sum() - 1) > TOLERANCE:
        raise McdistError(f"{name}: the start probabilities must sum to 1, not {starts.sum():.9g}.")
    if starts[~playable].any():
        raise McdistError(f"{name}: a start state has no actions.")
    return starts / starts.sum()


def checked_policies(name: str, given: object, space: Space, goals: np.ndarray) -> dict[str, np.ndarray]:
    if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
        raise McdistError(f"{name}: policies must be a dict from names to arrays.")
    policies = {}
    for key, table in given.items():
        if key in ("uniform", "optimal"):
            raise McdistError(f"{name}: the policy {key} is built in. Give yours another name.")
        checked = space.checked_policy(table, f"{name}: the policy {key}", optional=goals)
        # Dividing by a sum that is 1 but for rounding would change the last digits, and so a seed's episodes.
        table = np.asarray(table, float)
        policies[key] = np.where(np.isclose(checked, table, rtol=1e-13, atol=0), table, checked)
    return policies
