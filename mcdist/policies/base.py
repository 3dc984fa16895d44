"""What every kind of policy answers."""

import enum
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from mcdist.core.columns import Column, LogRows
from mcdist.core.generators import Generators
from mcdist.core.labels import Labels, label_text
from mcdist.core.model import Space
from mcdist.core.observations import unstack
from mcdist.errors import McdistError

ANY_STATE = "*"
ONE_PROBABILITY = (
    "This needs the whole target policy, not one probability a row. Give target=FILE, action:COLUMN or probs:PREFIX."
)
HELD_PAIRS = 1 << 22  # a log's tables are held whole up to this size
# From a state's label, its observation and the episode's generator to the probability of each action.
Chooser = Callable[[str, Any, Any], list[float]]
Asker = Callable[["Seen"], np.ndarray]  # gives a row for each observation
# From a state and a random stream to an action, or probabilities. A simulator compiles it.
StateFunction = Callable[[Any, Any], Any]


class Sees(enum.IntEnum):
    """What a policy's choice depends on."""

    NOTHING = 0
    STATE = 1
    OBSERVATION = 2


@dataclass(frozen=True)
class Context:
    """What is known of the problem when a policy is recognised."""

    states: Labels | None = None  # None until they are met, as in a log or a Gymnasium env
    keywords: Mapping[str, Any] = field(default_factory=dict)  # for the user's own function
    features: tuple[str, ...] = ()  # the columns of a log that batched policies get
    columns: Mapping[str, Any] = field(default_factory=dict)  # the user's own names for those of the problem's table


@dataclass
class Seen:
    """What the policies are shown at one step of several episodes."""

    observations: Any
    count: int
    legal: np.ndarray | None  # by [row, action]
    label: Callable[[Any], str] = label_text  # of an observation's state
    rng: Any = None  # for a batched policy that draws
    rngs: Callable[[], Iterable[Any]] = tuple  # each row's own, for a plain one

    @functools.cached_property
    def labels(self) -> list[str]:
        return list(map(self.label, unstack(self.observations)))


class Sliced:
    """A table by state and action that is too large to hold. `table[states]` works out some of its rows."""

    def __init__(self, rows: Callable[[np.ndarray], np.ndarray], states: int) -> None:
        self.rows, self.states = rows, states

    @classmethod
    def if_large(cls, rows: Callable[[np.ndarray], np.ndarray], space: Space) -> Any:
        states = len(space.states)
        return cls(rows, states) if space.available.size > HELD_PAIRS else rows(np.arange(states))

    def __getitem__(self, states: Any) -> np.ndarray:
        return self.rows(np.arange(self.states)[states])


class RowChances(Protocol):
    """Works out the probability of each row's action, on a worker. It must pickle."""

    written: str | None  # the further column that holds them as the user wrote them, perhaps rounded

    def __call__(self, rows: LogRows) -> np.ndarray: ...

    def distribution(self, rows: LogRows) -> np.ndarray:
        """The probabilities of all actions, by [row, action]."""

    def identity(self) -> Any:
        """What the answers depend on, beyond the log, the settings and the user's code."""


@dataclass
class RowPolicy:
    """A policy on a log's rows: a table by state and action, plus shares of its own columns and of computed ones."""

    table: Any = None  # an array, or Sliced
    shares: dict[str, float] = field(default_factory=dict)
    computed: list[tuple[float, RowChances]] = field(default_factory=list)

    @property
    def by_row(self) -> bool:
        return bool(self.shares or self.computed)

    def distribution(self, rows: LogRows, actions: int) -> np.ndarray:
        if self.shares:
            raise McdistError(ONE_PROBABILITY)
        chances = np.zeros((len(rows.state), actions)) if self.table is None else self.table[rows.state]
        for share, part in self.computed:
            chances += share * part.distribution(rows)
        return chances


