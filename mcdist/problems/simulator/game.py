"""An episode's start and its step, with all their checks. This is plain Python, and also what gets compiled."""

import copy
import dataclasses
import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from mcdist.compiler.containers.values import always, by_case, direct
from mcdist.compiler.functions.arrays import rank
from mcdist.compiler.known import InputTable, class_of
from mcdist.core.episodes import MAX_BLOCK_STEPS
from mcdist.core.labels import label_text
from mcdist.core.model_checks import MAX_REWARD
from mcdist.envs.simulator.draws import Random
from mcdist.envs.simulator.rules import INTEGERS, NUMBERS, Simulator
from mcdist.errors import McdistError
from mcdist.policies.reader import SEQUENCES, BrokenRule
from mcdist.problems.simulator import states
from mcdist.problems.simulator.acting import Acting, Choice, cumulative
from mcdist.problems.simulator.outputs import EpisodeFigures, Outputs, without_axes
from mcdist.problems.simulator.states import State
from mcdist.problems.source import only_state

MAX_PYTHON_STEPS = 1_000_000  # in an episode that has no limit of its own
SMALLEST_WEIGHT = 1e-90  # a smaller one becomes NaN, before the next ratio can round it to 0
_RETURNS = "step must return (state, reward, terminated)"


class LiveEpisode(NamedTuple):
    """All that an episode carries from step to step, but for its random streams."""

    length: float
    gain: float
    weights: tuple[float, ...]
    figures: EpisodeFigures  # for the metrics
    discount: float
    state: State
    action: State = ()  # the latest, only where it is to be saved and has no number


class Step(NamedTuple):
    """What a step leaves for the record."""

    going: bool
    terminated: bool  # an episode that neither goes on nor has terminated is cut
    pair: int
    reward: float
    chances: tuple[float, ...]


