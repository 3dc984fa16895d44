"""Gymnasium envs: as a table where that is surely what step() does, and otherwise through step()."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcdist.core import graph
from mcdist.core.labels import Labels, label_text
from mcdist.core.model import Model
from mcdist.errors import McdistError
from mcdist.io.usercode import load_function, load_module, user_code

_TOY_TEXT = "gymnasium.envs.toy_text."
_TABLES = tuple(_TOY_TEXT + name for name in ("frozen_lake", "taxi", "cliffwalking"))


@dataclass(frozen=True, eq=False)
class GymEnv:
    """An env that is driven through its own reset() and step()."""

    name: str
    open: Callable[[], contextlib.AbstractContextManager[Any]]  # gives the env for the length of a run
    actions: Labels
    max_steps: int | None
    discrete: bool  # whether observations serve as states
    state_of: Callable[[Any], Any] | None
    layout: Mapping[str, Any] | None = None
    # A table of the same game, and the observation in each of its states. It only scores learned policies.
    yardstick: tuple[Model, list[str]] | None = None

    @property
    def has_states(self) -> bool:
        return self.discrete or self.state_of is not None


def gym(id: Any, kwargs: Mapping[str, Any] | None = None, state_of: Any = None) -> Model | GymEnv:
    """A Gymnasium env. `id` is a registered name, module:name, or in Python an env itself, which stays open.

    `kwargs` go to `gymnasium.make`. `state_of` maps an observation to a state, for tables and control.
    """
    if not isinstance(id, str):
        if kwargs:
            raise McdistError("kwargs are for making an env by its name, and this one is already made.")
        return _describe(id, functools.partial(contextlib.nullcontext, id), state_of)
    import gymnasium

    module, _, name = id.rpartition(":")
    options = {"disable_env_checker": True, **(kwargs or {})}
    if module:
        load_module(module)
    with user_code(f"Making {id}"):
        try:
            env = gymnasium.make(name, **options)
        except gymnasium.error.Error as error:
            raise McdistError(f"Gymnasium cannot make {id}: {error}") from None
    # The entry point itself travels to workers, which may lack the module that registered it.
    spec = gymnasium.spec(env.unwrapped.spec.id)
    if isinstance(spec.entry_point, str):
        spec = replace(spec, entry_point=gymnasium.envs.registration.load_env_creator(spec.entry_point))
    return made_by(functools.partial(gymnasium.make, spec, **options), env, state_of)


def made_by(make: Callable[[], Any], first: Any, state_of: Any) -> Model | GymEnv:
    """An env that each run makes for itself, and closes. `first` is one such, to look at."""
    with contextlib.closing(first):
        return _describe(first, functools.partial(_made, make), state_of)


def _made(make: Callable[[], Any]) -> contextlib.AbstractContextManager[Any]:
    return contextlib.closing(make())


def _layers(env: Any) -> Iterator[Any]:
    """From the outermost wrapper to the env itself."""
    yield env
    if env is not env.unwrapped:
        yield from _layers(env.env)


def _time_limits(env: Any) -> list[Any]:
    from gymnasium.wrappers import TimeLimit

    return [layer for layer in _layers(env) if isinstance(layer, TimeLimit)]


def _without_bookkeeping(env: Any) -> Any:
    """The env inside the outer wrappers whose work mcdist does itself."""
    from gymnasium import wrappers

    bookkeeping = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
    return next(layer for layer in _layers(env) if type(layer) not in bookkeeping)


def _describe(env: Any, open_env: Callable[[], Any], state_of: Any) -> Model | GymEnv:
    from gymnasium import spaces

    from mcdist.envs.blackjack import LAYOUT

    if hasattr(env, "num_envs"):
        raise McdistError("This is a vector env. Give one env, or its name.")
    name = getattr(env.unwrapped.spec, "id", None) or type(env.unwrapped).__name__
    limit = min((layer._max_episode_steps for layer in _time_limits(env)), default=None)
    env = _without_bookkeeping(env)
    untouched = env is env.unwrapped and state_of is None and not any(map(callable, vars(env).values()))
    if untouched and type(env).__module__ in _TABLES and not getattr(env, "fickle_passenger", False):
        return _table(name, env, limit)
    if not isinstance(env.action_space, spaces.Discrete):
        raise McdistError(f"{name} has the actions {env.action_space}; mcdist needs Discrete ones.")
    is_blackjack = untouched and type(env).__module__ == _TOY_TEXT + "blackjack" and (env.sab or not env.natural)
    return GymEnv(
        name=name,
        open=open_env,
        actions=Labels({"action": env.action_space.start + np.arange(env.action_space.n)}),
        max_steps=limit,
        discrete=_is_discrete(env.observation_space),
        state_of=state_of and load_function(state_of),
        layout=LAYOUT if is_blackjack else None,
        yardstick=_blackjack_table(env.sab) if is_blackjack else None,
    )


class Game:
    """The one instance of an env that a run plays on, in each process. It is opened when first played."""

    def __init__(self, env: GymEnv) -> None:
        self.env, self._closing = env, contextlib.ExitStack()
        self._played: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Game, (self.env,)

    def limited_to(self, max_steps: int | None) -> Any:
        """The env to play. Where the run has another limit than its own, that one is lifted until the run ends."""
        if self._played is None:
            with user_code(f"Making {self.env.name}"):
                self._played = _without_bookkeeping(self._closing.enter_context(self.env.open()))
            for layer in _time_limits(self._played) if max_steps != self.env.max_steps else ():
                self._closing.callback(setattr, layer, "_max_episode_steps", layer._max_episode_steps)
                layer._max_episode_steps = math.inf
        return self._played

    def close(self) -> None:
        self._played = None
        self._closing.close()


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
