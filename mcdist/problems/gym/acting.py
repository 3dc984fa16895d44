"""What the behavior and the targets do at an observation, and at a batch of them."""

import functools
import itertools
from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mcdist.core.generators import Generators
from mcdist.core.labels import Labels, label_text
from mcdist.core.observations import join
from mcdist.errors import McdistError
from mcdist.io.usercode import user_code
from mcdist.policies.asking import chances_of, chooser_of, distinct_parts
from mcdist.policies.audit import Difference, unsteady
from mcdist.policies.base import ANY_STATE, Asker, Chooser, Policy, Seen, Sees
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


def _hashable(observation: Any) -> Any:
    if isinstance(observation, tuple | list):
        return tuple(map(_hashable, observation))
    if isinstance(observation, dict):
        return _hashable(list(observation.values()))
    return _hashable(observation.tolist()) if hasattr(observation, "tolist") else observation


class Acting:
    """`policies` are the behavior, and the targets that differ from it. With `labelled`, states are always named."""

    def __init__(self, env: GymEnv, policies: Sequence[Policy], labelled: bool) -> None:
        if len(policies) > 1 and (not env.has_discrete_actions or any(policy.draws for policy in policies)):
            raise McdistError(
                "A policy that draws its own action, or whose actions are not Discrete, has no probabilities, "
                "so it runs only on-policy. Leave out behavior."
            )
        self.env, self.policies, self.labelled, self.space = env, policies, labelled, env.action_space
        self.parts, self.draws = distinct_parts(policies), policies[0].draws
        self.remembers = any(part.remembers for part in self.parts)
        self.has_chances = env.has_discrete_actions and not self.draws
        self.takes_one_observation = env.has_discrete_actions and not any(policy.is_batched for policy in policies)
        sees = max(policy.sees for policy in policies)
        self.calls_user_code = sees == Sees.OBSERVATION
        self.names_states = env.has_states and (labelled or sees != Sees.NOTHING)
        # A function of the observation may differ within a state that `state_of` makes.
        sees_no_more = not self.calls_user_code or (env.discrete and env.state_of is None)
        self.by_state = self.has_chances and env.has_states and sees_no_more and not self.remembers
        self._remembered: dict[Any, Choice] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.env, self.policies, self.labelled)

    def start_episode(self) -> None:
        for part in self.parts:
            part.start_episode()

    def generators(self) -> Generators:
        return {f"{name} {at}": one for at, part in enumerate(self.parts) for name, one in part.generators().items()}

    def label(self, observation: Any) -> str:
        return label_text(observation if self.env.state_of is None else self.env.state_of(observation))

    def act(self, seen: Seen, draw: Draw) -> Steps:
        chances = self._chances(seen)
        number = draw(chances[:, 0])
        return {"action": number + np.int64(self.space.start), "number": number, "chances": chances}

    @functools.cached_property
    def _chances(self) -> Asker:
        return chances_of(self.policies, self.env.actions)

    @functools.cached_property
    def _choose(self) -> Callable[[str, Any, Any], list[list[float]]]:
        return chooser_of(self.policies, self.env.actions)

    def at(self, observation: Any, legal: np.ndarray | None, rng: Any) -> Choice:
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
            rows = self._choose(label, observation, rng)
        else:
            seen = Seen(join(np.array, [observation]), 1, legal[None], self.label, rngs=lambda: [rng])
            rows = self._chances(seen)[0].tolist()
        if known and known.rows == rows:
            return known
        if known and self.by_state:
            for part in self.parts:
                part.explain_change(observation)
            changed = next(pair for pair in zip(known.rows, rows, strict=True) if pair[0] != pair[1])
            raise unsteady(Difference(label, *changed))
        sums = list(itertools.accumulate(rows[0]))
        cumulative = [1.0 if total == sums[-1] else total for total in sums]
        choice = Choice(label, cumulative, rows, array("d", itertools.chain(*rows)))
        if len(self._remembered) < REMEMBERED:
            self._remembered[key] = choice
        return choice


class ArrayActing(Acting):
    """On Box, MultiDiscrete or MultiBinary actions. The estimators see them all as one action, which is certain."""

    def __init__(self, env: GymEnv, policies: Sequence[Policy], labelled: bool) -> None:
        super().__init__(env, policies, labelled)
        self._askers = [part.actor(env.actions, self._uniform) for _, part in policies[0].parts()]

    @functools.cached_property
    def _bounds(self) -> tuple[Any, Any]:
        space = self.space
        if hasattr(space, "nvec"):
            return space.start, space.start + space.nvec - 1
        return getattr(space, "low", 0), getattr(space, "high", 1)

    def _uniform(self, state: Any, rng: Any) -> Any:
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
            actions = np.array([self._checked(ask(seen), seen.count) for ask in self._askers])
        followed = draw(np.tile([share for share, _ in self.policies[0].parts()], (seen.count, 1)))
        number, chances = np.zeros(seen.count, np.uint32), np.ones((seen.count, 1, 1))
        return {"action": actions[followed, np.arange(seen.count)], "number": number, "chances": chances}


class LearnedPolicy(Policy):
    """A learner's table, which is uniform in the states that it has not met."""

    def __init__(self, numbers: dict[str, int], chances: np.ndarray) -> None:
        self.numbers, self.chances = numbers, chances

    def chooser(self, actions: Labels) -> Chooser:
        def choose(label: str, observation: Any, rng: Any) -> list[float]:
            number = self.numbers.get(label, len(self.chances))
            return list(self.chances[number].tolist()) if number < len(self.chances) else uniform

        uniform = [1 / len(actions)] * len(actions)
        return choose
