"""Estimators of one value that lie further apart than their errors allow. One of them then rests on something false."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from mcdist.estimators.base import Estimator
from mcdist.estimators.diagnostics.diagnosis import Diagnosis
from mcdist.estimators.kinds import BUILT_IN
from mcdist.results.estimates import Estimate
from mcdist.run.totals import Totals
from mcdist.tasks.estimating.differences import differences
from mcdist.tasks.estimating.targets import Target

# Standard errors, taken as if the two were independent. They rise and fall together, so that is on the safe side.
TOO_FAR = 3
FALSE_PROBABILITIES = (
    "{gap}. With true probabilities they would agree, so neither has an interval. Check that the log's probabilities "
    "are those that chose the actions, or fit them: behavior=estimate."
)
FALSE_MODEL = "{gap}. The state seems not to hold all that matters, so go by {weighted}."
POOR_FIT = "For {name}, {gap}. The fitted probabilities are poor, so the answer leans on q_hat: try other models."


class _Gap(NamedTuple):
    modelled: Estimator  # the one that uses a model of the rewards
    weighted: Estimator  # the one that only weights them
    text: str


def with_disagreement(target: Target, reference: Target | None, totals: Totals) -> Diagnosis:
    """The target's diagnosis, with a doubt if its estimates of its value, or of its difference, disagree."""
    diagnosis = target.diagnosis
    if not _pairs(target, totals):
        return diagnosis
    gaps = list(_gaps(target, totals, target.estimates(totals), ""))
    if reference is not None and reference is not target:
        gaps += _gaps(target, totals, differences(target, reference, totals), "a difference of ")
    for gap in gaps:
        if gap.modelled.solves_a_model:
            why = FALSE_MODEL.format(gap=gap.text, weighted=gap.weighted.name)
            diagnosis = replace(diagnosis, doubt_of_model=diagnosis.doubt_of_model or why)
        else:
            diagnosis = diagnosis.doubting(FALSE_PROBABILITIES.format(gap=gap.text), are_probabilities_false=True)
    return diagnosis


def poor_fit(name: str, target: Target, totals: Totals) -> Iterator[str]:
    """Under fitted probabilities, doubly robust may be right where weighting is not. The verdict says so."""
    if not _pairs(target, totals):
        return
    readings = {name: target.start(totals, slot) for name, slot in target.start_slots().items()}
    estimates = {name: Estimate(each.value[0], each.error[0]) for name, each in readings.items() if not each.failures}
    for gap in itertools.islice(_gaps(target, totals, estimates, ""), 1):
        yield POOR_FIT.format(name=name, gap=gap.text)


def _pairs(target: Target, totals: Totals) -> list[tuple[Estimator, Estimator]]:
    """Each estimator that uses a model, with each that does not. A model that passes cuts is of other episodes."""
    estimators = [estimator for estimator in target.questions.estimators if estimator.name in BUILT_IN]
    weighted = [each for each in estimators if not (each.is_robust or each.solves_a_model)]
    modelled = [each for each in estimators if each.is_robust or (each.solves_a_model and not totals.counts.truncated)]
    return list(itertools.product(modelled, weighted))


def _gaps(target: Target, totals: Totals, estimates: Mapping[str, Estimate], of_what: str) -> Iterator[_Gap]:
    slack = target.diagnosis.slack
    for modelled, weighted in _pairs(target, totals):
        one, other = estimates.get(modelled.name, Estimate()), estimates.get(weighted.name, Estimate())
        if one.value is None or other.value is None or not (one.stderr and other.stderr):
            continue
        errors = (abs(one.value - other.value) - slack) / math.hypot(one.stderr, other.stderr)
        if errors > TOO_FAR:
            text = (
                f"{weighted.name} gives {of_what}{other.value:.4g} and {modelled.name} {one.value:.4g}, "
                f"{errors:.1f} standard errors apart"
            )
            yield _Gap(modelled, weighted, text)
