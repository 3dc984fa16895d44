"""The settings, in the groups that the parts of mcdist take. `help()`, `--help` and the manual are made from this."""

import functools
import os
from collections.abc import Mapping
from dataclasses import MISSING, Field, dataclass, field, fields
from typing import Any, Literal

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
