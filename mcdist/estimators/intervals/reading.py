"""Estimates as they are read off a tally, with the reason wherever an interval is withheld."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.estimators.intervals.figures import Figures
from mcdist.estimators.intervals.gate import ENOUGH, Gate, few_weights_dominate, normal_quantile
from mcdist.estimators.intervals.plain import PlainSample, skewed_reach
from mcdist.exact.variance import Variances

DETAILED = 20_000  # rows of a table whose reason gives its figures
FEWEST = 30  # episodes, for the interval of a small sample
# A behavior favours a rare event if the episodes that pay have at most this share of the mean weight, and are common.
LIGHT, COMMON = 0.1, 0.01
HEAVIEST_PAY_NOTHING = (
    "The heaviest episodes paid nothing, and any that the sample has missed are taken to pay nothing."
)


@dataclass
class Reading:
    """One estimator's answers, one per record."""

    value: np.ndarray
    error: np.ndarray  # the standard error, whether or not it can be trusted
    gate: Gate
    failures: dict[str, np.ndarray]  # those of the gate's tests that count
    reach: np.ndarray  # how many standard errors an interval reaches: [below or above, record]
    confidence: float
    vetoes: list[tuple[np.ndarray, str]] = field(default_factory=list)  # reasons from outside the tally
    assumes: str | None = None  # in place of what importance sampling does
    slack: float = 0.0  # by how much a start value's interval is widened at each end, for what a log cannot show
    impossible: bool = False  # whether a start value lies outside the range of the returns
    passes_cuts: bool = False  # whether it is of episodes that go on where they were cut
    is_plain: bool = False  # whether a start value is a mean of independent episodes, all of weight 1
    rare_event: bool = False  # whether a start value is of episodes that the behavior favours

    @classmethod
    def of(cls, gate: Gate, confidence: float) -> "Reading":
        reach = np.broadcast_to(normal_quantile(confidence), (2, len(gate.own.value)))
        return cls(gate.own.value, gate.own.stderr, gate, gate.failures, reach, confidence)

    def judge_again(self, **changes: Any) -> None:
        self.gate = replace(self.gate, **changes)
        self.failures = self.gate.failures

    def allow_small_samples(self) -> None:
        """For a mean whose weights are all 1: give a wider interval where the normal one has too little evidence."""
        own, weights = self.gate.own, self.gate.weights
        is_plain = np.abs(weights.mean_weight - 1) + np.abs(weights.weight_square - 1) < 1e-12
        self.is_plain = bool(is_plain[-1])
        if not np.count_nonzero(is_plain):
            return
        was_withheld = np.isnan(self.stderr)
        if not np.count_nonzero(is_plain & was_withheld):
            return
        evidence = np.where(is_plain, np.minimum(enough_evidence(own.count), ENOUGH), ENOUGH)
        self.judge_again(fewest=np.where(is_plain, FEWEST, ENOUGH), evidence=evidence)
        if (small := was_withheld & (self.stderr > 0)).any():
            self.reach = self.reach.copy()
            self.reach[:, small] = _small_sample_reach(own, small, self.confidence)

    @np.errstate(all="ignore")
    def allow_rare_event(self) -> None:
        """For the mean of W G: where the behavior favours the episodes that pay, the others' weights do not matter."""
        own, weights = self.gate.own, self.gate.weights
        paying_share = own.value**2 / (own.value**2 + own.stderr**2 * own.count)
        favoured = (weights.paying_weight <= LIGHT * weights.mean_weight) & (paying_share >= COMMON)
        if favoured.any():
            self.judge_again(by_own_terms=favoured)
        self.rare_event = bool(favoured[-1])
        if self.rare_event and few_weights_dominate(weights)[-1]:
            self.assumes = HEAVIEST_PAY_NOTHING

    def lacks_only_evidence(self) -> bool:
        """Whether a start value is a plain mean, which only the number or the spread of its returns withholds."""
        excused = {"few", "weights", "tails"}  # where all weights are 1, their test counts the episodes
        if self.gate.truth is None:  # else a table shows that returns are missing
            excused.add("no_spread")
        failed = {test for test, where in self.failures.items() if where[0]}
        is_vetoed = any(where[0] for where, _ in self.vetoes)
        return self.is_plain and bool(failed) and failed <= excused and not is_vetoed

    def plain_sample(self) -> PlainSample | None:
        """What a verdict may still go by, where the interval `lacks_only_evidence`."""
        own = self.gate.own
        if not self.lacks_only_evidence() or own.count[0] < 2:
            return None
        columns = own.count, self.value, self.error, own.skew, own.spread_evidence
        return PlainSample(*(float(column[0]) for column in columns))

    def veto(self, where: bool | np.ndarray, why: str) -> None:
        """Withhold the intervals of these records, for a reason that the tally does not show."""
        if np.count_nonzero(where):
            self.vetoes.append((np.full(self.value.shape, where), why))

    @property
    def stderr(self) -> np.ndarray:
        """NaN where it is withheld."""
        stderr = self.error.copy()
        for where in [*self.failures.values(), *(where for where, _ in self.vetoes)]:
            stderr[where] = np.nan
        return stderr

    def failed_test(self, i: int) -> str | None:
        """The name of the first of the gate's tests that record i fails."""
        return next((test for test, where in self.failures.items() if where[i]), None)

    def withheld(self, i: int) -> str | None:
        """Why record i has no interval."""
        for where, why in self.vetoes:
            if where[i]:
                return why
        test = self.failed_test(i)
        return test and self.gate.explain(test, [i])[0]

    def reasons(self, rows: np.ndarray) -> pa.Array:
        """`withheld` for many rows. Past DETAILED failures, only the name of the test is given."""
        texts: list[str | None] = [None]
        text_of = np.zeros(len(rows), np.int64)  # by row: its place in `texts`
        for where, why in reversed([*self.vetoes, *zip(self.failures.values(), self.failures, strict=True)]):
            text_of[where[rows]] = len(texts)
            texts.append(why)
        detailed = np.flatnonzero((text_of > 0) & (text_of <= len(self.failures)))[:DETAILED]
        for number, test in enumerate(reversed(self.failures), 1):
            places = detailed[text_of[detailed] == number]
            text_of[places] = len(texts) + np.arange(len(places))
            texts += self.gate.explain(test, rows[places])
        return pa.array(texts, pa.string()).take(text_of)


