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
        "Where episodes start. Give a state, or `uniform` for a random state, or `exploring` for a random state and a "
        "random first action. By default, they start where the env starts them.")
    gamma: float = setting(None, checks.share, 0.99,
        "The discount factor. It is 1 by default, but saved episodes keep the one that they were saved with.")
    minimize: bool = setting(None, checks.flag, True,
        "Treats the rewards as costs, so that lower is better in verdicts, in `select`, for the policy `optimal` and "
        "in control. Values keep their sign. It is false by default, but saved episodes keep the choice that they "
        "were saved with.")
    max_steps: int | Literal["auto"] | None = setting("auto", checks.step_limit, 200,
        "Cuts each episode after this many steps. `auto` takes the env's own limit, and null (None in Python) means "
        "no limit.")
    episodes: int | None = setting(None, _count, 10_000_000,
        "How many episodes to use. The default is a million on an env, and all of them for data. On a stepped "
        "Gymnasium env, `evaluate` and `select` play only 1,000 by default, unless you give `precision`. In a study, "
        "this is the length of each run. In `select` it is the most that one candidate may play, and with `precision` "
        "it is the most that the run may play.")
    seed: int = setting(0, checks.whole(0, (1 << 63) - 1), 7,
        "The seed of the random numbers. The same seed and settings give the same episodes.")
    seeds: list[int] | None = setting(None, checks.distinct(checks.whole(0, (1 << 32) - 1)), [11, 12, 13],
        "A fixed test set for a Gymnasium env. One episode is played for each of these seeds, which is given to the "
        "env's `reset`.")
    only: list[int] | None = setting(None, checks.list_of(checks.whole(0, MAX_EPISODES - 1)), [17, 4031],
        "Plays just the episodes with these numbers, which count from 0. Use it to look at single episodes of an "
        "earlier run.")
    episode_timeout: float | None = setting(None, checks.positive, 60,
        "Stops the run with an error if a Gymnasium env takes more than this many seconds over one episode.")
    columns: dict[str, Any] = setting({}, checks.columns, {"episode": "patient"},
        "The names that a log or a model's file gives to its columns, where they differ from mcdist's. Null says that "
        "the file has no such column. `columns.state` may list several columns that together make the state.")
    states_of: Any = setting(None, checks.anything, {"name": "blackjack"},
        "The env that a log came from, so that the log's state columns are read as that env's states. This is a "
        "keyword of Python only: on the command line, give `env` as well as `data`.")
    scenarios: dict[str, dict[str, Any]] = setting({}, checks.scenarios, {"calm": {"rate": 9}, "busy": {"rate": 9.5}},
        "Compares one target in several variants of the env. Each scenario has a name, and keywords for the env's "
        "factory or for `gymnasium.make`. All are played on the same random numbers, and the result compares them as "
        "it would compare targets.")

    @property
    def sign(self) -> int:
        """The factor that turns a reward into a gain, of which more is better."""
        return -1 if self.minimize else 1

    def step_limit(self, own: int | None) -> int | None:
        return own if self.max_steps == "auto" else self.max_steps


