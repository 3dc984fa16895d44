"""A policy that is asked about many states at once, such as a neural network."""

import functools
import inspect
from typing import Any

import numpy as np

from mcdist.core.episodes import MIN_PROBABILITY
from mcdist.core.generators import watching
from mcdist.core.labels import Labels, label_text
from mcdist.core.observations import Observation, Observations, join, unstack
from mcdist.errors import McdistError
from mcdist.io.usercode import user_code
from mcdist.kernels.jit import kernel
from mcdist.policies.audit import Disagreement, Effort
from mcdist.policies.base import Answer, Asker, Context, Rng, Seen, StateFunction, UserFunction
from mcdist.policies.function import REPEAT_CALLS, REPEAT_SECONDS, FunctionPolicy, loaded
from mcdist.policies.reader import Reader

SUM_TOLERANCE = 1e-4  # for the sum of probabilities, which a network computes in single precision
TABULATED = 1 << 14  # states in one call
KEPT_ROWS, MIXED_ROWS = 64, 4  # of a batch, to ask about again; and so many of those must differ in other company


def batched(function: UserFunction) -> UserFunction:
    """Mark a policy as one that takes many states at once, as a neural network does.

    It is called as `f(states)` or `f(states, rng)`, where `states` has a row for each of n states. It returns n
    actions, or an array of probabilities with the shape [n, actions]. If you mark a class, each worker builds it once,
    with `target_kwargs`.

    >>> lean = mcdist.batched(lambda states: states[:, 2] + states[:, 3] > 0)
    >>> mcdist.evaluate(mcdist.envs.gym("CartPole-v1"), target=lean, episodes=100).value > 400
    True
    """
    if not callable(function):
        raise McdistError(f"batched takes a function or a class, not {type(function).__name__}.")

    def marked(*args: object, **kwargs: object) -> Answer:
        return function(*args, **kwargs)

    marked.__name__ = type(function).__name__
    vars(marked).update(is_batched=True, marker=marked)
    return functools.update_wrapper(marked, function, updated=())


def unmarked(given: Any) -> Any:
    """What `batched` was given, unless its mark has since been bound to an object, or decorated again."""
    return vars(given)["__wrapped__"] if inspect.isfunction(given) and vars(given).get("marker") is given else given


def as_batch(states: Observations) -> Observations:
    """The states as a policy gets them. Tuples of numbers become [n, parts], as a table's or a log's states are."""
    is_flat = isinstance(states, tuple) and all(getattr(part, "ndim", None) == 1 for part in states)
    return np.column_stack(states) if is_flat else states


def _rows(states: Observations, rows: slice) -> Observations:
    """A copy of some rows of arrays, or of a data frame."""
    return join(lambda parts: parts[0][rows].copy(), [states])


def _label(states: Observations, row: int | np.integer) -> str:
    rows = unstack(join(lambda parts: np.asarray(parts[0][row : row + 1]), [states]))
    return label_text(rows[0]) if rows else f"number {row}"


def _are_alike(again: np.ndarray, answers: np.ndarray, rtol: float = 1e-5, atol: float = 1e-8) -> np.ndarray:
    """Whether each entry is the same again. Floats may differ by their rounding."""
    if answers.dtype.kind == "f":
        return np.isclose(again, answers, rtol, atol, equal_nan=True)
    return np.asarray(again == answers)


