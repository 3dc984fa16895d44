"""A Gymnasium env as mcdist describes it, to play it through its own reset() and step()."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import TYPE_CHECKING

from mcdist.core.labels import Labels
from mcdist.core.model import Model
from mcdist.core.observations import Observation
from mcdist.envs.gym_actions import CombinedActions, MaskLayout, NumberedActions
from mcdist.errors import McdistError, unknown

if TYPE_CHECKING:
    from gymnasium import Env, Space
    from gymnasium.envs.registration import EnvSpec

VECTORS = ("auto", "sync", "native", "envpool")
_ANY_ACTION = Labels({"action": ["(any)"]})


@dataclass(frozen=True)
class GymOptions:
    """How the user wants an env played."""

    state_of: str | Callable[[Observation], object] | None = None
    vector: str = "auto"
    num_envs: int | None = None
    mask: bool = False

    def __post_init__(self) -> None:
        if self.vector not in VECTORS:
            raise unknown("env.vector", self.vector, VECTORS)
        if not isinstance(self.mask, bool):
            raise McdistError(f"env.mask must be true or false, not {self.mask!r}.")
        if self.num_envs is not None and not (isinstance(self.num_envs, Integral) and self.num_envs > 0):
            raise McdistError(f"env.num_envs must be a whole number above 0, not {self.num_envs!r}.")

    @property
    def is_plain(self) -> bool:
        """Whether they ask for no mask, and for no episodes side by side."""
        return self.vector in ("auto", "sync") and not self.num_envs and not self.mask


@dataclass(frozen=True, eq=False)
class GymEnv:
    """An env that is driven through its own reset() and step()."""

    name: str
    options: GymOptions
    given: Env | None  # the user's own instance, if there is one
    make: Callable[[], Env] | None  # gives a further one
    action_space: Space
    numbered: NumberedActions | None  # None where the actions are arrays, which have no probabilities
    max_steps: int | None
    discrete: bool  # whether observations serve as states
    state_count: int | None  # if the states are the numbers from 0
    has_arrays: bool  # whether observations are arrays, or tuples and dicts of them
    has_mask_method: bool  # action_masks(), which a vector form would lack
    state_of: Callable[[Observation], object] | None
    spec: EnvSpec | None = None  # if it was given by name and has no wrappers, which a vector form would lack
    kwargs: Mapping[str, object] = field(default_factory=dict)  # the user's, without the step limit
    layout: Mapping[str, object] | None = None
    # A table of the same game, and the observation in each of its states. It only scores learned policies.
    yardstick: tuple[Model, list[str]] | None = None

    @property
    def has_states(self) -> bool:
        return self.discrete or self.state_of is not None

    @property
    def states_are_observations(self) -> bool:
        return self.discrete and self.state_of is None

    @property
    def actions(self) -> Labels:
        """The labels of the actions. One stands for all, where they are not numbered."""
        return self.numbered.labels if self.numbered else _ANY_ACTION

    @functools.cached_property
    def mask_layout(self) -> MaskLayout:
        return MaskLayout(self.action_space)

    @functools.cached_property
    def with_masks(self) -> GymEnv:
        options = replace(self.options, mask=True)
        check_actions(self.name, self.action_space, options)
        return replace(self, options=options)

    @functools.cached_property
    def with_numbered_actions(self) -> GymEnv:
        """The same env with every combination of a MultiDiscrete or MultiBinary action listed. A Box stays as it is."""
        if self.numbered or not isinstance(self.action_space, countable_spaces()):
            return self
        return replace(self, numbered=CombinedActions(self.action_space))


def old_gym(name: str, sign: str) -> McdistError:
    return McdistError(
        f"{name} is written for the old gym package, and not for Gymnasium: {sign}. Port it, or wrap it with shimmy: "
        "GymV26CompatibilityV0(env=env), or GymV21CompatibilityV0(env=env) if its step() returns four values."
    )


def is_of_old_gym(kind: object) -> bool:
    return any(base.__module__.partition(".")[0] == "gym" for base in getattr(kind, "__mro__", ()))


def layers(env: Env) -> Iterator[Env]:
    """The env's wrappers from the outermost, and last the env itself."""
    yield env
    if env is not env.unwrapped:
        yield from layers(env.env)


def time_limits(env: Env) -> list[Env]:
    from gymnasium.wrappers import TimeLimit

    return [layer for layer in layers(env) if isinstance(layer, TimeLimit)]


def without_bookkeeping(env: Env) -> Env:
    """The env inside the outer wrappers whose work mcdist does itself."""
    from gymnasium import wrappers

    bookkeeping = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
    return next(layer for layer in layers(env) if type(layer) not in bookkeeping)


def countable_spaces() -> tuple[type, ...]:
    from gymnasium import spaces

    return spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


def check_actions(name: str, space: Space, options: GymOptions) -> None:
    from gymnasium import spaces

    if is_of_old_gym(type(space)):
        raise old_gym(name, "its spaces are gym's")
    if isinstance(space, countable_spaces()):
        return
    if options.mask:
        raise McdistError(
            f"{name} has the actions {space}; env.mask needs Discrete, MultiDiscrete or MultiBinary ones."
        )
    if not isinstance(space, spaces.Box):
        raise McdistError(
            f"{name} has the actions {space}; mcdist needs Discrete, Box, MultiDiscrete or MultiBinary ones."
        )
