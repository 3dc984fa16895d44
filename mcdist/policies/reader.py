"""Reads what the user's policy returns. This is plain Python that also compiles, with a simulator."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from mcdist.core.labels import Labels, label_text
from mcdist.core.space import TOLERANCE
from mcdist.errors import McdistError, listing
from mcdist.policies.base import Answer, action_numbers

SEQUENCES = (tuple, list, np.ndarray)


class BrokenRule(McdistError):
    """The user's function returned what it must not. Where it did so is still to be added."""


class Reader:
    """Turns a policy's answers into the numbers or the probabilities of actions."""

    def __init__(self, actions: Labels, by_index: bool = True) -> None:
        self.names = actions.keys.to_pylist()
        self.numbers: dict[Any, int] = action_numbers(actions, by_index)
        self.has_tuples = any(name.startswith("(") for name in self.names)

    def key(self, action: Answer) -> Hashable:
        """The action, as `numbers` has it."""
        text = label_text(action)
        return text if text in self.numbers else {"false": "0", "true": "1"}.get(text, text)

    def number(self, action: Answer) -> int:
        key = self.key(action)
        if key not in self.numbers:
            raise self.wrong(f"returned {action}, but the action {action} does not exist")
        return self.numbers[key]

    def chances(self, answer: Answer) -> Sequence[float]:
        """The probabilities by action, from an answer that is those, a dict {action: probability}, or one action."""
        chances: Answer = answer
        if not isinstance(answer, SEQUENCES) or (self.has_tuples and self.key(answer) in self.numbers):
            chances = [0.0] * len(self.names)
            if not isinstance(answer, Mapping):
                chances[self.number(answer)] = 1.0
                return chances
            for action, chance in answer.items():
                chances[self.number(action)] += chance
        if len(chances) != len(self.names) or not abs(sum(chances) - 1) <= TOLERANCE or min(chances) < 0:
            raise self.wrong(f"returned {answer}")
        return chances

    def wrong(self, what: str) -> BrokenRule:
        return BrokenRule(
            f"The policy {what[:200]}. For each state it should return {len(self.names)} probabilities that sum to 1, "
            f"or one of the actions: {listing(self.names)}."
        )
