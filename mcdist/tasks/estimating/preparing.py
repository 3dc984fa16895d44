"""From the settings to a source of episodes, and to the questions that a run asks of them."""

from dataclasses import replace

import numpy as np

from mcdist.core.metrics import LENGTH, Aggregate, Metric, Metrics, check_outputs
from mcdist.errors import McdistError, listing
from mcdist.estimators.base import Estimator
from mcdist.estimators.kinds import any_own, recognise_estimators
from mcdist.estimators.metrics import MetricMean, UsualMetric, asked_for, named_metrics
from mcdist.estimators.terms.facts import EpisodeFacts
from mcdist.exact.answers import Exact
from mcdist.exact.values import policy_values
from mcdist.policies.features import samples_a_classifier
from mcdist.policies.roles import Policies
from mcdist.problems.base import Problem
from mcdist.problems.sampling import Sampling
from mcdist.problems.source import Requirements
from mcdist.problems.together import sampling_of
from mcdist.settings.checked import Settings
from mcdist.settings.groups import EstimateSettings
from mcdist.tasks.estimating.questions import Questions

SAMPLED = (
    "For {names}, each action is drawn with the chance that predict_proba gives it. "
    "To take the action that predict gives, pass mcdist.greedy(model)."
)
ENDLESS = "needs episodes that end. These are cut only where the discount has faded, so set max_steps."


def prepare(problem: Problem, policies: Policies, settings: Settings) -> tuple[Questions, bool]:
    """What to tally, and of which episodes; and whether the user's code takes part."""
    estimates = settings.estimates
    estimators = recognise_estimators(estimates.estimators)
    metrics = named_metrics(estimates, bounded=settings.select.subject_to)
    needs = _needs(settings, estimators, metrics)
    sampling = sampling_of(problem, policies, needs, saving=settings.output.save is not None)
    if estimates.warmup:
        sampling = _warmed_up(sampling)
    if sampled := [name for name, target in policies.targets.items() if samples_a_classifier(target)]:
        sampling.caveats = [*sampling.caveats, SAMPLED.format(names=listing(sampled))]
    questions = make_questions(sampling, estimators, estimates, settings.problem.gamma)
    questions = replace(questions, metrics=_metric_estimators(metrics, sampling))
    asks_policies = policies.run_user_code and not sampling.is_tabulated
    return questions, asks_policies or any_own(estimators) or settings.policies.features is not None


def _needs(settings: Settings, estimators: tuple[Estimator, ...], metrics: Metrics) -> Requirements:
    estimates = settings.estimates
    reads_states = any(estimator.reads_states for estimator in estimators)
    counting = [estimator.solves_a_model for estimator in estimators]
    lengths = {"": Metric(Aggregate(LENGTH))} if estimates.per_episode else {}
    return Requirements(
        values=estimates.values,
        by_visit=estimates.by_visit,
        states=estimates.values != "start" or reads_states,
        saving=settings.output.save is not None,
        use_model=estimates.use_model,
        return_range=estimates.return_range,
        probabilities=not all(counting),
        next_states=any(counting),
        metrics={**metrics, **lengths},
        usual_metrics=settings.task == "evaluate" and estimates.metrics is None,
        warmup=estimates.warmup,
        racing=settings.task == "select",
    )


def _warmed_up(sampling: Sampling) -> Sampling:
    if not all(sampling.source.on_policy):
        raise McdistError("warmup needs on-policy episodes, since the behavior decides where the counted steps begin.")
    if sampling.horizon is not None:
        raise McdistError(f"warmup {ENDLESS}")
    return replace(sampling, exact=dict.fromkeys(sampling.exact, Exact()))  # a table's answers are of whole episodes


def _metric_estimators(metrics: Metrics, sampling: Sampling) -> tuple[MetricMean, ...]:
    if sampling.outputs is not None:
        check_outputs(metrics, sampling.outputs)
    usual = [UsualMetric(name, metric) for name, metric in sampling.usual_metrics.items() if name not in metrics]
    return *usual, *(asked_for(name, metric) for name, metric in metrics.items())


def make_questions(
    sampling: Sampling, estimators: tuple[Estimator, ...], settings: EstimateSettings, gamma: float
) -> Questions:
    """Differences are taken from the behavior, if the source has it as a target."""
    source, process = sampling.source, sampling.origin.process

    def exact_q() -> list[np.ndarray]:
        if process is None:
            raise McdistError("q_hat=exact needs a problem that has a transition table.")
        tables = map(source.policy, range(len(sampling.exact)))
        return [policy_values(process.model, table, gamma, process.max_steps).q for table in tables]

    estimators = tuple(estimator.configured(settings, exact_q) for estimator in estimators)
    if settings.by_visit and settings.values == "start" and source.recurs and source.start_state is None:
        raise McdistError("visits=every averages the visits to one state. Give start=STATE, or values=states.")
    if any(estimator.solves_a_model for estimator in estimators) and not source.numbering.has_states:
        raise McdistError("model_based needs states: a log's columns.state, env.state_of, or a simulator's states.")
    limit = None if sampling.horizon else sampling.origin.max_steps
    facts = EpisodeFacts(
        gamma=gamma,
        actions=len(source.actions),
        recurs=source.recurs,
        start_state=source.start_state,
        counted_steps=sampling.counted_steps,
        limit=None if limit is None else limit - settings.warmup,
        apart=source.players[0] is not source,
        cell_pairs=source.numbering.cell_pairs,
    )
    questions = Questions(estimators, settings, facts, sampling)
    return replace(questions, reference=questions.behavior)
