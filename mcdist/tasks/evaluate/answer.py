"""What an evaluation says, once its episodes are all tallied."""

from collections.abc import Iterator

import numpy as np

from mcdist.errors import McdistError
from mcdist.problems.base import Problem
from mcdist.results.base import where_to_find
from mcdist.results.tasks import Evaluation
from mcdist.run.totals import Totals
from mcdist.tasks.estimating.metrics import metric_estimates
from mcdist.tasks.evaluate.comparing import advice_on_streams, compare
from mcdist.tasks.evaluate.precision import half_width
from mcdist.tasks.evaluate.targets import Targets
from mcdist.tasks.evaluate.verdicts import Goal
from mcdist.tasks.subsets import NO_EPISODES

MANY_STARTS = "Episodes start in several states, so visits=every applies to the value table, not to the start value."
OFFER = "estimators=[model_based] may give an interval, but it assumes that the state holds all that matters."


def evaluation(problem: Problem, targets: Targets, totals: Totals) -> Evaluation:
    questions, counts = targets.questions, totals.counts
    minimize = problem.settings.minimize
    if not counts.episodes:
        raise McdistError(NO_EPISODES)
    answer = Evaluation(
        **vars(targets.first.value(totals, minimize)),
        target=next(iter(targets.by_name)),
        episodes=counts.episodes,
        steps=counts.steps,
        truncated=counts.truncated,
        truncated_share=counts.truncated / counts.episodes / len(questions.sampling.source.players),
        max_steps=problem.max_steps,
        horizon=questions.sampling.horizon,
        behavior_estimated=targets.first.behavior_estimated,
    )
    if targets.behavior:
        answer.behavior = targets.first.estimate("weighted", targets.behavior.start(totals)).document
    if targets.reference:
        compare(answer, targets.by_name, targets.reference, totals, Goal(minimize, questions.settings.margin))
    for name, comparison in answer.targets.items():
        comparison.metrics = metric_estimates(targets.by_name[name], targets.reference, totals)
    answer.metrics = metric_estimates(targets.first, targets.reference, totals)
    if sums := questions.by_cluster(questions.weights(0)):
        answer.clusters = len(totals[sums])
    if goal := questions.settings.precision:
        reached = half_width(targets, totals)
        answer.precision = {"half_width": reached, "reached": reached < goal}
    answer.notes += [*_notes(answer, targets, totals), *advice_on_streams(answer, questions.sampling.source)]
    return answer


def _notes(answer: Evaluation, targets: Targets, totals: Totals) -> Iterator[str]:
    questions = targets.questions
    uncertainty = questions.sampling.uncertainty
    if any(estimate.passes_cuts for estimate in answer.estimates.values()):
        yield "model_based lets the log's cut episodes go on. All other figures count them only up to their cuts."
    if answer.clusters:
        yield f"The error bars allow for {answer.clusters:,} clusters. With clusters, there is no guaranteed interval."
    if "every" in questions.visits and questions.facts.recurs and questions.facts.start_state is None:
        yield MANY_STARTS
    for name, target in targets.by_name.items():
        if (bounds := target.guaranteed(totals)) is not None and np.isnan(bounds).any():
            yield f"No interval is guaranteed for {name}: its mean weight is too far from 1."
    if uncertainty and any(uncertainty.unsupported):
        yield f"What a target does that the log never did is listed in {where_to_find('unsupported')}."
    if _model_might_help(targets, totals):
        yield OFFER


def _model_might_help(targets: Targets, totals: Totals) -> bool:
    """Whether `model_based` could run, and might answer for a target that only its weights fail."""
    sampling = targets.questions.sampling
    is_asked = any(estimator.solves_a_model for estimator in targets.questions.estimators)
    if is_asked or sampling.further_columns & {"cluster", "count", "features"}:
        return False
    for target in targets.by_name.values():
        is_by_state = sampling.uncertainty is None or target.unsupported is not None
        if is_by_state and not target.diagnosis.doubt and target.doubt_of_weights(totals):
            return sampling.source.numbering.has_states
    return False
