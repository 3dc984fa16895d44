"""What the behavior and the targets do at a batch of observations."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mcdist.errors import McdistError
from mcdist.policies.asking import Seen, answers_of, chances_of, draws
from mcdist.policies.base import Policy
from mcdist.problems.gym.env import GymEnv

Draw = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # from probabilities to choices and their probabilities
# By row: the `action` for the env, its `number` and `chance`, and `chances` by [policy, number], the behavior's first.
Acted = dict[str, Any]


class Acting:
    """A target is None where it is the behavior."""

    has_chances = False

    def __init__(self, env: GymEnv, behavior: Policy, targets: Sequence[Policy | None]) -> None:
        self.env, self.space, self.behavior, self.targets = env, env.action_space, behavior, targets

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.env, self.behavior, self.targets)

    def act(self, seen: Seen, draw: Draw) -> Acted:
        raise NotImplementedError


class DiscreteActing(Acting):
    def __init__(self, env: GymEnv, behavior: Policy, targets: Sequence[Policy | None]) -> None:
        super().__init__(env, behavior, targets)
        if any(targets) and any(draws(policy) for policy in (behavior, *targets) if policy):
            raise McdistError(
                "A policy that takes rng draws its own action, so it runs only on-policy. "
                "Leave out behavior, or return the probabilities of the actions."
            )
        self.has_chances = not draws(behavior)
        self._behavior = chances_of(behavior, env.actions)
        self._targets = [chances_of(target, env.actions) if target else None for target in targets]

    def act(self, seen: Seen, draw: Draw) -> Acted:
        behavior = self._behavior(seen)
        number, chance = draw(behavior)
        chances = behavior[:, None]
        if any(self._targets):
            chances = np.stack([behavior, *(ask(seen) if ask else behavior for ask in self._targets)], axis=1)
        return {"action": number + np.int64(self.space.start), "number": number, "chance": chance, "chances": chances}


class ArrayActing(Acting):
    """On Box, MultiDiscrete or MultiBinary actions. The estimators see them all as one action, which is certain."""

    def __init__(self, env: GymEnv, behavior: Policy, targets: Sequence[Policy | None]) -> None:
        super().__init__(env, behavior, targets)
        if any(targets):
            raise McdistError(
                f"The actions of {env.name} are not Discrete, so it runs only on-policy. Leave out behavior."
            )
        self.shares, parts = zip(*behavior.parts(), strict=True)
        self._parts = [answers_of(part, env.actions, self._uniform) for part in parts]

    @functools.cached_property
    def _bounds(self) -> tuple[Any, Any]:
        space = self.space
        if hasattr(space, "nvec"):
            return space.start, space.start + space.nvec - 1
        return getattr(space, "low", 0), getattr(space, "high", 1)

    def _uniform(self, state: Any, rng: Any) -> np.ndarray:
        low, high = self._bounds
        if not np.isfinite([low, high]).all():
            raise McdistError(f"No policy is uniform on {self.space}. Give the policy as a function.")
        if self.space.dtype.kind == "f":
            return np.asarray(rng.uniform(low, high))
        return np.asarray(rng.integers(low, high, self.space.shape, endpoint=True))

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

    def act(self, seen: Seen, draw: Draw) -> Acted:
        actions = np.array([self._checked(ask(seen), seen.count) for ask in self._parts])
        followed, _ = draw(np.tile(self.shares, (seen.count, 1)))
        number, chances = np.zeros(seen.count, np.uint32), np.ones((seen.count, 1, 1))
        action = actions[followed, np.arange(seen.count)]
        return {"action": action, "number": number, "chance": chances.ravel(), "chances": chances}