@dataclass(frozen=True)
class PolicySettings:
    """Policies"""

    target: Any = setting(None, checks.anything, "optimal",
        "The policy to evaluate. It may be `uniform`, `optimal`, a policy that comes with the env, a file, or "
        "`module:function`. On an env, the default is the env's first policy, or `uniform` if it has none. For data, "
        "it is the target that the episodes were saved with, or else the log's column `target_prob`, or else the "
        "logged behavior itself.")
    targets: Any = setting(None, checks.list_or_names, {"old": "old.csv", "new": "new.csv"},
        "Several policies to compare, as a list or by name. On an env, each plays its own episodes on the same random "
        "numbers, unless you give a `behavior` that plays for them all.")
    compare_to: str | None = setting(None, checks.text, "old",
        "The name of the target that the others are compared with. By default they are compared with the behavior if "
        "there is one, and otherwise with the first target.")
    blend: list[float] | None = setting(None, checks.list_of(checks.share), [0, 0.5, 1],
        "Evaluates mixtures of `target` and the behavior. Each number is the share of `target` in one mixture, so 0 "
        "is the behavior and 1 is the target.")
    behavior: Any = setting(None, checks.anything, "uniform",
        "The policy that chooses the actions. On an env it is the target by default, and `average` is the average of "
        "the `targets`. For data, the default is the logged probabilities, and `estimate` fits the probabilities "
        "instead: on the `features` if you name any, and otherwise from counts. With `features`, you may also give a "
        "scikit-learn classifier to fit.")
    behavior_estimated: bool = setting(False, checks.flag, True,
        "Says that the probabilities in the log are your own estimates, and were not recorded when the actions were "
        "chosen. There is then no guaranteed interval.")
    min_behavior_prob: float | None = setting(None, checks.positive_share, 0.02,
        "The smallest probability that the log's behavior gave to any action. Knowing it narrows the guaranteed "
        "interval where rewards are rare. A log that has a smaller probability is refused.")
    features: list[str] | None = setting(None, checks.column_names, ["age", "dose"],
        "The columns of a log that describe each row's situation. Batched policies and fitted models receive them, "
        "and mcdist uses them to test the log's probabilities.")
    target_epsilon: float = setting(0.0, checks.share, 0.05,
        "Makes each target take a uniformly random action with this probability.")
    behavior_epsilon: float = setting(0.0, checks.share, 0.2,
        "Makes the behavior take a uniformly random action with this probability. If you give no `behavior`, the "
        "behavior is the target with this exploration in place of `target_epsilon`.")
    target_kwargs: dict[str, Any] = setting({}, checks.keywords, {"threshold": 18},
        "Keyword arguments for a target that is a function. If the target is a class, each worker builds it once with "
        "them.")
    behavior_kwargs: dict[str, Any] = setting({}, checks.keywords, {"threshold": 15},
        "Keyword arguments for a behavior that is a function or a class, as `target_kwargs` are for the target.")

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
        "The estimators to compute. The built-in ones are `ordinary`, `weighted`, `per_decision`, "
        "`weighted_per_decision`, `discounting_aware`, `weighted_discounting_aware`, `doubly_robust` and "
        "`model_based`. Name one of your own as `module:function`. Giving `known_means` adds `control_variates`.")
    values: Values = setting("start", checks.one_of(Values), "states",
        "`start` gives only the value from the start of an episode. `states` adds the table `values`, with the value "
        "of each state, and `actions` adds it with the value of each action in each state. `solve` lists both kinds "
        "unless you choose one.")
    visits: Visits | None = setting(None, checks.one_of(Visits), "every",
        "Whether a state's value averages the returns from the `first` visit to it in each episode, or from `every` "
        "visit. A study can also compare `both`. The default is `first`, but in control it is `every`, and giving "
        "this setting there asks for the book's algorithm.")
    step_size: float | None = setting(None, checks.positive_share, 0.01,
        "Replaces plain averages by updates with this constant step size, so that later episodes count for more. In "
        "control, giving it asks for the book's algorithm.")
    confidence: float = setting(0.95, checks.level, 0.99,
        "The confidence level of every interval.")
    margin: float = setting(0.0, checks.not_negative, 0.01,
        "The size below which a difference between targets does not matter to you. The verdicts `better` and `worse` "
        "then mean by more than the margin, and a target that is shown to lie within it gets the verdict `same`.")
    fail_if: FailIf | None = setting(None, checks.one_of(FailIf), "worse",
        "Turns a comparison into a check. With `worse`, the check fails if any target is shown to be worse. With "
        "`maybe_worse`, it fails unless every target is shown to be better or within `margin`. When it fails, the "
        "command still writes its files and then exits with status 3, and Python raises `CheckFailed`.")
    return_range: list[float] | None = setting(None, checks.bounds, [0, 1],
        "The lowest and the highest return that an episode can have. The guaranteed interval needs them. For a "
        "problem with a transition table, mcdist works them out itself.")
    quantiles: list[float] | None = setting(None, checks.rising(checks.inner_share), [0.05, 0.5],
        "Estimates these quantiles of the return, and for each the mean of the returns below it (CVaR). It also adds "
        "the table `returns`, which holds the whole distribution.")
    metrics: list[str] | dict[str, str] | None = setting(None, checks.metrics, {"fill": "sold/demand"},
        "Further figures to estimate, as a list or by name. The name of an output, such as `sold`, means its sum over "
        "an episode. The prefixes `last:`, `max:`, `min:` and `mean:` take its last, largest, least or average value "
        "instead, and `a/b` is the ratio of two means. By default, `evaluate` reports every output of a simulator, "
        "and for a stepped Gymnasium env it reports `length`, `is_success` and `episode.r`.")
    warmup: int = setting(0, checks.whole(0, 1 << 25), 500,
        "How many steps at the start of each episode are played but not counted. The run must be on-policy.")
    known_means: dict[str, float] = setting({}, checks.numbers_by_name, {"demand": 120},
        "The true means of some metrics, if you know them. mcdist uses those metrics as control variates, which takes "
        "some of the luck out of the value, and gives that estimate as the answer.")
    per_episode: bool | None = setting(None, checks.flag, True,
        "Adds the table `per_episode`, with a row for each episode and target. It is on by default for runs of up to "
        "100,000 episodes on a stepped Gymnasium env.")
    paths: bool = setting(False, checks.flag, True,
        "Adds the table `paths` and its plot. They show how each part of the state and each output change over the "
        "steps of an episode, under each target.")
    by: list[str] | None = setting(None, checks.column_names, ["position"],
        "Splits a log into segments by the values in these columns. It adds the table `segments`, with the estimates "
        "within each.")
    precision: float | None = setting(None, checks.positive, 0.001,
        "Stops the run as soon as half the width of the interval is below this. That is the guaranteed interval if "
        "there is one, and otherwise the widest approximate one. If several targets play their own episodes, or you "
        "give `compare_to`, it goes by the intervals of their differences. `solve` instead reports how many episodes "
        "this precision would need.")
    q_hat: Any = setting("fitted", checks.or_model(checks.one_of(QHat)), "exact",
        "The action values that the estimator `doubly_robust` uses. They may be `fitted` to the episodes, `exact` "
        "from the transition table, or `zero`. With `features`, you may also give a scikit-learn regressor to fit.")
    use_model: bool = setting(True, checks.flag, False,
        "If the problem has a transition table, mcdist uses it to decide whether an interval can be trusted. With "
        "false, it decides from the episodes alone, as it must for a log.")
    checkpoints: list[int] | None = setting(None, checks.rising(_count), [100, 1000],
        "Numbers of episodes after which the estimates are also recorded. With `values`, that table is copied to "
        "`snapshots` at each. A study's default is 1, 2, 5, 10, 20 and so on, but with at most 10 runs it is 50 "
        "checkpoints for each factor of ten.")

    @property
    def by_visit(self) -> bool:
        """Whether returns are taken from later steps too, not only from an episode's first."""
        return self.values != "start" or self.visits in ("every", "both")


