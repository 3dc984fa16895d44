"""A policy given as the user's own function of the state."""

import contextlib
import copy
import functools
import inspect
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mcdist.core.episodes import MIN_PROBABILITY
from mcdist.core.generators import Generators, borrowed, by_name, held_generators
from mcdist.core.labels import Labels, label_text
from mcdist.core.model import Space
from mcdist.core.observations import unstack
from mcdist.errors import McdistError
from mcdist.io.locations import Location
from mcdist.io.usercode import load_function, names_function, user_code
from mcdist.policies.audit import Ask, Audit, Difference, Effort, NoTable, Sampler
from mcdist.policies.base import Asker, Chooser, Context, Policy, Seen, Sees, StateFunction
from mcdist.policies.memory import has_reset, only_keeps_books
from mcdist.policies.reader import BrokenRule, Reader

# A function is asked about every state twice, and then again until either is reached. That shows one that draws.
REPEAT_CALLS, REPEAT_SECONDS = 20_000, 0.1
_FIXED = frozenset([bool, int, float, str, *np.sctypeDict.values()]) - {np.void}


class FunctionPolicy(Policy):
    """`given` is a function, or a class whose objects are. Either takes `keywords`."""

    sees, runs_user_code = Sees.OBSERVATION, True
    draws_globally = False  # until its answers show that it does
    gives_arrays = False  # as its actions, which have no probabilities
    sampled = 32  # states of each kind, to ask about again

    def __init__(self, given: Callable[..., Any], keywords: Mapping[str, Any]) -> None:
        self.given, self.keywords = given, keywords

    @classmethod
    def recognise(cls, given: Any, context: Context) -> Policy | None:
        if callable(given) or (names_function(given) and not Location.of(given).is_file()):
            return cls(load_function(given), context.keywords)
        return None

    def __getstate__(self) -> dict[str, Any]:
        """Each worker builds its own object."""
        return {"given": self.given, "keywords": self.keywords, "draws_globally": self.draws_globally}

    @functools.cached_property
    def model(self) -> Any:
        """The user's own function or object."""
        if not inspect.isclass(self.given):
            return self.given
        with user_code(f"Building the policy {self.given.__name__}"), borrowed():
            return self.given(**self.keywords)

    @functools.cached_property
    def function(self) -> Any:
        takes_keywords = self.keywords and not inspect.isclass(self.given)
        return functools.partial(self.model, **self.keywords) if takes_keywords else self.model

    @functools.cached_property
    def takes_rng(self) -> bool:
        function = self.function
        with contextlib.suppress(ValueError):  # a built-in function may have no signature
            return "rng" in inspect.signature(function).parameters
        return False

    @property
    def draws(self) -> bool:  # type: ignore[override]
        return self.takes_rng or self.draws_globally

    @functools.cached_property
    def reset(self) -> Callable[[], Any] | None:
        return user_code("The policy's reset()")(self.model.reset) if has_reset(self.model) else None

    @functools.cached_property
    def remembers(self) -> bool:  # type: ignore[override]
        return self.reset is not None

    def once_among(self, remembering: list["FunctionPolicy"]) -> "FunctionPolicy":
        """An object has one memory, so in several roles it must be one policy, which is asked once a step."""
        if not self.remembers:
            return self
        for other in remembering:
            if other.model is self.model:
                if other.keywords != self.keywords:
                    raise McdistError("One object with reset() is given with two sets of keywords. Give its class.")
                return other
        remembering.append(self)
        return self

    @functools.cached_property
    def _audit(self) -> Audit:
        return Audit(self)

    @functools.cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self.sampled, self._kept)

    def _kept(self, state: Any) -> Any:
        return _copied(state)

    def start_episode(self) -> None:
        if self.reset:
            self.reset()
        else:
            self._sampler.starts_episode = True

    def generators(self) -> Generators:
        """Any other policy is expected to give probabilities, and is refused if it draws from one."""
        held = held_generators(self.model) if self.remembers or self.takes_rng or self.gives_arrays else {}
        return {f"the policy's {name}": generator for name, generator in by_name(held).items()}

    def _call(self, state: Any, rng: Any) -> Any:
        return self.function(state, rng=rng) if self.takes_rng else self.function(state)

    def as_function(self, actions: Labels, evenly: StateFunction) -> StateFunction:
        if self.reset:
            self.reset()
            if not only_keeps_books(self.model):
                raise McdistError(
                    "The policy may remember until its reset(), and a Simulator plays many episodes at once. Put "
                    "what it remembers in the simulator's state, or play it in a Gymnasium env. If it remembers "
                    "nothing, give its method, as in target=policy.__call__."
                )
        return self._call

    def make_table(self, space: Space) -> np.ndarray:
        if self.draws:
            raise NoTable(
                "A policy that takes rng draws its own action, so it runs only on-policy, in a Simulator "
                "or a Gymnasium env. Return the probabilities of the actions instead."
            )
        table, playable = np.zeros(space.shape), np.flatnonzero(space.available.any(axis=1))
        states = [space.states.value(index) for index in playable]
        table[playable] = self._tabulated(states, Reader(space.actions, space.closed))
        return space.playable_policy(table, "The policy")

    def _tabulated(self, states: list[Any], reader: Reader) -> Any:
        def quickest(answers: list[Any]) -> Ask:
            return self.function if all(map(_is_fixed, [*states, *answers])) else self.answer

        answers = self._audit.steady_answers(states, Effort(REPEAT_CALLS, REPEAT_SECONDS), quickest)
        return [_chances(reader, *pair) for pair in zip(states, answers, strict=True)]

    def audited_answer(self, state: Any, rng: Any) -> Any:
        """At a step of an episode. A policy that remembers is asked just once, and any other now and then again."""
        if not self.remembers and (call := self._sampler.meet(state)):
            self._examine([state, *self._sampler.draw()], call)
        return self.answer(state, rng)

    def _examine(self, states: list[Any], call: int) -> None:
        self._audit.examine(states, Effort(REPEAT_CALLS // 16, REPEAT_SECONDS / 16))
        if call.bit_length() % 2:
            self._audit.compare_copies(states, REPEAT_SECONDS / 16)

    def explain_change(self, state: Any) -> None:
        self._audit.examine([state], Effort(REPEAT_CALLS, REPEAT_SECONDS))

    def chooser(self, actions: Labels) -> Chooser:
        reader = Reader(actions)
        return lambda label, observation, rng: _chances(reader, observation, self.audited_answer(observation, rng))

    def _by_row(self, ask: Callable[[Any, Any], Any]) -> Asker:
        def ask_each(seen: Seen) -> np.ndarray:
            rngs = seen.rngs() if self.takes_rng else itertools.repeat(None)
            return np.array(list(map(ask, unstack(seen.observations), rngs)))

        return ask_each

    def asker(self, actions: Labels) -> Asker:
        return self._by_row(functools.partial(self.chooser(actions), ""))

    def actor(self, actions: Labels, evenly: StateFunction) -> Asker:
        self.gives_arrays = True
        return self._by_row(self.audited_answer)

    def answer(self, state: Any, rng: Any = None, function: Any = None) -> Any:
        """The function gets a copy of the state, and its answer is copied, as either side may reuse its arrays."""
        function = self.function if function is None else function
        try:
            answer = function(_copied(state), rng=rng) if self.takes_rng else function(_copied(state))
        except Exception:
            with user_code("The policy"):  # entered only now, as this runs at every step
                raise
        return answer.tolist() if hasattr(answer, "tolist") else _copied(answer)

    def difference(self, state: Any, answer: Any, other: Any) -> Difference | None:
        return Difference(label_text(state), answer, other) if _differs(answer, other) else None


def _differs(answer: Any, again: Any) -> bool:
    again = again.tolist() if hasattr(again, "tolist") else again
    with contextlib.suppress(ValueError):  # as for a list of arrays
        if again == answer:
            return False
    return repr(again) != repr(answer)  # NaN differs from itself, and is refused later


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
