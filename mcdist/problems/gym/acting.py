"""What the behavior and the targets do at an observation, and at a batch of them."""

import functools
import itertools
from array import array
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from mcdist.core.labels import Labels, label_text
from mcdist.core.observations import Observation, Observations, join
from mcdist.envs.gym_env import GymEnv
from mcdist.errors import McdistError
from mcdist.io.usercode import user_code
from mcdist.policies.audit import Disagreement, unsteady
from mcdist.policies.base import ANY_STATE, Asker, LabelAsker, Policy, Rng, Seen, UniformPolicy
from mcdist.policies.function import FunctionPolicy
from mcdist.policies.group import GroupAsker, PolicyGroup

KEPT_STATES, KEPT_CHANCES = 1 << 18, 1 << 22  # at most, to look up instead of working them out again
Draw = Callable[[np.ndarray], np.ndarray]  # from probabilities by row to a choice for each
# Arrays by step. Acting gives the env's `action`, its `number`, and all `chances`, by [policy, number].
StepArrays = dict[str, Observations]


class StateChances(NamedTuple):
    """The probabilities of the actions in one state."""

    label: str
    cumulative: list[float]  # the behavior's, summed up to exactly 1
    rows: list[list[float]]  # each policy's
    packed: array  # the same, flat

    @classmethod
    def of(cls, label: str, rows: list[list[float]]) -> "StateChances":
        sums = list(itertools.accumulate(rows[0]))
        cumulative = [1.0 if total == sums[-1] else total for total in sums]
        return cls(label, cumulative, rows, array("d", itertools.chain(*rows)))


def _hashable(observation: Observation) -> Observation:
    if isinstance(observation, tuple | list):
        return tuple(map(_hashable, observation))
    if isinstance(observation, dict):
        return _hashable(list(observation.values()))
    return _hashable(observation.tolist()) if hasattr(observation, "tolist") else observation


class GymActing:
    """Takes the actions of a `group`'s first policy, the behavior. Its others are the targets that differ from that.

    With `labelled`, states are always named.
    """

    def __init__(self, env: GymEnv, group: PolicyGroup, labelled: bool) -> None:
        self.env, self.group, self.labelled = env, group, labelled
        self.draws = group.draws  # as far as is known by now
        self.has_chances = env.numbered is not None and not self.draws
        if len(group.policies) > 1 and not self.has_chances:
            raise McdistError(
                "A policy that draws its own action, or whose actions are in a Box, has no probabilities, "
                "so it runs only on-policy. Leave out behavior."
            )
        self.names_states = env.has_states and (labelled or group.needs_state)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.env, self.group, self.labelled)

    def label(self, observation: Observation) -> str:
        return label_text(observation if self.env.state_of is None else self.env.state_of(observation))

    def act(self, seen: Seen, draw: Draw) -> StepArrays:
        raise NotImplementedError


def acting_of(env: GymEnv, group: PolicyGroup, labelled: bool) -> GymActing:
    kind = NumberedActing if env.numbered else ArrayActing
    return kind(env, group, labelled)


