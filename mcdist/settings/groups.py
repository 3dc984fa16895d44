"""The settings, in the groups that the parts of mcdist take. `help()`, `--help` and the manual are made from this."""

import functools
import os
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields, replace
from typing import Any, Literal, get_args

from mcdist.errors import McdistError
from mcdist.secrets import without_secrets
from mcdist.settings import checks

Method = Literal["epsilon_soft", "exploring_starts", "glie", "off_policy", "q_learning", "safe"]
Values = Literal["start", "states", "actions"]
Visits = Literal["first", "every", "both"]
QHat = Literal["fitted", "exact", "zero"]
FailIf = Literal["worse", "maybe_worse"]
ExecutorName = Literal["auto", "local", "ray"]
PlotFormat = Literal["png", "pdf", "svg"]
SaveFormat = Literal["arrow", "parquet"]

OF_A_LOG = ("states_of", "by", "features", "behavior_estimated", "min_behavior_prob")
UNLESS_SAVED = {"gamma": 1.0, "minimize": False}  # the defaults of the settings that saved episodes bring along
DEFAULT_EPISODES = 1_000_000
STEPPED_EPISODES = 1000  # the default of evaluate, where each step is a call of a Gymnasium env
DEFAULT_EPSILON = 0.1
MAX_EPISODES = 1 << 46  # in a run, and in a whole study
# These say how a run is carried out, and may differ when it resumes.
MAY_DIFFER = (
    "executor",
    "workers",
    "address",
    "out",
    "report",
    "plot_format",
    "overwrite",
    "progress",
    "episode_timeout",
)

_count = checks.whole(1, MAX_EPISODES)


def setting(default: object, check: checks.Check, example: object, meaning: str) -> Any:
    about = {"check": check, "example": example, "meaning": meaning}
    if default == {}:
        return field(default_factory=dict, metadata=about)
    return field(default=default, metadata=about)


# fmt: off
@dataclass(frozen=True)
class ProblemSettings:
    """The problem"""

    start: Any = setting(None, checks.anything, [13, 2, True],
        "Where episodes start: a state, `uniform`, or `exploring` (a uniform state and first action). "
        "By default, where the env starts them.")
    gamma: float = setting(None, checks.share, 0.99, "The discount: by default 1, or that of saved episodes.")
    minimize: bool = setting(None, checks.flag, True,
        "The rewards are costs: for verdicts, `optimal` and control. Values keep their sign. "
        "By default false, or as episodes were saved.")
    max_steps: Any = setting("auto", checks.step_limit, 200,
        "Where episodes are cut. `auto` is the env's own limit, and null is none.")
    episodes: int | None = setting(None, _count, 10_000_000,
        "A million by default, or all of the data; 1,000 in `evaluate` and `select` on a stepped Gymnasium env, "
        "without `precision`. In a study, of each run; in `select`, the most for one candidate; "
        "under `precision`, the most to draw.")
    seed: int = setting(0, checks.whole(0, (1 << 63) - 1), 7, "Chooses the episodes.")
    seeds: list[int] | None = setting(None, checks.distinct(checks.whole(0, (1 << 32) - 1)), [11, 12, 13],
        "A fixed test set for a Gymnasium env: the seeds to give `reset`, one episode each.")
    only: list[int] | None = setting(None, checks.list_of(checks.whole(0, MAX_EPISODES - 1)), [17, 4031],
        "Plays just these episodes again, by their numbers from 0.")
    episode_timeout: float | None = setting(None, checks.positive, 60,
        "Seconds. The run stops if a Gymnasium env takes longer over one episode.")
    columns: dict[str, Any] = setting({}, checks.columns, {"episode": "patient"},
        "What a log or a model's file calls each column, or null where it has none. A state may be a list of them.")
    states_of: Any = setting(None, checks.anything, {"name": "blackjack"},
        "The env whose state columns a log uses. On the command line, give `env` beside `data`.")
    scenarios: dict[str, dict[str, Any]] = setting({}, checks.scenarios, {"calm": {"rate": 9}, "busy": {"rate": 9.5}},
        "Keywords for the env's factory or for `gymnasium.make`, by name. The target plays each scenario on the same "
        "random numbers, and they are compared as targets are.")

    @property
    def sign(self) -> int:
        """Times a reward, that is a gain."""
        return -1 if self.minimize else 1

    def step_limit(self, own: int | None) -> int | None:
        return own if self.max_steps == "auto" else self.max_steps


