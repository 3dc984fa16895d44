"""The states of a stepped env, which are numbered as they are met, and the policies' probabilities in them."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mcdist.core.labels import Labels, sorted_labels
from mcdist.core.space import TOLERANCE, Space, check_size
from mcdist.envs.gym_env import GymEnv
from mcdist.errors import McdistError, listing
from mcdist.policies.group import PolicyGroup
from mcdist.problems.numbering import Notes, Numbering

PATIENCE = 32  # shards, after which a policy that has matched no state is refused


class MetChances:
    """The probabilities by [policy, action] in each state that a worker has met."""

    def __init__(self, may_vary: bool) -> None:
        self.may_vary = may_vary  # as a mask or a function may go by more than the state
        self.by_state: dict[str, np.ndarray] = {}
        self.unsteady: str | None = None  # a state in which they have not always been the same

    def note(self, labels: list[str], chances: np.ndarray) -> None:
        """Take in the probabilities of some steps."""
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


def _numbered(numbers: dict[str, int], labels: list[str]) -> np.ndarray:
    """The `numbers` of these labels, where a new one is given the next."""
    return np.array([numbers.setdefault(label, len(numbers)) for label in labels], np.int32)


class MetStates(Numbering):
    """The states that the learner has numbered, and those that a worker meets beyond them, anew in each shard."""

    is_fixed = False

    def __init__(self, env: GymEnv, is_labelled: bool, listed: ListedStates, chances: MetChances) -> None:
        self.actions = env.actions
        self.layout = env.layout
        self.is_labelled = is_labelled
        self.listed, self.chances = listed, chances
        self.known: dict[str, int] = {}  # to the learner
        self.met: dict[str, int] = {}
        self._shards = 0  # that the learner has merged

    def begin_shard(self) -> None:
        self.met = {}

    def __len__(self) -> int:
        return len(self.known) + len(self.met)

    def in_blocks(self) -> list[str]:
        """The labels of all the states in a worker's blocks."""
        return [*self.known, *self.met]

    def number(self, labels: list[str]) -> np.ndarray:
        known = self.known
        numbers = np.array([known.get(label, -1) for label in labels])
        numbers[numbers < 0] = len(known) + _numbered(self.met, [label for label in labels if label not in known])
        return numbers.astype(np.uint32)

    def learn(self, labels: list[str]) -> np.ndarray:
        """Add these to the states that the learner has numbered. Returns their numbers."""
        return _numbered(self.known, labels)

    def labels(self) -> Labels | None:
        return Labels({"state": self.in_blocks()}) if self.is_labelled else None

    @property
    def names(self) -> list[str]:
        return list(self.known)

    @property
    def space(self) -> Space:  # type: ignore[override]
        states = Labels({"state": pa.array(self.names, pa.string())})
        return Space(states, self.actions, np.ones((len(states), len(self.actions)), bool), layout=self.layout)

    def listing(self) -> tuple[Space, np.ndarray]:
        states, number = sorted_labels("state", self.names)
        return replace(self.space, states=states), np.argsort(number)

    def notes(self) -> Notes:
        matched = self.listed.matched_by(self.chances)
        return {"known": len(self.known), "met": list(self.met), "matched": matched}

    def merge(self, notes: Notes) -> np.ndarray | None:
        self.listed.unmatched -= set(notes["matched"])
        self._shards += 1
        if self._shards == PATIENCE:
            self.check_finished()
        if not notes["met"]:
            return None
        numbers = self.learn(notes["met"])
        check_size(len(self.known), len(self.actions), "Group observations with env.state_of.")
        return np.append(np.arange(notes["known"]), numbers)

    def restore(self, names: list[str]) -> None:
        self.listed.unmatched.clear()  # the shards that matched them may be past
        self.learn(names)

    def check_finished(self) -> None:
        self.listed.refuse_unmatched(self.chances.by_state)
