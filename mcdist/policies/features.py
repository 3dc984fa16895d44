"""Policies on a log's features: the user's batched one, and the behavior as a fitted classifier."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mcdist.core.columns import LogRows
from mcdist.errors import McdistError, listing
from mcdist.policies import models
from mcdist.policies.base import Context, Policy
from mcdist.policies.batched import BatchedPolicy, Classifier
from mcdist.policies.column import ByRow
from mcdist.policies.fitted import fitted_names, matched, own_frame
from mcdist.policies.reader import Reader


class OnFeatures(ByRow):
    runs_user_code = True

    def __init__(self, batched: BatchedPolicy, names: tuple[str, ...]) -> None:
        self.batched, self.names = batched, names

    @classmethod
    def recognise(cls, given: Any, context: Context) -> Policy | None:
        batched = BatchedPolicy.recognise(given, context) if context.features else None
        if not isinstance(batched, BatchedPolicy):
            return None
        if batched.draws:
            raise McdistError("A target on a log cannot take rng. Return the probabilities of the actions instead.")
        return cls(batched, context.features)

    def listed(self, column: str) -> list[str]:
        return self.batched.listed(column)

    def _as_fitted(self, features: np.ndarray) -> Any:
        """A model that was fitted on a data frame gets its own columns by name."""
        own = fitted_names(getattr(self.batched, "model", self.batched.given))
        if not own:
            return features
        if len(self.names) == features.shape[1] and all(matched(own, list(self.names))):
            return own_frame(own, dict(zip(self.names, features.T, strict=True)))
        if isinstance(self.batched, Classifier) or any(matched(own, list(self.names))):
            raise McdistError(f"The target was fitted on the columns {listing(own)}. List them in features.")
        return features

    def distribution(self, rows: LogRows) -> np.ndarray:
        ask = self.batched.steady_answers if rows.first == 0 else self.batched.answers
        assert rows.features is not None
        answers = ask(self._as_fitted(rows.features))
        return self.batched.read(Reader(self.actions, self.by_index), answers, len(rows.action))


class FittedBehavior(ByRow):
    runs_user_code = True

    def __init__(self, given: Any) -> None:
        self.given = models.recognise_model("behavior", given, "estimate", "predict_proba")
        self.by_fold: list[Any] = []
        self.taken: list[np.ndarray] = []  # the actions that each fold's model has seen
        self.floor = 1.0  # until it is fitted, as the pass that takes the sample reads no ratio

    def fit(self, take_sample: Callable[[], models.Sample]) -> None:
        sample = take_sample()
        training = models.training_rows(sample)
        self.by_fold, self.taken = [], []
        for rows in training:
            taken, classes = np.unique(
                sample.action[rows], return_inverse=True
            )  # XGBoost needs them from 0, with no gap
            self.by_fold.append(models.classifier(self.given, sample.features[rows], classes))
            self.taken.append(taken)
        self.floor = 1 / len(sample.action)

    def distribution(self, rows: LogRows) -> np.ndarray:
        assert rows.features is not None
        chances, fold = np.zeros((len(rows.action), len(self.actions))), models.folds(rows)
        for number, model in enumerate(self.by_fold):
            if len(own := np.flatnonzero(fold == number)):
                features = rows.features[own]
                actions = self.taken[number][model.classes_]
                chances[np.ix_(own, actions)] = models.predicted(model, "predict_proba", features)
        return chances

    def __call__(self, rows: LogRows) -> np.ndarray:
        """An action that was taken was possible, whatever the model says."""
        return np.maximum(super().__call__(rows), self.floor)