def judged_by_weights(weights: Figures, exact: Variances | None, confidence: float) -> Reading:
    """The weighted estimate's reading, for an estimator that has no moments of its own to judge."""
    return Reading.of(Gate(weights, weights, None, exact), confidence)


def enough_evidence(count: np.ndarray) -> np.ndarray:
    """What (Σz²)²/Σz⁴ must reach. It rises with n, as a heavy tail also passes a fixed bar once n is large."""
    return 10 * np.maximum(count / 100, 1) ** 0.35


def has_enough_evidence(sample: PlainSample) -> bool:
    """Whether the gate would give a sample like this its interval."""
    needed = min(float(enough_evidence(np.array(sample.count))), ENOUGH)
    return sample.count >= FEWEST and sample.spread_evidence >= needed


def _small_sample_reach(own: Figures, rows: np.ndarray, confidence: float) -> np.ndarray:
    """Student's t, with degrees of freedom from the kurtosis, and Hall's (1992) correction for skew."""
    from scipy.special import stdtrit

    count = own.count[rows]
    kurtosis = count / own.spread_evidence[rows]
    freedom = np.minimum(2 * count / (kurtosis - (count - 3) / (count - 1)), count - 1)
    return skewed_reach(stdtrit(freedom, (1 + confidence) / 2), own.skew[rows] / own.mean_weight[rows])
