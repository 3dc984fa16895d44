"""A policy that is asked about many states at once, such as a neural network."""

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from mcdist.core.episodes import MIN_PROBABILITY
from mcdist.core.labels import Labels, label_text
from mcdist.core.model import Space
from mcdist.core.observations import join, take, unstack
from mcdist.errors import McdistError, listing
from mcdist.io.locations import Location
from mcdist.io.usercode import load_object, names_function, user_code
from mcdist.kernels.jit import kernel
from mcdist.policies.base import Chooser, Context, Policy, action_numbers
from mcdist.policies.function import FunctionPolicy, unsteady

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
            answers = self.function(
                join(lambda parts: parts[0].copy(), [states]), **({"rng": rng} if self.draws else {})
            )
            return np.asarray(answers).copy()

    def asker(self) -> Callable[[Any, Any], np.ndarray]:
        """`answers`, which now and then asks twice, so that a function that draws without `rng` is refused."""
        calls = itertools.count(1)

        def ask(states: Any, rng: Any = None) -> np.ndarray:
            answers, call = self.answers(states, rng), next(calls)
            if call & (call - 1) == 0:  # at calls 1, 2, 4, 8, ...
                self._refuse_unsteady(states, answers)
            return answers

        return ask

    def _refuse_unsteady(self, states: Any, answers: np.ndarray) -> None:
        again = answers if self.draws else self.answers(states)
        if again.shape != answers.shape or not answers.ndim:
            return  # refused when it is read
        same = np.isclose(again, answers, equal_nan=True) if answers.dtype.kind == "f" else again == answers
        for row in np.argwhere(~same)[:1, 0]:
            raise unsteady(label_text(unstack(states)[row]), answers[row], again[row])

    def reader(self, actions: Labels, by_index: bool = True) -> "Reader":
        return Reader(actions, by_index)

    def make_table(self, space: Space) -> np.ndarray:
        self._refuse_drawing()
        playable = np.flatnonzero(space.available.any(axis=1))
        states = join(np.array, [space.states.value(index) for index in playable])
        table, read = np.zeros(space.shape), self.reader(space.actions, space.closed)
        for rows in np.split(np.arange(len(playable)), range(TABULATED, len(playable), TABULATED)):
            answers = self.answers(some := take(states, rows))
            for _ in range(max(min(TABULATED // len(rows), 32), 1)):
                self._refuse_unsteady(some, answers)
            table[playable[rows]] = read(answers, len(rows))
        return space.playable_policy(table, "The policy")

    def chooser(self, actions: Labels) -> Chooser:
        self._refuse_drawing()
        ask, read = self.asker(), self.reader(actions)
        return lambda label, observation: read(ask(join(np.array, [observation]), None), 1)[0].tolist()

    def _draw(self, state: Any, rng: Any) -> Any:
        raise McdistError("A Simulator plays one state at a time. Give it f(state, rng), without batched.")

    _ask = _draw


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

    def reader(self, actions: Labels, by_index: bool = True) -> "Reader":
        return Reader(actions, by_index, getattr(self.model, "classes_", None))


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


class Reader:
    """Turns n actions, or n rows of probabilities, into the latter. `columns` names the action of each column."""

    def __init__(self, actions: Labels, by_index: bool, columns: Any = None) -> None:
        self.labels, self.numbers = actions.keys.to_pylist(), action_numbers(actions, by_index)
        self.columns = None if columns is None else self._one_hot(np.asarray(columns))

    def _wrong(self, what: str) -> McdistError:
        return McdistError(
            f"The policy gave {what[:200]}. For each state it should give {len(self.labels)} probabilities that sum "
            f"to 1, or one of the actions: {listing(self.labels)}."
        )

    def _one_hot(self, actions: np.ndarray) -> np.ndarray:
        if actions.dtype == bool and "true" not in self.numbers:
            actions = actions.astype(int)
        distinct, places = np.unique(actions.astype(str) if actions.dtype == object else actions, return_inverse=True)
        try:
            numbers = np.array([self.numbers[label_text(action)] for action in distinct])
        except KeyError as error:
            raise self._wrong(f"the action {error.args[0]}") from None
        chances = np.zeros((len(actions), len(self.labels)))
        chances[np.arange(len(actions)), numbers[places]] = 1
        return chances

    def __call__(self, answers: np.ndarray, states: int) -> np.ndarray:
        width = len(self.labels if self.columns is None else self.columns)
        if answers.shape == (states, width) and answers.dtype.kind in "biuf":
            chances = np.array(answers, float, order="C")
            if (row := _normalise(chances)) >= 0:
                raise self._wrong(str(answers[row]))
            return chances if self.columns is None else chances @ self.columns
        if answers.shape in ((states,), (states, 1)):
            return self._one_hot(answers.reshape(states))
        raise self._wrong(f"the shape {answers.shape} for {states} states")
