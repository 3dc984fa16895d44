"""Every setting, with its default and its check. The names are the same in Python and the command."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, Literal, get_args, get_origin

from mcdist.errors import McdistError, unknown
from mcdist.io.locations import without_secrets

Estimator = Literal[
    "ordinary",
    "weighted",
    "per_decision",
    "weighted_per_decision",
    "discounting_aware",
    "weighted_discounting_aware",
    "doubly_robust",
]
Method = Literal["epsilon_soft", "exploring_starts", "glie", "off_policy", "q_learning"]
Place = str | os.PathLike[str]
Policy = Any  # a name, a file, module:function, or in Python a function, table, dict or array

COLUMNS = (
    *("episode", "step", "state", "action", "reward"),
    *("behavior_prob", "behavior_logp", "target_prob", "terminated", "truncated"),
)
DEFAULT_EPISODES = 1_000_000
MAX_EPISODES = 1 << 46  # in a run, and in a whole study
# These say how a run is carried out, and may differ when it resumes.
HOW = ("executor", "workers", "address", "out", "report", "overwrite", "progress")

_COUNTS = {
    "episodes": (1, MAX_EPISODES),
    "seed": (0, (1 << 63) - 1),
    "runs": (1, 1 << 30),
    "round_size": (1, MAX_EPISODES),
    "workers": (1, 100_000),
    "shard_size": (1, MAX_EPISODES),
}
_SHARES = ("target_epsilon", "behavior_epsilon", "gamma", "epsilon", "step_size", "glie_c")


@dataclass(kw_only=True)
class Settings:
    # The problem
    columns: Mapping[str, str | None] = field(default_factory=dict)
    states_of: Any = None
    target: Policy = None
    targets: Sequence[Policy] | Mapping[str, Policy] | None = None
    blend: Sequence[float] | None = None
    behavior: Policy = None
    target_epsilon: float = 0.0
    behavior_epsilon: float = 0.0
    start: Any = None
    gamma: float = 1.0
    max_steps: float | str | None = "auto"
    episodes: float | None = None
    seed: int = 0
    # Estimates
    estimators: Sequence[Estimator] = ("ordinary", "weighted")
    values: Literal["start", "states", "actions"] = "start"
    visits: Literal["first", "every", "both"] = None  # type: ignore[assignment]  # first, but every in control
    step_size: float | None = None
    return_range: Sequence[float] | None = None
    precision: float | None = None
    q_hat: Literal["fitted", "exact", "zero"] = "fitted"
    use_model: bool = True
    # Studies
    runs: int = 100
    checkpoints: Sequence[float] | None = None
    truth: float | None = None
    # Control
    method: Method = "epsilon_soft"
    baseline: Method | None = None
    epsilon: float = 0.1
    glie_c: float = 0.9
    round_size: int | None = None
    focus: bool = False
    # Execution and output
    executor: Literal["auto", "local", "ray"] = "auto"
    workers: int | None = None
    address: str | None = None
    shard_size: int | None = None
    save: Place | None = None
    save_format: Literal["arrow", "parquet"] = "arrow"
    out: Place | None = None
    report: bool = True
    overwrite: bool = False
    progress: bool = False

    def __post_init__(self) -> None:
        for spec in fields(self):
            value = getattr(self, spec.name)
            if value is None and spec.default is None:
                continue
            if get_origin(spec.type) is Literal or spec.name == "baseline":
                _choose(spec.name, value, Method if spec.name == "baseline" else spec.type)
            elif spec.type is bool and not isinstance(value, bool):
                raise McdistError(f"{spec.name} must be true or false, not {value!r}.")
            elif spec.name in _COUNTS:
                setattr(self, spec.name, whole_number(spec.name, value, *_COUNTS[spec.name]))
            elif spec.name in _SHARES:
                setattr(self, spec.name, _share(spec.name, value))
            elif spec.name in ("save", "out", "address"):
                setattr(self, spec.name, os.fspath(value) if isinstance(value, os.PathLike) else str(value))
        self.estimators = tuple(dict.fromkeys(_choose("estimator", x, Estimator) for x in _many(self.estimators)))
        if not self.estimators:
            raise McdistError("estimators must name at least one estimator.")
        if self.max_steps not in (None, "auto"):
            self.max_steps = whole_number("max_steps", self.max_steps, 1, 1 << 25)
        if self.checkpoints is not None:
            self.checkpoints = sorted(
                {whole_number("a checkpoint", n, 1, MAX_EPISODES) for n in _many(self.checkpoints)}
            )
        if self.blend is not None:
            self.blend = [_share("blend", share) for share in _many(self.blend)]
        if self.targets is not None and not isinstance(self.targets, Mapping):
            self.targets = _many(self.targets)
        if self.return_range is not None:
            self.return_range = [_number("return_range", x) for x in _many(self.return_range)]
            if len(self.return_range) != 2 or self.return_range[0] > self.return_range[1]:
                raise McdistError(f"return_range must be [low,high], not {self.return_range}.")
        for name in ("truth", "precision"):
            if getattr(self, name) is not None:
                setattr(self, name, _number(name, getattr(self, name)))
        for name in ("precision", "step_size", "glie_c"):
            if getattr(self, name) is not None and getattr(self, name) <= 0:
                raise McdistError(f"{name} must be above 0.")
        if self.targets is not None and (self.target is not None or self.blend is not None):
            raise McdistError("targets replaces target and blend: give one or the other.")
        if not isinstance(self.columns, Mapping):
            raise McdistError("Name each column apart, as in columns.episode=patient.")
        for name in self.columns:
            if name not in COLUMNS:
                raise unknown("column", name, COLUMNS)

    @property
    def by_visit(self) -> bool:
        """Whether returns are taken from later steps too, not only from an episode's first."""
        return self.values != "start" or self.visits not in (None, "first")

    def episodes_or(self, default: int = DEFAULT_EPISODES) -> int:
        return default if self.episodes is None else int(self.episodes)

    def record(self) -> dict[str, Any]:
        """The settings as plain data, with a short description in place of any object."""
        return {spec.name: plain(getattr(self, spec.name)) for spec in fields(self)}

    def step_limit(self, own: int | None) -> int | None:
        return own if self.max_steps == "auto" else None if self.max_steps is None else int(self.max_steps)


def plain(value: Any) -> Any:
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
    return f"{value.__module__}:{value.__name__}" if hasattr(value, "__code__") else f"<{type(value).__name__}>"


def _many(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | range | set) or getattr(value, "ndim", 0) == 1 else [value]


def _choose(name: str, value: Any, choices: Any) -> Any:
    if value not in get_args(choices):
        raise unknown(name if name in ("estimator", "method") else f"value of {name}", value, get_args(choices))
    return value


def _number(name: str, value: Any) -> float:
    try:
        if not isinstance(value, bool) and math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise McdistError(f"{name} must be a number, not {value!r}.")


def _share(name: str, value: Any) -> float:
    if not 0 <= (number := _number(name, value)) <= 1:
        raise McdistError(f"{name} must be between 0 and 1, not {value}.")
    return number


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    number = _number(name, value)
    exact: Any = value if isinstance(value, Real) else number  # a float would round a large seed
    if not number.is_integer() or not least <= exact <= most:
        raise McdistError(f"{name} must be a whole number from {least} to {most:,}, not {value}.")
    return int(exact)
