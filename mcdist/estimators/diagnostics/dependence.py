"""Dependence: how much larger a mean's variance is where the terms of one group, such as a user, go together."""

from typing import NamedTuple

import numpy as np

from mcdist.estimators.diagnostics.significance import chi_square_score


class DesignEffect(NamedTuple):
    factor: float  # the variance with the groups as clusters, over that of independent terms (Kish, 1965)
    score: float  # how many standard errors that lies above 1


def design_effect(terms: np.ndarray, group: np.ndarray, times: np.ndarray, share: float = 1.0) -> DesignEffect:
    """`terms` have the mean 0, and groups count from 0.

    Where each term was sampled with the chance `share`, a pair is that much rarer than a single term.
    The copies of a term are drawn together, so their pairs are not.
    """
    squares = times * terms**2
    sums, sums_of_squares = np.bincount(group, times * terms), np.bincount(group, squares)
    independent, clustered = squares.sum(), (sums**2).sum()
    variance = 2 * ((sums_of_squares**2).sum() - (squares * terms**2).sum())  # of `clustered`, were they independent
    if not variance > 1e-12 * independent**2:
        return DesignEffect(1.0, 0.0)
    freedom = 2 * independent**2 / variance
    score = chi_square_score(freedom * clustered / independent, freedom)
    of_copies = (times * squares).sum()
    return DesignEffect((of_copies + (clustered - of_copies) / share) / independent, float(score))
