"""Gymnasium envs: as a table where that is surely what step() does, and otherwise through step()."""

from __future__ import annotations

import contextlib
import copy
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from mcdist.core import graph
from mcdist.core.generators import borrowed
from mcdist.core.labels import Labels, label_text
from mcdist.core.model import Model
from mcdist.core.observations import Observation
from mcdist.envs.blackjack import LAYOUT, blackjack_table
from mcdist.envs.gym_actions import CombinedActions, MaskLayout, NumberedActions
from mcdist.errors import McdistError, unknown
from mcdist.io.usercode import load_function, load_module, user_code

if TYPE_CHECKING:
    from gymnasium import Env, Space
    from gymnasium.envs.registration import EnvSpec

VECTORS = ("auto", "sync", "native", "envpool")
_TOY_TEXT = "gymnasium.envs.toy_text."
_TABLES = ("frozen_lake", "taxi", "cliffwalking")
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
    spec: EnvSpec | None = (
        None  # its registration, if it was given by name and has no wrappers, which a vector form would lack
    )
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
        """One stands for all, where they are not numbered."""
        return self.numbered.labels if self.numbered else _ANY_ACTION

    @functools.cached_property
    def mask_layout(self) -> MaskLayout:
        return MaskLayout(self.action_space)

    @functools.cached_property
    def with_masks(self) -> GymEnv:
        options = replace(self.options, mask=True)
        _check_actions(self.name, self.action_space, options)
        return replace(self, options=options)

    @functools.cached_property
    def with_numbered_actions(self) -> GymEnv:
        """The same env with every combination of a MultiDiscrete or MultiBinary action listed. A Box stays as it is."""
        if self.numbered or not isinstance(self.action_space, _countable()):
            return self
        return replace(self, numbered=CombinedActions(self.action_space))


@dataclass(frozen=True, eq=False, repr=False)
class GymTable(Model):
    """The table of a toy-text env."""

    stepped: GymEnv | None = None  # the same env, through step()
    is_drawn: bool = False  # when it was built, as a random lake is

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"stepped": None}  # workers that sample the table need no env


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
    """The entry points themselves travel to workers, which may lack the module that registered them."""
    from gymnasium.envs.registration import load_env_creator

    if isinstance(spec.entry_point, str):
        spec = replace(spec, entry_point=load_env_creator(spec.entry_point))
    if isinstance(spec.vector_entry_point, str) and options.vector in ("auto", "native"):
        with user_code(f"Importing {spec.vector_entry_point}"):
            spec = replace(spec, vector_entry_point=load_env_creator(spec.vector_entry_point))
    return spec


def old_gym(name: str, sign: str) -> McdistError:
    return McdistError(
        f"{name} is written for the old gym package, and not for Gymnasium: {sign}. Port it, or wrap it with shimmy: "
        "GymV26CompatibilityV0(env=env), or GymV21CompatibilityV0(env=env) if its step() returns four values."
    )


def _is_of_old_gym(kind: object) -> bool:
    return any(base.__module__.partition(".")[0] == "gym" for base in getattr(kind, "__mro__", ()))


def _refuse_old_registration(name: str) -> None:
    import gymnasium

    if name in gymnasium.registry:
        entry = gymnasium.registry[name].entry_point
        with user_code(f"Importing {entry}"):
            kind = gymnasium.envs.registration.load_env_creator(entry) if isinstance(entry, str) else entry
        if _is_of_old_gym(kind) and not issubclass(kind, gymnasium.Env):
            raise old_gym(name, "its class is a gym.Env")
        return
    registry = getattr(sys.modules.get("gym.envs.registration"), "registry", ())
    if name in getattr(registry, "env_specs", registry):
        raise old_gym(name, "only gym has it registered")


def made_by(make: Callable[[], Env], first: Env, options: GymOptions, **registration: Any) -> Model | GymEnv:
    """An env that each run makes for itself, and closes. `first` is one such, to look at."""
    with borrowed(), contextlib.closing(first):
        return _describe(first, options, given=None, make=make, **registration)


def _layers(env: Env) -> Iterator[Env]:
    """From the outermost wrapper to the env itself."""
    yield env
    if env is not env.unwrapped:
        yield from _layers(env.env)


def time_limits(env: Env) -> list[Env]:
    from gymnasium.wrappers import TimeLimit

    return [layer for layer in _layers(env) if isinstance(layer, TimeLimit)]


def without_bookkeeping(env: Env) -> Env:
    """The env inside the outer wrappers whose work mcdist does itself."""
    from gymnasium import wrappers

    bookkeeping = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
    return next(layer for layer in _layers(env) if type(layer) not in bookkeeping)


def _countable() -> tuple[type, ...]:
    from gymnasium import spaces

    return spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


