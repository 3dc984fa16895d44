"""The states of a stepped env, which are numbered as they are met, and the policies' probabilities in them."""

from collections.abc import Iterable

import numpy as np

from mcdist.core.labels import Interner
from mcdist.core.model import TOLERANCE
from mcdist.errors import McdistError, listing
from mcdist.policies.group import PolicyGroup


class StateNumbers:
    """The learner numbers the states. A worker numbers those that it meets beyond them, anew in each shard."""

    def __init__(self) -> None:
        self.learners = Interner()
        self.met = Interner()

    def begin_shard(self) -> None:
        self.met = Interner()

    def __len__(self) -> int:
        return len(self.learners.numbers) + len(self.met.numbers)

    def labels(self) -> list[str]:
        """Those of all the states in a worker's blocks."""
        return [*self.learners.numbers, *self.met.numbers]

    def number(self, labels: list[str]) -> np.ndarray:
        known = self.learners.numbers
        numbers = np.array([known.get(label, -1) for label in labels])
        numbers[numbers < 0] = len(known) + self.met.number([label for label in labels if label not in known])
        return numbers.astype(np.uint32)


class MetChances:
    """The probabilities by [policy, action] in each state that a worker has met."""

    def __init__(self, may_vary: bool) -> None:
        self.may_vary = may_vary  # as a mask or a function may go by more than the state
        self.by_state: dict[str, np.ndarray] = {}
        self.unsteady: str | None = None  # a state in which they have not always been the same

    def note(self, labels: list[str], chances: np.ndarray) -> None:
        """Take in those of some steps."""
        latest = dict(zip(labels, range(len(labels)), strict=True))
        rows = chances[list(latest.values())]
        if self.may_vary and self.unsteady is None:
            known = {label: self.by_state.get(label, row) for label, row in zip(latest, rows, strict=True)}
            expected = np.array([known[label] for label in labels])
            is_same = np.isclose(chances, expected, rtol=0, atol=TOLERANCE).all(axis=(1, 2))
            self.unsteady = None if is_same.all() else labels[is_same.argmin()]
        self.by_state.update(zip(latest, rows, strict=True))


class ListedStates:
    """The states that each policy lists. Episodes must meet some, or the row * would stand in for the whole policy."""

    def __init__(self, group: PolicyGroup) -> None:
        listed = (part.listed("state") for part in group.parts)
        self.listings = [states for states in listed if states]
        self.unmatched = set(range(len(self.listings)))  # as far as the learner has heard

    def matched_by(self, met: MetChances) -> list[int]:
        return [place for place, states in enumerate(self.listings) if not met.by_state.keys().isdisjoint(states)]

    def refuse_unmatched(self, met: Iterable[str]) -> None:
        if not self.unmatched:
            return
        listed = sorted(self.listings[min(self.unmatched)])
        examples = list(met)
        instead = f" It met {listing(examples, 3)}." if examples else ""
        raise McdistError(f"No episode came to any state that the policy lists: {listing(listed, 3)}.{instead}")
