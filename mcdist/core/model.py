"""A finite Markov decision process, stored sparsely."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import xxhash

from mcdist.core import graph
from mcdist.core.labels import Labels
from mcdist.errors import McdistError, listing
from mcdist.kernels.jit import inline, kernel

END = -1  # the next state of an episode's last step
TOLERANCE = 1e-6  # for probabilities that should sum to 1
MAX_REWARD = 1e24
MAX_PAIRS = 1 << 26
MAX_OUTCOMES = 1 << 26


def fingerprint(*parts: Any) -> str:
    """A checksum of nested lists of arrays, bytes and plain values."""
    digest = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, list | tuple):
            part = fingerprint(*part)
        data = np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else part
        digest.update(data if isinstance(data, bytes | memoryview) else repr(data).encode())
        digest.update(b"\0")
    return digest.hexdigest()


def check_size(states: int, actions: int, advice: str = "") -> None:
    if states * actions > MAX_PAIRS:
        raise McdistError(
            f"{states:,} states times {actions:,} actions is past the limit of {MAX_PAIRS:,} pairs. {advice}".strip()
        )


@dataclass(frozen=True, eq=False)
class Space:
    """The states and actions of a problem, and what goes with them even when there is no table."""

    states: Labels
    actions: Labels
    available: np.ndarray  # [state, action]
    policies: Mapping[str, np.ndarray] = field(default_factory=dict)  # the first is the usual target
    layout: Mapping[str, Any] | None = None  # how to draw a map

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.states), len(self.actions)

    def uniform(self) -> np.ndarray:
        return self.available / np.maximum(self.available.sum(axis=1, keepdims=True), 1)

    def identity(self) -> list[Any]:
        return [self.states.keys.buffers()[-1].to_pybytes(), self.actions.keys.to_pylist()]


def _labels(given: Labels | Mapping[str, Sequence[Any]] | Sequence[Any] | int, name: str) -> Labels:
    if isinstance(given, Labels):
        return given
    labels = Labels(
        given if isinstance(given, Mapping) else {name: np.arange(given) if isinstance(given, int) else given}
    )
    if len(labels.keys.unique()) < len(labels):
        raise McdistError(f"Two {name}s have the same label.")
    return labels


def make_space(states: Any, actions: Any, **more: Any) -> Space:
    states, actions = _labels(states, "state"), _labels(actions, "action")
    check_size(len(states), len(actions))
    return Space(states, actions, np.ones((len(states), len(actions)), bool), **more)


class Table(NamedTuple):
    """A model, as kernels take it. Values by state have a last entry for END."""

    offsets: np.ndarray
    next_state: np.ndarray
    probability: np.ndarray
    reward: np.ndarray


@kernel
def _fold(
    table: Table, weight: np.ndarray, place: np.ndarray, data: np.ndarray, columns: np.ndarray, rows: np.ndarray
) -> None:
    """`place` remembers where each column last stood, so that outcomes with one next state share an entry."""
    (offsets, next_state, probability, _), used, actions = table, 0, weight.shape[1]
    for state in range(len(weight)):
        for action in range(actions):
            pair = state * actions + action
            for o in range(offsets[pair], offsets[pair + 1] if weight[state, action] != 0 else 0):
                after = next_state[o]
                if after != END:
                    if place[after] < rows[state]:
                        place[after], columns[used], data[used] = used, after, 0.0
                        used += 1
                    data[place[after]] += weight[state, action] * probability[o]
        rows[state + 1] = used


@inline
def mean_after(table: Table, pair: int, reward_share: float, gamma: float, later: np.ndarray) -> float:
    mean = 0.0
    for o in range(table.offsets[pair], table.offsets[pair + 1]):
        mean += table.probability[o] * (reward_share * table.reward[o] + gamma * later[table.next_state[o]])
    return mean


@kernel
def _expect(table: Table, reward_share: float, later: np.ndarray, out: np.ndarray) -> None:
    for pair in range(len(out)):
        out[pair] = mean_after(table, pair, reward_share, 1.0, later)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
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

    @classmethod
    def build(
        cls,
        *,
        states: Labels | Mapping[str, Sequence[Any]] | Sequence[Any] | int,
        actions: Labels | Sequence[Any] | int,
        state: Any,
        action: Any,
        next_state: Any,
        probability: Any,
        reward: Any,
        terminated: Any,
        starts: Any = None,
        max_steps: int | None = None,
        policies: Mapping[str, np.ndarray] | None = None,
        layout: Mapping[str, Any] | None = None,
        name: str = "model",
    ) -> "Model":
        """Check and store one row per outcome. `state`, `action` and `next_state` are indices."""
        space = make_space(states, actions, policies=policies or {}, layout=layout)
        n_states, n_actions = space.shape
        state, action = np.asarray(state, np.int32), np.asarray(action, np.int32)
        probability, reward = np.asarray(probability, float), np.asarray(reward, float)
        next_state, terminated = np.asarray(next_state, np.int32), np.asarray(terminated, bool)
        if len({len(column) for column in (state, action, next_state, probability, reward, terminated)}) > 1:
            raise McdistError(f"{name}: the columns differ in length.")
        if not 0 < len(state) <= MAX_OUTCOMES:
            raise McdistError(f"{name} has {len(state):,} outcomes; it needs 1 to {MAX_OUTCOMES:,}.")
        for column, wrong in {
            "state": (state < 0) | (state >= n_states),
            "action": (action < 0) | (action >= n_actions),
            "next_state": ~terminated & ((next_state < 0) | (next_state >= n_states)),
            "probability": ~((probability >= 0) & (probability <= 1 + TOLERANCE)),
            "reward": ~(np.abs(reward) <= MAX_REWARD),
        }.items():
            if wrong.any():
                raise McdistError(f"{name}: the {column} of outcome {wrong.argmax()} is out of range.")
        pair = state * np.int32(n_actions) + action
        totals = np.bincount(pair, probability, n_states * n_actions)
        listed = np.bincount(pair, minlength=len(totals)) > 0
        if len(off := np.flatnonzero(listed & (np.abs(totals - 1) > TOLERANCE))):
            cases = [
                f"state {space.states.name(p // n_actions)}, action {space.actions.name(p % n_actions)} "
                f"sums to {totals[p]:.9g}"
                for p in off[:3]
            ]
            raise McdistError(f"{name}: probabilities must sum to 1, but {'; '.join(cases)} ({len(off):,} in all).")
        order = np.flatnonzero(probability > 0).astype(np.int32)
        order = order[np.argsort(pair[order], kind="stable")]
        pair, next_state = pair[order], np.where(terminated, np.int32(END), next_state)[order]
        space = replace(space, available=listed.reshape(space.shape))
        playable = np.asarray(space.available.any(axis=1))
        if len(stuck := np.unique(next_state[~np.append(playable, True)[next_state]])):
            raise McdistError(
                f"{name}: episodes go on into states that have no actions: "
                f"{listing([space.states.name(s) for s in stuck[:10]])}. Mark those outcomes as terminated."
            )
        if starts is not None:
            starts = np.asarray(starts, float)
            if starts.shape != (n_states,) or not (starts >= 0).all() or abs(starts.sum() - 1) > TOLERANCE:
                raise McdistError(f"{name}: the start probabilities must sum to 1, not {starts.sum():.9g}.")
            if starts[~playable].any():
                raise McdistError(f"{name}: a start state has no actions.")
            starts = starts / starts.sum()
        offsets = np.append(0, np.cumsum(np.bincount(pair, minlength=len(totals))))
        chances = probability[order] / totals[pair]
        return cls(name, space, offsets, next_state, chances, reward[order], starts, max_steps, playable)

    def __repr__(self) -> str:
        states, actions = self.space.shape
        return f"<Model {self.name}: {states:,} states, {actions:,} actions, {len(self.reward):,} outcomes>"

    @property
    def table(self) -> Table:
        return Table(self.offsets, self.next_state, self.probability, self.reward)

    def by_outcome(self, by_pair: np.ndarray) -> np.ndarray:
        return np.repeat(by_pair.ravel(), np.diff(self.offsets))

    def by_pair(self, by_outcome: np.ndarray) -> np.ndarray:
        """Sums over each pair's outcomes, as [state, action]."""
        sums = np.zeros(self.space.shape)
        sums[self.space.available] = np.add.reduceat(
            by_outcome, self.offsets[:-1][self.space.available.ravel()], dtype=float
        )
        return sums

    def matrix(self, weight: np.ndarray) -> Any:
        """The sparse matrix of sum over a of weight[s, a] P(s' | s, a), without the endings."""
        from scipy.sparse import csr_array

        size, weight = len(weight), np.ascontiguousarray(weight, float)
        room = int(np.diff(self.offsets)[weight.ravel() != 0].sum())
        data, columns, rows = np.empty(room), np.empty(room, np.int32), np.zeros(size + 1, np.int32)
        _fold(self.table, weight, np.full(size, -1, np.int32), data, columns, rows)
        return csr_array((data[: rows[-1]], columns[: rows[-1]], rows), (size, size))

    def expected(self, by_next_state: np.ndarray, reward_share: float = 0.0) -> np.ndarray:
        """By [state, action], the mean of a quantity after the step. Its last entry is for END."""
        out = np.empty(self.space.shape)
        _expect(self.table, reward_share, by_next_state.astype(float), out.ravel())
        return out

    @functools.cached_property
    def can_end(self) -> np.ndarray:
        """Which pairs may end the episode at once."""
        return self.expected(np.arange(len(self.playable) + 1) == len(self.playable)) > 0

    @functools.cached_property
    def recurs(self) -> bool:
        """Whether any policy can visit a state twice."""
        return graph.has_cycle(self.matrix(self.space.available))

    @functools.cached_property
    def digest(self) -> str:
        return fingerprint(self.space.identity(), self.offsets, self.next_state, self.probability, self.reward)

    def with_first_step_apart(self) -> "Model":
        """A copy of every state, numbered after the originals, for episodes to start in.

        An exploring start then is a policy like any other: uniform in the copies.
        """
        size, outcomes = len(self.playable), len(self.reward)
        states = Labels(self.space.states.take(np.tile(np.arange(size), 2)))
        return replace(
            self,
            space=replace(self.space, states=states, available=np.tile(self.space.available, (2, 1))),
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

    def unroll_behavior(self, policy: np.ndarray) -> np.ndarray:
        return np.vstack([policy, self.model.space.uniform()]) if self.exploring else policy

    def unroll_target(self, policy: np.ndarray) -> np.ndarray:
        return np.vstack([policy, policy]) if self.exploring else policy

    def identity(self) -> list[Any]:
        return [self.model.digest, self.starts, self.max_steps, self.exploring]