@dataclass(frozen=True)
class StudySettings:
    """Studies"""

    runs: int = setting(None, checks.whole(1, 1 << 30), 1000,
        "How many independent runs to make. A study makes 100 by default. Control makes one, and with more, its "
        "learning curves show how much the runs vary.")
    truth: float | None = setting(None, checks.number, -0.35,
        "The true value, which a study measures the errors from. By default it is computed from the transition table.")


@dataclass(frozen=True)
class SelectSettings:
    """Selecting"""

    grid: dict[str, list[Any]] | list[dict[str, Any]] = setting({}, checks.grid, {"s": [10, 20, 30], "up_to": [50, 60]},
        "The values to try for each keyword of `target`. Every combination of them is a candidate. In Python, you may "
        "instead list the candidates, each as a dict of keywords.")
    tolerance: float | None = setting(None, checks.not_negative, 0.05,
        "How far below the best candidate the winner may be, at the level `confidence`. A larger tolerance ends the "
        "race sooner. The default is 1% of the distance between the highest and the lowest estimate after the first "
        "round, or less if a few candidates are far behind the rest.")
    subject_to: dict[str, list[str]] = setting({}, checks.constraints, {"fill": ">=0.95"},
        "Bounds on the means of metrics. The winner must be shown to meet them all. To bound a metric from both "
        "sides, give it a list of two bounds.")