@dataclass(frozen=True)
class PolicySettings:
    """Policies"""

    target: Any = setting(None, checks.anything, "optimal",
        "The policy to evaluate: `uniform`, `optimal`, one that the env names, a file or `module:function`. By default "
        "the env's first, else `uniform`; for data, the saved target, else `target_prob`, else the logged behavior.")
    targets: Any = setting(None, checks.list_or_names, {"old": "old.csv", "new": "new.csv"},
        "Several targets to compare: a list, or by name. On an env with no `behavior`, each plays its own episodes, "
        "on the same random numbers.")
    compare_to: str | None = setting(None, checks.text, "old",
        "The target that differences are taken from. By default the behavior, else the first target.")
    blend: list[float] | None = setting(None, checks.list_of(checks.share), [0, 0.5, 1],
        "Shares of `target`. Each makes a target that mixes that much of it into the behavior.")
    behavior: Any = setting(None, checks.anything, "uniform",
        "The policy that acts. By default the target; `average` is that of `targets`. "
        "For data, the logged probabilities, or `estimate` to fit them: from counts, or on `features`, where it "
        "may also be a scikit-learn classifier.")
    behavior_estimated: bool = setting(False, checks.flag, True,
        "Says that you fitted the log's probabilities yourself. Nothing is then guaranteed.")
    min_behavior_prob: float | None = setting(None, checks.positive_share, 0.02,
        "The least chance that a log's behavior gave any action. It narrows the guaranteed interval for rare rewards. "
        "A row below it is refused.")
    features: list[str] | None = setting(None, checks.column_names, ["age", "dose"],
        "Columns of a log that batched policies and fitted models get, and that its probabilities are tested by.")
    target_epsilon: float = setting(0.0, checks.share, 0.05, "The share of the uniform policy mixed into each target.")
    behavior_epsilon: float = setting(0.0, checks.share, 0.2,
        "The share of the uniform policy mixed into `behavior` or, without one, into the unmixed target.")
    target_kwargs: dict[str, Any] = setting({}, checks.keywords, {"threshold": 18},
        "Keywords for a target that is a function, or a class to build once on each worker.")
    behavior_kwargs: dict[str, Any] = setting({}, checks.keywords, {"threshold": 15}, "The same for the behavior.")

    @property
    def several(self) -> bool:
        return self.targets is not None or self.blend is not None

    def given(self) -> list[Any]:
        """Each policy, as the user gave it."""
        targets = self.targets.values() if isinstance(self.targets, Mapping) else self.targets or ()
        return [self.target, self.behavior, *targets]


@dataclass(frozen=True)
class EstimateSettings:
    """Estimates"""

    estimators: Any = setting(("ordinary", "weighted"), checks.list_of(checks.anything), ["weighted", "doubly_robust"],
        "Any of `ordinary`, `weighted`, `per_decision`, `weighted_per_decision`, `discounting_aware`, "
        "`weighted_discounting_aware`, `doubly_robust` and `model_based`, or your own as `module:function`. "
        "`known_means` adds `control_variates`.")
    values: Values = setting("start", checks.one_of(Values), "states", "`states` or `actions` adds a table of values.")
    visits: Visits | None = setting(None, checks.one_of(Visits), "every",
        "`first` or `every`, and in a study also `both`. By default `first`, but control chooses for itself.")
    step_size: float | None = setting(None, checks.positive_share, 0.01, "Averages with this constant step size.")
    confidence: float = setting(0.95, checks.level, 0.99, "The level of every interval.")
    margin: float = setting(0.0, checks.not_negative, 0.01,
        "A difference smaller than this does not matter. Better and worse then mean by more than that, and a target "
        "that is shown to be within it is the `same`.")
    fail_if: FailIf | None = setting(None, checks.one_of(FailIf), "worse",
        "Fails if any target is `worse`, or `maybe_worse`: not shown to be better or within `margin`. The command then "
        "writes its files and exits with 3, and Python raises `CheckFailed`.")
    return_range: list[float] | None = setting(None, checks.bounds, [0, 1],
        "The lowest and highest possible return, for the guaranteed interval. A table gives them itself.")
    quantiles: list[float] | None = setting(None, checks.rising(checks.inner_share), [0.05, 0.5],
        "Adds these quantiles of the return, the mean of the returns below each (CVaR), and the table `returns`.")
    metrics: list[str] | dict[str, str] | None = setting(None, checks.metrics, {"fill": "sold/demand"},
        "More figures to estimate, as a list or by name. An output such as `sold` is summed over each episode; "
        "`last:`, `max:`, `min:` and `mean:` take that of its steps, and `a/b` is the ratio of two means. By default, "
        "all that a simulator's dict has, and for a stepped env `length`, `is_success` and `episode.r`.")
    warmup: int = setting(0, checks.whole(0, 1 << 25), 500,
        "Steps at the start of each episode that are played and not counted. It needs on-policy episodes.")
    known_means: dict[str, float] = setting({}, checks.numbers_by_name, {"demand": 120},
        "Metrics whose true mean you know. They serve as control variates for the value, which then leads.")
    per_episode: bool | None = setting(None, checks.flag, True,
        "Adds the table `per_episode`. By default a stepped Gymnasium env has it, up to 100,000 episodes.")
    paths: bool = setting(False, checks.flag, True,
        "Adds the table `paths` and its plot: each part of the state and each output over time, under each target.")
    by: list[str] | None = setting(None, checks.column_names, ["position"],
        "Columns of a log. Adds the table `segments`, with the estimates for each of their values.")
    precision: float | None = setting(None, checks.positive, 0.001,
        "Stops once the half-width of the guaranteed interval, or else of every approximate one, is below this. "
        "Where targets play their own episodes, or with `compare_to`, those are the differences' intervals. "
        "For `solve`, the half-width to count episodes for.")
    q_hat: Any = setting("fitted", checks.or_model(checks.one_of(QHat)), "exact",
        "Doubly robust's action values: `fitted`, `exact` or `zero`. With `features`, also a scikit-learn regressor.")
    use_model: bool = setting(True, checks.flag, False,
        "With false, intervals are judged from the episodes alone, as a log's are.")
    checkpoints: list[int] | None = setting(None, checks.rising(_count), [100, 1000],
        "Numbers of episodes at which to read the estimates, and keep a copy of a table of values. "
        "A study reads at 1, 2, 5, 10, … by default, and 50 times a decade for up to 10 runs.")

    @property
    def by_visit(self) -> bool:
        """Whether returns are taken from later steps too, not only from an episode's first."""
        return self.values != "start" or self.visits in ("every", "both")


