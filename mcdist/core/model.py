"""A finite Markov decision process, stored sparsely."""

import copy
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from mcdist.core import graph
from mcdist.core.arrays import ReadOnlyArrays, any_in_row, frozen
from mcdist.core.fingerprint import fingerprint
from mcdist.core.labels import Labels
from mcdist.core.model_checks import (
    COLUMNS,
    check_outcomes,
    checked_limit,
    checked_policies,
    checked_starts,
    sorted_table,
)
from mcdist.core.space import Space, make_space
from mcdist.core.table import END, Table, expect, fold
from mcdist.errors import McdistError, listing

if TYPE_CHECKING:  # SciPy is slow to import, and many runs need none of it
    from scipy.sparse import csr_array

LARGE = 1 << 22  # outcomes, from which the memory that work on a model leaves behind counts


@dataclass(frozen=True, eq=False, repr=False)
class Model(ReadOnlyArrays):
    """Pair s * actions + a has the outcomes offsets[pair]:offsets[pair + 1]. Make one with `build`."""

    name: str
    space: Space
    offsets: np.ndarray
    next_state: np.ndarray
    probability: np.ndarray
    reward: np.ndarray
    starts: np.ndarray | None
    max_steps: int | None
    playable: np.ndarray  # the states in which an episode can act

    def __post_init__(self) -> None:
        super().__post_init__()
        # Some tables write a goal as a loop that pays 0. Reaching it ends the episode.
        if (goals := self.resting(self.space.available)).any():
            vars(self)["next_state"] = self.ending_in(goals)
            del vars(self)["can_end"], vars(self)["eventful"]

    @classmethod
    def build(
        cls,
        *,
        states: Labels | Mapping[str, Sequence[object]] | Sequence[object] | int,
        actions: Labels | Sequence[object] | int,
        state: ArrayLike,
        action: ArrayLike,
        next_state: ArrayLike,
        probability: ArrayLike,
        reward: ArrayLike,
        terminated: ArrayLike,
        starts: ArrayLike | None = None,
        max_steps: int | None = None,
        policies: Mapping[str, np.ndarray] | None = None,
        layout: Mapping[str, Any] | None = None,
        name: str = "model",
    ) -> "Model":
        """Make a transition table from arrays, which have one entry for each outcome of each action.

        `states` and `actions` give the names of the states and actions, or how many there are. `state`, `action` and
        `next_state` are indices into those. `starts` has the probability that an episode starts in each state.
        """
        space = make_space(states, actions, layout=copy.deepcopy(layout))
        columns = dict(zip(COLUMNS, (state, action, next_state, probability, reward, terminated), strict=True))
        model = cls.from_columns(name, space, columns, starts, max_steps)
        if policies is None:
            return model
        goals = ~any_in_row(model.has((model.next_state != END) | (model.reward != 0)))
        named = checked_policies(name, policies, model.space, goals)
        return replace(model, space=replace(model.space, policies=named))

    @classmethod
    def from_columns(
        cls, name: str, space: Space, columns: dict[str, Any], starts: ArrayLike | None, max_steps: Any
    ) -> "Model":
        """Like `build`, but it takes the columns out of the dict, so that a large model is never held twice."""
        check_outcomes(name, space, columns)
        table = sorted_table(name, space, columns)
        space = replace(space, available=np.diff(table.offsets).reshape(space.shape) > 0)
        playable = any_in_row(space.available)
        if len(stuck := np.unique(table.next_state[~np.append(playable, True)[table.next_state]])):
            raise McdistError(
                f"{name}: episodes go on into states that have no actions: "
                f"{listing([space.states.name(s) for s in stuck[:10]])}. Mark those outcomes as terminated."
            )
        starts = None if starts is None else checked_starts(name, starts, playable)
        model = cls(name, space, *table, starts, checked_limit(max_steps, name), playable)
        model.release_scratch()
        return model

    def __repr__(self) -> str:
        states, actions = self.space.shape
        return f"<Model {self.name}: {states:,} states, {actions:,} actions, {len(self.reward):,} outcomes>"

    @property
    def table(self) -> Table:
        return Table(self.offsets, self.next_state, self.probability, self.reward)

    def release_scratch(self) -> None:
        """Allocators keep what was freed. After work on a large model, have them give it back to the system."""
        if len(self.reward) > LARGE:
            pa.default_memory_pool().release_unused()
            pa.system_memory_pool().release_unused()

    def by_outcome(self, by_pair: np.ndarray) -> np.ndarray:
        """Each pair's entry, once for each of its outcomes."""
        return np.repeat(by_pair.ravel(), np.diff(self.offsets))

    def by_pair(self, by_outcome: np.ndarray, operation: np.ufunc = np.add) -> np.ndarray:
        """Sums over each pair's outcomes, as [state, action]."""
        sums = np.zeros(self.space.shape, by_outcome.dtype)
        sums[self.space.available] = operation.reduceat(by_outcome, self.offsets[:-1][self.space.available.ravel()])
        return sums

    def has(self, marked: np.ndarray) -> np.ndarray:
        """Which pairs have a marked outcome."""
        return self.by_pair(marked, np.logical_or)

    def matrix(self, weight: np.ndarray) -> "csr_array":
        """The sparse matrix of sum over a of weight[s, a] P(s' | s, a), without the endings."""
        from scipy.sparse import csr_array

        size = len(weight)
        weight = np.require(weight, float, ["C", "W"])
        room = int(np.diff(self.offsets).sum(where=weight.ravel() != 0))
        data, columns = np.empty(room), np.empty(room, np.int32)
        rows = np.zeros(size + 1, np.int32)
        fold(self.table, weight, np.full(size, -1, np.int32), data, columns, rows)
        return csr_array((data[: rows[-1]], columns[: rows[-1]], rows), (size, size))

    def expected(self, by_next_state: np.ndarray, reward_share: float = 0.0) -> np.ndarray:
        """By [state, action], the mean of a quantity after the step. Its last entry is for END."""
        out = np.empty(self.space.shape)
        expect(self.table, reward_share, by_next_state.astype(float), out.ravel())
        return out

    @functools.cached_property
    def can_end(self) -> np.ndarray:
        """Which pairs may end the episode at once."""
        return frozen(self.has(self.next_state == END))

    @functools.cached_property
    def eventful(self) -> np.ndarray:
        """Which pairs may end the episode, or give a reward other than 0."""
        return frozen(self.can_end | self.has(self.reward != 0))

    def resting(self, taken: np.ndarray) -> np.ndarray:
        """The states from which the `taken` pairs go on for ever, and pay nothing."""
        eventful = any_in_row(taken & self.eventful) | ~any_in_row(taken)
        return ~eventful if eventful.all() else ~graph.leading_to(self.matrix(taken), eventful)

    def ending_in(self, states: np.ndarray) -> np.ndarray:
        """`next_state`, if reaching one of these states ended the episode."""
        return frozen(np.where(np.append(states, True)[self.next_state], np.int32(END), self.next_state))

    @functools.cached_property
    def recurs(self) -> bool:
        """Whether any policy can visit a state twice."""
        return graph.has_cycle(self.matrix(self.space.available))

    @functools.cached_property
    def digest(self) -> str:
        return fingerprint(self.space.identity(), *self.table)

    def identity(self) -> list[object]:
        return [self.digest]

    def with_first_step_apart(self) -> "Model":
        """A copy of every state, numbered after the originals, for episodes to start in.

        An exploring start then is a policy like any other: uniform in the copies.
        """
        size, outcomes = len(self.playable), len(self.reward)
        states = Labels(self.space.states.take(np.tile(np.arange(size), 2)))
        return replace(
            self,
            space=replace(self.space, states=states, available=np.tile(self.space.available, (2, 1)), policies={}),
            offsets=np.append(self.offsets, self.offsets[1:] + outcomes),
            next_state=np.tile(self.next_state, 2),
            probability=np.tile(self.probability, 2),
            reward=np.tile(self.reward, 2),
            playable=np.tile(self.playable, 2),
        )


