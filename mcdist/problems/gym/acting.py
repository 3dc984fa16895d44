"""What the behavior and the targets do at an observation, and at a batch of them."""

import functools
import itertools
from array import array
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from mcdist.core.labels import Labels, label_text
from mcdist.core.observations import Observation, join
from mcdist.errors import McdistError
from mcdist.io.usercode import user_code
from mcdist.policies.audit import Disagreement, unsteady
from mcdist.policies.base import ANY_STATE, Asker, LabelAsker, Policy, Rng, Seen, Uniform
from mcdist.policies.function import FunctionPolicy
from mcdist.policies.group import GroupAsker, PolicyGroup
from mcdist.problems.gym.env import GymEnv

REMEMBERED = 1 << 18  # observations
Draw = Callable[[np.ndarray], np.ndarray]  # from probabilities by row to a choice for each
# Arrays by step. Acting gives the env's `action`, its `number`, and all `chances`, by [policy, number].
Steps = dict[str, Any]


class Choice(NamedTuple):
    label: str
    cumulative: list[float]  # the behavior's probabilities, summed up to exactly 1
    rows: list[list[float]]  # each policy's probabilities
    chances: array  # the same, packed


def _hashable(observation: Observation) -> Observation:
    if isinstance(observation, tuple | list):
        return tuple(map(_hashable, observation))
    if isinstance(observation, dict):
        return _hashable(list(observation.values()))
    return _hashable(observation.tolist()) if hasattr(observation, "tolist") else observation


class Acting:
    """The `group` has the behavior, and the targets that differ from it. With `labelled`, states are always named."""

    def __init__(self, env: GymEnv, group: PolicyGroup, labelled: bool) -> None:
        self.env, self.group, self.labelled = env, group, labelled
        self.space = env.action_space
        self.draws = group.draws  # as far as is known by now
        self.has_chances = env.has_discrete_actions and not self.draws
        if len(group.policies) > 1 and not self.has_chances:
            raise McdistError(
                "A policy that draws its own action, or whose actions are not Discrete, has no probabilities, "
                "so it runs only on-policy. Leave out behavior."
            )
        self.calls_user_code = bool(group.functions)
        self.names_states = env.has_states and (labelled or group.needs_state)
        # A function of the observation may differ within a state that `state_of` makes.
        sees_no_more = not self.calls_user_code or (env.discrete and env.state_of is None)
        self.by_state = self.has_chances and env.has_states and sees_no_more and not group.remembers
        self._remembered: dict[Hashable, Choice] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.env, self.group, self.labelled)

    def label(self, observation: Observation) -> str:
        return label_text(observation if self.env.state_of is None else self.env.state_of(observation))

    def act(self, seen: Seen, draw: Draw) -> Steps:
        chances = self._asker.batch(seen)
        number = draw(chances[:, 0])
        return {"action": number + np.int64(self.space.start), "number": number, "chances": chances}

    @functools.cached_property
    def _asker(self) -> GroupAsker:
        return GroupAsker(self.group, self.env.actions)

    def at(self, observation: Observation, legal: np.ndarray | None, rng: Rng) -> Choice:
        """For one observation, with no arrays. The user's functions are asked every time, so no draw is ever frozen."""
        state = None
        if self.names_states:
            state = observation if self.env.state_of is None else self.env.state_of(observation)
        key = state if legal is None else (state, legal.tobytes())
        try:
            known = self._remembered.get(key)
        except TypeError:
            state, key = _hashable(state), _hashable(key)
            known = self._remembered.get(key)
        if known and not self.calls_user_code:
            return known
        label = known.label if known else label_text(state) if self.names_states else ANY_STATE
        if legal is None:
            rows = self._asker.single(label, observation, rng)
        else:
            seen = Seen(join(np.array, [observation]), 1, legal[None], self.label, rngs=lambda: [rng])
            rows = self._asker.batch(seen)[0].tolist()
        if known and known.rows == rows:
            return known
        if known and self.by_state:
            for function in self.group.functions:
                function.explain_change(observation)
            changed = next(pair for pair in zip(known.rows, rows, strict=True) if pair[0] != pair[1])
            raise unsteady(Disagreement(label, *changed))
        sums = list(itertools.accumulate(rows[0]))
        cumulative = [1.0 if total == sums[-1] else total for total in sums]
        choice = Choice(label, cumulative, rows, array("d", itertools.chain(*rows)))
        if len(self._remembered) < REMEMBERED:
            self._remembered[key] = choice
        return choice


