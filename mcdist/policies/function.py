"""A policy given as the user's own function of the state."""

import contextlib
import copy
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeGuard

import numpy as np

from mcdist.core.episodes import MIN_PROBABILITY
from mcdist.core.generators import Generators, borrowed, by_name, held_generators
from mcdist.core.labels import Labels, label_text
from mcdist.core.observations import Observation, is_immutable, unstack
from mcdist.core.space import Space
from mcdist.errors import McdistError
from mcdist.io.locations import Location
from mcdist.io.usercode import load_function, load_object, names_function, user_code
from mcdist.policies.audit import Ask, Audit, AuditSchedule, Disagreement, Effort, NoTable
from mcdist.policies.base import (
    Answer,
    Asker,
    Context,
    Policy,
    Rng,
    Seen,
    StateFunction,
    States,
    UserFunction,
    part_of,
    table_of_playable,
)
from mcdist.policies.memory import has_reset, never_reads_its_memory
from mcdist.policies.reader import BrokenRule, Reader

# A function is asked about every state twice, and then again until either is reached. That shows one that draws.
REPEAT_CALLS, REPEAT_SECONDS = 20_000, 0.1


def _names_code(given: object) -> TypeGuard[str]:
    """Whether it is `module:name`, and no file has that name."""
    return isinstance(given, str) and names_function(given) and not Location.of(given).is_file()


def loaded(given: object) -> Any:
    """What `module:name` names. Anything else stays as it is."""
    return load_object(given) if _names_code(given) else given


