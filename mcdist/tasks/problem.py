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
from mcdist.exact.answers import Exact, check_and_solve, optimal_policy, with_discount_cut
from mcdist.exact.discount import discount_horizon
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
    facts: dict[str, Exact]  # by target
    max_steps: int | None = None
    origin: Origin = field(default_factory=Origin)
    playable: np.ndarray | None = None  # the states that a table of values lists, visited or not
    episodes: int | None = None  # all there are
    estimated: bool = False  # whether the behavior was fitted from counts
    unsupported: list[float | None] | None = None  # by target, in a log
    shared: list[tuple[Location, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    horizon: int | None = None  # where endless episodes are cut for the discount: the steps that matter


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


def table_lookup(space: Space, process: Process | None, gamma: float) -> policies.Lookup:
    def lookup(spec: Any, behavior: np.ndarray | None) -> np.ndarray:
        return tabulate(spec, space, (lambda: optimal_policy(process, gamma, behavior)) if process else None)

    return lookup


def exact_answers(
    process: Process, target: np.ndarray, behavior: np.ndarray | None, settings: Settings, own_limit: bool = True
) -> Exact:
    """`own_limit` is false where the process is cut only for the discount."""
    return check_and_solve(
        process,
        target,
        behavior,
        settings.gamma,
        values=settings.values,
        use_model=settings.use_model,
        refuse_cuts=own_limit and settings.max_steps == "auto" and settings.by_visit,
        return_range=settings.return_range,
    )


def _from_model(process: Process, about: dict[str, Any], settings: Settings, baseline: list[None]) -> Problem:
    model, gamma = process.model, settings.gamma
    behavior, targets = policies.resolve(settings, table_lookup(model.space, process, gamma), usual_target(model.space))
    sampled = with_discount_cut(process, behavior, targets.values(), gamma, settings.by_visit)
    horizon = None if sampled is process else discount_horizon(gamma)
    exact = {name: exact_answers(sampled, table, behavior, settings, not horizon) for name, table in targets.items()}
    source = TableSource(sampled, behavior, [*targets.values(), *baseline], settings.seed)
    origin = Origin(model.space, sampled, behavior, next(iter(targets.values())), sampled.exploring, sampled.max_steps)
    return Problem(source, about, exact, process.max_steps, origin, model.playable, horizon=horizon)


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
        return Problem(source, about, dict.fromkeys(targets, Exact()), limit, Origin(max_steps=limit))
    if isinstance(env, Model):
        return _from_model(make_process(env, settings.start, limit), about, settings, baseline)
    from mcdist.problems.simulator.source import SimulatedSource

    space, exploring = env.space, is_exploring(settings.start)
    behavior, targets = policies.resolve(settings, table_lookup(space, None, settings.gamma), usual_target(space))
    origin = Origin(space, None, behavior, next(iter(targets.values())), exploring, limit)
    starts = simulator_starts(env, settings.start)
    source = SimulatedSource(env, behavior, [*targets.values(), *baseline], seed, starts, exploring, limit, anywhere)
    return Problem(source, about, dict.fromkeys(targets, Exact()), limit, origin)
