"""Episodes from a Gymnasium env's own step().

An episode's first two random words seed the env, and each step's action takes two more.
"""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mcdist.core.episodes import Episodes, Outcomes, in_order
from mcdist.core.labels import Labels, label_text
from mcdist.core.model import Space, check_size
from mcdist.core.policy import OpenPolicy
from mcdist.errors import McdistError
from mcdist.io.usercode import user_code
from mcdist.kernels.lanes import Scratch
from mcdist.problems import gaps
from mcdist.problems.gym import stream
from mcdist.problems.gym.env import GymEnv
from mcdist.problems.source import Shard, Snapshot, Source, check_rewards, endless

MAX_STEPS = 1_000_000  # in one episode
REMEMBERED = 1 << 18  # observations whose choices are kept
DRAWS = stream.WORDS // 2


class Choice(NamedTuple):
    """What the policies do at one observation."""

    cumulative: list[float]
    label: str
    chances: list[tuple[float, ...]]  # by action: the behavior's, then each target's
    gaps: tuple[int, ...] | None  # by target: an action that the behavior leaves out, or -1


def _hashable(observation: Any) -> Any:
    if isinstance(observation, tuple | list):
        return tuple(map(_hashable, observation))
    return _hashable(observation.tolist()) if hasattr(observation, "tolist") else observation


