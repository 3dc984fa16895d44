"""Recognises what a user gives as an estimator."""

import inspect
from collections.abc import Sequence

from mcdist.errors import McdistError, unknown
from mcdist.estimators.base import Estimator
from mcdist.estimators.control_variates import ControlVariates
from mcdist.estimators.doubly_robust import DoublyRobust
from mcdist.estimators.function import FunctionEstimator
from mcdist.estimators.importance import ORDINARY, WEIGHTED, DiscountingAware, PerDecision, WeightedDiscountingAware
from mcdist.estimators.model_based import ModelBased
from mcdist.estimators.weighted_per_decision import WeightedPerDecision
from mcdist.io.usercode import load_object, names_function, user_code

BUILT_IN: dict[str, Estimator] = {
    estimator.name: estimator
    for estimator in (
        ORDINARY,
        WEIGHTED,
        PerDecision(),
        WeightedPerDecision(),
        DiscountingAware(),
        WeightedDiscountingAware(),
        DoublyRobust(),
        ModelBased(),
        ControlVariates(),
    )
}


def _own(given: object) -> Estimator:
    given = load_object(given) if isinstance(given, str) else given
    if inspect.isclass(given) and issubclass(given, Estimator):
        with user_code(f"Building the estimator {given.__name__}"):
            return given()
    if isinstance(given, Estimator):
        return given
    if not callable(given):
        raise McdistError(f"An estimator is a name, a function or an mcdist.Estimator, not {type(given).__name__}.")
    return FunctionEstimator(given)


def recognise_estimators(listed: Sequence[object]) -> tuple[Estimator, ...]:
    estimators: dict[str, Estimator] = {}
    for given in listed:
        if isinstance(given, str) and not names_function(given):
            if given not in BUILT_IN:
                raise unknown("estimator", given, [*BUILT_IN, "module:function"])
            estimators[given] = BUILT_IN[given]
            continue
        own = _own(given)
        if own.name in estimators or own.name in BUILT_IN:
            raise McdistError(f"Two estimators are named {own.name}. Give yours another name, or `__name__`.")
        estimators[own.name] = own
    return tuple(estimators.values())


def any_own(estimators: Sequence[Estimator]) -> bool:
    """Whether any is the user's code."""
    return any(estimator.name not in BUILT_IN for estimator in estimators)
