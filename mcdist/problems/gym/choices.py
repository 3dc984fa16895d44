"""What the behavior and the targets do at each observation."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mcdist.core.labels import Labels, label_text
from mcdist.errors import McdistError
from mcdist.policies.base import Chooser, Policy, Sees
from mcdist.policies.function import unsteady
from mcdist.problems.gym.env import GymEnv

REMEMBERED = 1 << 18  # observations


class Choice(NamedTuple):
    cumulative: list[float]  # the behavior's probabilities, summed up to exactly 1
    label: str
    chances: list[list[float]]  # the behavior's, then each target's
    by_action: list[tuple[float, ...]]  # the same, transposed


def _hashable(observation: Any) -> Any:
    if isinstance(observation, tuple | list):
        return tuple(map(_hashable, observation))
    if isinstance(observation, dict):
        return _hashable(list(observation.values()))
    return _hashable(observation.tolist()) if hasattr(observation, "tolist") else observation


class Choices:
    """A target is None where it is the behavior. With `labelled`, each choice names its state."""

    def __init__(self, env: GymEnv, behavior: Policy, targets: Sequence[Policy | None], labelled: bool) -> None:
        self.env, self.policies, self.labelled = env, [behavior, *targets], labelled
        sees = {part.sees for policy in self.policies if policy for _, part in policy.parts()}
        self.calls_user_code = Sees.OBSERVATION in sees
        self.keyed = env.has_states and (labelled or sees != {Sees.NOTHING})
        # A function of the observation may differ within a state that `state_of` makes.
        self.by_state = not self.calls_user_code or (env.discrete and env.state_of is None)
        self.latest: dict[str, Choice] = {}  # by label
        self._remembered: dict[Any, Choice] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Choices, (self.env, self.policies[0], self.policies[1:], self.labelled)

    @functools.cached_property
    def _choosers(self) -> list[Chooser | None]:
        return [policy.chooser(self.env.actions) if policy else None for policy in self.policies]

    def at(self, observation: Any) -> Choice:
        key = None
        if self.keyed:
            key = observation if self.env.state_of is None else self.env.state_of(observation)
        try:
            known = self._remembered.get(key)
        except TypeError:
            key = _hashable(key)
            known = self._remembered.get(key)
        if known and not self.calls_user_code:
            return known
        label = known.label if known else label_text(key) if self.keyed else "(any)"
        return self._choose(key, label, observation, known)

    def _choose(self, key: Any, label: str, observation: Any, known: Choice | None) -> Choice:
        """The user's functions are asked every time, so that no draw of theirs is ever frozen."""
        answers = [chooser and chooser(label, observation) for chooser in self._choosers]
        chances: list[Any] = [answer or answers[0] for answer in answers]
        if known and known.chances == chances:
            return known
        if known and self.by_state:
            raise unsteady(
                label, *next(pair for pair in zip(known.chances, chances, strict=True) if pair[0] != pair[1])
            )
        sums = list(itertools.accumulate(chances[0]))
        cumulative = [1.0 if total == sums[-1] else total for total in sums]
        choice = Choice(cumulative, label, chances, list(zip(*chances, strict=True)))
        if len(self._remembered) < REMEMBERED:
            self._remembered[key] = choice
        if self.keyed:
            self.latest[label] = choice
        return choice

    def table(self, target: int, labels: Sequence[str]) -> np.ndarray:
        """A target's probabilities in these states, with 0 in those that this worker has not met."""
        if not (self.keyed and self.by_state):
            raise McdistError("doubly_robust needs states, and policies that depend on the state alone.")
        unmet = [0.0] * len(self.env.actions)
        return np.array([self.latest[x].chances[1 + target] if x in self.latest else unmet for x in labels])


class LearnedPolicy(Policy):
    """A learner's table, which is uniform in the states that it has not met."""

    def __init__(self, numbers: dict[str, int], chances: np.ndarray) -> None:
        self.numbers, self.chances = numbers, chances

    def chooser(self, actions: Labels) -> Chooser:
        def choose(label: str, observation: Any) -> list[float]:
            number = self.numbers.get(label, len(self.chances))
            return list(self.chances[number].tolist()) if number < len(self.chances) else uniform

        uniform = [1 / len(actions)] * len(actions)
        return choose