class FunctionPolicy(Policy):
    """The user's function of the state, or a class whose objects are such functions. Either takes `keywords`."""

    runs_user_code = True
    draws_globally = False  # until its answers show that it does
    gives_arrays = False  # as its actions, which have no probabilities
    takes_masks = False  # and keeps to them itself
    sampled = 32  # states of each kind, to ask about again

    def __init__(self, given: Any, keywords: Mapping[str, object]) -> None:
        self.given, self.keywords = given, keywords

    @classmethod
    def recognise(cls, given: object, context: Context) -> Policy | None:
        if callable(given) or _names_code(given):
            return cls(load_function(given), context.keywords)
        return None

    def __getstate__(self) -> dict[str, object]:
        """What travels, from which each worker builds its own object."""
        return {"given": self.given, "keywords": self.keywords, "draws_globally": self.draws_globally}

    @functools.cached_property
    def model(self) -> Any:
        """The user's own function or object."""
        if not inspect.isclass(self.given):
            return self.given
        with user_code(f"Building the policy {self.given.__name__}"), borrowed():
            return self.given(**self.keywords)

    @functools.cached_property
    def function(self) -> UserFunction:
        takes_keywords = self.keywords and not inspect.isclass(self.given)
        return functools.partial(self.model, **self.keywords) if takes_keywords else self.model

    @functools.cached_property
    def takes_rng(self) -> bool:
        function = self.function
        with contextlib.suppress(ValueError):  # a built-in function may have no signature
            return "rng" in inspect.signature(function).parameters
        return False

    @property
    def draws(self) -> bool:
        """Whether it draws its own actions, and so has no probabilities."""
        return self.takes_rng or self.draws_globally

    @functools.cached_property
    def reset(self) -> Callable[[], object] | None:
        return user_code("The policy's reset()")(self.model.reset) if has_reset(self.model) else None

    @functools.cached_property
    def remembers(self) -> bool:
        """Whether it may use an episode's earlier steps. It is then started for each, and asked once a step."""
        return self.reset is not None

    @functools.cached_property
    def _audit(self) -> Audit:
        return Audit(self)

    @functools.cached_property
    def _schedule(self) -> AuditSchedule:
        return AuditSchedule(self.sampled, self._kept)

    def _kept(self, state: Observation) -> Observation:
        """A copy of a state, to ask about again later."""
        return _copied(state)

    def start_episode(self) -> None:
        """Tell it that an episode begins. A batched policy that remembers starts all its rows at once."""
        if self.reset:
            self.reset()
        else:
            self._schedule.starts_episode = True

    def generators(self) -> Generators:
        """The generators that it holds, and that are to be seeded for each episode.

        A policy that should give probabilities has none, and is refused if it draws from one.
        """
        held = held_generators(self.model) if self.remembers or self.takes_rng or self.gives_arrays else {}
        return {f"the policy's {name}": generator for name, generator in by_name(held).items()}

    def _call(self, state: Observation, rng: Rng) -> Answer:
        return self.function(state, rng=rng) if self.takes_rng else self.function(state)

    def as_function(self, actions: Labels, uniform: StateFunction) -> StateFunction:
        if self.reset:
            self.reset()
            if not never_reads_its_memory(self.model):
                raise McdistError(
                    "The policy may remember until its reset(), and a Simulator plays many episodes at once. Put "
                    "what it remembers in the simulator's state, or play it in a Gymnasium env. If it remembers "
                    "nothing, give its method, as in target=policy.__call__."
                )
        return self._call

    def tabulate(self, space: Space, states: States) -> np.ndarray:
        if self.draws:
            raise NoTable(
                "A policy that takes rng draws its own action, so it runs only on-policy, in a Simulator "
                "or a Gymnasium env. Return the probabilities of the actions instead."
            )
        space = part_of(space, states)
        reader = Reader(space.actions, space.closed)
        return table_of_playable(space, lambda playable: self._tabulated(space.states.values(playable), reader))

    def _tabulated(self, states: list[Observation], reader: Reader) -> list[list[float]] | np.ndarray:
        def quickest(answers: list[Answer]) -> Ask:
            return self.function if all(map(is_immutable, [*states, *answers])) else self.answer

        answers = self._audit.steady_answers(states, Effort(REPEAT_CALLS, REPEAT_SECONDS), quickest)
        return [_chances(reader, *pair) for pair in zip(states, answers, strict=True)]

    def audited_answer(self, state: Observation, rng: Rng) -> Answer:
        """Its answer at a step. A policy that remembers is asked just once, and any other now and then again."""
        if not self.remembers and (call := self._schedule.meet(state)):
            self._examine([state, *self._schedule.draw()], call)
        return self.answer(state, rng)

    def _examine(self, states: list[Observation], call: int) -> None:
        self._audit.examine(states, Effort(REPEAT_CALLS // 16, REPEAT_SECONDS / 16))
        if call.bit_length() % 2:
            self._audit.compare_copies(states, REPEAT_SECONDS / 16)

    def explain_change(self, state: Observation) -> None:
        """Raise an error that says why it has given this state two answers, if asking again shows that."""
        self._audit.examine([state], Effort(REPEAT_CALLS, REPEAT_SECONDS))

    def asker(self, actions: Labels) -> Asker:
        return _FunctionAsker(self, Reader(actions))

    def answers_to(self, seen: Seen) -> np.ndarray:
        """What it returns at a step of several episodes, with a row for each."""
        return np.array([self.audited_answer(observation, rng) for observation, rng in self.each_of(seen)])

    def each_of(self, seen: Seen) -> Iterator[tuple[Observation, Rng]]:
        """Each row's observation, with its own generator if the policy takes one."""
        rngs = seen.rngs() if self.takes_rng else itertools.repeat(None)
        return zip(unstack(seen.observations), rngs, strict=False)

    def answer(self, state: Observation, rng: Rng = None, function: UserFunction | None = None) -> Answer:
        """A copy of its answer for a copy of the state, as either side may reuse its arrays."""
        function = self.function if function is None else function
        try:
            answer = function(_copied(state), rng=rng) if self.takes_rng else function(_copied(state))
        except Exception:
            with user_code("The policy"):  # entered only now, as this runs at every step
                raise
        return answer.tolist() if hasattr(answer, "tolist") else _copied(answer)

    def disagreement(self, state: Observation, answer: Answer, other: Answer) -> Disagreement | None:
        return Disagreement(label_text(state), answer, other) if _differs(answer, other) else None


class _FunctionAsker(Asker):
    def __init__(self, policy: FunctionPolicy, reader: Reader) -> None:
        self.policy, self.reader = policy, reader

    def batch(self, seen: Seen) -> np.ndarray:
        return np.array([self.single("", observation, rng) for observation, rng in self.policy.each_of(seen)])

    def single(self, label: str, observation: Observation, rng: Rng) -> list[float]:
        return _chances(self.reader, observation, self.policy.audited_answer(observation, rng))


def _differs(answer: Answer, again: Answer) -> bool:
    again = again.tolist() if hasattr(again, "tolist") else again
    with contextlib.suppress(ValueError):  # as for a list of arrays
        if again == answer:
            return False
    return repr(again) != repr(answer)  # NaN differs from itself, and is refused later


def _copied(value: Observation) -> Observation:
    if is_immutable(value):
        return value
    if isinstance(value, np.ndarray):
        return value.copy()
    return tuple(map(_copied, value)) if type(value) is tuple else copy.deepcopy(value)


def _chances(reader: Reader, state: Observation, answer: Answer) -> list[float]:
    """Probabilities that sum to 1, with none so small that a ratio would overflow."""
    try:
        chances = reader.chances(answer)
    except (BrokenRule, TypeError, ValueError):
        raise reader.wrong(f"returned {str(answer)[:100]} for state {label_text(state)[:80]}") from None
    total = sum(chances)
    return [float(chance / total) if chance >= MIN_PROBABILITY else 0.0 for chance in chances]