class BatchedPolicy(FunctionPolicy):
    """The user's function of a batch of states. To an audit, a batch is one state."""

    sampled = 4
    _large_batches = 0  # so far

    @classmethod
    def recognise(cls, given: object, context: Context) -> "BatchedPolicy | None":
        given = loaded(given)
        if getattr(given, "is_batched", None) is not True:
            return None
        return cls(unmarked(given), context.keywords)

    def answers(self, states: Observations, rng: Rng = None, function: UserFunction | None = None) -> np.ndarray:
        """A copy of its answers for a copy of the states, as either side may reuse its arrays."""
        function = self.function if function is None else function
        own = _rows(as_batch(states), slice(None))
        with user_code("The policy"):
            answers = function(own, rng=rng) if self.takes_rng else function(own)
            if isinstance(answers, tuple) and answers[-1] is None:
                raise TypeError("It must return the actions alone, as in model.predict(states)[0].")
            return np.asarray(answers).copy()

    def answer(self, state: Observation, rng: Rng = None, function: UserFunction | None = None) -> Answer:
        return self.answers(state, rng, function)

    def disagreement(self, state: Observation, answer: Answer, other: Answer) -> Disagreement | None:
        if other.shape != answer.shape or not answer.ndim:
            return None  # refused when it is read
        same = _are_alike(other, answer)
        if same.all():
            return None
        row = np.argwhere(~same)[0, 0]
        return Disagreement(_label(state, row), answer[row], other[row])

    def steady_answers(self, states: Observations, repeats: int = 1) -> np.ndarray:
        """Its answers, once asking again has shown that it neither draws in secret nor remembers."""
        first = self._kept(states)
        batches = [states, first, _rows(first, slice(None, None, -1))]
        effort = Effort(REPEAT_CALLS if self.remembers else repeats * len(batches), REPEAT_SECONDS)
        answers: np.ndarray = self._audit.steady_answers(batches, effort, lambda _: self.answers)[0]
        self._refuse_mixed_rows(first)
        return answers

    def _kept(self, state: Observation) -> Observation:
        return _rows(state, slice(KEPT_ROWS))

    def _examine(self, states: list[Observation], call: int) -> None:
        self._audit.examine(states, Effort(len(states), REPEAT_SECONDS / 16))
        if call.bit_length() % 2:
            self._audit.compare_copies([self._kept(batch) for batch in states], REPEAT_SECONDS / 64)

    def answers_to(self, seen: Seen) -> np.ndarray:
        answers: np.ndarray = self.audited_answer(seen.observations, seen.rng)
        if seen.count >= KEPT_ROWS // 4:
            self._large_batches += 1
            if self._large_batches in (1, 4) and not self.draws:
                self._refuse_mixed_rows(self._kept(seen.observations))
        return answers

    def _refuse_mixed_rows(self, states: Observations) -> None:
        """Refuse a policy whose answer for a state depends on the other rows.

        A network's arithmetic may vary with the batch, so only clear differences in several states count.
        """
        if self.remembers:
            return
        try:
            with watching() as moved:
                together = self.answers(states)
                pairs = [self.answers(_rows(states, slice(row, row + 2))) for row in range(0, len(together), 2)]
            apart = np.concatenate(pairs).reshape(together.shape)
        except (ValueError, TypeError):  # it takes only whole batches, or its answer is refused when it is read
            return
        same = _are_alike(apart, together, rtol=0.02, atol=0.02)
        rows = np.flatnonzero(~same.reshape(len(same), -1).all(axis=1))
        if len({_label(states, row) for row in rows}) >= MIXED_ROWS and not moved:
            self._audit.examine([states], Effort(32, REPEAT_SECONDS))  # it may rather draw, or remember
            raise McdistError(
                f"{Disagreement(_label(states, rows[0]), together[rows[0]], apart[rows[0]])} Its answer for a state "
                "depends on the other states in the batch, as under batch normalisation without model.eval(). If it "
                "keeps a memory by row, give it a reset()."
            )

    def read(self, reader: Reader, answers: np.ndarray, count: int) -> np.ndarray:
        """Probabilities by [state, action], from the answers for so many states."""
        if answers.shape == (count, len(reader.names)) and answers.dtype.kind in "biuf":
            return distributions(reader, answers)
        if answers.shape in ((count,), (count, 1)):
            return one_hot(reader, answers.reshape(count))
        if reader.has_tuples and answers.ndim > 1 and len(answers) == count:
            return one_hot(reader, answers)
        raise reader.wrong(f"gave the shape {answers.shape} for {count} states")

    def chances_at(self, reader: Reader, seen: Seen) -> np.ndarray:
        return self.read(reader, self.answers_to(seen), seen.count)

    def _tabulated(self, states: list[Observation], reader: Reader) -> np.ndarray:
        tables = []
        for first in range(0, len(states), TABULATED):
            some = states[first : first + TABULATED]
            answers = self.steady_answers(join(np.array, some), repeats=min(TABULATED // len(some), 32))
            tables.append(self.read(reader, answers, len(some)))
        return np.concatenate(tables)

    def asker(self, actions: Labels) -> Asker:
        return _BatchAsker(self, Reader(actions))

    def explain_change(self, state: Observation) -> None:
        super().explain_change(join(np.array, [state]))

    def as_function(self, actions: Labels, uniform: StateFunction) -> StateFunction:
        raise McdistError("A Simulator plays one state at a time. Give it f(state, rng), without batched.")


class _BatchAsker(Asker):
    def __init__(self, policy: BatchedPolicy, reader: Reader) -> None:
        self.policy, self.reader = policy, reader

    def batch(self, seen: Seen) -> np.ndarray:
        return self.policy.chances_at(self.reader, seen)

    def single(self, label: str, observation: Observation, rng: Rng) -> list[float]:
        (chances,) = self.batch(Seen(join(np.array, [observation]), 1, None, rng=rng)).tolist()
        return list(chances)


@kernel
def _normalise(chances: np.ndarray) -> int:
    """Make each row sum to 1. Returns the first that is no distribution, or -1."""
    for row in range(len(chances)):
        total = 0.0
        for action in range(chances.shape[1]):
            total += chances[row, action] if chances[row, action] >= 0 else np.inf
        if not abs(total - 1) <= SUM_TOLERANCE:
            return row
        for action in range(chances.shape[1]):
            chances[row, action] *= (chances[row, action] >= MIN_PROBABILITY) / total
    return -1


def distributions(reader: Reader, answers: np.ndarray) -> np.ndarray:
    """Rows of probabilities that sum to 1, from rows that nearly do."""
    chances = np.array(answers, float, order="C")
    row = _normalise(chances)
    if row >= 0:
        raise reader.wrong(f"gave {answers[row]}")
    return chances


def one_hot(reader: Reader, actions: np.ndarray) -> np.ndarray:
    """Probabilities of 1 for these actions. One that has several parts is a row."""
    if actions.dtype == object:
        actions = actions.astype(str)
    distinct, places = np.unique(actions, axis=0 if actions.ndim > 1 else None, return_inverse=True)
    numbers = np.array([reader.number(action) for action in distinct])
    chances = np.zeros((len(actions), len(reader.names)))
    chances[np.arange(len(actions)), numbers[places.ravel()]] = 1
    return chances
