"""Gymnasium envs: as a table where that is surely what step() does, and otherwise through step()."""

import copy
import functools
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcdist.core import graph
from mcdist.core.labels import Labels, label_text
from mcdist.core.model import Model
from mcdist.errors import McdistError
from mcdist.io.usercode import code_identity, load_function, load_module, user_code

_TOY_TEXT = "gymnasium.envs.toy_text."
_TABLES = tuple(_TOY_TEXT + name for name in ("frozen_lake", "taxi", "cliffwalking"))


@dataclass(frozen=True, eq=False)
class GymEnv:
    """An env that is driven through its own reset() and step()."""

    name: str
    make: Callable[[], Any]  # without the time limit, which mcdist applies itself
    actions: Labels
    max_steps: int | None
    discrete: bool  # whether observations serve as states
    state_of: Callable[[Any], Any] | None
    code: list[Any]
    layout: Mapping[str, Any] | None = None
    # A table of the same game, and the observation in each of its states. It only scores learned policies.
    yardstick: tuple[Model, list[str]] | None = None


def gym(id: Any, kwargs: Mapping[str, Any] | None = None, state_of: Any = None) -> Model | GymEnv:
    """`id` is a registered name, module:name, or in Python an env itself."""
    import gymnasium
    from gymnasium import spaces, wrappers

    from mcdist.envs.blackjack import LAYOUT

    name = id if isinstance(id, str) else getattr(id.spec, "id", None) or type(id.unwrapped).__name__
    if isinstance(id, str):
        if ":" in id:
            load_module(id.split(":")[0])
        with user_code(f"Making {id}"), warnings.catch_warnings(action="ignore"):
            try:
                env = gymnasium.make(id.split(":")[-1], **{"disable_env_checker": True, **(kwargs or {})})
            except gymnasium.error.Error as error:
                raise McdistError(f"Gymnasium cannot make {id}: {error}") from None
        # The entry point itself travels to workers, which may lack the module that registered it.
        entry = env.spec.entry_point
        entry = entry if callable(entry) else gymnasium.envs.registration.load_env_creator(entry)
        make = functools.partial(
            gymnasium.make, replace(env.spec, entry_point=entry, max_episode_steps=None, order_enforce=False)
        )
    else:
        env, make = id, None
    limit = None
    while type(env) in (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker):
        if type(env) is wrappers.TimeLimit:
            limit = min(env._max_episode_steps, limit or env._max_episode_steps)
        env = env.env
    bare = env is env.unwrapped and state_of is None and not {"step", "reset"} & vars(env).keys()
    if bare and type(env).__module__ in _TABLES and not getattr(env, "fickle_passenger", False):
        return _table(name, env, limit)
    if not isinstance(env.action_space, spaces.Discrete):
        raise McdistError(f"{name} has the actions {env.action_space}; mcdist needs Discrete ones.")
    cards = bare and type(env).__module__ == _TOY_TEXT + "blackjack" and (env.sab or not env.natural)
    state_of = state_of and load_function(state_of)
    layers = [env]
    while layers[-1] is not env.unwrapped:
        layers.append(layers[-1].env)
    return GymEnv(
        name=name,
        make=make or functools.partial(copy.deepcopy, env),
        actions=Labels({"action": env.action_space.start + np.arange(env.action_space.n)}),
        max_steps=limit,
        discrete=_is_discrete(env.observation_space),
        state_of=state_of,
        code=[
            name,
            repr(kwargs),
            repr(getattr(env.spec, "kwargs", None)),
            *map(code_identity, [*(map(type, layers) if make else layers), state_of]),
        ],
        layout=LAYOUT if cards else None,
        yardstick=_blackjack_table(env.sab) if cards else None,
    )


def _is_discrete(space: Any) -> bool:
    from gymnasium import spaces

    if isinstance(space, spaces.Tuple):
        return all(map(_is_discrete, space.spaces))
    return isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)


def _blackjack_table(naturals_win: bool) -> tuple[Model, list[str]]:
    from mcdist.envs.blackjack import blackjack

    model = blackjack("win" if naturals_win else "ignore", lowest=4)
    states = model.space.states
    return model, [label_text(states.value(index)[:3]) for index in range(len(states))]


def _table(name: str, env: Any, limit: int | None) -> Model:
    rows = [(s, a, *outcome) for s, row in env.P.items() for a, outcomes in row.items() for outcome in outcomes]
    state, action, probability, next_state, reward, terminated = np.array(rows, float).T
    layout: dict[str, Any] | None = None
    if "frozen_lake" in type(env).__module__:
        layout = {"kind": "grid", "shape": [env.nrow, env.ncol], "arrows": "←↓→↑"}
    elif "cliffwalking" in type(env).__module__:
        layout = {"kind": "grid", "shape": list(env.shape), "arrows": "↑→↓←"}
    model = Model.build(
        name=name,
        states=int(env.observation_space.n),
        actions=int(env.action_space.n),
        state=state,
        action=action,
        next_state=next_state,
        probability=probability,
        reward=reward,
        terminated=terminated,
        starts=env.initial_state_distrib,
        max_steps=limit,
        layout=layout,
    )
    # The table also has rows for holes, goals and cliffs, where no episode ever acts.
    playable = graph.reachable(model.matrix(model.space.available), env.initial_state_distrib > 0)
    return replace(model, playable=playable)