def _check_actions(name: str, space: Space, options: GymOptions) -> None:
    from gymnasium import spaces

    if _is_of_old_gym(type(space)):
        raise old_gym(name, "its spaces are gym's")
    if isinstance(space, _countable()):
        return
    if options.mask:
        raise McdistError(
            f"{name} has the actions {space}; env.mask needs Discrete, MultiDiscrete or MultiBinary ones."
        )
    if not isinstance(space, spaces.Box):
        raise McdistError(
            f"{name} has the actions {space}; mcdist needs Discrete, Box, MultiDiscrete or MultiBinary ones."
        )


def _toy_text_game(env: Env, options: GymOptions) -> str | None:
    """The name of the game's module, if the env is one of Gymnasium's toy-text games and nothing has changed it."""
    module = type(env).__module__
    is_changed = env is not env.unwrapped or options.state_of is not None or any(map(callable, vars(env).values()))
    return module.removeprefix(_TOY_TEXT) if module.startswith(_TOY_TEXT) and not is_changed else None


def _describe(env: Env, options: GymOptions, **making: Any) -> Model | GymEnv:
    from gymnasium import spaces

    if hasattr(env, "num_envs"):
        raise McdistError(
            "This is a vector env. Give one env, its name, or a function that makes one, with mcdist.envs.python. If "
            "an agent needs this one's VecNormalize, give that as mcdist.agent(model, normalize=vec_normalize)."
        )
    name = getattr(env.unwrapped.spec, "id", None) or type(env.unwrapped).__name__
    actions = env.action_space
    _check_actions(name, actions, options)
    observations = env.observation_space
    limit = min((layer._max_episode_steps for layer in time_limits(env)), default=None)
    env = without_bookkeeping(env)
    game = _toy_text_game(env, options)
    is_blackjack = game == "blackjack" and (env.sab or not env.natural)
    counts_states = isinstance(observations, spaces.Discrete) and observations.start == 0 and options.state_of is None
    stepped = GymEnv(
        name=name,
        options=options,
        action_space=actions,
        numbered=NumberedActions(actions) if isinstance(actions, spaces.Discrete) else None,
        max_steps=limit,
        discrete=_consists_of(observations, _countable(), (spaces.Tuple,)),
        state_count=int(observations.n) if counts_states else None,
        has_arrays=_consists_of(observations, (spaces.Box, *_countable()), (spaces.Tuple, spaces.Dict)),
        has_mask_method=any(hasattr(type(layer), "action_masks") for layer in _layers(env)),
        state_of=load_function(options.state_of) if options.state_of else None,
        layout=LAYOUT if is_blackjack else None,
        yardstick=_blackjack_table(env.sab) if is_blackjack else None,
        **making,
    )
    has_table = game in _TABLES and not getattr(env, "fickle_passenger", False)
    return _table(env, stepped) if has_table and options == GymOptions() else stepped


def _consists_of(space: Space, parts: tuple[type, ...], containers: tuple[type[Space], ...]) -> bool:
    if not isinstance(space, containers):
        return isinstance(space, parts)
    inner = space.values() if isinstance(space, Mapping) else space
    return all(_consists_of(part, parts, containers) for part in inner)


def _blackjack_table(naturals_win: bool) -> tuple[Model, list[str]]:
    model = blackjack_table("win" if naturals_win else "ignore", lowest=4)
    return model, [label_text(state[:3]) for state in model.space.states.values()]


def _table(env: Env, stepped: GymEnv) -> Model:
    rows = [(s, a, *outcome) for s, row in env.P.items() for a, outcomes in row.items() for outcome in outcomes]
    state, action, probability, next_state, reward, terminated = np.array(rows, float).T
    layout: dict[str, object] | None = None
    if "frozen_lake" in type(env).__module__:
        layout = {"kind": "grid", "shape": [env.nrow, env.ncol], "arrows": "←↓→↑"}
    elif "cliffwalking" in type(env).__module__:
        layout = {"kind": "grid", "shape": list(env.shape), "arrows": "↑→↓←"}
    model = GymTable.build(
        name=stepped.name,
        states=int(env.observation_space.n),
        actions=int(env.action_space.n),
        state=state,
        action=action,
        next_state=next_state,
        probability=probability,
        reward=reward,
        terminated=terminated,
        starts=env.initial_state_distrib,
        max_steps=stepped.max_steps,
        layout=layout,
    )
    # The table also has rows for holes, goals and cliffs, where no episode ever acts.
    playable = graph.reachable(model.matrix(model.space.available), env.initial_state_distrib > 0)
    return replace(cast(GymTable, model), playable=playable, stepped=stepped, is_drawn=_has_drawn_lake(env, stepped))


def _has_drawn_lake(env: Env, stepped: GymEnv) -> bool:
    if stepped.given is not None or stepped.make is None or "frozen_lake" not in type(env).__module__:
        return False
    with user_code(f"Making {stepped.name}"), contextlib.closing(stepped.make()) as other:
        return not np.array_equal(env.desc, other.unwrapped.desc)
