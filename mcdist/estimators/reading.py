"""Estimates as they are read off a tally, with the reason wherever an interval is withheld."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.estimators import small_sample
from mcdist.estimators.gate import ENOUGH, Gate, Why, normal_quantile

DETAILED = 20_000


@dataclass
class Reading:
    """One estimator's answers, one per record."""

    value: np.ndarray
    error: np.ndarray  # the standard error, whether or not it can be trusted
    gate: Gate
    verdict: np.ndarray
    reach: np.ndarray  # how many standard errors an interval reaches: [below or above, record]
    confidence: float
    vetoes: list[tuple[np.ndarray, str]] = field(default_factory=list)  # reasons from outside the tally
    assumes: str | None = None  # in place of what importance sampling does
    impossible: bool = False  # whether a start value lies outside the range of the returns

    @classmethod
    def of(cls, gate: Gate, confidence: float) -> "Reading":
        reach = np.broadcast_to(normal_quantile(confidence), (2, len(gate.own.value)))
        return cls(gate.own.value, gate.own.stderr, gate, gate.verdicts(), reach, confidence)

    def allow_small_samples(self) -> None:
        """For a plain mean, with no weights: give a wider interval where the normal one has too little evidence."""
        own, failed = self.gate.own, np.isin(self.verdict, (Why.FEW, Why.WEIGHTS, Why.TAILS))
        if not failed.any():
            return
        self.gate.fewest, self.gate.evidence = (
            small_sample.FEWEST,
            np.minimum(small_sample.enough_evidence(own.count), ENOUGH),
        )
        self.verdict = self.gate.verdicts()
        small = failed & (self.verdict == Why.GIVEN) & (own.stderr > 0)
        if small.any():
            self.reach = self.reach.copy()
            self.reach[:, small] = small_sample.reach(own, small, self.confidence)

    @property
    def interval(self) -> np.ndarray:
        """[low or high, record], with NaN where it is withheld."""
        return np.stack([self.value - self.reach[0] * self.stderr, self.value + self.reach[1] * self.stderr])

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
        texts = [None, *(why.name.lower() for why in Why if why)]
        text_of = self.verdict[rows].astype(np.int64)
        for where, why in reversed(self.vetoes):
            text_of[where[rows]] = len(texts)
            texts.append(why)
        for place in np.flatnonzero((text_of > 0) & (text_of < len(Why)))[:DETAILED]:
            text_of[place] = len(texts)
            texts.append(self.withheld(rows[place]))
        return pa.array(texts, pa.string()).take(text_of)