@dataclass(frozen=True)
class StudySettings:
    """Studies"""

    runs: int = setting(None, checks.whole(1, 1 << 30), 1000,
        "How many independent runs to make: 100 by default. Control makes one; more give its curves bands.")
    truth: float | None = setting(None, checks.number, -0.35, "The true value. By default, the table's.")


@dataclass(frozen=True)
class SelectSettings:
    """Selecting"""

    grid: Any = setting({}, checks.grid, {"s": [10, 20, 30], "up_to": [50, 60]},
        "The values of each keyword of `target`. Every combination is a candidate. In Python, also a list of dicts.")
    tolerance: float | None = setting(None, checks.not_negative, 0.05,
        "With `confidence`, the winner is within this of the best. By default, 1% of the distance between the highest "
        "and the lowest of the candidates' first estimates.")
    subject_to: dict[str, list[str]] = setting({}, checks.constraints, {"fill": ">=0.95"},
        "Bounds on the means of metrics, which the winner must be shown to meet. A metric may have a list of two.")


@dataclass(frozen=True)
class ControlSettings:
    """Control"""

    method: Method = setting(None, checks.one_of(Method), "off_policy",
        "On an env: `epsilon_soft`, the default, `exploring_starts`, `glie`, `off_policy` or `q_learning`. "
        "For data: `safe`, the default, or `off_policy`.")
    min_count: int | None = setting(None, _count, 10,
        "`safe` keeps the behavior's probability on actions logged less often. By default, validation chooses.")
    baseline: Method | None = setting(None, checks.one_of(Method), "q_learning",
        "A second method, run on the same problem for comparison.")
    epsilon: float | None = setting(None, checks.share, 0.2,
        "How much every method but `glie` explores: 0.1 by default. `solve` finds the best policy that explores so.")
    final_epsilon: float | None = setting(None, checks.share, 0.01,
        "Moves `epsilon` to this in a straight line, over the episodes.")
    glie_c: float = setting(0.9, checks.positive_share, 0.5, "How much `glie` explores in a state at first.")
    glie_power: float = setting(0.2, checks.positive_share, 1,
        "`glie` explores by `glie_c` over the visits to the state, raised to this power.")
    round_size: int | None = setting(None, _count, 1,
        "Episodes between improvements. By default rounds grow; 1, with `visits=first`, is the book's algorithm.")
    lookahead: bool = setting(None, checks.flag, False,
        "Plans on counted transitions where states recur, to explore and to choose among actions of similar value. "
        "True by default, but false beside a `baseline`, and with the book's `visits`, `step_size` or `round_size`.")
    focus: bool = setting(False, checks.flag, True, "Sends most exploring starts to undecided states.")


