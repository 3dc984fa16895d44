"""Recognises what a user gives as a problem."""

import re
import time
from collections.abc import Mapping
from pathlib import Path

from mcdist import envs
from mcdist.errors import McdistError
from mcdist.ingest.workers import Workers
from mcdist.io.tables.read import is_table
from mcdist.problems.base import Problem
from mcdist.problems.gym.problem import GymProblem
from mcdist.problems.scenarios import Scenarios, env_settings, with_keywords
from mcdist.problems.simulator.problem import SimulatorProblem
from mcdist.problems.stored.log import LogProblem
from mcdist.problems.stored.problem import find_place
from mcdist.problems.stored.saved import SavedProblem
from mcdist.problems.table.problem import TableProblem
from mcdist.problems.together import played_by
from mcdist.settings.checked import Settings
from mcdist.settings.groups import OF_A_LOG, plain

KINDS: list[type[Problem]] = [GymProblem, TableProblem, SimulatorProblem, SavedProblem]


def _env_name(given: object) -> str | None:
    """The built-in env that these settings name, if they are an env's. A log's dict may have a column `name` too."""
    name = given.get("name") if isinstance(given, Mapping) else None
    return name if isinstance(name, str) and name in envs.MAKERS else None


def _recognise(given: object, settings: Settings, workers: Workers) -> Problem:
    """The problem of the first kind that knows it. A path that no other kind knows is that of a log."""
    if is_table(given) and not _env_name(given):
        return LogProblem(given, settings, workers)
    if isinstance(given, str) and re.fullmatch(r"\w+-v\d+", given) and not Path(given).exists():
        raise McdistError(f'There is no file or folder {given}. For a Gymnasium env, give mcdist.envs.gym("{given}").')
    thing = envs.as_env(given) or given
    for kind in KINDS:
        if problem := kind.recognise(thing, settings):
            return problem
    if find_place(thing):
        return LogProblem(thing, settings, workers)
    what = "a function. Call it, and give what it returns" if callable(given) else type(given).__name__
    raise McdistError(f"Expected an env, a path, or a table of episodes, not {what}.")


def recognise_problem(given: object, settings: Settings, workers: Workers) -> Problem:
    """The problem that the user gave. If it is a log, the `workers` read it."""
    if not settings.problem.scenarios:
        return _single_problem(given, settings, workers)
    began = time.perf_counter()
    env = env_settings(given)
    problems = {}
    for name, keywords in settings.problem.scenarios.items():
        with played_by(name):
            problems[name] = _single_problem(with_keywords(env, keywords), settings, workers)
    scenarios = Scenarios(problems)
    scenarios.began = began
    scenarios.about = {"env": plain(env)}
    return scenarios


def _single_problem(given: object, settings: Settings, workers: Workers) -> Problem:
    began = time.perf_counter()
    is_model_file = _env_name(given) == "table"
    if is_model_file and isinstance(given, Mapping) and settings.problem.columns:
        given = {**given, "columns": settings.problem.columns}
    problem = _recognise(given, settings, workers)
    problem.began = began
    problem.about = _about(given, problem)
    if not isinstance(problem, GymProblem):
        settings.refuse(["seeds", "episode_timeout"], "is for a Gymnasium env that runs through its own step().")
    if not problem.stored:
        of_a_log = OF_A_LOG if is_model_file else ["columns", *OF_A_LOG]
        settings.refuse(of_a_log, "describes a log, so it needs data=...")
    return problem


def _about(given: object, problem: Problem) -> dict[str, object]:
    """The env or the data, as the record of a run shows it."""
    if problem.stored:
        return {"data": "<dict>" if isinstance(given, Mapping) else plain(given)}
    return {"env": plain(given) if isinstance(given, Mapping) else {"name": problem.name}}
