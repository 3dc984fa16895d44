"""The states and actions of a problem, and the tables of probabilities that fit them."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mcdist.core.arrays import ReadOnlyArrays, any_in_row, numbers
from mcdist.core.episodes import MIN_PROBABILITY
from mcdist.core.labels import Labels
from mcdist.errors import McdistError

TOLERANCE = 1e-6  # for probabilities that should sum to 1
MAX_PAIRS = 1 << 26

GivenLabels = Labels | Mapping[str, Sequence[object]] | Sequence[object] | int  # or how many there are


def check_size(states: int, actions: int, advice: str = "", most: int = MAX_PAIRS) -> None:
    """Refuse a problem whose tables by state and action would be too large."""
    if states * actions > most:
        problem = f"{states:,} states times {actions:,} actions is past the limit of {most:,} pairs."
        raise McdistError(f"{problem} {advice}".strip())


@dataclass(frozen=True, eq=False)
class Space(ReadOnlyArrays):
    """The states and actions of a problem, and what goes with them even when there is no table."""

    states: Labels
    actions: Labels
    available: np.ndarray  # [state, action]
    policies: Mapping[str, np.ndarray] = field(default_factory=dict)  # the first is the usual target
    layout: Mapping[str, Any] | None = None  # how to draw a map
    closed: bool = True  # it has every state and action there is, and not only those that a log shows

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.states), len(self.actions)

    def uniform(self) -> np.ndarray:
        return self.available / np.maximum(self.available.sum(axis=1, keepdims=True), 1)

    def checked_policy(self, table: ArrayLike, origin: str, optional: np.ndarray | bool = False) -> np.ndarray:
        """A new table of probabilities by [state, action], from such a table or from one row for all states.

        Rows of states without actions become 0. The `optional` states may have a row of 0 too.
        """
        table = numbers(table, origin)
        if table.shape not in (self.shape, self.shape[1:]):
            raise McdistError(f"{origin} must have the shape {self.shape}, not {table.shape}.")
        acts = any_in_row(self.available)
        table = np.where(acts[:, None], table.astype(float), 0.0)
        possible = (table == 0) | ((table >= MIN_PROBABILITY) & np.isfinite(table))
        if not possible.all():
            state, action = np.argwhere(~possible)[0]
            raise McdistError(
                f"{origin}: state {self.states.name(state)} has the probability {table[state, action]:g}."
            )
        totals = table.sum(axis=1)
        left_out = (totals == 0) & (~acts | optional)
        totals[left_out] = 1
        if len(off := np.flatnonzero(np.abs(totals - 1) > TOLERANCE)):
            cases = "; ".join(f"state {self.states.name(state)} sums to {totals[state]:.9g}" for state in off[:3])
            raise McdistError(f"{origin}: probabilities must sum to 1, but {cases} ({len(off):,} in all).")
        return self.playable_policy(table / totals[:, None], origin)

    def playable_policy(self, table: np.ndarray, origin: str) -> np.ndarray:
        """The table with 0 in the states that have no actions. It must take no action that a state lacks."""
        table = table * any_in_row(self.available)[:, None]
        if self.closed and len(wrong := np.argwhere((table > 0) & ~self.available)):
            where = self.states.name(wrong[0, 0])
            action = self.actions.name(wrong[0, 1])
            raise McdistError(f"{origin} takes action {action} in state {where}, where the model does not have it.")
        return table

    def identity(self) -> list[object]:
        return [self.states.keys.buffers()[-1].to_pybytes(), self.actions.keys.to_pylist()]


def _labels(given: GivenLabels, name: str) -> Labels:
    if isinstance(given, Labels):
        return given
    if isinstance(given, Integral):
        check_size(int(given), 1)
        given = np.arange(int(given))  # type: ignore[assignment]
    columns = given if isinstance(given, Mapping) else {name: given}
    try:  # copied, since Arrow shares the memory of an array
        labels = Labels({key: copy.copy(column) for key, column in columns.items()})
    except (TypeError, ValueError):
        raise McdistError(f"{name}s must be a whole number, or a list of labels of one type.") from None
    if len({len(column) for column in labels.columns.values()}) != 1 or not len(labels):
        raise McdistError(f"There must be at least one {name}, and a label for each.")
    if len(labels.keys.unique()) < len(labels):
        raise McdistError(f"Two {name}s have the same label.")
    return labels


def make_space(states: Any, actions: Any, **more: Any) -> Space:
    """From `GivenLabels`, which are checked. Every state has every action."""
    states = _labels(states, "state")
    actions = _labels(actions, "action")
    check_size(len(states), len(actions))
    return Space(states, actions, np.ones((len(states), len(actions)), bool), **more)