@dataclass(frozen=True)
class ExecutionSettings:
    """Running"""

    executor: ExecutorName = setting("auto", checks.one_of(ExecutorName), "local",
        "`local` (threads) or `ray`. `auto` is `ray` inside a Ray job, with an `address`, "
        "or once a run in plain Python shows that Ray would finish it sooner.")
    workers: int | None = setting(None, checks.whole(1, 100_000), 4,
        "Threads or actors; by default one for each CPU. An env in plain Python gets one thread.")
    address: str | None = setting(None, checks.text, "head:6379",
        "The Ray cluster to join; by default `RAY_ADDRESS`. Without one, `ray` starts a private Ray.")
    shard_size: int | None = setting(None, _count, 100_000, "Episodes in a shard. By default it follows the problem.")
    progress: bool | None = setting(None, checks.flag, False,
        "Shows how far the run has come. The command does by default, and so does Python in a terminal or a notebook, "
        "after three seconds.")


@dataclass(frozen=True)
class OutputSettings:
    """Output"""

    save: str | None = setting(None, checks.text, "episodes", "A folder or URI where workers write the episodes.")
    save_format: SaveFormat = setting("arrow", checks.one_of(SaveFormat), "parquet", "`arrow` or `parquet`.")
    out: str | None = setting(None, checks.text, "run",
        "A folder or URI for the results and checkpoints. The command's default is a dated folder in `outputs/`.")
    report: bool = setting(True, checks.flag, False, "Draws the plots and the page in `out`.")
    plot_format: PlotFormat = setting("png", checks.one_of(PlotFormat), "pdf", "Of the plots: `png`, `pdf` or `svg`.")
    overwrite: bool = setting(False, checks.flag, True,
        "Replaces another run's files. Files that mcdist did not write are never replaced.")
# fmt: on


GROUPS = (
    ProblemSettings, PolicySettings, EstimateSettings, SelectSettings, StudySettings, ControlSettings,
    ExecutionSettings, OutputSettings,
)  # fmt: skip
SETTINGS: dict[str, Field[Any]] = {spec.name: spec for group in GROUPS for spec in fields(group)}


def plain(value: Any) -> Any:
    """Plain data, with no secrets, and a short description in place of any object."""
    if isinstance(value, os.PathLike | str):
        return without_secrets(os.fspath(value))
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()} if len(value) < 100 else "<dict>"
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if getattr(value, "ndim", None) == 0:
        return value.item()
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, functools.partial):
        arguments = [*map(plain, value.args), *(f"{key}={plain(item)}" for key, item in value.keywords.items())]
        return f"{plain(value.func)}({', '.join(map(str, arguments))})"
    if hasattr(value, "__code__") or isinstance(value, type):
        return f"{value.__module__}:{value.__name__}"
    return f"<{type(value).__name__}>"


DEFAULTS: dict[str, Any] = {
    name: {} if spec.default is MISSING else plain(spec.default) for name, spec in SETTINGS.items()
}


def asks_for_the_book(record: Mapping[str, object]) -> bool:
    """Whether these settings of control ask for the book's updates, in place of those that adapt to the problem."""
    return any(record[name] is not None for name in ("visits", "step_size", "round_size"))


def usual_lookahead(record: Mapping[str, object]) -> bool | None:
    """Planning would hide what the book's algorithm does, and how two methods differ."""
    if record["method"] == "safe":
        return None
    return not (asks_for_the_book(record) or record["baseline"])


