"""Shows that a policy's answer follows from the state alone, by asking again in other orders.

Only answers are compared, so a policy may count its calls, keep a log or fill a cache.
"""

import functools
import itertools
import random
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from mcdist.core.copying import separate_copy
from mcdist.core.generators import Generators, borrowed, global_generators, seed_each, watching
from mcdist.core.observations import Observation
from mcdist.errors import McdistError
from mcdist.policies.base import Answer, Rng, UserFunction

COPIES, COPIES_STATES = 8, 32  # at most: unused copies that are asked, and the states that each is asked about
LOADING_SECONDS = 0.1  # a first call that takes longer may load a model, which each copy would do again
LONGEST_STAY = 64  # calls in a row about one state
FEWEST_STATES = 3  # that even a slow policy is asked about again
_FAILED = "an error"  # stands for the answer of a call that raised one
Ask = Callable[[Observation], Answer]


class NoTable(McdistError):
    """The policy has no table of probabilities, but an env that is stepped can play it."""


class DrawsGlobally(NoTable):
    """The policy's answers follow from the state and from generators that can be seeded."""

    policy: "Audited"

    def __reduce__(self) -> tuple[object, ...]:
        return McdistError, self.args  # from an actor, only the message is of use


class Disagreement(NamedTuple):
    """Two answers for one state."""

    state: str
    answer: Answer
    other: Answer

    def __str__(self) -> str:
        answer, other = str(self.answer)[:80], str(self.other)[:80]
        return f"For state {self.state[:80]} the policy gave {answer} and then {other}."


_RULE = "It must give the same answer for the same state"
_PROBABILITIES = "return the probabilities of the actions, and mcdist will draw from them"


def unsteady(disagreement: Disagreement) -> McdistError:
    return McdistError(
        f"{disagreement} {_RULE}. If it draws, {_PROBABILITIES}, or take an argument rng. If it remembers, give an "
        "object with __call__ and a reset(), which is called with no arguments before each episode of a Gymnasium env."
    )


class Audited(Protocol):
    """What an audit needs of a policy."""

    draws_globally: bool

    @property
    def function(self) -> UserFunction: ...

    @property
    def reset(self) -> Callable[[], object] | None: ...

    @property
    def takes_rng(self) -> bool: ...

    def generators(self) -> Generators: ...

    def answer(self, state: Observation, rng: Rng = None, function: UserFunction | None = None) -> Answer: ...

    def disagreement(self, state: Observation, answer: Answer, other: Answer) -> Disagreement | None: ...


class Effort(NamedTuple):
    """The limits of an audit. It asks about every state again, and then more often until either is reached."""

    calls: int
    seconds: float


