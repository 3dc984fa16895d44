"""From merged records to estimates, for one target."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.estimators import by_step, sequential
from mcdist.estimators.estimators import Request, Slot
from mcdist.estimators.gate import QUANTILE, Figures, Gate, Why, figures
from mcdist.estimators.moments import COUNT

WITH_EQUATIONS = ("ordinary", "weighted", "per_decision")
DETAILED = 20_000


@dataclass
class Reading:
    """One estimator's answers, one per record."""

    value: np.ndarray
    error: np.ndarray  # the standard error, whether or not it can be trusted
    gate: Gate
    verdict: np.ndarray
    quantile: float = QUANTILE
    vetoes: list[tuple[np.ndarray, str]] = field(default_factory=list)  # reasons from outside the tally

    def veto(self, where: Any, why: str) -> None:
        self.vetoes.append((np.broadcast_to(where, self.value.shape), why))

    @property
    def stderr(self) -> np.ndarray:
        withheld = self.verdict != Why.GIVEN
        for where, _ in self.vetoes:
            withheld |= where
        return np.where(withheld, np.nan, self.error)

    def withheld(self, i: int) -> str | None:
        for where, why in self.vetoes:
            if where[i]:
                return why
        return self.gate.explain(Why(self.verdict[i]), i) if self.verdict[i] else None

    def reasons(self, rows: np.ndarray) -> Any:
        """`withheld` for many rows. Past DETAILED failures, only the name of the test is given."""
        kind = self.verdict[rows].astype(np.int64)
        for place, (where, _) in reversed(list(enumerate(self.vetoes))):
            kind[where[rows]] = len(Why) + place
        by_gate = np.flatnonzero((kind > 0) & (kind < len(Why)))
        kind[by_gate[:DETAILED]] = -1 - by_gate[:DETAILED]
        kinds, first, index = np.unique(kind, return_index=True, return_inverse=True)
        texts = [self.withheld(rows[i]) for i in first]
        texts = [Why(k).name.lower() if 0 < k < len(Why) else text for k, text in zip(kinds, texts, strict=True)]
        return pa.array(texts, pa.string()).take(index)


def resized(records: np.ndarray, size: int) -> np.ndarray:
    return records[:size] if size <= len(records) else np.pad(records, ((0, size - len(records)), (0, 0)))


def read(request: Request, slot: Slot, records: np.ndarray, weights: Figures, truth: Any) -> Reading:
    """`weights` are the figures of the target's weighted tally, and `truth` its exact variances or None."""
    size = len(weights.value)
    is_weights = slot == request.weights(slot.target, slot.scope)
    own = figures(resized(records, size)) if slot.kind == "moments" and not is_weights else weights
    has_equation = slot.kind == "moments" and slot.visits == "first" and slot.estimator in WITH_EQUATIONS
    gate = Gate(own, weights, slot.estimator if has_equation else None, truth)
    reading = Reading(own.value, own.stderr, gate, gate.verdicts())
    if slot.kind == "by_step":
        reading.value, reading.error = records[:, by_step.VALUE], records[:, by_step.ERROR]
        reading.quantile = by_step.QUANTILE
    elif slot.kind == "sequential":
        own_records = resized(records, size)
        reading.value = np.where(own_records[:, COUNT] > 0, own_records[:, sequential.VALUE], np.nan)
        reading.veto(True, "A constant step size never settles, so it has no interval. Leave out step_size for one.")
    return reading
