"""A policy given as the user's own function of the state."""

import contextlib
import copy
import functools
import inspect
import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mcdist.core.episodes import MIN_PROBABILITY
from mcdist.core.labels import Labels, label_text
from mcdist.core.model import Space
from mcdist.core.observations import unstack
from mcdist.errors import McdistError
from mcdist.io.locations import Location
from mcdist.io.usercode import load_function, names_function, user_code
from mcdist.policies.base import Asker, Chooser, Context, Policy, Seen, Sees, StateFunction
from mcdist.policies.reader import BrokenRule, Reader

# A function is asked about every state twice, and then again until either is reached. That shows up one that draws.
REPEAT_CALLS, REPEAT_SECONDS = 20_000, 0.1
_FIXED = frozenset([bool, int, float, str, *np.sctypeDict.values()]) - {np.void}


class FunctionPolicy(Policy):
    """`given` is a function, or a class whose objects are. Either takes `keywords`."""

    sees, runs_user_code = Sees.OBSERVATION, True

    def __init__(self, given: Callable[..., Any], keywords: Mapping[str, Any]) -> None:
        self.given, self.keywords = given, keywords

    @classmethod
    def recognise(cls, given: Any, context: Context) -> Policy | None:
        if callable(given) or (names_function(given) and not Location.of(given).is_file()):
            return cls(load_function(given), context.keywords)
        return None

    def __getstate__(self) -> dict[str, Any]:
        return {"given": self.given, "keywords": self.keywords}  # each worker builds its own object

    @functools.cached_property
    def function(self) -> Any:
        if inspect.isclass(self.given):
            with user_code(f"Building the policy {self.given.__name__}"):
                return self.given(**self.keywords)
        return functools.partial(self.given, **self.keywords) if self.keywords else self.given

    @functools.cached_property
    def draws(self) -> bool:  # type: ignore[override]
        function = self.function
        with contextlib.suppress(ValueError):  # a built-in function may have no signature
            return "rng" in inspect.signature(function).parameters
        return False

    def _call(self, state: Any, rng: Any) -> Any:
        return self.function(state, rng=rng) if self.draws else self.function(state)

    def as_function(self, actions: Labels, evenly: StateFunction) -> StateFunction:
        return self._call

    def make_table(self, space: Space) -> np.ndarray:
        if self.draws:
            raise McdistError(
                "A policy that takes rng draws its own action, so it runs only on-policy, in a Simulator "
                "or a Gymnasium env. Return the probabilities of the actions instead."
            )
        table, playable = np.zeros(space.shape), np.flatnonzero(space.available.any(axis=1))
        states = [space.states.value(index) for index in playable]
        table[playable] = self._tabulated(states, Reader(space.actions, space.closed))
        return space.playable_policy(table, "The policy")

    def _tabulated(self, states: list[Any], reader: Reader) -> Any:
        return [_chances(reader, *pair) for pair in zip(states, self._steady_answers(states), strict=True)]

    def chooser(self, actions: Labels) -> Chooser:
        reader, calls = Reader(actions), itertools.count(1)

        def choose(label: str, observation: Any, rng: Any) -> list[float]:
            call = next(calls)
            if call & (call - 1) == 0 and not self.draws:  # at calls 1, 2, 4, 8, ...
                self._steady_answers([observation], effort=1 / 16)
            return _chances(reader, observation, self._answer(observation, rng))

        return choose

    def asker(self, actions: Labels) -> Asker:
        choose = self.chooser(actions)

        def ask(seen: Seen) -> np.ndarray:
            rngs = seen.rngs() if self.draws else itertools.repeat(None)
            return np.array(list(map(choose, itertools.repeat(""), unstack(seen.observations), rngs)))

        return ask

    def _answer(self, state: Any, rng: Any = None) -> Any:
        """The function gets a copy of the state, and its answer is copied, as either side may reuse its arrays."""
        try:
            answer = self._call(_copied(state), rng)
        except Exception:
            with user_code("The policy"):  # entered only now, as this runs at every step
                raise
        return answer.tolist() if hasattr(answer, "tolist") else _copied(answer)

    def _steady_answers(self, states: Sequence[Any], effort: float = 1.0) -> list[Any]:
        """The answer for each state, from a function that always gives the same."""
        answers = [self._answer(state) for state in states]
        ask = self.function if all(map(_is_fixed, [*states, *answers])) else self._answer
        deadline = time.perf_counter() + effort * REPEAT_SECONDS
        with user_code("The policy"):
            for _ in range(max(int(effort * REPEAT_CALLS) // len(states), 1)):
                for state, answer in zip(states, answers, strict=True):
                    again = ask(state)
                    if again is not answer and _differs(answer, again):
                        raise unsteady(label_text(state), answer, again)
                if time.perf_counter() > deadline:
                    break
        return answers


def unsteady(state: str, answer: Any, other: Any) -> McdistError:
    return McdistError(
        f"For state {state[:80]} the policy gave {str(answer)[:80]} and then {str(other)[:80]}. It must give the same "
        "answer for the same state: return the probabilities of the actions, and mcdist will draw from them."
    )


def _differs(answer: Any, again: Any) -> bool:
    again = again.tolist() if hasattr(again, "tolist") else again
    return again != answer and repr(again) != repr(answer)  # NaN differs from itself, and is refused later


def _is_fixed(value: Any) -> bool:
    """Whether it is flat and cannot be changed, and so needs no copy."""
    return type(value) in _FIXED or (type(value) is tuple and _FIXED.issuperset(map(type, value)))


def _copied(value: Any) -> Any:
    if _is_fixed(value):
        return value
    if isinstance(value, np.ndarray):
        return value.copy()
    return tuple(map(_copied, value)) if type(value) is tuple else copy.deepcopy(value)


def _chances(reader: Reader, state: Any, answer: Any) -> list[float]:
    """Probabilities that sum to 1, with none so small that a ratio would overflow."""
    try:
        chances = reader.chances(answer)
    except (BrokenRule, TypeError, ValueError):
        raise reader.wrong(f"returned {str(answer)[:100]} for state {label_text(state)[:80]}") from None
    total = sum(chances)
    return [float(chance / total) if chance >= MIN_PROBABILITY else 0.0 for chance in chances]
