"""The problems that come with mcdist, and the ways to bring one's own."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from mcdist.core.generators import borrowed
from mcdist.core.model import Model
from mcdist.envs.blackjack import blackjack
from mcdist.envs.cards import blackjack_cards
from mcdist.envs.files import table
from mcdist.envs.gym_env import GymEnv, GymOptions
from mcdist.envs.gym_making import gym, made_by
from mcdist.envs.sepsis import icu_sepsis
from mcdist.envs.simulator.rules import Simulator
from mcdist.envs.small import infinite_variance, self_loop
from mcdist.envs.toolbox import arrays as arrays
from mcdist.errors import McdistError, unknown
from mcdist.io.usercode import load_function, load_object, user_code

Env = Model | Simulator | GymEnv


def as_env(thing: object) -> Env | None:
    """An env from itself, from a Gymnasium env, or from its settings. Anything else is none."""
    if isinstance(thing, Env):
        return thing
    if isinstance(thing, Mapping) and isinstance(thing.get("name"), str):  # and not a log's column of that name
        return make(**thing)
    return gym(thing) if hasattr(thing, "unwrapped") else None


def python(
    factory: Any,
    kwargs: Mapping[str, Any] | None = None,
    state_of: Any = None,
    vector: str = "auto",
    num_envs: int | None = None,
    mask: bool = False,
) -> Env:
    """Your own env. `factory` is `module:name`, and names the env or a function that returns it.

    That function is called with `kwargs`. The other arguments are for a Gymnasium env, and mean what they do in `gym`.
    """
    options = GymOptions(state_of, vector, num_envs, mask)
    made = load_object(factory) if isinstance(factory, str) else factory
    if kwargs or not isinstance(made, Env):
        call = functools.partial(load_function(factory), **(kwargs or {}))
        with user_code(f"Calling {factory}"), borrowed():
            made = call()
        if hasattr(made, "unwrapped"):
            return made_by(call, made, options)
    if not isinstance(made, Env):
        raise McdistError(f"{factory} returned {type(made).__name__}, not a Simulator, Model or Gymnasium env.")
    for name, value in vars(options).items():
        if value != getattr(GymOptions, name):
            raise McdistError(f"{name} is for a Gymnasium env, and {factory} returns none.")
    return made


MAKERS: dict[str, Callable[..., Env]] = {
    maker.__name__: maker
    for maker in (blackjack, blackjack_cards, infinite_variance, self_loop, icu_sepsis, gym, table, python)
}


def make(name: str, **options: Any) -> Env:
    """An env from its settings, as the command gives them."""
    if name not in MAKERS:
        raise unknown("env", name, MAKERS)
    signature = inspect.signature(MAKERS[name])
    parameters = {key: one for key, one in signature.parameters.items() if one.kind is not one.VAR_KEYWORD}
    for option in options:
        if option not in parameters:
            raise unknown(f"setting of env={name}", option, parameters or ["nothing"])
    for option, parameter in parameters.items():
        if parameter.default is parameter.empty and options.get(option) is None:
            raise McdistError(f"env={name} needs env.{option}.")
    return MAKERS[name](**options)
