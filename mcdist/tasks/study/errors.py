"""The errors of a study's estimates, summed over its runs, and the measures that follow from those sums."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mcdist.estimators.intervals.reading import Reading

RUNS, ERROR, SQUARE, FOURTH, GIVEN, COVERED, GUARANTEED = FIELDS = range(7)
ROUNDING = 1e-12  # as a share of the truth, by which an interval may miss it


@dataclass
class ErrorSums:
    sums: np.ndarray  # by [series, field, checkpoint]
    centres: np.ndarray  # by target: errors are taken from the truth or, without one, from the first value seen

    @classmethod
    def empty(cls, series: int, checkpoints: int, truths: list[float | None]) -> Self:
        return cls(np.zeros((series, len(FIELDS), checkpoints)), np.array(truths, float))

    def add(
        self, series: int, target: int, checkpoint: np.ndarray, reading: Reading, bounds: np.ndarray | None
    ) -> None:
        """Each entry of the reading is a run's at its `checkpoint`. `bounds` are their guaranteed intervals."""
        value = np.nan_to_num(reading.value, posinf=np.inf, neginf=-np.inf)  # the book counts no estimate as 0
        if np.isnan(self.centres[target]):
            self.centres[target] = value[0]
        truth = self.centres[target]
        error = value - truth
        slack = ROUNDING * abs(truth)
        below, above = reading.reach
        is_covered = (error <= below * reading.stderr + slack) & (-error <= above * reading.stderr + slack)
        is_inside = np.full(len(error), np.nan)
        if bounds is not None:
            is_inside = (bounds[:, 0] - slack <= truth) & (truth <= bounds[:, 1] + slack)
        with np.errstate(over="ignore"):
            square = error * error
            terms = np.ones(len(error)), error, square, square * square, reading.stderr >= 0, is_covered, is_inside
        for field, term in zip(FIELDS, terms, strict=True):
            self.sums[series, field] += np.bincount(checkpoint, term, self.sums.shape[2])

    @np.errstate(all="ignore")
    def measures(self, targets: list[int], has_truth: list[bool]) -> dict[str, np.ndarray]:
        """Each measure by [series, checkpoint]. The lists give each series' target, and whether that has a truth."""
        sums = self.sums.transpose(1, 0, 2)
        if_known = np.where(has_truth, 1.0, np.nan)[:, None]
        runs = sums[RUNS]
        bias = sums[ERROR] / runs
        mse = sums[SQUARE] / runs
        variance = np.maximum(mse - bias**2, 0) * runs / (runs - 1)
        return {
            "bias": bias * if_known,
            "bias_stderr": np.sqrt(variance / runs),
            "variance": variance,
            "mse": mse * if_known,
            "mse_stderr": np.sqrt(np.maximum(sums[FOURTH] / runs - mse**2, 0) / (runs - 1)) * if_known,
            "coverage": sums[COVERED] / sums[GIVEN] * if_known,
            "withheld_share": 1 - sums[GIVEN] / runs,
            "given_and_wrong": (sums[GIVEN] - sums[COVERED]) / runs * if_known,
            "guaranteed_coverage": sums[GUARANTEED] / runs * if_known,
            "mean": self.centres[targets, None] + bias,
        }