class Settings:
    """One task's settings, checked. Those of other tasks stand at their defaults."""

    def __init__(self, task: str, given: Mapping[str, Any]) -> None:
        self.task = task
        values = {name: _checked(name, value) for name, value in given.items()}
        self._left_open = [name for name in UNLESS_SAVED if values.get(name) is None]
        values |= {name: UNLESS_SAVED[name] for name in self._left_open}
        if values.get("known_means") and "control_variates" not in values["estimators"]:
            values["estimators"] = [*values["estimators"], "control_variates"]
        self.record = {name: plain(values[name]) for name in given}

        def group(kind: Any) -> Any:
            return kind(**{spec.name: values[spec.name] for spec in fields(kind) if spec.name in values})

        self.problem: ProblemSettings = group(ProblemSettings)
        self.policies: PolicySettings = group(PolicySettings)
        self.estimates: EstimateSettings = group(EstimateSettings)
        self.select: SelectSettings = group(SelectSettings)
        self.study: StudySettings = group(StudySettings)
        self.control: ControlSettings = group(ControlSettings)
        self.execution: ExecutionSettings = group(ExecutionSettings)
        self.output: OutputSettings = group(OutputSettings)
        self._check_policies()
        self._check_estimates()
        self._check_control()
        self._check_running()

    def take_from_saved(self, saved: Mapping[str, Any]) -> None:
        """Saved episodes keep their discount and sign, unless the user gave others."""
        taken = {name: saved[name] for name in self._left_open if name in saved}
        self.problem = replace(self.problem, **taken)
        self.record |= taken

    def choose_method(self, usual: Method) -> None:
        self.record["method"] = self.control.method or usual
        if self.record["lookahead"] is None:
            self.record["lookahead"] = usual_lookahead(self.record)
        self.control = replace(self.control, method=self.record["method"], lookahead=self.record["lookahead"])
        if self.control.method == "safe":
            self.refuse(["lookahead"], "does not apply to method=safe, which solves the model of a log's counts.")
        else:
            self.refuse(["min_count"], "is for method=safe.")
        if self.control.baseline == "safe":
            raise McdistError("safe learns from a log, and a baseline on an env. Use method=safe.")

    def refuse(self, names: Iterable[str], why: str) -> None:
        """A setting is used or refused, never ignored. `why` follows its name."""
        for name in names:
            if name in self.record and self.record[name] != DEFAULTS[name]:
                raise McdistError(f"{name} {why}")

    # Each of these refuses settings that contradict one another.

    def _check_candidates(self) -> None:
        if self.policies.targets is not None:
            self.refuse(["grid"], "varies the keywords of one target. Give target and grid, or else targets.")
        elif not self.select.grid:
            raise McdistError("select needs candidates: give targets, or a target and a grid of its keywords.")

    def _check_policies(self) -> None:
        if self.policies.targets is not None:
            self.refuse(["target", "blend"], "and targets exclude each other: give one or the other.")
        if self.task == "select":
            self._check_candidates()
        if self.problem.scenarios:
            of_several = ["targets", "blend", "behavior", "behavior_epsilon", "save"]
            self.refuse(of_several, "does not go with scenarios, in which one target plays its own episodes.")
        elif not self.policies.several:
            self.refuse(["compare_to"], "names one of several targets. Give targets.")
            self.refuse(["margin", "fail_if"], "is about a comparison. Give targets, which on a log may be just one.")
        if self.policies.behavior is None:
            self.refuse(["behavior_kwargs"], "needs a behavior that is a function.")
        if self.policies.behavior is not None:
            self.refuse(["behavior_estimated"], "speaks of the log's own probabilities, which behavior replaces.")

    def _check_estimates(self) -> None:
        if self.estimates.visits == "both" and self.task != "study":
            raise McdistError("visits=both is for task=study. Choose first or every.")
        if "doubly_robust" not in self.estimates.estimators:
            self.refuse(["q_hat"], "is for doubly_robust, which is not among the estimators.")
        if self.estimates.q_hat not in get_args(QHat) and not self.policies.features:
            raise McdistError("A regressor as q_hat is fitted on a log's features. Name them with features.")
        if self.task == "study" and self.record["runs"] is None:
            raise McdistError("runs must be a whole number.")

    def _check_control(self) -> None:
        methods = {self.control.method, self.control.baseline or self.control.method}
        if self.control.method != "exploring_starts":
            self.refuse(["focus"], "moves exploring starts, so it needs method=exploring_starts.")
        if "glie" not in methods:
            self.refuse(["glie_c", "glie_power"], "is for method=glie. The other methods explore by epsilon.")
        if methods == {"glie"}:
            self.refuse(["epsilon", "final_epsilon"], "does not apply to method=glie, which explores by glie_c.")
        if self.task == "control" and self.policies.behavior is None:
            self.refuse(["behavior_epsilon"], "needs a behavior. Without one, control explores by epsilon.")
        if self.task == "control" and self.policies.behavior is not None and methods == {"off_policy"}:
            self.refuse(["epsilon", "final_epsilon"], "does not apply to a given behavior. Use behavior_epsilon.")
        if methods == {"q_learning"}:
            self.refuse(["visits"], "does not apply to method=q_learning, which learns from every step.")

    def _check_running(self) -> None:
        if self.execution.executor == "local":
            self.refuse(["address"], "names a Ray cluster, which executor=local does not use.")
        if not (self.output.out and self.output.report):
            self.refuse(["plot_format"], "is for the plots in out, and none are drawn.")
        if self.output.save is None:
            self.refuse(["save_format"], "needs save=FOLDER.")


def _checked(name: str, value: object) -> Any:
    spec = SETTINGS[name]
    return None if value is None and spec.default is None else spec.metadata["check"](name, value)
