"""What users call. Each task's keywords are its settings, which `settings/groups.py` checks and documents."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, TypeVar, cast

from mcdist.errors import McdistError, joined
from mcdist.settings import describe
from mcdist.settings.checked import Settings
from mcdist.settings.groups import SETTINGS, ExecutorName, FailIf, Method, PlotFormat, QHat, SaveFormat, Values

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from mcdist.envs import Env
    from mcdist.estimators.base import Estimator
    from mcdist.policies.agents import Agent
    from mcdist.results.base import Result
    from mcdist.results.tasks import Control, Evaluation, Selection, Solution, Study


class Frame(Protocol):
    """A table of Arrow, pandas or Polars."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class ScikitEstimator(Protocol):
    """An estimator of scikit-learn."""

    def fit(self, X: Any, y: Any) -> Any: ...


class Predictor(Protocol):
    """A model of Stable-Baselines3, or any other with the same `predict`."""

    def predict(self, observation: Any, state: Any, episode_start: Any, deterministic: bool) -> tuple[Any, Any]: ...


class GymnasiumEnv(Protocol):
    @property
    def unwrapped(self) -> Any: ...


Place: TypeAlias = "str | os.PathLike[str]"
EnvLike: TypeAlias = "Env | GymnasiumEnv | Mapping[str, Any]"
PolicyLike: TypeAlias = (
    "Place | Frame | Agent | Predictor | Callable[..., Any] | Mapping[Any, Any] | Sequence[Any] | np.ndarray"
)
EstimatorLike: TypeAlias = "str | Callable[..., Any] | Estimator"
Task = TypeVar("Task", bound=Callable[..., Any])

KEYWORDS: dict[str, dict[str, Any]] = {}  # by task, with their defaults


def check_settings(task: str, keywords: Mapping[str, Any]) -> Settings:
    for name in keywords.keys() - KEYWORDS[task].keys():
        if name in SETTINGS:
            others = joined([other for other, own in KEYWORDS.items() if name in own])
            raise McdistError(f"{name} is a setting of {others}, not of {task}. Leave it out.")
        if name in ("data", "env"):
            raise McdistError(f"In Python the {name} is the first argument: mcdist.{task}({name}, ...).")
        raise describe.unknown_setting(name, KEYWORDS[task])
    return Settings(task, {**KEYWORDS[task], **keywords})


def _task(function: Task) -> Task:
    """Refuse other keywords by name, and document the task's own."""
    keywords = KEYWORDS[function.__name__] = dict(function.__kwdefaults__ or {})

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        check_settings(function.__name__, kwargs)
        if len(args) != 1:
            raise McdistError(f"Give the env or data first, and the rest by name: {function.__name__}(env, gamma=1).")
        return function(*args, **kwargs)

    parameters = describe.paragraphs(keywords, describe.python_example)
    checked.__doc__ = f"{inspect.getdoc(function)}\n\nParameters\n----------\n{parameters}"
    return cast(Task, checked)


def _run(task: str, arguments: dict[str, Any]) -> Any:
    settings = Settings(task, {name: arguments[name] for name in KEYWORDS[task]})
    recipe = getattr(importlib.import_module(f"mcdist.tasks.{task}"), task)
    from mcdist.policies.audit import NoTable
    from mcdist.problems.kinds import recognise_problem
    from mcdist.problems.scenarios import stepped_instead
    from mcdist.run.calls import CallWorkers

    readers = CallWorkers(settings.execution)
    with contextlib.closing(recognise_problem(arguments["problem"], settings, readers)) as problem:
        try:
            return recipe(problem, settings)
        except NoTable:
            if (stepped := stepped_instead(problem, settings)) is None:
                raise
    with contextlib.closing(stepped):
        return recipe(stepped, settings)