class Game:
    """A simulator under some policies and settings. `begin` and `advance` play one of its episodes."""

    def __init__(
        self,
        simulator: Simulator,
        acting: Acting,
        starts: np.ndarray | None,
        max_steps: int | None,
        gamma: float,
        outputs: Outputs | None = None,
    ) -> None:
        self.gamma, self.max_steps = gamma, max_steps
        self.simulator, self.acting = simulator, acting
        self.outputs = outputs or Outputs()
        self.limit = max_steps or (MAX_BLOCK_STEPS if simulator.compile else MAX_PYTHON_STEPS)
        self.ranges = list(simulator.ranges.values())
        self.actions = len(simulator.space.actions)
        self.names = list(simulator.ranges)
        self.start_state = only_state(starts)
        self.starts = None if starts is None else cumulative(starts).view(InputTable)

    @property
    def rules(self) -> Hashable:
        """What may differ between the games of one problem, apart from their acting."""
        outputs = type(self.outputs).__name__, tuple(self.outputs.aggregates), self.outputs.warmup, self.outputs.are_all
        return self.max_steps, self.gamma, self.starts is None, outputs

    def constants(self) -> list[object]:
        """All that its compiled code is made from."""
        declared = [getattr(self.simulator, field.name) for field in dataclasses.fields(self.simulator)]
        return [type(self), declared, self.rules, self.starts, type(self.acting), self.acting.constants()]

    def begin(self, rng: Random) -> LiveEpisode:
        state = self.simulator.reset(rng) if self.starts is None else self._given_start(self.starts, rng)
        if states.can_be_shared(state):  # as a constant is, that every start returns
            state = copy.deepcopy(state)
        self._check_state(state)
        return LiveEpisode(0.0, 0.0, (1.0,) * self.acting.weights, self.outputs.at_first, 1.0, state)

    def advance(self, now: LiveEpisode, rng: Random, policy_rng: Random) -> tuple[LiveEpisode, Step]:
        number = self._number(now.state)
        choice = self._choose(now, number, policy_rng)
        if self.simulator.takes_action:
            result = self.simulator.step(_copied(now.state), self.simulator.given(choice.action), rng)
        else:
            result = self.simulator.step(_copied(now.state), rng)
        state, reward, ended, numbers = self._read(result)
        going = (not ended) & (now.length + 1 < self.limit)
        if going:
            self._check_state(state)
        weights = tuple([_weigh(weight, ratio) for weight, ratio in zip(now.weights, choice.ratios, strict=True)])
        gain, figures, discount = now.gain, now.figures, now.discount
        if not self.outputs.warmup or now.length >= self.outputs.warmup:
            if figures:
                figures = self.outputs.added(figures, numbers)
            if self.gamma == 1:
                gain += reward
            else:
                gain = gain + discount * reward
                discount = discount * self.gamma
        elif not going:
            raise McdistError(
                f"An episode ended with length {now.length + 1:,.0f}, within the warmup of {self.outputs.warmup:,}. "
                "Give a shorter warmup, or longer episodes."
            )
        later = LiveEpisode(now.length + 1, gain, weights, figures, discount, state)
        return later, Step(going, ended, number * self.actions + choice.number, reward, choice.chances)

    def _read(self, result: State) -> tuple[State, float, bool, EpisodeFigures]:
        """What a step has returned: its state, its reward, whether it has terminated, and the wanted outputs."""
        if not isinstance(result, (tuple, list)) or not 3 <= len(result) <= 4:
            raise BrokenRule(f"{_RETURNS}, and perhaps a dict of numbers, but gave {str(result)[:200]}.")
        state, reward, ended = result[0], without_axes(result[1]), result[2]
        if (ended != 0 and ended != 1) or (always((bool, np.bool_), reward) and always(float, ended)):
            raise BrokenRule(f"{_RETURNS}, but terminated is {str(ended)[:200]}.")
        if not isinstance(reward, NUMBERS) or not abs(float(reward)) <= MAX_REWARD:
            raise self._broken(f"gave the reward {str(reward)[:200]}; rewards must be numbers within ±{MAX_REWARD:g}")
        numbers: EpisodeFigures = ()
        if len(result) == 4 or self.outputs.names:
            numbers = self.outputs.numbers(float(reward), result[3] if len(result) == 4 else {})
        return state, float(reward), bool(ended), numbers

    def _choose(self, now: LiveEpisode, number: int, rng: Random) -> Choice:
        if self.ranges:
            parts = self.named_parts(now.state)
            seen = parts if len(parts) > 1 else parts[0]
            return self.acting.choose(seen, number, now.length == 0, now.weights, rng)
        before = states.contents(now.state)
        choice = self.acting.choose(now.state, number, now.length == 0, now.weights, rng)
        for old, new in states.altered(before, states.contents(now.state)):
            if old != new and (old == old or new == new):
                raise BrokenRule("The policy changes the state, which only step may do. Let it work on a copy.")
        return choice

    def _given_start(self, starts: np.ndarray, rng: Random) -> State:
        number = self.start_state
        if number is None:
            number = int(rank(starts, rng.unit(), "right"))
        parts = []
        for values in self.ranges[::-1]:
            number, offset = divmod(number, len(values))
            parts.append(values.start + offset)
        parts.reverse()
        if self.simulator.start_at:
            return self.simulator.start_at(tuple(parts) if len(parts) > 1 else parts[0], rng)
        return self._start_like(self.simulator.reset(rng), parts)

    def _start_like(self, example: State, parts: list[int]) -> State:
        named = states.fields(example)
        if named is None and not isinstance(example, SEQUENCES):
            return parts[0]
        if len(example if named is None else named) > len(parts):
            raise McdistError(f"{self.simulator.title} hides part of its state, so a given start needs start_at.")
        if named is None:
            return _sequence_like(example, parts)
        self._check_state(example)
        given = dict(zip(self.names, parts, strict=True))
        if isinstance(example, dict):
            return {**example, **given}
        if not _is_dataclass(example):
            raise McdistError(f"{self.simulator.title}'s state is an object, so a given start needs start_at.")
        return dataclasses.replace(example, **given)

    def named_parts(self, state: State) -> tuple[State, ...]:
        """The parts that `states` names: a sequence's first, or a dict's or an object's of these names."""
        if not self.names:
            return ()
        if isinstance(state, SEQUENCES):
            return tuple(state[: len(self.names)])
        named = states.fields(state)
        if named is None:
            return (state,)
        for name in self.names:
            if name not in named:
                raise self._broken(f"has no {name!r} in its state {states.shown(state)}, but `states` names it")
        return tuple([named[name] for name in self.names])

    def _number(self, state: State) -> int:
        number = 0
        for part, values in zip(self.named_parts(state), self.ranges, strict=False):
            number = number * len(values) + (int(part) - values.start)
        return number

    @by_case
    def _check_state(self, state: State) -> None:
        self.simulator.check_fields(state)
        parts = self.named_parts(state)
        if len(parts) < len(self.ranges):
            raise self._bad_state(state, f"but `states` names {len(self.ranges)} parts")
        for part, values in zip(parts, self.ranges, strict=False):
            if not always(INTEGERS, part):
                raise self._bad_state(state, "but the parts that `states` names must be integers. Name no float there")
            if int(part) not in values:
                raise self._bad_state(state, f"outside {self.simulator.ranges}")

    def _bad_state(self, state: State, why: str) -> BrokenRule:
        text = states.shown(state) if states.has_fields(state) else label_text(state)
        return self._broken(f"reached the state {text[:200]}, {why}")

    def _broken(self, what: str) -> BrokenRule:
        return BrokenRule(f"{self.simulator.title} {what}.")


@direct
def _is_dataclass(state: State) -> bool:
    return dataclasses.is_dataclass(class_of(state))


def _sequence_like(example: State, items: list[int]) -> State:
    if isinstance(example, np.ndarray):
        return np.array(items)
    return example._make(items) if hasattr(example, "_make") else type(example)(items)


def _copied(state: State) -> State:
    """The state for a step to change. The last step may have returned a constant, which all episodes share."""
    return state.copy() if isinstance(state, (np.ndarray, list)) else state


def _weigh(weight: float, ratio: float) -> float:
    """The weight after a step with this ratio."""
    if ratio == 0 or weight == 0:
        return 0.0
    return weight * ratio if weight >= SMALLEST_WEIGHT else math.nan