@dataclass(frozen=True)
class ControlSettings:
    """Control"""

    method: Method = setting(None, checks.one_of(Method), "off_policy",
        "How to learn. On an env, it may be `epsilon_soft` (the default), `exploring_starts`, `glie`, `off_policy` or "
        "`q_learning`. For data, it may be `safe` (the default) or `off_policy`.")
    min_count: int | None = setting(None, _count, 10,
        "With `method=safe`, an action that was logged fewer times than this in a state keeps the probability that "
        "the behavior gave it. By default, cross-validation chooses the number.")
    baseline: Method | None = setting(None, checks.one_of(Method), "q_learning",
        "A second method, which learns the same problem for comparison.")
    epsilon: float | None = setting(None, checks.share, 0.2,
        "The probability of a uniformly random action while learning, for every method but `glie`. It is 0.1 by "
        "default. With it, `solve` finds the best of the policies that explore this much.")
    final_epsilon: float | None = setting(None, checks.share, 0.01,
        "Moves `epsilon` in a straight line over the run, so that it ends at this value.")
    glie_c: float = setting(0.9, checks.positive_share, 0.5,
        "The probability with which `method=glie` explores on its first visit to a state.")
    glie_power: float = setting(0.2, checks.positive_share, 1,
        "How fast `method=glie` stops exploring. After n visits to a state, it explores there with the probability "
        "`glie_c` / n^`glie_power`.")
    round_size: int | None = setting(None, _count, 1,
        "How many episodes are played between two improvements of the policy. By default the rounds grow as the run "
        "goes on. `round_size=1` with `visits=first` is the algorithm of Sutton and Barto's book.")
    lookahead: bool = setting(None, checks.flag, False,
        "Where an episode can come back to a state, control also counts where each action has led, and plans with "
        "those counts. That guides its exploration, and decides among actions of similar value. It is on by default, "
        "unless you give a `baseline` or ask for the book's algorithm with `visits`, `step_size` or `round_size`.")
    focus: bool = setting(False, checks.flag, True,
        "With `method=exploring_starts`, starts most episodes in the states whose best action is still unclear.")


@dataclass(frozen=True)
class ExecutionSettings:
    """Running"""

    executor: ExecutorName = setting("auto", checks.one_of(ExecutorName), "local",
        "Where the episodes are played: `local` uses this machine's threads, and `ray` uses Ray. `auto` chooses Ray "
        "inside a Ray job, or if you give an `address`. It also moves to Ray once a run in plain Python shows that it "
        "would finish sooner there.")
    workers: int | None = setting(None, checks.whole(1, 100_000), 4,
        "How many threads or Ray actors to use. The default is one for each CPU, but an env in plain Python gets only "
        "one thread.")
    address: str | None = setting(None, checks.text, "head:6379",
        "The address of the Ray cluster to join. The default is the environment variable `RAY_ADDRESS`. If there is "
        "neither, `executor=ray` starts a private Ray on this machine.")
    shard_size: int | None = setting(None, _count, 100_000,
        "How many episodes a worker is handed at a time. By default, mcdist chooses that to suit the problem.")
    progress: bool | None = setting(None, checks.flag, False,
        "Shows how far the run has come. It is on by default for the command. In Python it is on by default in a "
        "terminal or a notebook, once the run has taken three seconds.")


@dataclass(frozen=True)
class OutputSettings:
    """Output"""

    save: str | None = setting(None, checks.text, "episodes",
        "A folder or URI to save the episodes in. The workers write there directly, and a later run can read it as "
        "`data`.")
    save_format: SaveFormat = setting("arrow", checks.one_of(SaveFormat), "parquet",
        "The file format of saved episodes: `arrow` or `parquet`.")
    out: str | None = setting(None, checks.text, "run",
        "A folder or URI for the results, and for the checkpoints from which an interrupted run continues. The "
        "command's default is a dated folder in `outputs/`. By default, Python writes nothing.")
    report: bool = setting(True, checks.flag, False,
        "Whether to write the plots and `report.html` to `out`.")
    plot_format: PlotFormat = setting("png", checks.one_of(PlotFormat), "pdf",
        "The file format of the plots: `png`, `pdf` or `svg`.")
    overwrite: bool = setting(False, checks.flag, True,
        "Allows this run to replace the files of a different run in `out` or `save`. A file that mcdist did not write "
        "is never replaced.")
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
