"""The actions of a Gymnasium env, numbered from 0, so that a policy can have a probability for each."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from mcdist.core.labels import Labels, label_text
from mcdist.errors import McdistError

if TYPE_CHECKING:
    from gymnasium import Space

MOST_COMBINATIONS = 1 << 16  # of the parts of a MultiDiscrete or MultiBinary action


class NumberedActions:
    """The actions of a Discrete space. `values` has each as the env takes it."""

    def __init__(self, space: Space) -> None:
        self.values = space.start + np.arange(space.n)
        self.labels = Labels({"action": self.values})

    def value_of(self) -> Callable[[int], object]:
        """A quick function from one action's number to what step() takes."""
        return list(self.values.tolist()).__getitem__

    def legal(self, masks: Sequence[object] | np.ndarray) -> np.ndarray:
        """By [row, action], from the env's `action_mask` for each row."""
        legal = np.array(masks, bool)
        if legal.shape != (len(masks), len(self.values)):
            raise McdistError(f'info["action_mask"] must have a flag for each of the {len(self.values)} actions.')
        return legal


class CombinedActions(NumberedActions):
    """Every combination of the parts of a MultiDiscrete or MultiBinary action, with a label such as (0, 2)."""

    def __init__(self, space: Space) -> None:
        sizes = np.ravel(getattr(space, "nvec", np.full(space.shape, 2))).tolist()
        if math.prod(sizes) > MOST_COMBINATIONS:
            raise McdistError(
                f"{space} has {math.prod(sizes):,} actions, and at most {MOST_COMBINATIONS:,} can be listed. With "
                "more, a function runs on-policy, with no mask, control or values=actions."
            )
        choices = np.indices(sizes).reshape(len(sizes), -1).T  # by [action, part]
        self.values = (choices.reshape(-1, *space.shape) + getattr(space, "start", 0)).astype(space.dtype)
        self.labels = Labels({"action": list(map(label_text, self.values.tolist()))})
        self._flags = sum(sizes)
        self._places = choices + np.cumsum([0, *sizes[:-1]])  # of each action's flags in a mask

    def value_of(self) -> Callable[[int], object]:
        return lambda number: self.values[number].copy()

    def legal(self, masks: Sequence[object] | np.ndarray) -> np.ndarray:
        """A mask has a flag for each choice of each part: in one flat array, or in an array for each part."""
        rows = list(map(_flat, masks))
        if any(len(row) != self._flags for row in rows):
            raise McdistError(
                f'info["action_mask"] must have a flag for each choice of each part of an action, {self._flags} in all.'
            )
        return np.asarray(np.array(rows, bool)[:, self._places].all(axis=2))


def _flat(mask: object) -> np.ndarray:
    if isinstance(mask, tuple | list):
        return np.concatenate([_flat(part) for part in mask])
    return np.ravel(np.asarray(mask))
