"""An evaluation's targets, with the policy that they are compared with."""

from collections.abc import Mapping
from dataclasses import replace

from mcdist.estimators.diagnostics.diagnosis import Diagnosis
from mcdist.estimators.intervals.guaranteed import AnyStop
from mcdist.tasks.estimating.questions import Questions
from mcdist.tasks.estimating.targets import Target, targets_of


class Targets:
    """`reference` is the target or the behavior that differences are taken from, if any are."""

    def __init__(self, questions: Questions, stop: AnyStop) -> None:
        self.questions, self.stop = questions, stop
        self.by_name = targets_of(questions, stop)
        numbered = list(self.by_name.values())
        self.first = numbered[0]
        self.behavior: Target | None = None  # where the targets share its episodes
        if questions.behavior is not None:
            self.behavior = replace(self.first.unsolved(), number=questions.behavior)
            numbered.append(self.behavior)
        self.reference = None if questions.reference is None else numbered[questions.reference]

    def with_diagnoses(self, diagnoses: Mapping[int, Diagnosis]) -> "Targets":
        return Targets(replace(self.questions, diagnoses=diagnoses), self.stop)
