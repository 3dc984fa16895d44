"""The problems that come with mcdist, and the ways to bring one's own."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from mcdist.core.model import Model
from mcdist.envs.blackjack import blackjack
from mcdist.envs.cards import blackjack_cards
from mcdist.envs.files import table
from mcdist.envs.sepsis import icu_sepsis
from mcdist.envs.small import infinite_variance, self_loop
from mcdist.errors import McdistError, unknown
from mcdist.io.usercode import load_function, user_code
from mcdist.problems.gym.env import GymEnv, gym
from mcdist.problems.simulator.rules import Simulator

Env = Model | Simulator | GymEnv


def as_env(thing: Any) -> Env | None:
    if isinstance(thing, Model | Simulator | GymEnv):
        return thing
    return gym(thing) if hasattr(thing, "unwrapped") else None


def python(factory: Any, kwargs: Mapping[str, Any] | None = None, state_of: Any = None) -> Env:
    """Call module:function, which returns a Simulator, a Model or a Gymnasium env."""
    function = load_function(factory)
    with user_code(f"Calling {factory}"):
        made = function(**(kwargs or {}))
    env = gym(made, state_of=state_of) if hasattr(made, "unwrapped") else as_env(made)
    if env is None:
        raise McdistError(f"{factory} returned {type(made).__name__}, not a Simulator, Model or Gymnasium env.")
    return env


MAKERS: dict[str, Callable[..., Env]] = {
    maker.__name__: maker
    for maker in (blackjack, blackjack_cards, infinite_variance, self_loop, icu_sepsis, gym, table, python)
}


def make(name: str, **options: Any) -> Env:
    """An env from its settings, as the command gives them."""
    if name not in MAKERS:
        raise unknown("env", name, MAKERS)
    parameters = inspect.signature(MAKERS[name]).parameters
    for option in options.keys() - parameters.keys():
        raise unknown(f"setting of env={name}", option, parameters or ["nothing"])
    for option, parameter in parameters.items():
        if parameter.default is parameter.empty and options.get(option) is None:
            raise McdistError(f"env={name} needs env.{option}.")
    return MAKERS[name](**options)
