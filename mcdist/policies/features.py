"""Policies on a log's features: the user's batched one, and the behavior as a fitted classifier."""

import contextlib

import numpy as np

from mcdist.core.columns import LogRows
from mcdist.core.features import Features
from mcdist.core.observations import Observations
from mcdist.core.space import Space
from mcdist.errors import McdistError, UserCodeError, listing
from mcdist.policies import crossfit
from mcdist.policies.base import Context, Policy
from mcdist.policies.batched import BatchedPolicy
from mcdist.policies.column import ComputedPolicy
from mcdist.policies.default_models import DefaultClassifier
from mcdist.policies.frames import FramePolicy, fitted_names, frame_for, places_of
from mcdist.policies.models import Classifier, ModelPolicy, recognise_batched
from mcdist.policies.reader import BrokenRule, Reader
from mcdist.policies.rows import RowPolicy


class FeaturePolicy(ComputedPolicy):
    """A batched function, or a model that the user has fitted, as a target."""

    runs_user_code = True

    def __init__(self, batched: BatchedPolicy) -> None:
        self.batched = batched

    @classmethod
    def recognise(cls, given: object, context: Context) -> Policy | None:
        batched = recognise_batched(given, context) if context.features else None
        if batched is None:
            return None
        if batched.draws:
            raise McdistError("A target on a log cannot take rng. Return the probabilities of the actions instead.")
        return cls(batched)

    def listed(self, column: str) -> list[str]:
        return self.batched.listed(column)

    def on_rows(self, space: Space) -> RowPolicy:
        self.is_logged = space.available[0] | space.closed
        return super().on_rows(space)

    def may_leave(self, is_taken: np.ndarray) -> bool:
        return True

    def _shown(self, features: Features) -> Observations:
        """What the model gets: its own columns if it was fitted on a frame, and else an array if all are numbers."""
        model = self.batched.model
        wanted = fitted_names(model)
        places = places_of(wanted, features.names)
        if wanted and min(places) >= 0:
            return self._frame(features.only(places, wanted))
        if wanted and (isinstance(self.batched, ModelPolicy) or max(places) >= 0):
            raise McdistError(f"The target was fitted on the columns {listing(wanted)}. List them in features.")
        return features.numbers() if features.are_numbers else frame_for(model, features)

    def _frame(self, features: Features) -> Observations:
        """The features as a frame. A model that fails on text such as yes and no gets the numbers that it spells."""
        frame = frame_for(self.batched.model, features)
        if not (features.has_text and features.are_numbers):
            return frame
        with contextlib.suppress(UserCodeError):
            self.batched.answers(frame[:1])
            return frame
        return features.as_floats().frame()

    def distribution(self, rows: LogRows) -> np.ndarray:
        """The probabilities by [row, action]. A row in which it names an action that the log lacks has only 0."""
        assert rows.features is not None
        is_first = rows.first == 0
        ask = self.batched.steady_answers if is_first else self.batched.answers
        answers = ask(self._shown(rows.features))
        reader = Reader(self.actions, self.by_index)
        count = len(rows.action)
        try:
            return self.batched.read(reader, self._for_all_actions(answers), count)
        except BrokenRule:
            if answers.shape != (count,):
                raise
            known = np.array([reader.key(action) in reader.numbers for action in answers])
            if is_first and not known.any():
                raise
        chances = np.zeros((count, len(self.actions)))
        if known.any():
            chances[known] = self.batched.read(reader, answers[known], int(known.sum()))
        return chances

    def _for_all_actions(self, answers: np.ndarray) -> np.ndarray:
        """The answers with a 0 for each action that only another target names, of which a function knows nothing."""
        is_short = answers.ndim == 2 and 1 < answers.shape[1] == self.is_logged.sum() < len(self.actions)
        if not is_short or isinstance(self.batched, ModelPolicy):
            return answers
        chances = np.zeros((len(answers), len(self.actions)))
        chances[:, self.is_logged] = answers
        return chances


def samples_a_classifier(policy: Policy) -> bool:
    """Whether any part of it draws its actions by a model's predict_proba."""
    parts = (part.batched if isinstance(part, FeaturePolicy | FramePolicy) else part for _, part in policy.parts())
    return any(isinstance(part, Classifier) for part in parts)


class FittedBehavior(ComputedPolicy):
    """The behavior, as a classifier of the logged actions. Each row is scored by the model of its own fold."""

    runs_user_code = True

    def __init__(self, given: object) -> None:
        self.given = crossfit.recognise_model("behavior", given, "estimate", "predict_proba")
        self.by_fold: list[crossfit.FittedModel] = []
        self.taken: list[np.ndarray] = []  # the actions that each fold's model has seen
        self.floor = 1.0  # until it is fitted, as the pass that takes the training rows reads no ratio

    def fit(self, rows: crossfit.TrainingRows) -> None:
        self.by_fold, self.taken = [], []
        model = DefaultClassifier() if self.given is None else self.given
        for part in rows.outside_each_fold():
            taken, classes = np.unique(part.action, return_inverse=True)
            fitted = crossfit.fit_classifier(model, part.features, classes)
            self.by_fold.append(fitted)
            self.taken.append(taken[fitted.model.classes_])
        self.floor = 1 / len(rows.action)

    def distribution(self, rows: LogRows) -> np.ndarray:
        assert rows.features is not None
        chances = np.zeros((len(rows.action), len(self.actions)))
        fold = crossfit.folds(rows)
        for number, (model, taken) in enumerate(zip(self.by_fold, self.taken, strict=True)):
            own = np.flatnonzero(fold == number)
            if len(own):
                chances[np.ix_(own, taken)] = model(rows.features[own])
        return chances

    def may_leave(self, is_taken: np.ndarray) -> bool:
        return False

    def __call__(self, rows: LogRows) -> np.ndarray:
        """The probability of each row's action. One that was taken was possible, whatever the model says."""
        return np.maximum(super().__call__(rows), self.floor)
