"""Gymnasium envs: as a table where that is surely what step() does, and otherwise through step()."""

import contextlib
import copy
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, cast

import numpy as np

from mcdist.core import graph
from mcdist.core.generators import borrowed
from mcdist.core.labels import Labels, label_text
from mcdist.core.model import Model
from mcdist.errors import McdistError, unknown
from mcdist.io.usercode import load_function, load_module, user_code

VECTORS = ("auto", "sync", "native", "envpool")
_TOY_TEXT = "gymnasium.envs.toy_text."
_TABLES = tuple(_TOY_TEXT + name for name in ("frozen_lake", "taxi", "cliffwalking"))


@dataclass(frozen=True)
class GymOptions:
    """How the user wants an env played."""

    state_of: Any = None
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


@dataclass(frozen=True, eq=False)
class GymEnv:
    """An env that is driven through its own reset() and step()."""

    name: str
    options: GymOptions
    given: Any  # the user's own instance, if there is one
    make: Callable[[], Any] | None  # gives a further one
    action_space: Any
    actions: Labels  # one stands for all, unless they are Discrete
    has_discrete_actions: bool
    max_steps: int | None
    discrete: bool  # whether observations serve as states
    has_arrays: bool  # whether observations are arrays, or tuples and dicts of them
    state_of: Callable[[Any], Any] | None
    spec: Any = None  # its registration, if it was given by name and has no wrappers, which a vector form would lack
    kwargs: Mapping[str, Any] = field(default_factory=dict)  # the user's, without the step limit
    layout: Mapping[str, Any] | None = None
    # A table of the same game, and the observation in each of its states. It only scores learned policies.
    yardstick: tuple[Model, list[str]] | None = None

    @property
    def has_states(self) -> bool:
        return self.discrete or self.state_of is not None


@dataclass(frozen=True, eq=False, repr=False)
class GymTable(Model):
    """The table of a toy-text env."""

    stepped: GymEnv | None = None  # the same env, through step()
    is_drawn: bool = False  # when it was built, as a random lake is

    def __getstate__(self) -> dict[str, Any]:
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
    """A Gymnasium env. `id` is a registered name, module:name, or in Python an env itself, which stays open.

    `kwargs`, and any other keywords, go to `gymnasium.make`.
    `state_of` maps an observation to a state, for tables and control.
    `vector` is how `num_envs` episodes are played side by side: sync, native or envpool.
    With `mask`, only the actions in `info["action_mask"]` are taken.
    """
    options, kwargs = GymOptions(state_of, vector, num_envs, mask), {**(kwargs or {}), **keywords}
    if not isinstance(id, str):
        if kwargs:
            raise McdistError("kwargs are for making an env by its name, and this one is already made.")
        # A copy may lose what the user has set, so it is made only when asked for.
        return _describe(id, options, given=id, make=functools.partial(copy.deepcopy, id) if vector == "sync" else None)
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
    # The entry points themselves travel to workers, which may lack the module that registered them.
    spec, load = gymnasium.spec(env.unwrapped.spec.id), gymnasium.envs.registration.load_env_creator
    if isinstance(spec.entry_point, str):
        spec = replace(spec, entry_point=load(spec.entry_point))
    if isinstance(spec.vector_entry_point, str) and vector in ("auto", "native"):
        with user_code(f"Importing {spec.vector_entry_point}"):
            spec = replace(spec, vector_entry_point=load(spec.vector_entry_point))
    own = {key: value for key, value in keywords.items() if key not in ("disable_env_checker", "max_episode_steps")}
    make = functools.partial(gymnasium.make, spec, **keywords)
    return made_by(make, env, options, spec=spec if without_bookkeeping(env) is env.unwrapped else None, kwargs=own)


def old_gym(name: str, sign: str) -> McdistError:
    return McdistError(
        f"{name} is written for the old gym package, and not for Gymnasium: {sign}. Port it, or wrap it with shimmy: "
        "GymV26CompatibilityV0(env=env), or GymV21CompatibilityV0(env=env) if its step() returns four values."
    )


def _is_of_old_gym(kind: Any) -> bool:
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


def made_by(make: Callable[[], Any], first: Any, options: GymOptions, **registration: Any) -> Model | GymEnv:
    """An env that each run makes for itself, and closes. `first` is one such, to look at."""
    with borrowed(), contextlib.closing(first):
        return _describe(first, options, given=None, make=make, **registration)


