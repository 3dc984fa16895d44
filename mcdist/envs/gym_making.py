"""Makes a Gymnasium env by its name, and looks at what it is."""

from __future__ import annotations

import contextlib
import copy
import functools
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from mcdist.core.generators import borrowed
from mcdist.core.model import Model
from mcdist.envs.gym_actions import NumberedActions
from mcdist.errors import McdistError
from mcdist.io.usercode import load_function, load_module, user_code

if TYPE_CHECKING:
    from gymnasium import Env, Space
    from gymnasium.envs.registration import EnvSpec
from mcdist.envs.gym_env import (
    GymEnv,
    GymOptions,
    check_actions,
    countable_spaces,
    is_of_old_gym,
    layers,
    old_gym,
    time_limits,
    without_bookkeeping,
)
from mcdist.envs.toy_text import with_table


def gym(
    id: Any,
    kwargs: Mapping[str, Any] | None = None,
    state_of: Any = None,
    vector: str = "auto",
    num_envs: int | None = None,
    mask: bool = False,
    **keywords: Any,
) -> Model | GymEnv:
    """A Gymnasium env. `id` is its registered name or `module:name`. In Python it may be an env, which is left open.

    `kwargs`, and any other keywords, are passed to `gymnasium.make`. `state_of` is a function from an observation to a
    state, which allows value tables and control. `num_envs` episodes are played side by side, and `vector` says how:
    `auto`, `sync`, `native` or `envpool`. With `mask`, only the actions that `info["action_mask"]` allows are taken.
    """
    options = GymOptions(state_of, vector, num_envs, mask)
    kwargs = {**(kwargs or {}), **keywords}
    if isinstance(id, str):
        return _registered(id, kwargs, options)
    if kwargs:
        raise McdistError("kwargs are for making an env by its name, and this one is already made.")
    # A copy may lose what the user has set, so it is made only when asked for.
    make = functools.partial(copy.deepcopy, id) if vector == "sync" else None
    return _describe(id, options, given=id, make=make)


def _registered(id: str, kwargs: Mapping[str, object], options: GymOptions) -> Model | GymEnv:
    import gymnasium

    module, _, name = id.rpartition(":")
    keywords = {"disable_env_checker": True, **kwargs}
    if module:
        load_module(module)
    _refuse_old_registration(name)
    with user_code(f"Making {id}"), borrowed():
        try:
            env = gymnasium.make(name, **keywords)
        except gymnasium.error.Error as error:
            raise McdistError(f"Gymnasium cannot make {id}: {error}") from None
    spec = _with_entry_points(gymnasium.spec(env.unwrapped.spec.id), options)
    own = {key: value for key, value in keywords.items() if key not in ("disable_env_checker", "max_episode_steps")}
    has_wrappers = without_bookkeeping(env) is not env.unwrapped
    make = functools.partial(gymnasium.make, spec, **keywords)
    return made_by(make, env, options, spec=None if has_wrappers else spec, kwargs=own)


def _with_entry_points(spec: EnvSpec, options: GymOptions) -> EnvSpec:
    """The spec with its entry points loaded, since workers may lack the module that registered them."""
    from gymnasium.envs.registration import load_env_creator

    if isinstance(spec.entry_point, str):
        spec = replace(spec, entry_point=load_env_creator(spec.entry_point))
    if isinstance(spec.vector_entry_point, str) and options.vector in ("auto", "native"):
        with user_code(f"Importing {spec.vector_entry_point}"):
            spec = replace(spec, vector_entry_point=load_env_creator(spec.vector_entry_point))
    return spec


def _refuse_old_registration(name: str) -> None:
    import gymnasium

    if name in gymnasium.registry:
        entry = gymnasium.registry[name].entry_point
        with user_code(f"Importing {entry}"):
            kind = gymnasium.envs.registration.load_env_creator(entry) if isinstance(entry, str) else entry
        if is_of_old_gym(kind) and not issubclass(kind, gymnasium.Env):
            raise old_gym(name, "its class is a gym.Env")
        return
    registry = getattr(sys.modules.get("gym.envs.registration"), "registry", ())
    if name in getattr(registry, "env_specs", registry):
        raise old_gym(name, "only gym has it registered")


def made_by(make: Callable[[], Env], first: Env, options: GymOptions, **registration: Any) -> Model | GymEnv:
    """An env that each run makes for itself, and closes. `first` is one such, to look at."""
    with borrowed(), contextlib.closing(first):
        return _describe(first, options, given=None, make=make, **registration)


def _describe(env: Env, options: GymOptions, **making: Any) -> Model | GymEnv:
    from gymnasium import spaces

    if hasattr(env, "num_envs"):
        raise McdistError(
            "This is a vector env. Give one env, its name, or a function that makes one, with mcdist.envs.python. If "
            "an agent needs this one's VecNormalize, give that as mcdist.agent(model, normalize=vec_normalize)."
        )
    name = getattr(env.unwrapped.spec, "id", None) or type(env.unwrapped).__name__
    actions = env.action_space
    check_actions(name, actions, options)
    observations = env.observation_space
    limit = min((layer._max_episode_steps for layer in time_limits(env)), default=None)
    env = without_bookkeeping(env)
    counts_states = isinstance(observations, spaces.Discrete) and observations.start == 0 and options.state_of is None
    stepped = GymEnv(
        name=name,
        options=options,
        action_space=actions,
        numbered=NumberedActions(actions) if isinstance(actions, spaces.Discrete) else None,
        max_steps=limit,
        discrete=_consists_of(observations, countable_spaces(), (spaces.Tuple,)),
        state_count=int(observations.n) if counts_states else None,
        has_arrays=_consists_of(observations, (spaces.Box, *countable_spaces()), (spaces.Tuple, spaces.Dict)),
        has_mask_method=any(hasattr(type(layer), "action_masks") for layer in layers(env)),
        state_of=load_function(options.state_of) if options.state_of else None,
        **making,
    )
    return with_table(env, stepped)


def _consists_of(space: Space, parts: tuple[type, ...], containers: tuple[type[Space], ...]) -> bool:
    if not isinstance(space, containers):
        return isinstance(space, parts)
    inner = space.values() if isinstance(space, Mapping) else space
    return all(_consists_of(part, parts, containers) for part in inner)
