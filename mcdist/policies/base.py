"""What every kind of policy answers."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from mcdist.core.labels import Labels, label_text
from mcdist.core.observations import Observation, Observations, unstack
from mcdist.core.space import Space
from mcdist.errors import McdistError

ANY_STATE = "*"
ALL_STATES = slice(None)
NOT_NUMBERED = "This env's states are not numbered in advance. Give the policy as a function, a dict or a file."
Answer = Any  # whatever the user's policy returns
UserFunction = Callable[..., Answer]
Rng = np.random.Generator | None  # None where the policy does not draw
States = np.ndarray | slice  # by their numbers
# From a state and a random stream to an action, or probabilities. A simulator compiles it.
StateFunction = Callable[[Observation, Any], Answer]


@dataclass(frozen=True)
class Context:
    """What is known of the problem when a policy is recognised."""

    states: Labels | None = None  # None until they are met, as in a log or a Gymnasium env
    keywords: Mapping[str, object] = field(default_factory=dict)  # for the user's own function
    features: tuple[str, ...] = ()  # the columns of a log that batched policies get
    columns: Mapping[str, object] = field(default_factory=dict)  # the user's own names for those of a log


@dataclass
class Seen:
    """What the policies are shown at one step of several episodes."""

    observations: Observations
    count: int
    legal: np.ndarray | None  # by [row, action]
    label: Callable[[Observation], str] = label_text  # of an observation's state
    rng: Rng = None  # for a batched policy that draws
    rngs: Callable[[], Iterable[Rng]] = tuple  # each row's own, for a plain one
    masks: np.ndarray | None = None  # as the env gives them: by [row, choice], for each part of an action in turn
    starts: np.ndarray | None = None  # by row: whether this is its episode's first step

    @functools.cached_property
    def labels(self) -> list[str]:
        return list(map(self.label, unstack(self.observations)))


class Asker(Protocol):
    """Gives a policy's probabilities of the actions while episodes are played."""

    def batch(self, seen: Seen) -> np.ndarray:
        """The probabilities by [row, action]."""

    def single(self, label: str, observation: Observation, rng: Rng) -> list[float]:
        """The probabilities for one observation. It makes no arrays, which cost more than most envs' steps."""


class ConstantAsker(Asker):
    """The asker of a policy that is the same in every state."""

    def __init__(self, chances: list[float]) -> None:
        self.chances = chances

    def batch(self, seen: Seen) -> np.ndarray:
        return np.full((seen.count, len(self.chances)), self.chances)

    def single(self, label: str, observation: Observation, rng: Rng) -> list[float]:
        return self.chances


class LabelAsker(Asker):
    """The asker of a policy that looks its probabilities up by the state's label."""

    def __init__(self, look_up: Callable[[str], list[float]]) -> None:
        self.look_up = look_up

    def batch(self, seen: Seen) -> np.ndarray:
        return np.array(list(map(self.look_up, seen.labels)))

    def single(self, label: str, observation: Observation, rng: Rng) -> list[float]:
        return self.look_up(label)


class Policy:
    """A policy can be asked for its table, for its answers while episodes are played, and for a function to compile.

    A new kind needs `recognise` and `tabulate`, and a line in `kinds.py`.
    """

    needs_state = True  # or else it is the same in every state, or is known by a log's rows
    runs_user_code = False
    _table: tuple[Space, np.ndarray] | None = None

    @classmethod
    def recognise(cls, given: object, context: Context) -> "Policy | None":
        """The policy, if what the user gave is of this kind."""
        return None

    def tabulate(self, space: Space, states: States) -> np.ndarray:
        """The probabilities in these states, by [state, action]. A state that the policy says nothing of has 0."""
        raise NotImplementedError

    def table(self, space: Space) -> np.ndarray:
        """The probabilities in all states, which are worked out once."""
        if self._table is None or self._table[0] is not space:
            self._table = space, self.tabulate(space, ALL_STATES)
        return self._table[1]

    def asker(self, actions: Labels) -> Asker:
        """The policy where the states are not known in advance."""
        if self.needs_state:
            raise McdistError(NOT_NUMBERED)
        return ConstantAsker(self._in_any_state(actions))

    def as_function(self, actions: Labels, uniform: StateFunction) -> StateFunction:
        """The policy for a simulator that has no table of it. `uniform` is the uniform policy there."""
        if self.needs_state:
            raise McdistError("This simulator declares no `states` to list. Give the policy as a function.")
        chances = self._in_any_state(actions)
        return lambda state, rng: chances

    def _in_any_state(self, actions: Labels) -> list[float]:
        anywhere = Space(Labels({"state": [ANY_STATE]}), actions, np.ones((1, len(actions)), bool))
        (chances,) = self.tabulate(anywhere, ALL_STATES).tolist()
        return list(chances)

    def parts(self) -> Iterator[tuple[float, "Policy"]]:
        """The plain policies that this one mixes, with their shares."""
        yield 1.0, self

    def listed(self, column: str) -> list[str]:
        """The labels that the policy itself spells out, in the column `action` or one of the state's."""
        return []


class UniformPolicy(Policy):
    """A policy with equal chances for the actions that a state has."""

    needs_state = False

    def tabulate(self, space: Space, states: States) -> np.ndarray:
        return part_of(space, states).uniform()

    def table(self, space: Space) -> np.ndarray:
        return space.uniform()  # one object serves every run, so it must remember none

    def as_function(self, actions: Labels, uniform: StateFunction) -> StateFunction:
        return uniform


UNIFORM = UniformPolicy()


def part_of(space: Space, states: States) -> Space:
    """The space that has only these states."""
    if states is ALL_STATES:
        return space
    labels = Labels(space.states.take(np.asarray(states)))
    labels.originals = space.states.originals
    return Space(labels, space.actions, space.available[states], closed=space.closed)


def table_of_playable(space: Space, chances_in: Callable[[np.ndarray], ArrayLike]) -> np.ndarray:
    """A policy's table, from a function that gives its probabilities in the states that have actions."""
    playable = np.flatnonzero(space.available.any(axis=1))
    table = np.zeros(space.shape)
    table[playable] = chances_in(playable)
    return space.playable_policy(table, "The policy")


def action_numbers(actions: Labels, by_index: bool) -> dict[str, int]:
    """The number for each text that names an action. An index is such a text, unless one is another's label."""
    numbers = {label: number for number, label in enumerate(actions.keys.to_pylist())}
    indices = {str(number): number for number in range(len(actions))}
    if by_index and all(numbers.get(text, number) == number for text, number in indices.items()):
        return indices | numbers
    return numbers
