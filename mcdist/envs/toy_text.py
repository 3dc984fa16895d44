"""Gymnasium's toy-text games, which run as a table where that is surely what their step() does."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np

from mcdist.core import graph
from mcdist.core.labels import label_text
from mcdist.core.model import Model
from mcdist.envs.blackjack import LAYOUT, blackjack_table
from mcdist.io.usercode import user_code

if TYPE_CHECKING:
    from gymnasium import Env
from mcdist.envs.gym_env import GymEnv, GymOptions

_TOY_TEXT = "gymnasium.envs.toy_text."
_TABLES = ("frozen_lake", "taxi", "cliffwalking")


@dataclass(frozen=True, eq=False, repr=False)
class GymTable(Model):
    """The table of a toy-text env."""

    stepped: GymEnv | None = None  # the same env, through step()
    is_drawn: bool = False  # when it was built, as a random lake is

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"stepped": None}  # workers that sample the table need no env


def with_table(env: Env, stepped: GymEnv) -> Model | GymEnv:
    """The env's table if it is a game that has one. Otherwise `stepped`, with a yardstick if it is blackjack."""
    game = _game(env, stepped.options)
    if game == "blackjack" and (env.sab or not env.natural):
        return replace(stepped, layout=LAYOUT, yardstick=_blackjack_table(env.sab))
    has_table = game in _TABLES and not getattr(env, "fickle_passenger", False)
    return _table(env, stepped) if has_table and stepped.options == GymOptions() else stepped


def _game(env: Env, options: GymOptions) -> str | None:
    """The name of the game's module, if the env is one of Gymnasium's toy-text games and nothing has changed it."""
    module = type(env).__module__
    is_changed = env is not env.unwrapped or options.state_of is not None or any(map(callable, vars(env).values()))
    return module.removeprefix(_TOY_TEXT) if module.startswith(_TOY_TEXT) and not is_changed else None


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