class Audit:
    """Asks a policy again. Make it before the first answer, as a policy may keep for ever what it sees first."""

    def __init__(self, policy: Audited) -> None:
        self.policy = policy
        self.shuffler = random.Random(0)
        self.held = policy.generators()
        self.unused = None if policy.reset else separate_copy(policy.function)

    def steady_answers(
        self, states: Sequence[Observation], effort: Effort, quick: Callable[[list[Answer]], Ask]
    ) -> list[Answer]:
        """The answer for each state, for a table. From those answers, `quick` gives a way to ask again."""
        with watching(self._generators().items()) as moved:
            answers = [self._timed(self._afresh, states[0]), *map(self._afresh, states[1:])]
            found = self._changed(quick(answers), states, answers, effort)
        self._judge(found, bool(moved), states, effort)
        self.compare_copies(states, effort.seconds / 16)
        return answers

    def examine(self, states: Sequence[Observation], effort: Effort) -> None:
        """Audit the policy while episodes are played. A slow one is asked about only the first of these states."""
        may_draw = self.policy.takes_rng or self.policy.draws_globally
        with watching(self._generators().items()) as moved:
            ask = self._with_fixed_seeds() if may_draw else self.policy.answer
            found = self._differs_within(ask, states, effort)
        self._judge(found, bool(moved) and not may_draw, states, effort)

    def _timed(self, ask: Ask, state: Observation) -> Answer:
        began = time.perf_counter()
        answer = ask(state)
        if time.perf_counter() - began > LOADING_SECONDS:
            self.unused = None
        return answer

    def _generators(self) -> Generators:
        return {**global_generators(), **self.held}

    def _afresh(self, state: Observation) -> Answer:
        if self.policy.reset:
            self.policy.reset()
        return self.policy.answer(state)

    def _judge(self, found: Disagreement | None, drew: bool, states: Sequence[Observation], effort: Effort) -> None:
        """Raise the error that explains a disagreement, if one was found."""
        if found is None:
            return
        with borrowed(self._generators().values()):
            if drew and not self._differs_within(self._with_fixed_seeds(), states, effort):
                error = DrawsGlobally(
                    f"{found} It draws from a global generator, so it has no probabilities to tabulate, weight by or "
                    f"save, and runs only on-policy in a Gymnasium env. {_RULE} here: {_PROBABILITIES}."
                )
                error.policy = self.policy
                raise error
        if self.policy.reset:
            raise McdistError(
                f"{found} {_RULE} here, where it becomes a table, which has no memory. One that remembers until its "
                "reset() needs a Gymnasium env, or episodes that were saved with their observations, and neither "
                "doubly_robust nor model_based."
            )
        raise unsteady(found)

    def _with_fixed_seeds(self, function: UserFunction | None = None) -> Ask:
        generators = self._generators()

        def ask(state: Observation) -> Answer:
            seed_each(generators, 0)
            return self.policy.answer(state, np.random.default_rng(0) if self.policy.takes_rng else None, function)

        return ask

    def _differs_within(self, ask: Ask, states: Sequence[Observation], effort: Effort) -> Disagreement | None:
        deadline = time.perf_counter() + effort.seconds / 2
        answers: list[Answer] = []
        for state in states:
            answers.append(self._timed(functools.partial(_attempt, ask), state))
            if len(answers) >= FEWEST_STATES and time.perf_counter() > deadline:
                break
        return self._changed(ask, states, answers, effort)

    def _changed(
        self, ask: Ask, states: Sequence[Observation], answers: list[Answer], effort: Effort
    ) -> Disagreement | None:
        deadline = time.perf_counter() + effort.seconds
        calls = 0
        for index, stay in self._visits(len(answers), effort.calls):
            if calls >= len(answers) and (calls >= effort.calls or time.perf_counter() > deadline):
                break
            calls += stay
            for _ in range(stay):
                again = _attempt(ask, states[index])
                if again is answers[index]:
                    continue
                if found := self._disagreement(states[index], answers[index], again):
                    return found
        return None

    def _visits(self, count: int, calls: int) -> Iterator[tuple[int, int]]:
        """States, and how often in a row to ask about each: a policy may notice that it is stuck, or count steps.

        So its episodes grow longer too. The first pass asks once about each state, from the last.
        """
        order = list(reversed(range(count)))
        for turn in range(calls):
            if self.policy.reset and turn.bit_count() <= 1:  # in turns 0, 1, 2, 4, ...
                self.policy.reset()
            stay = min(turn + 1, LONGEST_STAY) if turn % 2 else 1
            yield from zip(order, itertools.repeat(stay))
            self.shuffler.shuffle(order)

    def _disagreement(self, state: Observation, answer: Answer, other: Answer) -> Disagreement | None:
        if answer is _FAILED or other is _FAILED:
            return None if answer is other else Disagreement(str(state), answer, other)
        return self.policy.disagreement(state, answer, other)

    def compare_copies(self, states: Sequence[Observation], seconds: float) -> None:
        """Check that copies of the policy from before its first call agree, whichever state each meets first."""
        if self.unused is None:
            return
        order = self.shuffler.sample(range(len(states)), min(len(states), COPIES_STATES))
        deadline = time.perf_counter() + seconds
        answers: dict[int, Answer] = {}
        with borrowed(self._generators().values()):
            for first in range(min(len(order), COPIES)):
                ask = self._with_fixed_seeds(separate_copy(self.unused))
                for index in order[first:] + order[:first]:
                    answer = _attempt(ask, states[index])
                    if found := self._disagreement(states[index], answers.setdefault(index, answer), answer):
                        raise unsteady(found)
                    if time.perf_counter() > deadline + 10 * seconds:
                        return
                if first and time.perf_counter() > deadline:
                    return


def _attempt(ask: Ask, state: Observation) -> Answer:
    """The answer, or `_FAILED`. A sound policy may fail on an earlier state, if it also reads the env."""
    try:
        return ask(state)
    except Exception:
        return _FAILED


class AuditSchedule:
    """Keeps some of the states that a policy is asked about, and says when to examine it: at calls 1, 2, 4, 8, ..."""

    def __init__(self, size: int, keep: Callable[[Observation], Observation]) -> None:
        self.size, self.keep = size, keep
        self.calls = itertools.count(1)
        self.firsts: list[Observation] = []  # of episodes, where a cue is often shown
        self.others: list[Observation] = []
        self.starts_episode = False
        self.shuffler = random.Random(0)

    def meet(self, state: Observation) -> int:
        """The number of this call if it is time, and else 0."""
        if self.starts_episode:
            self.starts_episode = False
            if len(self.firsts) < self.size:
                self.firsts.append(self.keep(state))
        elif len(self.others) < self.size:
            self.others.append(self.keep(state))
        call = next(self.calls)
        is_power_of_two = call.bit_count() == 1
        return call if is_power_of_two else 0

    def draw(self) -> list[Observation]:
        """First states and others by turns. Half of each then make room for later ones."""
        for kept in (self.firsts, self.others):
            self.shuffler.shuffle(kept)
        pairs = itertools.zip_longest(self.firsts, self.others)
        states = [state for pair in pairs for state in pair if state is not None]
        del self.firsts[self.size // 2 :], self.others[self.size // 2 :]
        return states
