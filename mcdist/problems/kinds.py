"""Recognises what a user gives as a problem."""

import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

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


def _names_an_env(given: Any) -> bool:
    """A log's dict may have a column `name` too."""
    return isinstance(given, Mapping) and isinstance(given.get("name"), str) and given["name"] in envs.MAKERS


def _recognise(given: Any, settings: Settings, workers: Workers) -> Problem:
    """A path that no other kind knows is that of a log."""
    thing = envs.as_env(given) or given
    for kind in KINDS:
        if problem := kind.recognise(thing, settings):
            return problem
    if find_place(thing):
        return LogProblem(thing, settings, workers)
    what = "a function. Call it, and give what it returns" if callable(given) else type(given).__name__
    raise McdistError(f"Expected an env, a path, or a table of episodes, not {what}.")


def recognise_problem(given: Any, settings: Settings, workers: Workers) -> Problem:
    """The `workers` read it, if it is a log."""
    if not settings.problem.scenarios:
        return _single_problem(given, settings, workers)
    began, env, problems = time.perf_counter(), env_settings(given), {}
    for name, keywords in settings.problem.scenarios.items():
        with played_by(name):
            problems[name] = _single_problem(with_keywords(env, keywords), settings, workers)
    scenarios = Scenarios(problems)
    scenarios.began, scenarios.about = began, {"env": plain(env)}
    return scenarios


def _single_problem(given: Any, settings: Settings, workers: Workers) -> Problem:
    began = time.perf_counter()
    is_log = is_table(given) and not _names_an_env(given)
    is_model_file = _names_an_env(given) and given["name"] == "table"
    if is_model_file and settings.problem.columns:
        given = {**given, "columns": settings.problem.columns}
    if isinstance(given, str) and re.fullmatch(r"\w+-v\d+", given) and not Path(given).exists():
        raise McdistError(f'There is no file or folder {given}. For a Gymnasium env, give mcdist.envs.gym("{given}").')
    problem = LogProblem(given, settings, workers) if is_log else _recognise(given, settings, workers)
    problem.began = began
    if not isinstance(problem, GymProblem):
        settings.refuse(["seeds", "episode_timeout"], "is for a Gymnasium env that runs through its own step().")
    if problem.stored:
        problem.about = {"data": "<dict>" if isinstance(given, Mapping) else plain(given)}
    else:
        of_a_log = OF_A_LOG if is_model_file else ["columns", *OF_A_LOG]
        settings.refuse(of_a_log, "describes a log, so it needs data=...")
        problem.about = {"env": plain(given) if isinstance(given, Mapping) else {"name": problem.name}}
    return problem
