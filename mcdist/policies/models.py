"""A model that the user has fitted, such as a classifier of scikit-learn, as a policy."""

import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcdist.core.labels import label_text
from mcdist.core.observations import Observations
from mcdist.errors import McdistError
from mcdist.policies.base import Answer, Context
from mcdist.policies.batched import BatchedPolicy, distributions, one_hot
from mcdist.policies.function import loaded
from mcdist.policies.reader import Reader


def greedy(model: Any) -> "Greedy":
    """Make a policy that takes the action which `model.predict` gives.

    Without this, a classifier takes each action at random, with the probability that `predict_proba` gives it.
    """
    if inspect.isclass(model) or not hasattr(model, "predict"):
        name = f"the class {model.__name__}" if inspect.isclass(model) else type(model).__name__
        raise McdistError(f"greedy takes a fitted model that has predict, not {name}.")
    return Greedy(model)


@dataclass(frozen=True, eq=False)
class Greedy:
    """What `greedy` returns."""

    model: Any


class ModelPolicy(BatchedPolicy):
    """A fitted model, whose `predict` gives the actions. It names them all in `classes_`, if it has that."""

    reset = None  # a model's would forget what it has learned
    method = "predict"

    @classmethod
    def recognise(cls, given: object, context: Context) -> BatchedPolicy | None:
        model = loaded(given)
        if isinstance(model, Greedy):
            return ModelPolicy(model.model, context.keywords)
        return Classifier(model, context.keywords) if hasattr(model, "predict_proba") else None

    def function(self, states: Observations) -> Answer:
        rows = states.reshape(len(states), -1) if isinstance(states, np.ndarray) else states
        keywords = self.keywords if self.model is self.given else {}
        return getattr(self.model, self.method)(rows, **keywords)

    def listed(self, column: str) -> list[str]:
        return list(map(label_text, getattr(self.model, "classes_", ()))) if column == "action" else []


class Classifier(ModelPolicy):
    """An object with `predict_proba`, or a class of such. It takes each of its classes with that chance."""

    method = "predict_proba"

    def read(self, reader: Reader, answers: np.ndarray, count: int) -> np.ndarray:
        classes = np.asarray(getattr(self.model, "classes_", reader.names))
        if answers.shape != (count, len(classes)):
            return super().read(reader, answers, count)
        return np.asarray(distributions(reader, answers) @ one_hot(reader, classes))


def recognise_batched(given: object, context: Context) -> BatchedPolicy | None:
    """The policy, if the user gave a fitted model or a batched function."""
    return ModelPolicy.recognise(given, context) or BatchedPolicy.recognise(given, context)
