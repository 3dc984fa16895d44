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


def _sizes(space: Space) -> list[int]:
    """How many choices each part of an action has."""
    if not space.shape:
        return [int(space.n)]
    return list(np.ravel(getattr(space, "nvec", np.full(space.shape, 2))).tolist())


class MaskLayout:
    """Reads masks, which have a flag for each choice of each part of an action: in one array, or one for each."""

    def __init__(self, space: Space) -> None:
        sizes = _sizes(space)
        self.width = sum(sizes)
        self.has_parts = bool(space.shape)
        self._firsts = np.cumsum([0, *sizes[:-1]]) - np.ravel(getattr(space, "start", 0))

    def flags(self, masks: Sequence[object] | np.ndarray) -> np.ndarray:
        """The flags by [row, flag], from the env's mask for each row."""
        flags = np.array(list(map(_flat, masks)) if self.has_parts else masks, bool)
        if flags.shape != (len(masks), self.width):
            what = "choices of the parts of an action" if self.has_parts else "actions"
            raise McdistError(f"The action_mask must have a flag for each of the {self.width} {what}.")
        return flags

    def places(self, actions: np.ndarray) -> np.ndarray:
        """The places of each action's flags, by [action, part]."""
        return np.asarray(actions.reshape(len(actions), -1) + self._firsts)


def _flat(mask: object) -> np.ndarray:
    if isinstance(mask, tuple | list):
        return np.concatenate([_flat(part) for part in mask])
    return np.ravel(np.asarray(mask))


class NumberedActions:
    """The actions of a Discrete space. `values` has each as the env takes it."""

    def __init__(self, space: Space) -> None:
        self.values = space.start + np.arange(space.n)
        self.labels = Labels({"action": self.values})

    def value_of(self) -> Callable[[int], object]:
        """A quick function from one action's number to what step() takes."""
        return list(self.values.tolist()).__getitem__

    def legal(self, flags: np.ndarray) -> np.ndarray:
        """Whether each action is legal, by [row, action], from the flags of each row's mask."""
        return flags


class CombinedActions(NumberedActions):
    """Every combination of the parts of a MultiDiscrete or MultiBinary action, with a label such as (0, 2)."""

    def __init__(self, space: Space) -> None:
        sizes = _sizes(space)
        if math.prod(sizes) > MOST_COMBINATIONS:
            raise McdistError(
                f"{space} has {math.prod(sizes):,} actions, and at most {MOST_COMBINATIONS:,} can be listed. With "
                "more, a function or an agent runs on-policy, with no control or values=actions."
            )
        choices = np.indices(sizes).reshape(len(sizes), -1).T  # by [action, part]
        self.values = (choices.reshape(-1, *space.shape) + getattr(space, "start", 0)).astype(space.dtype)
        self.labels = Labels({"action": list(map(label_text, self.values.tolist()))})
        self._places = MaskLayout(space).places(self.values)

    def value_of(self) -> Callable[[int], object]:
        return lambda number: self.values[number].copy()

    def legal(self, flags: np.ndarray) -> np.ndarray:
        return np.asarray(flags[:, self._places].all(axis=2))
