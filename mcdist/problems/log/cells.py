"""A log's steps and probabilities, checked."""

from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.core.episodes import MIN_PROBABILITY
from mcdist.core.model import TOLERANCE
from mcdist.errors import McdistError
from mcdist.io.tables.memory import as_numpy, empty
from mcdist.io.tables.rows import Rows, all_within
from mcdist.kernels.jit import kernel


class NeedsRows(Exception):
    """Sums by episode do not serve for this log."""


def steps(rows: Rows) -> np.ndarray:
    given = rows.columns["step"]
    if given.type == pa.int64() and not given.null_count and all_within(as_numpy(given), 0, 1 << 53):
        return as_numpy(given)
    step = rows.numbers("step", 2.0**53)
    rows.refuse((step != np.floor(step)) | (step < 0), "step", "{} is not a step number.")
    return step.astype(np.int64)


@kernel
def _divide(stated: np.ndarray, behavior: np.ndarray, ratio: np.ndarray) -> int:
    """Returns how many rows were certain under the behavior alone."""
    certain = 0
    for i in range(len(ratio)):
        ratio[i] = stated[i] / behavior[i]
        certain += (behavior[i] >= 1) & (stated[i] < 1 - TOLERANCE)
    return certain


def take_ratio(batch: dict[str, Any]) -> None:
    """Leave only what sums by episode need. A row with the probability 1 may prove a gap, which takes its labels."""
    behavior, stated = batch.pop("behavior"), batch.pop("stated", None)
    del batch["action"]
    batch.pop("state", None)
    if stated is not None:
        batch["ratio"] = empty(len(stated))
        if _divide(stated, behavior, batch["ratio"]):
            raise NeedsRows


def chances_in(rows: Rows, name: str) -> np.ndarray:
    chances = rows.floats(name)
    if not all_within(chances, 0.0, 1.0):
        rows.refuse((rows.numbers(name) < 0) | (chances > 1), name, "{} is not between 0 and 1.")
    return chances


def behavior_of(rows: Rows) -> np.ndarray:
    if "behavior_prob" in rows:
        name, chances = "behavior_prob", rows.floats("behavior_prob")
        why = "{} is not a probability in (0, 1]."
    elif "behavior_logp" in rows:
        name, chances = "behavior_logp", np.exp(np.minimum(rows.numbers("behavior_logp"), 1))
        why = "{} is not the logarithm of a probability in (0, 1]."
    else:
        raise McdistError(
            f"{rows.origin} has no column behavior_prob. Name it with columns.behavior_prob=... "
            "or columns.behavior_logp=..., or fit it with behavior=estimate."
        )
    if not all_within(chances, MIN_PROBABILITY, 1.0):
        rows.numbers(name)  # which refuses what is not finite
        if name == "behavior_prob" and chances.min() < 0 and chances.max() <= 0:
            why += f" If these are logarithms, set columns.behavior_logp={rows.headers[name]}."
        rows.refuse((chances <= 0) | (chances > 1), name, why)
        rows.refuse(chances < MIN_PROBABILITY, name, f"{{}} is below the limit of {MIN_PROBABILITY:g}.")
    return chances
