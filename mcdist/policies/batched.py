"""A policy that is asked about many states at once, such as a neural network."""

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from mcdist.core.episodes import MIN_PROBABILITY
from mcdist.core.labels import Labels, label_text
from mcdist.core.observations import join, unstack
from mcdist.errors import McdistError
from mcdist.io.locations import Location
from mcdist.io.usercode import load_object, names_function, user_code
from mcdist.kernels.jit import kernel
from mcdist.policies.base import Asker, Context, Policy, Seen, StateFunction
from mcdist.policies.function import FunctionPolicy, unsteady
from mcdist.policies.reader import Reader

TOLERANCE = 1e-4  # for the sum of probabilities, which a network computes in single precision
TABULATED = 1 << 14  # states in one call


def batched(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a policy as `f(states)` or `f(states, rng)`, which gives [n, actions] probabilities or n actions.

    `states` has a row for each state. Given a class, mcdist builds it once on each worker, with `target_kwargs`.

    >>> lean = mcdist.batched(lambda states: states[:, 2] + states[:, 3] > 0)
    >>> mcdist.evaluate(mcdist.envs.gym("CartPole-v1"), target=lean, episodes=100).value > 400
    True
    """
    if not callable(function):
        raise McdistError(f"batched takes a function or a class, not {type(function).__name__}.")

    def marked(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    marked.__name__ = type(function).__name__
    vars(marked)["is_batched"] = True
    return functools.update_wrapper(marked, function, updated=())


def loaded(given: Any) -> Any:
    """What `module:name` names. Anything else stays as it is."""
    return load_object(given) if names_function(given) and not Location.of(given).is_file() else given


class BatchedPolicy(FunctionPolicy):
    is_batched = True

    @classmethod
    def recognise(cls, given: Any, context: Context) -> Policy | None:
        given = loaded(given)
        if hasattr(given, "predict_proba"):
            return Classifier(given, context.keywords)
        if getattr(given, "is_batched", None) is not True:
            return None
        return cls(given.__wrapped__ if inspect.isclass(given.__wrapped__) else given, context.keywords)

    def answers(self, states: Any, rng: Any = None) -> np.ndarray:
        """The function gets a copy of the states, and its answer is copied, as either side may reuse its arrays."""
        if isinstance(states, tuple) and all(getattr(part, "ndim", None) == 1 for part in states):
            states = np.column_stack(states)  # as the states of a table or a log are given
        with user_code("The policy"):
            answers = self._call(join(lambda parts: parts[0].copy(), [states]), rng)
            if isinstance(answers, tuple) and answers[-1] is None:
                raise TypeError("It must return the actions alone, as in model.predict(states)[0].")
            return np.asarray(answers).copy()

    def steady_answers(self, states: Any, repeats: int = 1) -> np.ndarray:
        """`answers`, from a function that does not draw in secret."""
        answers = self.answers(states)
        for _ in range(repeats):
            again = self.answers(states)
            if again.shape != answers.shape or not answers.ndim:
                break  # refused when it is read
            same = np.isclose(again, answers, equal_nan=True) if answers.dtype.kind == "f" else again == answers
            for row in np.argwhere(~same)[:1, 0]:
                raise unsteady(label_text(unstack(states)[row]), answers[row], again[row])
        return answers

    def read(self, reader: Reader, answers: np.ndarray, count: int) -> np.ndarray:
        """Probabilities by [state, action], from the answers for so many states."""
        if answers.shape == (count, len(reader.names)) and answers.dtype.kind in "biuf":
            return _distributions(reader, answers)
        if answers.shape in ((count,), (count, 1)):
            return _one_hot(reader, answers.reshape(count))
        raise reader.wrong(f"gave the shape {answers.shape} for {count} states")

    def _tabulated(self, states: list[Any], reader: Reader) -> np.ndarray:
        tables = []
        for first in range(0, len(states), TABULATED):
            some = states[first : first + TABULATED]
            answers = self.steady_answers(join(np.array, some), repeats=min(TABULATED // len(some), 32))
            tables.append(self.read(reader, answers, len(some)))
        return np.concatenate(tables)

    def _now_and_then_twice(self) -> Asker:
        calls = itertools.count(1)

        def ask(seen: Seen) -> np.ndarray:
            call = next(calls)
            if call & (call - 1) == 0 and not self.draws:  # at calls 1, 2, 4, 8, ...
                return self.steady_answers(seen.observations)
            return self.answers(seen.observations, seen.rng)

        return ask

    def asker(self, actions: Labels) -> Asker:
        ask, reader = self._now_and_then_twice(), Reader(actions)
        return lambda seen: self.read(reader, ask(seen), seen.count)

    def actor(self, actions: Labels, evenly: StateFunction) -> Asker:
        return self._now_and_then_twice()

    def as_function(self, actions: Labels, evenly: StateFunction) -> StateFunction:
        raise McdistError("A Simulator plays one state at a time. Give it f(state, rng), without batched.")


class Classifier(BatchedPolicy):
    """An object with `predict_proba`, or a class of such. Its `classes_` are the actions."""

    @functools.cached_property
    def model(self) -> Any:
        if not inspect.isclass(self.given):
            return self.given
        with user_code(f"Building the policy {self.given.__name__}"):
            return self.given(**self.keywords)

    def function(self, states: Any) -> Any:
        rows = states.reshape(len(states), -1) if isinstance(states, np.ndarray) else states
        return self.model.predict_proba(rows, **(self.keywords if self.model is self.given else {}))

    def listed(self, column: str) -> list[str]:
        return list(map(label_text, getattr(self.model, "classes_", ()))) if column == "action" else []

    def read(self, reader: Reader, answers: np.ndarray, count: int) -> np.ndarray:
        classes = np.asarray(getattr(self.model, "classes_", reader.names))
        if answers.shape != (count, len(classes)):
            return super().read(reader, answers, count)
        return np.asarray(_distributions(reader, answers) @ _one_hot(reader, classes))


@kernel
def _normalise(chances: np.ndarray) -> int:
    """Make each row sum to 1. Returns the first that is no distribution, or -1."""
    for row in range(len(chances)):
        total = 0.0
        for action in range(chances.shape[1]):
            total += chances[row, action] if chances[row, action] >= 0 else np.inf
        if not abs(total - 1) <= TOLERANCE:
            return row
        for action in range(chances.shape[1]):
            chances[row, action] *= (chances[row, action] >= MIN_PROBABILITY) / total
    return -1


def _distributions(reader: Reader, answers: np.ndarray) -> np.ndarray:
    chances = np.array(answers, float, order="C")
    if (row := _normalise(chances)) >= 0:
        raise reader.wrong(f"gave {answers[row]}")
    return chances


def _one_hot(reader: Reader, actions: np.ndarray) -> np.ndarray:
    distinct, places = np.unique(actions.astype(str) if actions.dtype == object else actions, return_inverse=True)
    numbers = np.array([reader.number(action) for action in distinct])
    chances = np.zeros((len(actions), len(reader.names)))
    chances[np.arange(len(actions)), numbers[places]] = 1
    return chances
