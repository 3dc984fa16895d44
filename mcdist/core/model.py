"""A finite Markov decision process, stored sparsely."""

import copy
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import ArrayLike

from mcdist.core import graph
from mcdist.core.arrays import ReadOnlyArrays, any_in_row, frozen, is_index, numbers
from mcdist.core.episodes import MAX_BLOCK_STEPS, MIN_PROBABILITY
from mcdist.core.labels import Labels
from mcdist.core.table import END, Table, expect, fold
from mcdist.errors import McdistError, listing

TOLERANCE = 1e-6  # for probabilities that should sum to 1
MAX_REWARD = 1e24
MAX_PAIRS = 1 << 26
MAX_OUTCOMES = 1 << 26
LARGE = 1 << 22  # outcomes, from which the memory that work on a model leaves behind counts
COLUMNS = ("state", "action", "next_state", "probability", "reward", "terminated")


def fingerprint(*parts: object) -> str:
    """A checksum of nested lists of arrays, bytes and plain values."""
    digest = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, list | tuple):
            part = fingerprint(*part)
        data = np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else part
        digest.update(data if isinstance(data, bytes | memoryview) else repr(data).encode())
        digest.update(b"\0")
    return digest.hexdigest()


def check_size(states: int, actions: int, advice: str = "", most: int = MAX_PAIRS) -> None:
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
            where, action = self.states.name(wrong[0, 0]), self.actions.name(wrong[0, 1])
            raise McdistError(f"{origin} takes action {action} in state {where}, where the model does not have it.")
        return table

    def identity(self) -> list[object]:
        return [self.states.keys.buffers()[-1].to_pybytes(), self.actions.keys.to_pylist()]


def _labels(given: Labels | Mapping[str, Sequence[object]] | Sequence[object] | int, name: str) -> Labels:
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
    states, actions = _labels(states, "state"), _labels(actions, "action")
    check_size(len(states), len(actions))
    return Space(states, actions, np.ones((len(states), len(actions)), bool), **more)


def checked_limit(max_steps: Any, name: str) -> int | None:
    if max_steps is None:
        return None
    is_number = isinstance(max_steps, Real) and not isinstance(max_steps, bool)
    if not is_number or not 1 <= max_steps <= MAX_BLOCK_STEPS or max_steps % 1:
        raise McdistError(f"{name}: max_steps must be a whole number from 1 to {MAX_BLOCK_STEPS:,}, not {max_steps!r}.")
    return int(max_steps)


def _check_outcomes(name: str, space: Space, columns: dict[str, Any]) -> None:
    """Also makes each column an array."""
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


def _table(name: str, space: Space, columns: dict[str, Any]) -> Table:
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


def _checked_starts(name: str, given: ArrayLike, playable: np.ndarray) -> np.ndarray:
    starts = numbers(given, f"{name}: starts").astype(float)
    if starts.shape != playable.shape or not (starts >= 0).all():
        raise McdistError(f"{name}: starts must give a probability for each of the {len(playable):,} states.")
    if abs(starts.sum() - 1) > TOLERANCE:
        raise McdistError(f"{name}: the start probabilities must sum to 1, not {starts.sum():.9g}.")
    if starts[~playable].any():
        raise McdistError(f"{name}: a start state has no actions.")
    return starts / starts.sum()


def _checked_policies(name: str, given: Any, space: Space, goals: np.ndarray) -> dict[str, np.ndarray]:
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
        return replace(
            model, space=replace(model.space, policies=_checked_policies(name, policies, model.space, goals))
        )

    @classmethod
    def from_columns(
        cls, name: str, space: Space, columns: dict[str, Any], starts: ArrayLike | None, max_steps: Any
    ) -> "Model":
        """Like `build`, but it takes the columns out of the dict, so that a large model is never held twice."""
        _check_outcomes(name, space, columns)
        table = _table(name, space, columns)
        space = replace(space, available=np.diff(table.offsets).reshape(space.shape) > 0)
        playable = any_in_row(space.available)
        if len(stuck := np.unique(table.next_state[~np.append(playable, True)[table.next_state]])):
            raise McdistError(
                f"{name}: episodes go on into states that have no actions: "
                f"{listing([space.states.name(s) for s in stuck[:10]])}. Mark those outcomes as terminated."
            )
        starts = None if starts is None else _checked_starts(name, starts, playable)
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
        return np.repeat(by_pair.ravel(), np.diff(self.offsets))

    def by_pair(self, by_outcome: np.ndarray, operation: np.ufunc = np.add) -> np.ndarray:
        """Sums over each pair's outcomes, as [state, action]."""
        sums = np.zeros(self.space.shape, by_outcome.dtype)
        sums[self.space.available] = operation.reduceat(by_outcome, self.offsets[:-1][self.space.available.ravel()])
        return sums

    def has(self, marked: np.ndarray) -> np.ndarray:
        """Which pairs have a marked outcome."""
        return self.by_pair(marked, np.logical_or)

    def matrix(self, weight: np.ndarray) -> Any:
        """The sparse matrix of sum over a of weight[s, a] P(s' | s, a), without the endings."""
        from scipy.sparse import csr_array

        size, weight = len(weight), np.require(weight, float, ["C", "W"])
        room = int(np.diff(self.offsets).sum(where=weight.ravel() != 0))
        data, columns, rows = np.empty(room), np.empty(room, np.int32), np.zeros(size + 1, np.int32)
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