class NumberedActing(GymActing):
    """Acting where the actions are numbered, so that the policies give probabilities."""

    def __init__(self, env: GymEnv, group: PolicyGroup, labelled: bool) -> None:
        super().__init__(env, group, labelled)
        assert env.numbered is not None
        self.actions = env.numbered
        self._calls_user_code = bool(group.functions)
        # A function of the observation may differ within a state that `state_of` makes.
        self._must_repeat = self.has_chances and env.states_are_observations and not group.remembers
        self._kept: dict[Hashable, StateChances] = {}
        self._room = min(KEPT_STATES, KEPT_CHANCES // (len(group.policies) * len(env.actions)))

    @functools.cached_property
    def _asker(self) -> GroupAsker:
        return GroupAsker(self.group, self.env.actions)

    def act(self, seen: Seen, draw: Draw) -> StepArrays:
        chances = self._asker.batch(seen)
        number = draw(chances[:, 0])
        return {"action": self.actions.values.take(number, axis=0), "number": number, "chances": chances}

    def at(self, observation: Observation, legal: np.ndarray | None, rng: Rng) -> StateChances:
        """The chances for one observation. The user's functions are asked every time, so no draw is ever frozen."""
        state = None
        if self.names_states:
            state = observation if self.env.state_of is None else self.env.state_of(observation)
        key = state if legal is None else (state, legal.tobytes())
        try:
            known = self._kept.get(key)
        except TypeError:
            state, key = _hashable(state), _hashable(key)
            known = self._kept.get(key)
        if known and not self._calls_user_code:
            return known
        if known:
            label = known.label
        else:
            label = label_text(state) if self.names_states else ANY_STATE
        rows = self._asker.single(label, observation, rng) if legal is None else self._masked(observation, legal, rng)
        if known and known.rows == rows:
            return known
        if known and self._must_repeat:
            raise self._changed(observation, known, rows)
        chances = StateChances.of(label, rows)
        if len(self._kept) < self._room:
            self._kept[key] = chances
        return chances

    def _masked(self, observation: Observation, legal: np.ndarray, rng: Rng) -> list[list[float]]:
        seen = Seen(join(np.array, [observation]), 1, legal[None], self.label, rngs=lambda: [rng])
        return list(self._asker.batch(seen)[0].tolist())

    def _changed(self, observation: Observation, known: StateChances, rows: list[list[float]]) -> McdistError:
        for function in self.group.functions:
            function.explain_change(observation)
        before, now = next((before, now) for before, now in zip(known.rows, rows, strict=True) if before != now)
        return unsteady(Disagreement(known.label, before, now))


class ArrayActing(GymActing):
    """Acting where the policy gives arrays. The estimators see them all as one action, which is certain."""

    def __init__(self, env: GymEnv, group: PolicyGroup, labelled: bool) -> None:
        super().__init__(env, group, labelled)
        (behavior,) = group.policies
        self.space = space = env.action_space
        if hasattr(space, "nvec"):
            self.low, self.high = space.start, space.start + space.nvec - 1
        else:
            self.low, self.high = getattr(space, "low", 0), getattr(space, "high", 1)
        self._shares = [share for share, _ in behavior.parts()]
        self._actors = [self._actor(part) for _, part in behavior.parts()]

    @staticmethod
    def can_play(part: Policy) -> bool:
        return isinstance(part, UniformPolicy | FunctionPolicy)

    def _actor(self, part: Policy) -> Callable[[Seen], np.ndarray]:
        if not self.can_play(part):
            raise McdistError(f"The actions in {self.space} cannot be listed. Give the policy as a function.")
        if isinstance(part, FunctionPolicy):
            part.gives_arrays = True
            return part.answers_to
        if not np.isfinite([self.low, self.high]).all():
            raise McdistError(f"No policy is uniform on {self.space}. Give the policy as a function.")
        return lambda seen: np.array([self._uniform(rng) for rng in seen.rngs()])

    def _uniform(self, rng: Rng) -> np.ndarray:
        assert rng is not None
        if self.space.dtype.kind == "f":
            return np.asarray(rng.uniform(self.low, self.high))
        return np.asarray(rng.integers(self.low, self.high, self.space.shape, endpoint=True))

    def _checked(self, answers: np.ndarray, count: int) -> np.ndarray:
        """The answers as actions of the space. A Box's bounds are left to the env, since many envs clip."""
        space = self.space
        shape = (count, *space.shape)
        if answers.shape == (count,) and answers.size == np.prod(shape):
            answers = answers.reshape(shape)
        if answers.shape != shape or answers.dtype.kind not in "biuf":
            raise McdistError(f"The policy gave the shape {answers.shape} for {count} states, with actions in {space}.")
        wrong = ~np.isfinite(answers)
        if space.dtype.kind != "f":
            wrong |= (answers < self.low) | (answers > self.high) | (answers % 1 != 0)
        if wrong.any():
            raise McdistError(f"The policy gave the action {answers[wrong.nonzero()[0][0]]}, which is not in {space}.")
        return answers.astype(space.dtype)

    def _check_legal(self, actions: np.ndarray, masks: np.ndarray) -> None:
        is_legal = np.take_along_axis(masks, self.env.mask_layout.places(actions), axis=1).all(axis=1)
        if not is_legal.all():
            row = is_legal.argmin()
            raise McdistError(f"The policy took {actions[row]}, which its mask forbids.")

    def act(self, seen: Seen, draw: Draw) -> StepArrays:
        with user_code("The policy"):
            actions = np.array([self._checked(act(seen), seen.count) for act in self._actors])
        if seen.masks is not None:
            self._check_legal(actions[0], seen.masks)
        followed = draw(np.tile(self._shares, (seen.count, 1)))
        return {
            "action": actions[followed, np.arange(seen.count)],
            "number": np.zeros(seen.count, np.uint32),
            "chances": np.ones((seen.count, 1, 1)),
        }


class LearnedPolicy(Policy):
    """A learner's table. It is uniform in the states that it has not met, and where it has no legal action."""

    def __init__(self, numbers: dict[str, int], chances: np.ndarray) -> None:
        self.numbers, self.chances = numbers, chances

    def asker(self, actions: Labels) -> Asker:
        uniform = [1 / len(actions)] * len(actions)

        def look_up(label: str) -> list[float]:
            number = self.numbers.get(label, len(self.chances))
            return list(self.chances[number].tolist()) if number < len(self.chances) else uniform

        return _LearnedAsker(look_up)


class _LearnedAsker(LabelAsker):
    def batch(self, seen: Seen) -> np.ndarray:
        chances = super().batch(seen)
        if seen.legal is not None:
            is_stuck = ~(chances * seen.legal).any(axis=1)
            chances[is_stuck] = 1 / chances.shape[1]
        return chances
