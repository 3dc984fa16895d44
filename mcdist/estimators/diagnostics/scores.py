"""Weighted sums of features that sway the action. A rule by such a score leaves a hole that few conditions describe."""

from collections.abc import Iterator, Sequence

import numpy as np

from mcdist.estimators.diagnostics.covariates import Covariate

MOST_ACTIONS, MOST_FEATURES = 8, 256
CLEAR = 2.5  # standard errors, for a feature to be part of a score
LOW_END = 0.15  # the share of the rows that a score is fitted on again
MOST_NAMED = 4


def linear_scores(covariates: Sequence[Covariate], action: np.ndarray) -> Iterator[Covariate]:
    """Each common action's regression on the numbers among these, where it needs two or more of them.

    A hole lies at the score's low end. A second fit on those rows alone shows the hole's edge more sharply.
    """
    numeric = [each for each in covariates if each.numbers is not None and each.ordered > 2][:MOST_FEATURES]
    if len(numeric) < 2:
        return
    names = [each.name for each in numeric]
    given = np.ma.masked_invalid([each.numbers for each in numeric])
    x = np.where(np.ma.getmaskarray(given), given.mean(axis=1, keepdims=True).filled(0), given.filled(0))
    rows = np.bincount(action)
    commonest = np.argsort(-rows, kind="stable")[: min(np.count_nonzero(rows), MOST_ACTIONS)]
    for number in commonest:
        took = action == number
        slopes, clear_slopes = _regression(x, took)
        score = slopes @ x
        is_low = score <= np.quantile(score, LOW_END)
        for weights in (clear_slopes, _regression(x[:, is_low], took[is_low])[1]):
            if np.count_nonzero(weights) >= 2:
                yield _covariate(x, weights, names)


@np.errstate(all="ignore")
def _regression(x: np.ndarray, took: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slope of each feature, and the same with 0 for those that may be chance. `x` is by [feature, row]."""
    centred = x - x.mean(axis=1, keepdims=True)
    spread = np.sqrt((centred**2).sum(axis=1))
    scaled = np.nan_to_num(centred / spread[:, None])
    inverse = np.linalg.inv(scaled @ scaled.T + 1e-6 * np.eye(len(x)))  # features may repeat each other
    slopes = inverse @ (scaled @ took)
    is_clear = np.abs(slopes) > CLEAR * took.std() * np.sqrt(inverse.diagonal())
    slopes = np.nan_to_num(slopes / spread)
    return slopes, slopes * is_clear


def _covariate(x: np.ndarray, slopes: np.ndarray, names: list[str]) -> Covariate:
    """The score, scaled and rounded so that its name says just what it is. The weightiest feature comes first."""
    places = np.argsort(-np.abs(slopes) * x.std(axis=1), kind="stable")[: np.count_nonzero(slopes)]
    weights = np.array([float(f"{slope / slopes[places[0]]:.2g}") for slope in slopes[places]])
    terms = [names[places[0]]]
    for weight, place in zip(weights[1:MOST_NAMED], places[1:MOST_NAMED], strict=True):
        terms.append(f"{'-' if weight < 0 else '+'} {abs(weight):g} {names[place]}")
    if len(places) > MOST_NAMED:
        terms.append("+ ...")
    return Covariate.of_numbers(" ".join(terms), weights @ x[places])
