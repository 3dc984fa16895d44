"""The episodes that every candidate of a race plays in the same order, and the bounds on a mean over the first of them.

Episodes come in stages, each about 1.4 times as long in all as the one before. A stage is cut into stretches, and only
the sum of each stretch is kept. That is enough to pair any two candidates, with memory that hardly grows.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

STRETCHES = 32  # in a stage
EARLY_STAGES = 8  # these share half of the chance of an error, and all later ones the other half


class Means(NamedTuple):
    """The mean of each of some rows of sums, with all that their bounds follow from."""

    value: np.ndarray
    stderr: np.ndarray
    sampling_reach: np.ndarray  # Student's t, times the standard error
    unseen_share: np.ndarray  # an outcome that is rarer than this may be missing

    def reach(self, outcome: np.ndarray | float) -> np.ndarray:
        """How far the truth may lie to one side, where one episode may lie as far as `outcome` to that side.

        A mean that is off by r through rare outcomes has a variance that is larger by r times their size. This solves
        r² = (t stderr)² + r outcome unseen_share, as Wilson's interval does for a share.
        """
        half = np.maximum(outcome, 0) * self.unseen_share / 2
        return np.asarray(half + np.hypot(half, self.sampling_reach))


class Stages:
    def __init__(self, first: int, most: int) -> None:
        """`first` is a power of two, and `most` the episodes at the end of the last stage."""
        doublings = (first << power for power in itertools.count())
        growing = (end for doubled in doublings for end in (doubled, doubled * 3 // 2))
        self.episodes = np.array([*itertools.takewhile(lambda end: end < most, growing), most])  # by stage, in all
        ends = [_cut(begin, end) for begin, end in itertools.pairwise([0, *self.episodes.tolist()])]
        self.bounds = np.concatenate([[0], *ends])  # of the stretches
        self.stretches = np.cumsum([len(own) for own in ends])  # by stage, in all
        self.last = len(self.episodes) - 1

    def bounds_of(self, stage: int) -> np.ndarray:
        """The episodes at which one stage's stretches begin and end."""
        begin = self.stretches[stage - 1] if stage else 0
        return self.bounds[begin : self.stretches[stage] + 1]

    def means(self, sums: np.ndarray, stage: int, miss: float) -> Means:
        """The means of rows of sums up to a stage's end. A bound fails, at any stage at all, with the chance `miss`."""
        from scipy.special import stdtrit

        miss *= EARLY_STAGES / ((stage + EARLY_STAGES) * (stage + EARLY_STAGES + 1))
        episodes = self.episodes[stage]
        shares = np.diff(self.bounds[: self.stretches[stage] + 1]) / episodes
        value = sums.sum(axis=1) / episodes
        deviations = sums / episodes - np.outer(value, shares)
        variance = (deviations**2).sum(axis=1) / (1 - (shares**2).sum())
        freedom = (shares**2).sum() ** 2 / (shares**4).sum() - 1
        stderr = np.sqrt(variance)
        return Means(value, stderr, -stdtrit(freedom, miss) * stderr, np.full(len(value), -math.log(miss) / episodes))


def _cut(begin: int, end: int) -> np.ndarray:
    """The ends of a stage's stretches."""
    count = min(STRETCHES, end - begin)
    return begin + np.arange(1, count + 1) * (end - begin) // count