@dataclass(frozen=True, eq=False)
class Process:
    """A model, where its episodes start and when they are cut."""

    model: Model
    starts: np.ndarray
    max_steps: int | None
    exploring: bool = False  # the first action is uniform, whatever the behavior

    @functools.cached_property
    def unrolled(self) -> "Process":
        """The same process, with no special case for the first step."""
        if not self.exploring:
            return self
        return Process(self.model.with_first_step_apart(), np.append(0 * self.starts, self.starts), self.max_steps)

    def until_rest(self, behavior: np.ndarray) -> "Process":
        """Without a limit, an episode ends where the behavior would stay for ever and be paid nothing."""
        if self.max_steps is not None or not (resting := self.model.resting(behavior > 0)).any():
            return self
        return replace(self, model=replace(self.model, next_state=self.model.ending_in(resting)))

    def signed(self, sign: int) -> "Process":
        """With -1, costs become gains, so that the best policy is the cheapest."""
        return self if sign == 1 else replace(self, model=replace(self.model, reward=frozen(-self.model.reward)))

    def unroll_behavior(self, policy: np.ndarray) -> np.ndarray:
        return np.vstack([policy, self.model.space.uniform()]) if self.exploring else policy

    def unroll_target(self, policy: np.ndarray) -> np.ndarray:
        return np.vstack([policy, policy]) if self.exploring else policy

    def identity(self) -> list[object]:
        return [self.model.digest, self.starts, self.max_steps, self.exploring]