def _layers(env: Any) -> Iterator[Any]:
    """From the outermost wrapper to the env itself."""
    yield env
    if env is not env.unwrapped:
        yield from _layers(env.env)


def time_limits(env: Any) -> list[Any]:
    from gymnasium.wrappers import TimeLimit

    return [layer for layer in _layers(env) if isinstance(layer, TimeLimit)]


def without_bookkeeping(env: Any) -> Any:
    """The env inside the outer wrappers whose work mcdist does itself."""
    from gymnasium import wrappers

    bookkeeping = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
    return next(layer for layer in _layers(env) if type(layer) not in bookkeeping)


def _describe(env: Any, options: GymOptions, **making: Any) -> Model | GymEnv:
    from gymnasium import spaces

    from mcdist.envs.blackjack import LAYOUT

    if hasattr(env, "num_envs"):
        raise McdistError("This is a vector env. Give one env, or its name.")
    name = getattr(env.unwrapped.spec, "id", None) or type(env.unwrapped).__name__
    if _is_of_old_gym(type(env.action_space)):
        raise old_gym(name, "its spaces are gym's")
    limit = min((layer._max_episode_steps for layer in time_limits(env)), default=None)
    env, action_space = without_bookkeeping(env), env.action_space
    has_discrete_actions = isinstance(action_space, spaces.Discrete)
    countable = spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary
    if not has_discrete_actions and (options.mask or not isinstance(action_space, (spaces.Box, *countable))):
        needs = (
            "env.mask needs Discrete" if options.mask else "mcdist needs Discrete, Box, MultiDiscrete or MultiBinary"
        )
        raise McdistError(f"{name} has the actions {action_space}; {needs} ones.")
    actions = action_space.start + np.arange(action_space.n) if has_discrete_actions else ["(any)"]
    untouched = env is env.unwrapped and options.state_of is None and not any(map(callable, vars(env).values()))
    has_table = type(env).__module__ in _TABLES and not getattr(env, "fickle_passenger", False)
    is_blackjack = untouched and type(env).__module__ == _TOY_TEXT + "blackjack" and (env.sab or not env.natural)
    stepped = GymEnv(
        name=name,
        options=options,
        action_space=action_space,
        actions=Labels({"action": actions}),
        has_discrete_actions=has_discrete_actions,
        max_steps=limit,
        discrete=_consists_of(env.observation_space, countable, (spaces.Tuple,)),
        has_arrays=_consists_of(env.observation_space, (spaces.Box, *countable), (spaces.Tuple, spaces.Dict)),
        state_of=options.state_of and load_function(options.state_of),
        layout=LAYOUT if is_blackjack else None,
        yardstick=_blackjack_table(env.sab) if is_blackjack else None,
        **making,
    )
    return _table(env, stepped) if untouched and has_table and options == GymOptions() else stepped


def _consists_of(space: Any, parts: tuple[type, ...], containers: tuple[Any, ...]) -> bool:
    if not isinstance(space, containers):
        return isinstance(space, parts)
    inner = space.values() if isinstance(space, Mapping) else space
    return all(_consists_of(part, parts, containers) for part in inner)


def _blackjack_table(naturals_win: bool) -> tuple[Model, list[str]]:
    from mcdist.envs.blackjack import blackjack_table

    model = blackjack_table("win" if naturals_win else "ignore", lowest=4)
    states = model.space.states
    return model, [label_text(states.value(index)[:3]) for index in range(len(states))]


def _table(env: Any, stepped: GymEnv) -> Model:
    rows = [(s, a, *outcome) for s, row in env.P.items() for a, outcomes in row.items() for outcome in outcomes]
    state, action, probability, next_state, reward, terminated = np.array(rows, float).T
    layout: dict[str, Any] | None = None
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


def _has_drawn_lake(env: Any, stepped: GymEnv) -> bool:
    if stepped.given is not None or stepped.make is None or "frozen_lake" not in type(env).__module__:
        return False
    with user_code(f"Making {stepped.name}"), contextlib.closing(stepped.make()) as other:
        return not np.array_equal(env.desc, other.unwrapped.desc)
