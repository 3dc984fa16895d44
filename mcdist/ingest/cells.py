"""A log's steps, probabilities and densities, checked."""

import contextlib
import math

import numpy as np
import pyarrow as pa

from mcdist.core.episodes import MIN_PROBABILITY
from mcdist.core.space import TOLERANCE
from mcdist.errors import McdistError
from mcdist.ingest.chunks import Parsed
from mcdist.ingest.retries import NeedsRows
from mcdist.io.tables.memory import as_numpy, empty
from mcdist.io.tables.rows import Rows, all_within
from mcdist.kernels.jit import kernel

MAX_DENSITY = 1e100
FEW_ACTIONS = 20
SAMPLED_ACTIONS = 512
_DENSITIES = "Only a continuous action has a density, which may be more."


class ActionKind:
    """What a log's first rows show of its actions. Continuous ones have densities, which may be 1 or more."""

    def __init__(self) -> None:
        self.fractions: int | None = None  # how many different actions are not whole
        self.are_continuous = False  # they hardly recur
        self.have_densities = False

    def look_at(self, rows: Rows, are_chosen_from: bool) -> None:
        """Judge by the first rows.

        Actions that a policy chooses from are a list, however long, until a value above 1 shows otherwise.
        """
        if self.fractions is not None:
            return
        self.fractions = 0
        if "action" not in rows or pa.types.is_integer(rows.columns["action"].type):
            return
        some = rows.only("action").take(np.arange(0, len(rows), math.ceil(len(rows) / SAMPLED_ACTIONS)))
        with contextlib.suppress(McdistError):
            numbers = some.matrix("action")
            self.fractions = len(np.unique(numbers[(numbers % 1 != 0).any(axis=1)], axis=0))
        self.are_continuous = self.fractions > len(some) / 2
        self.have_densities = not are_chosen_from and self.fractions > max(0.9 * len(some), FEW_ACTIONS)

    def allow_densities(self) -> bool:
        """Whether a probability above 1 may be a density.

        Actions that were rounded do recur, but there are still many.
        """
        self.have_densities |= self.are_continuous or (self.fractions or 0) > FEW_ACTIONS
        return self.have_densities

    def merge(self, other: "ActionKind") -> None:
        self.have_densities |= other.have_densities
        self.fractions = max(self.fractions or 0, other.fractions or 0)


def are_numbers(rows: Rows, name: str) -> bool:
    """Whether the column holds numbers, or vectors of them."""
    with contextlib.suppress(McdistError):
        return rows.only(name).matrix(name).size > 0
    return False


def steps(rows: Rows) -> np.ndarray:
    given = rows.columns["step"]
    if isinstance(given, pa.Int64Array) and not given.null_count:
        step = as_numpy(given)
        if all_within(step, 0, 1 << 53):
            return step
    step = rows.numbers("step", 2.0**53)
    rows.refuse((step != np.floor(step)) | (step < 0), "step", "{} is not a step number.")
    return step.astype(np.int64)


@kernel
def _divide(stated: np.ndarray, behavior: np.ndarray, ratio: np.ndarray) -> int:
    """Fill in each row's ratio. Returns how many rows were certain under the behavior alone."""
    certain = 0
    for i in range(len(ratio)):
        ratio[i] = stated[i] / behavior[i]
        certain += (behavior[i] >= 1) & (stated[i] < 1 - TOLERANCE)
    return certain


def take_ratio(batch: Parsed, are_densities: bool) -> None:
    """Leave only what sums by episode need. A row with the probability 1 may prove a gap, which takes its labels."""
    behavior, stated = batch.pop("behavior"), batch.pop("stated", None)
    del batch["action"]
    batch.pop("state", None)
    if stated is not None:
        batch["ratio"] = empty(len(stated))
        if _divide(stated, behavior, batch["ratio"]) and not are_densities:
            raise NeedsRows


def target_of(rows: Rows, name: str, actions: ActionKind) -> np.ndarray:
    chances = rows.floats(name)
    if not all_within(chances, 0.0, 1.0):
        if (rows.numbers(name) >= 0).all() and actions.allow_densities():
            return rows.numbers(name, MAX_DENSITY)
        rows.refuse(chances < 0, name, "{} is not between 0 and 1.")
        rows.refuse(chances > 1, name, f"{{}} is not between 0 and 1. {_DENSITIES}")
    return chances


def behavior_of(rows: Rows, actions: ActionKind, is_on_policy: bool) -> np.ndarray:
    if "behavior_prob" in rows:
        name, chances = "behavior_prob", rows.floats("behavior_prob")
        why = "{} is not a probability in (0, 1]."
    elif "behavior_logp" in rows:
        name, chances = "behavior_logp", np.exp(np.minimum(rows.numbers("behavior_logp"), 700))
        why = "{} is not the logarithm of a probability in (0, 1]."
    elif is_on_policy:
        return np.ones(len(rows))
    else:
        raise McdistError(
            f"{rows.origin} has no column behavior_prob. Name it with columns.behavior_prob=... "
            "or columns.behavior_logp=..., or fit it with behavior=estimate."
        )
    if all_within(chances, MIN_PROBABILITY, 1.0):
        return chances
    rows.numbers(name)  # which refuses what is not finite
    if name == "behavior_prob" and chances.min() < 0:
        if chances.max() <= 0 or actions.are_continuous:
            why += f" If these are logarithms, set columns.behavior_logp={rows.headers[name]}."
        rows.refuse(chances < 0, name, why)
    are_densities = actions.allow_densities() if chances.max() > 1 else actions.have_densities
    if are_densities and is_on_policy:
        return np.ones(len(rows))  # no ratio is taken, so no limit applies
    rows.refuse(chances == 0, name, why)
    rows.refuse(chances < MIN_PROBABILITY, name, f"{{}} is below the limit of {MIN_PROBABILITY:g}.")
    if not are_densities:
        rows.refuse(chances > 1, name, f"{why} {_DENSITIES}")
    rows.refuse(chances > MAX_DENSITY, name, f"{{}} is beyond the limit of {MAX_DENSITY:g} for a density.")
    return chances


def refuse_below(rows: Rows, chances: np.ndarray, least: float) -> None:
    """Refuse the behavior's `chances` below the least.

    One in single precision may fall a little short of the number that was meant.
    """
    bar = least * (1 - 1e-6)
    if not all_within(chances, bar, np.inf):
        row = int((chances < bar).argmax())
        name = "behavior_prob" if "behavior_prob" in rows else "behavior_logp"
        raise rows.error(row, name, f"{chances[row]:.7g} is below min_behavior_prob={least:.7g}.")