@_task
def evaluate(
    problem: EnvLike | Place | Frame | Callable[..., Any],
    /,
    *,
    target: PolicyLike | ScikitEstimator | None = None,
    targets: Sequence[PolicyLike | ScikitEstimator] | Mapping[str, PolicyLike | ScikitEstimator] | None = None,
    scenarios: Mapping[str, Mapping[str, Any]] | None = None,
    compare_to: str | None = None,
    blend: Sequence[float] | None = None,
    behavior: PolicyLike | ScikitEstimator | None = None,
    behavior_estimated: bool = False,
    min_behavior_prob: float | None = None,
    features: str | Sequence[str] | None = None,
    target_epsilon: float = 0.0,
    behavior_epsilon: float = 0.0,
    target_kwargs: Mapping[str, Any] | None = None,
    behavior_kwargs: Mapping[str, Any] | None = None,
    start: Any = None,
    gamma: float | None = None,
    minimize: bool | None = None,
    max_steps: float | Literal["auto"] | None = "auto",
    episodes: float | None = None,
    seed: int = 0,
    seeds: Sequence[int] | None = None,
    episode_timeout: float | None = None,
    columns: Mapping[str, str | Sequence[str] | None] | None = None,
    states_of: EnvLike | None = None,
    estimators: Sequence[EstimatorLike] = ("ordinary", "weighted"),
    values: Values = "start",
    visits: Literal["first", "every"] = "first",
    step_size: float | None = None,
    confidence: float = 0.95,
    margin: float = 0.0,
    fail_if: FailIf | None = None,
    return_range: Sequence[float] | None = None,
    quantiles: Sequence[float] | None = None,
    metrics: str | Sequence[str] | Mapping[str, str] | None = None,
    warmup: float = 0,
    known_means: Mapping[str, float] | None = None,
    per_episode: bool | None = None,
    paths: bool = False,
    by: str | Sequence[str] | None = None,
    precision: float | None = None,
    q_hat: QHat | str | ScikitEstimator = "fitted",
    use_model: bool = True,
    checkpoints: Sequence[float] | None = None,
    executor: ExecutorName = "auto",
    workers: int | None = None,
    address: str | None = None,
    shard_size: float | None = None,
    progress: bool | None = None,
    save: Place | None = None,
    save_format: SaveFormat = "arrow",
    out: Place | None = None,
    report: bool = True,
    plot_format: PlotFormat = "png",
    overwrite: bool = False,
) -> Evaluation:
    """Estimate the value of a policy, or compare several policies.

    The problem may be an env, on which episodes are then played. It may also be data: the path of saved episodes, or
    a log as a path or a data frame.

    >>> result = mcdist.evaluate(mcdist.envs.blackjack(), target="stick_20", behavior="uniform")
    >>> round(result.value, 1)
    -0.4
    """
    return _run("evaluate", locals())


@_task
def select(
    problem: EnvLike,
    /,
    *,
    targets: Sequence[PolicyLike] | Mapping[str, PolicyLike] | None = None,
    target: PolicyLike | None = None,
    grid: Mapping[str, Collection[Any]] | Sequence[Mapping[str, Any]] | None = None,
    target_epsilon: float = 0.0,
    target_kwargs: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    confidence: float = 0.95,
    minimize: bool | None = None,
    metrics: str | Sequence[str] | Mapping[str, str] | None = None,
    subject_to: Mapping[str, str | Sequence[str]] | None = None,
    return_range: Sequence[float] | None = None,
    warmup: float = 0,
    start: Any = None,
    gamma: float | None = None,
    max_steps: float | Literal["auto"] | None = "auto",
    columns: Mapping[str, str | None] | None = None,
    episodes: float | None = None,
    seed: int = 0,
    episode_timeout: float | None = None,
    use_model: bool = True,
    executor: ExecutorName = "auto",
    workers: int | None = None,
    address: str | None = None,
    shard_size: float | None = None,
    progress: bool | None = None,
    out: Place | None = None,
    report: bool = True,
    plot_format: PlotFormat = "png",
    overwrite: bool = False,
) -> Selection:
    """Find the best of many policies on an env.

    The candidates are the `targets`, or one `target` with each combination of the keywords in `grid`. They race on the
    same random numbers, and those that fall behind stop playing. The winner's value is then estimated from fresh
    episodes.

    >>> def stick(state, at):
    ...     return "stick" if state[0] >= at else "hit"
    >>> mcdist.select(mcdist.envs.blackjack(), target=stick, grid={"at": [16, 20, 21]}).parameters
    {'at': 16}
    """
    return _run("select", locals())


@_task
def study(
    problem: EnvLike,
    /,
    *,
    runs: float = 100,
    truth: float | None = None,
    checkpoints: Sequence[float] | None = None,
    target: PolicyLike | None = None,
    targets: Sequence[PolicyLike] | Mapping[str, PolicyLike] | None = None,
    blend: Sequence[float] | None = None,
    behavior: PolicyLike | None = None,
    target_epsilon: float = 0.0,
    behavior_epsilon: float = 0.0,
    target_kwargs: Mapping[str, Any] | None = None,
    behavior_kwargs: Mapping[str, Any] | None = None,
    start: Any = None,
    gamma: float | None = None,
    minimize: bool | None = None,
    max_steps: float | Literal["auto"] | None = "auto",
    columns: Mapping[str, str | None] | None = None,
    episodes: float | None = None,
    seed: int = 0,
    episode_timeout: float | None = None,
    estimators: Sequence[EstimatorLike] = ("ordinary", "weighted"),
    visits: Literal["first", "every", "both"] = "first",
    step_size: float | None = None,
    confidence: float = 0.95,
    return_range: Sequence[float] | None = None,
    q_hat: QHat = "fitted",
    use_model: bool = True,
    executor: ExecutorName = "auto",
    workers: int | None = None,
    address: str | None = None,
    shard_size: float | None = None,
    progress: bool | None = None,
    save: Place | None = None,
    save_format: SaveFormat = "arrow",
    out: Place | None = None,
    report: bool = True,
    plot_format: PlotFormat = "png",
    overwrite: bool = False,
) -> Study:
    """Measure how good the estimators are, by repeating an evaluation many times on an env.

    At each checkpoint, the study gives each estimator's bias, variance and mean squared error over the runs, and how
    often its interval covered the true value.

    >>> result = mcdist.study(mcdist.envs.blackjack(), behavior="uniform", runs=50, checkpoints=[10, 100])
    >>> result.curves["episodes"].to_pylist()
    [10, 100, 10, 100]
    """
    return _run("study", locals())