class Policy:
    """A new kind needs `recognise` and `make_table`, and a line in `kinds.py`."""

    sees = Sees.STATE
    runs_user_code = is_batched = False
    draws = False  # its own actions, so it has no probabilities
    remembers = False  # an episode's earlier steps, so it must be started for each, and be asked once a step
    _table: tuple[Space, np.ndarray] | None = None

    @classmethod
    def recognise(cls, given: Any, context: Context) -> "Policy | None":
        """The policy, if what the user gave is of this kind."""
        return None

    def make_table(self, space: Space) -> np.ndarray:
        """Probabilities by [state, action]. A state that the policy says nothing of has a row of 0."""
        raise NotImplementedError

    def table(self, space: Space) -> np.ndarray:
        if self._table is None or self._table[0] is not space:
            self._table = space, self.make_table(space)
        return self._table[1]

    def chooser(self, actions: Labels) -> Chooser:
        """The policy where states are not known in advance. This default serves those that see nothing."""
        if self.sees != Sees.NOTHING:
            raise McdistError(
                "This env's states are not numbered in advance. Give the policy as a function, a dict or a file."
            )
        anywhere = Space(Labels({"state": [ANY_STATE]}), actions, np.ones((1, len(actions)), bool))
        chances = self.make_table(anywhere)[0].tolist()
        return lambda label, observation, rng: chances

    def asker(self, actions: Labels) -> Asker:
        """The same for many observations at once."""
        choose = self.chooser(actions)
        if self.sees == Sees.NOTHING:
            return lambda seen: np.full((seen.count, len(actions)), choose(ANY_STATE, None, None))
        return lambda seen: np.array([choose(label, None, None) for label in seen.labels])

    def as_function(self, actions: Labels, evenly: StateFunction) -> StateFunction:
        """The policy for a simulator that has no table of it. `evenly` is the uniform policy there."""
        if self.sees != Sees.NOTHING:
            raise McdistError("This simulator declares no `states` to list. Give the policy as a function.")
        chances = self.chooser(actions)(ANY_STATE, None, None)
        return lambda state, rng: chances

    def actor(self, actions: Labels, evenly: StateFunction) -> Asker:
        """The same for many observations at once, where the actions are arrays."""
        function = self.as_function(actions, evenly)
        return lambda seen: np.array(list(map(np.array, map(function, unstack(seen.observations), seen.rngs()))))

    def start_episode(self) -> None:
        """Before its first step. A batched policy that remembers starts all its rows at once."""

    def generators(self) -> Generators:
        """Those that it holds, and that are to be seeded for each episode."""
        return {}

    def explain_change(self, state: Any) -> None:
        """It has given this state two answers. Raise an error that says why, if asking again shows that."""

    def on_rows(self, space: Space) -> RowPolicy:
        if space.available.size <= HELD_PAIRS:
            return RowPolicy(self.table(space))
        return RowPolicy(Sliced(functools.partial(self.rows, space), len(space.states)))

    def rows(self, space: Space, states: np.ndarray) -> np.ndarray:
        """Some rows of the table, without making the others."""
        labels = Labels(space.states.take(states))
        labels.originals = space.states.originals
        return self.make_table(Space(labels, space.actions, space.available[states], closed=space.closed))

    def fit(self, take_sample: Callable[[], Any]) -> None:
        """For a behavior that is learned from a sample of its log, before any episode is tallied."""

    def log_columns(self, headers: list[str]) -> Mapping[str, Column]:
        """What `on_rows` needs of a log that has these headers."""
        return {}

    def parts(self) -> Iterator[tuple[float, "Policy"]]:
        """The plain policies that this one mixes, with their shares."""
        yield 1.0, self

    def listed(self, column: str) -> list[str]:
        """The labels that the policy itself spells out, in the column `action` or one of the state's."""
        return []

    def unlisted(self, states: Labels) -> np.ndarray | None:
        """Which of these states fall to a row `*`, if the policy has one beside rows of their own."""
        return None


class Uniform(Policy):
    """Equal chances for the actions that a state has."""

    sees = Sees.NOTHING

    def table(self, space: Space) -> np.ndarray:
        return self.make_table(space)  # one object serves every run, so it must remember none

    def make_table(self, space: Space) -> np.ndarray:
        return space.uniform()

    def as_function(self, actions: Labels, evenly: StateFunction) -> StateFunction:
        return evenly


UNIFORM = Uniform()


def action_numbers(actions: Labels, by_index: bool) -> dict[str, int]:
    """Each text that names an action. An index does too, unless any index could be taken for another's label."""
    numbers = {label: number for number, label in enumerate(actions.keys.to_pylist())}
    indices = {str(number): number for number in range(len(actions))}
    if by_index and all(numbers.get(text, number) == number for text, number in indices.items()):
        return indices | numbers
    return numbers
