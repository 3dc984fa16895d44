"""Turns an env and the settings into a source of episodes, with all that is known about it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mcdist import envs
from mcdist.core.model import Model, Process, Space, fingerprint
from mcdist.core.policy import OpenPolicy, tabulate
from mcdist.envs import Env, GymEnv, Simulator
from mcdist.errors import McdistError
from mcdist.exact.answers import Facts, check_and_solve, optimal_policy
from mcdist.io.locations import Location
from mcdist.problems.source import Source
from mcdist.problems.table.source import TableSource
from mcdist.settings import Settings, plain
from mcdist.store.manifest import Origin
from mcdist.tasks import policies


@dataclass
class Problem:
    source: Source
    about: dict[str, Any]  # the env or the data, as a record of the run shows it
    facts: dict[str, Facts]  # by target
    max_steps: int | None = None
    origin: Origin = field(default_factory=Origin)
    playable: np.ndarray | None = None  # the states that a table of values lists, visited or not
    episodes: int | None = None  # all there are
    estimated: bool = False  # whether the behavior was fitted from counts
    unsupported: list[float | None] | None = None  # by target, in a log
    shared: list[tuple[Location, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def find_env(given: Any) -> tuple[Env | None, dict[str, Any]]:
    """An env itself, or its settings. Anything else is data."""
    if isinstance(given, Mapping) and "name" in given:
        return envs.make(**given), {"env": plain(given)}
    env = envs.as_env(given)
    return env, {"env": {"name": env.name}} if env else {"data": plain(given)}


def start_distribution(start: Any, space: Space, playable: np.ndarray) -> np.ndarray:
    if isinstance(start, str) and start in ("uniform", "exploring"):
        return playable / playable.sum()
    state = space.states.find(start, "state")
    if not space.available[state].any():
        raise McdistError(f"No action can be taken in state {space.states.name(state)}, so no episode can start there.")
    return np.bincount([state], minlength=len(playable)).astype(float)


def is_exploring(start: Any) -> bool:
    return isinstance(start, str) and start == "exploring"


def make_process(model: Model, start: Any, max_steps: int | None) -> Process:
    starts = model.starts if start is None else start_distribution(start, model.space, model.playable)
    if starts is None:
        raise McdistError(
            f"Where do episodes of {model.name} start? Give env.starts=FILE, start=STATE or start=uniform."
        )
    return Process(model, starts, max_steps, is_exploring(start))


def simulator_starts(simulator: Simulator, start: Any) -> np.ndarray | None:
    return (
        None
        if start is None
        else start_distribution(start, simulator.space, np.ones(len(simulator.space.states), bool))
    )


def refuse_start(env: GymEnv, start: Any) -> None:
    if start is not None:
        raise McdistError(
            f"{env.name} runs through its own reset(), which chooses the start. Leave out start and exploring starts."
        )


def table_lookup(space: Space, model: Model | None, gamma: float) -> policies.Lookup:
    def lookup(spec: Any, behavior: np.ndarray | None) -> np.ndarray:
        return tabulate(spec, space, (lambda: optimal_policy(model, gamma, behavior)) if model else None)

    return lookup


def usual_target(space: Space) -> str:
    return next(iter(space.policies), "uniform")


def from_env(env: Env, about: dict[str, Any], settings: Settings, with_baseline: bool) -> Problem:
    """`with_baseline` adds the behavior as a last, unnamed target."""
    limit, seed, anywhere = settings.step_limit(env.max_steps), settings.seed, settings.values != "start"
    if isinstance(settings.behavior, str) and settings.behavior == "estimate":
        raise McdistError("behavior=estimate fits the behavior of a log, so it needs data=...")
    if settings.columns:
        raise McdistError("columns names the columns of a log, so it needs data=...")
    baseline: list[Any] = [None] * with_baseline
    if isinstance(env, GymEnv):
        from mcdist.problems.gym.source import SteppedSource

        refuse_start(env, settings.start)
        if anywhere and not (env.discrete or env.state_of):
            raise McdistError(
                f"The observations of {env.name} are not discrete. For a table of values, "
                "give env.state_of=module:function."
            )
        behavior, targets = policies.resolve(settings, lambda spec, _: OpenPolicy.of(spec, env.actions), "uniform")
        tracked = anywhere or settings.save is not None or "doubly_robust" in settings.estimators
        chosen = [
            None if fingerprint(target.identity()) == fingerprint(behavior.identity()) else target
            for target in targets.values()
        ]
        source: Source = SteppedSource(env, behavior, chosen + baseline, seed, limit, tracked, anywhere)
        return Problem(source, about, dict.fromkeys(targets, Facts()), limit, Origin(max_steps=limit))
    space, exploring = env.space, is_exploring(settings.start)
    lookup = table_lookup(space, env if isinstance(env, Model) else None, settings.gamma)
    behavior, targets = policies.resolve(settings, lookup, usual_target(space))
    origin = Origin(space, None, behavior, next(iter(targets.values())), exploring, limit)
    if isinstance(env, Simulator):
        from mcdist.problems.simulator.source import SimulatedSource

        starts = simulator_starts(env, settings.start)
        source = SimulatedSource(
            env, behavior, [*targets.values(), *baseline], seed, starts, exploring, limit, anywhere
        )
        return Problem(source, about, dict.fromkeys(targets, Facts()), limit, origin)
    origin.process = process = make_process(env, settings.start, limit)
    facts = {name: check_and_solve(process, target, behavior, settings) for name, target in targets.items()}
    source = TableSource(process, behavior, [*targets.values(), *baseline], seed)
    return Problem(source, about, facts, limit, origin, env.playable)