@_task
def control(
    problem: EnvLike | Place | Frame,
    /,
    *,
    method: Method | None = None,
    min_count: float | None = None,
    baseline: Method | None = None,
    epsilon: float | None = None,
    final_epsilon: float | None = None,
    glie_c: float = 0.9,
    glie_power: float = 0.2,
    runs: float | None = None,
    round_size: float | None = None,
    lookahead: bool | None = None,
    focus: bool = False,
    visits: Literal["first", "every"] | None = None,
    step_size: float | None = None,
    behavior: PolicyLike | None = None,
    behavior_epsilon: float = 0.0,
    behavior_kwargs: Mapping[str, Any] | None = None,
    start: Any = None,
    gamma: float | None = None,
    minimize: bool | None = None,
    max_steps: float | Literal["auto"] | None = "auto",
    episodes: float | None = None,
    seed: int = 0,
    episode_timeout: float | None = None,
    columns: Mapping[str, str | Sequence[str] | None] | None = None,
    states_of: EnvLike | None = None,
    confidence: float = 0.95,
    return_range: Sequence[float] | None = None,
    executor: ExecutorName = "auto",
    workers: int | None = None,
    address: str | None = None,
    shard_size: float | None = None,
    progress: bool | None = None,
    save: Place | None = None,
    save_format: SaveFormat = "arrow",
    out: Place | None = None,
    report: bool = True,
    plot_format: PlotFormat = "png",
    overwrite: bool = False,
) -> Control:
    """Learn a policy, on an env or from a log.

    The learned policy has a row for each state. Its value is then estimated from episodes that it did not learn from.

    >>> result = mcdist.control(mcdist.envs.gym("FrozenLake-v1"))
    >>> result.policy.column_names
    ['state', 'action', 'probability']
    """
    return _run("control", locals())


@_task
def solve(
    problem: EnvLike,
    /,
    *,
    target: PolicyLike | None = None,
    behavior: PolicyLike | None = None,
    target_epsilon: float = 0.0,
    behavior_epsilon: float = 0.0,
    target_kwargs: Mapping[str, Any] | None = None,
    behavior_kwargs: Mapping[str, Any] | None = None,
    epsilon: float | None = None,
    start: Any = None,
    gamma: float | None = None,
    minimize: bool | None = None,
    max_steps: float | Literal["auto"] | None = "auto",
    columns: Mapping[str, str | None] | None = None,
    values: Values = "start",
    confidence: float = 0.95,
    precision: float | None = None,
    executor: Literal["auto", "local"] = "auto",
    progress: bool | None = None,
    out: Place | None = None,
    report: bool = True,
    plot_format: PlotFormat = "png",
    overwrite: bool = False,
) -> Solution:
    """Compute exact values, without sampling, for a problem that has a transition table.

    It gives the values of the target and of an optimal policy. It also gives the variance of each estimator under the
    behavior, and from that the number of episodes that sampling would need.

    >>> round(mcdist.solve(mcdist.envs.blackjack()).optimal, 4)
    -0.0466
    """
    return _run("solve", locals())


@_task
def rollouts(
    problem: EnvLike,
    /,
    *,
    behavior: PolicyLike | None = None,
    target: PolicyLike | None = None,
    target_epsilon: float = 0.0,
    behavior_epsilon: float = 0.0,
    target_kwargs: Mapping[str, Any] | None = None,
    behavior_kwargs: Mapping[str, Any] | None = None,
    start: Any = None,
    gamma: float | None = None,
    minimize: bool | None = None,
    max_steps: float | Literal["auto"] | None = "auto",
    episodes: float | None = None,
    seed: int = 0,
    seeds: Sequence[int] | None = None,
    only: Sequence[int] | None = None,
    episode_timeout: float | None = None,
    executor: ExecutorName = "auto",
    workers: int | None = None,
    address: str | None = None,
    shard_size: float | None = None,
) -> pa.RecordBatchReader:
    """Play episodes, and return their steps as a stream of Arrow batches.

    Each batch holds whole episodes in order, with a row for each step. They are the rows that `save` would write.

    >>> batches = mcdist.rollouts(mcdist.envs.blackjack(), behavior="uniform", episodes=1000)
    >>> sum(batch["terminated"].true_count for batch in batches)
    1000
    """
    return _run("rollouts", locals())


def load(folder: Place) -> Result:
    """Read the result of a finished run, from the folder or URI that was its `out`.

    >>> _ = mcdist.evaluate(mcdist.envs.blackjack(), episodes=1000, out="run", report=False)
    >>> mcdist.load("run").task
    'evaluate'
    """
    from mcdist.io.locations import Location
    from mcdist.report import files
    from mcdist.store.places import find_input

    return files.load(Location.of(find_input(os.fspath(folder))))