class ArrayActing(Acting):
    """On Box, MultiDiscrete or MultiBinary actions. The estimators see them all as one action, which is certain."""

    def __init__(self, env: GymEnv, group: PolicyGroup, labelled: bool) -> None:
        super().__init__(env, group, labelled)
        (behavior,) = group.policies
        self._shares = [share for share, _ in behavior.parts()]
        self._actors = [self._actor(part) for _, part in behavior.parts()]

    def _actor(self, part: Policy) -> Callable[[Seen], np.ndarray]:
        if isinstance(part, Uniform):
            return lambda seen: np.array([self._uniform(rng) for rng in seen.rngs()])
        if not isinstance(part, FunctionPolicy):
            raise McdistError(f"The actions in {self.space} cannot be listed. Give the policy as a function.")
        part.gives_arrays = True
        return part.answers_to

    @functools.cached_property
    def _bounds(self) -> tuple[Any, Any]:
        space = self.space
        if hasattr(space, "nvec"):
            return space.start, space.start + space.nvec - 1
        return getattr(space, "low", 0), getattr(space, "high", 1)

    def _uniform(self, rng: Any) -> Any:
        low, high = self._bounds
        if not np.isfinite([low, high]).all():
            raise McdistError(f"No policy is uniform on {self.space}. Give the policy as a function.")
        if self.space.dtype.kind == "f":
            return rng.uniform(low, high)
        return rng.integers(low, high, self.space.shape, endpoint=True)

    def _checked(self, answers: np.ndarray, count: int) -> np.ndarray:
        """A Box's bounds are left to the env, since many envs clip."""
        space, (low, high) = self.space, self._bounds
        shape = (count, *space.shape)
        if answers.shape == (count,) and answers.size == np.prod(shape):
            answers = answers.reshape(shape)
        if answers.shape != shape or answers.dtype.kind not in "biuf":
            raise McdistError(f"The policy gave the shape {answers.shape} for {count} states, with actions in {space}.")
        wrong = ~np.isfinite(answers)
        if space.dtype.kind != "f":
            wrong |= (answers < low) | (answers > high) | (answers % 1 != 0)
        if wrong.any():
            raise McdistError(f"The policy gave the action {answers[wrong.nonzero()[0][0]]}, which is not in {space}.")
        return answers.astype(space.dtype)

    def act(self, seen: Seen, draw: Draw) -> Steps:
        with user_code("The policy"):
            actions = np.array([self._checked(act(seen), seen.count) for act in self._actors])
        followed = draw(np.tile(self._shares, (seen.count, 1)))
        number, chances = np.zeros(seen.count, np.uint32), np.ones((seen.count, 1, 1))
        return {"action": actions[followed, np.arange(seen.count)], "number": number, "chances": chances}


class LearnedPolicy(Policy):
    """A learner's table, which is uniform in the states that it has not met."""

    def __init__(self, numbers: dict[str, int], chances: np.ndarray) -> None:
        self.numbers, self.chances = numbers, chances

    def asker(self, actions: Labels) -> Asker:
        uniform = [1 / len(actions)] * len(actions)

        def look_up(label: str) -> list[float]:
            number = self.numbers.get(label, len(self.chances))
            return list(self.chances[number].tolist()) if number < len(self.chances) else uniform

        return LabelAsker(look_up)