class SteppedSource(Source):
    """States are numbered as they are met, and only if `tracked`."""

    cost, python = 2048.0, True

    def __init__(
        self, env: GymEnv, behavior: OpenPolicy, targets: Sequence[OpenPolicy | None], seed: int,
        max_steps: int | None, tracked: bool, anywhere: bool,
    ) -> None:  # fmt: skip
        self.env, self.seed, self.max_steps = env, seed, max_steps
        self.policies: list[Callable[[str, Any], list[float]] | None] = [behavior, *targets]
        self.on_policy = tuple(target is None for target in targets)
        self.has_states = env.discrete or env.state_of is not None
        self.tracked, self.anywhere = tracked and self.has_states, anywhere
        # A function of the observation may differ within a state that `state_of` makes.
        self.by_state = env.state_of is None or not any(p and p.sees_observations for p in (behavior, *targets))
        constant = not self.tracked and all(p.is_constant for p in (behavior, *targets) if p)
        self.keyed, self.remembers = self.has_states and not constant, constant or (self.has_states and self.by_state)
        self._identity = [env.code, max_steps, [policy and policy.identity() for policy in (behavior, *targets)]]
        self._numbers: dict[str, int] = {}  # the learner's
        self._met: dict[str, int] = {}  # beyond those, in this shard
        self._choices: dict[Any, Choice] = {}
        self._examples: dict[str, Any] = {}
        self._game: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_choices": {}, "_game": None}

    @property
    def known(self) -> list[str]:
        return list(self._numbers)

    @property
    def space(self) -> Space:  # type: ignore[override]
        states = Labels({"state": pa.array(self.known, pa.string())})
        return Space(
            states, self.env.actions, np.ones((len(states), len(self.env.actions)), bool), layout=self.env.layout
        )

    def state_labels(self) -> Labels | None:
        return Labels({"state": [*self._numbers, *self._met]}) if self.tracked else None

    def news(self) -> dict[str, Any]:
        return {"known": len(self._numbers), "met": list(self._met)} if self._met else {}

    def adopt(self, notes: dict[str, Any]) -> np.ndarray | None:
        if "met" not in notes:
            return None
        numbers = [self._numbers.setdefault(label, len(self._numbers)) for label in notes["met"]]
        check_size(len(self._numbers), len(self.env.actions), "Group observations with env.state_of.")
        return np.append(np.arange(notes["known"]), numbers)

    def block_size(self, steps: int) -> int:
        return 1 << int(np.log2(max(2048 / self.length, 1)))

    def blocks(self, shard: Shard, scratch: Scratch) -> Iterator[Episodes]:
        self._met = {}
        return super().blocks(shard, scratch)

    def _choose(self, key: Any, observation: Any) -> Choice:
        label = label_text(key) if self.keyed else "(any)"
        rows = [policy(label, observation) if policy else None for policy in self.policies]
        behavior = rows[0] or []
        sums = list(itertools.accumulate(behavior))
        holes = None
        if 0 in behavior:
            holes = tuple(next((a for a, p in enumerate(row or ()) if p and not behavior[a]), -1) for row in rows[1:])
        chances = list(zip(*(row or behavior for row in rows), strict=True))
        choice = Choice([1.0 if x == sums[-1] else x for x in sums], label, chances, holes)
        if self.remembers and len(self._choices) < REMEMBERED:
            self._choices[key] = choice
        if self.tracked:
            self._examples[label] = observation
        return choice

    def _play(self, first: int, count: int) -> tuple[list[Choice], list[int], list[float], list[int], list[bool]]:
        if self._game is None:
            self._game = self.env.make()
        game, remembered, state_of = self._game, self._choices.get, self.keyed and self.env.state_of
        reset, step, offset, pick = game.reset, game.step, int(game.action_space.start), bisect.bisect_right
        words = np.empty((count, stream.WORDS), np.uint32)
        stream.fill_many(words, self.seed, first, self.run_length)
        pairs, keyed, limit = words.view(np.uint64), self.keyed, self.max_steps or MAX_STEPS
        ahead = min(DRAWS, int(2 * self.length) + 3)  # turning draws into floats is worth doing only for those used
        seeds, uniforms = (pairs[:, 0] >> np.uint64(1)).tolist(), _uniform(pairs[:, :ahead])
        choices, actions, rewards, lengths, cuts = [], [], [], [], []
        for e in range(count):
            observation, draws, ended, length = reset(seed=seeds[e])[0], uniforms[e], False, 0
            for length in range(1, limit + 1):
                key = state_of(observation) if state_of else observation if keyed else None
                try:
                    choice = remembered(key)
                except TypeError:
                    choice = remembered(key := _hashable(key))
                choice = choice or self._choose(key, observation)
                if length == len(draws):
                    if length % DRAWS == 0:
                        stream.fill(words[e], self.seed, *divmod(first + e, self.run_length), length // DRAWS)
                    draws += _uniform(pairs[e, length % DRAWS :])
                action = pick(choice[0], draws[length])
                observation, reward, ended, stopped, _ = step(action + offset)
                choices.append(choice)
                actions.append(action)
                rewards.append(reward)
                if ended or stopped:
                    break
            else:
                if self.max_steps is None:
                    raise endless(MAX_STEPS)
            lengths.append(length)
            cuts.append(not ended)
        return choices, actions, rewards, lengths, cuts

    def sample(self, first: int, count: int, scratch: Scratch, room: int) -> Episodes:
        with user_code(f"The env {self.env.name}"):
            choices, actions, rewards, lengths, cuts = self._play(first, count)
            reward = np.array(rewards, float).reshape(len(actions))
        check_rewards(reward, self.env.name)
        rows = itertools.chain.from_iterable([choice[2][a] for choice, a in zip(choices, actions, strict=True)])
        chances = np.fromiter(rows, float).reshape(len(actions), -1).T.copy()
        pair, width = np.array(actions, np.uint32), len(self.env.actions)
        if self.tracked:
            numbers, met, base = self._numbers, self._met, len(self._numbers)
            states = [numbers[c[1]] if c[1] in numbers else met.setdefault(c[1], base + len(met)) for c in choices]
            pair += np.array(states, np.uint32) * np.uint32(width)
        targets = [None if on else column for on, column in zip(self.on_policy, chances[1:], strict=True)]
        shape = (max(len(self._numbers) + len(self._met), 1), width)
        block = in_order(
            first, np.array(lengths), np.array(cuts), Outcomes(pair, shape, reward, chances[0], targets), scratch
        )
        for target in (index for index, on in enumerate(self.on_policy) if not on):
            left_out = np.array([choice.gaps[target] if choice.gaps else -1 for choice in choices])

            def why(step: int, left_out: np.ndarray = left_out) -> str:
                return gaps.uncovered(choices[step].label, self.env.actions.name(left_out[step]))

            gaps.refuse_gaps(block, target, left_out >= 0, self.anywhere, why)
        return block

    def policy(self, target: int) -> np.ndarray:
        if not self.tracked or not self.by_state:
            raise McdistError("doubly_robust needs states, and policies that depend on the state alone.")
        policy, unmet = self.policies[1 + target] or self.policies[0], [0.0] * len(self.env.actions)
        assert policy is not None
        labels = [*self._numbers, *self._met]
        return np.array([policy(x, self._examples[x]) if x in self._examples else unmet for x in labels])

    def identity(self) -> list[Any]:
        return self._identity

    def follow(self, snapshot: Snapshot) -> None:
        if len(snapshot.known) > len(self._numbers):  # the learner's own copy may be ahead of the snapshot
            self._numbers = {label: number for number, label in enumerate(snapshot.known)}
        self.policies = [
            None if t is None else _Learned(self._numbers, t) for t in (snapshot.behavior, snapshot.target)
        ]
        self._choices, self.length = {}, snapshot.length


@dataclass
class _Learned:
    """A learner's table, which is uniform in the states that it has not met."""

    numbers: dict[str, int]
    table: np.ndarray

    def __call__(self, label: str, _: Any, /) -> list[float]:
        number, actions = self.numbers.get(label, len(self.table)), self.table.shape[1]
        return list(self.table[number].tolist()) if number < len(self.table) else [1 / actions] * actions


def _uniform(draws: np.ndarray) -> Any:
    return ((draws >> np.uint64(11)) * 2.0**-53).tolist()
