"""What an evaluation says, once its episodes are all tallied."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from mcdist.errors import McdistError
from mcdist.problems.base import Problem
from mcdist.results.tasks import Evaluation
from mcdist.run.totals import Totals
from mcdist.tasks.estimating.metrics import metric_estimates
from mcdist.tasks.estimating.questions import Questions
from mcdist.tasks.estimating.targets import Target
from mcdist.tasks.evaluate.comparing import advice_on_streams, compare
from mcdist.tasks.evaluate.verdicts import Goal

MANY_STARTS = "Episodes start in several states, so the start value takes first visits; the table takes every visit."
OFFER = "estimators=[model_based] may give an interval, but it assumes that the state holds all that matters."


@dataclass(frozen=True)
class Answer:
    problem: Problem
    questions: Questions
    totals: Totals
    targets: Mapping[str, Target]
    reference: Target | None  # the target or the behavior that differences are taken from

    def evaluation(self) -> Evaluation:
        totals, counts, sampling = self.totals, self.totals.counts, self.questions.sampling
        minimize = self.problem.settings.minimize
        if not counts.episodes:
            raise McdistError("columns.count is 0 in every row, so the log has no episodes.")
        name, first = next(iter(self.targets.items()))
        answer = Evaluation(
            **vars(first.value(totals, minimize)),
            target=name,
            episodes=counts.episodes,
            steps=counts.steps,
            truncated=counts.truncated,
            truncated_share=counts.truncated / counts.episodes / len(sampling.source.players),
            max_steps=self.problem.max_steps,
            horizon=sampling.horizon,
            behavior_estimated=first.behavior_estimated,
        )
        if self.questions.behavior is not None:
            answer.behavior = first.estimate(
                "weighted", first.unsolved(number=self.questions.behavior).start(totals)
            ).document
        if self.reference:
            compare(answer, self.targets, self.reference, totals, Goal(minimize, self.questions.settings.margin))
        for name, comparison in answer.targets.items():
            comparison.metrics = metric_estimates(self.targets[name], self.reference, totals)
        answer.metrics = metric_estimates(first, self.reference, totals)
        if sums := self.questions.by_cluster(self.questions.weights(0)):
            answer.clusters = len(totals[sums])
        answer.notes += [*self._notes(answer), *advice_on_streams(answer, self.questions.sampling.source)]
        return answer

    def _notes(self, answer: Evaluation) -> Iterator[str]:
        questions, totals, sampling = self.questions, self.totals, self.questions.sampling
        doubts = sampling.doubts
        if any(estimate.passes_cuts for estimate in answer.estimates.values()):
            yield "Only model_based, and its difference, go on past the cuts. All else stops at them."
        if answer.clusters:
            yield f"Errors allow for {answer.clusters:,} clusters, under which none is guaranteed."
        if "every" in questions.visits and questions.facts.recurs and questions.facts.start_state is None:
            yield MANY_STARTS
        for name, target in self.targets.items():
            if (bounds := target.guaranteed(totals)) is not None and np.isnan(bounds).any():
                yield f"No interval is guaranteed for {name}: its mean weight is too far from 1."
        if doubts and any(doubts.unsupported):
            yield "The table unsupported lists the states and actions where a target goes, and the log never did."
        is_asked = any(estimator.solves_a_model for estimator in questions.estimators)
        if not (is_asked or sampling.further_columns & {"cluster", "count", "features"}):
            by_state = [target for target in self.targets.values() if doubts is None or target.unsupported is not None]
            by_state = [target for target in by_state if not target.diagnosis.doubt]
            if any(target.doubt_of_weights(totals) for target in by_state) and sampling.source.numbering.has_states:
                yield OFFER
