"""How policies act in a simulator. `choose` is plain Python, and is compiled with the user's `step`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mcdist.core import coverage
from mcdist.core.episodes import MIN_PROBABILITY
from mcdist.core.labels import label_text, label_value
from mcdist.core.model import TOLERANCE
from mcdist.errors import McdistError, listing
from mcdist.problems.pairs import ratio_table
from mcdist.problems.simulator.compiler.values import Live
from mcdist.problems.simulator.draws import Random
from mcdist.problems.simulator.rules import NUMBERS, SEQUENCES, BrokenRule, Simulator

Mix = Sequence[tuple[float, Callable[..., Any]]]  # functions of the state, each with its share


class Choice(NamedTuple):
    action: Any
    number: int  # the action's, or 0 where actions are not numbered
    ratios: tuple[float, ...] = ()  # one for each target that is not the behavior
    chances: tuple[float, ...] = ()  # to be recorded: the behavior's, and those targets'


class Acting:
    weights = chances_recorded = 0  # how many ratios and chances a choice has

    def choose(self, seen: Any, state: int, first: bool, weights: tuple[float, ...], rng: Random) -> Choice:
        """`state` is the number of the state that the policy sees as `seen`."""
        raise NotImplementedError


def cumulative(chances: np.ndarray) -> np.ndarray:
    """Running sums that reach exactly 1 at the last entry that can be drawn."""
    sums = chances.cumsum(axis=-1)
    return np.where((sums >= sums[..., -1:]) & (sums > 0), 1.0, sums)


class TableActing(Acting):
    """The behavior is a table, and `targets` are those whose weights are to be carried along.

    A `changing` table is read in place. Exploring starts use a second table, below the first.
    """

    def __init__(
        self, simulator: Simulator, behavior: np.ndarray, targets: Sequence[np.ndarray], exploring: bool, changing: bool
    ) -> None:
        self.space, self.exploring, self.weights = simulator.space, exploring, len(targets)
        self.states, self.actions, self.chances_recorded = *behavior.shape, int(exploring)
        rows = np.vstack([behavior, simulator.space.uniform()]) if exploring else behavior
        self.lacks_states = not rows.any(axis=1).all()
        self.same_everywhere = not changing and (rows == rows[0]).all()
        self.certain = None
        if not changing and np.count_nonzero(rows, axis=1).max() <= 1:
            self.certain = np.where(rows.any(axis=1), rows.argmax(axis=1), self.actions).view(Live)
        self.depth = (self.actions - 1 + self.lacks_states).bit_length()  # of a binary search in a row
        self.sums = np.ones(len(rows) << self.depth).view(Live)
        self.chances = np.empty(rows.size * exploring).view(Live)
        self.ratios = [ratio_table(target, behavior).ravel().view(Live) for target in targets]
        self.refresh(np.arange(len(rows)), rows)
        self.first_sums = self.sums[: self.actions].tolist()

    def refresh(self, states: np.ndarray, rows: np.ndarray) -> None:
        self.sums.reshape(-1, 1 << self.depth)[states, : self.actions] = cumulative(rows)
        if self.exploring:
            self.chances.reshape(-1, self.actions)[states] = rows

    def choose(self, seen: Any, state: int, first: bool, weights: tuple[float, ...], rng: Random) -> Choice:
        row = state + self.states * first if self.exploring else state
        action = self._draw(row, rng) if self.certain is None else int(self.certain[row])
        if self.lacks_states and action == self.actions:
            raise self._lacking(state)
        ratios = tuple([table[state * self.actions + action] for table in self.ratios])
        return Choice(action, action, ratios, (self.chances[row * self.actions + action],) if self.exploring else ())

    def _lacking(self, state: int) -> McdistError:
        name = self.space.states.name(state)
        return McdistError(coverage.lacking("behavior", name)) if self.space.available[state].any() else _stuck(name)

    def _draw(self, row: int, rng: Random) -> int:
        drawn = rng.unit()
        if self.same_everywhere and self.actions <= 16:
            return sum([drawn >= total for total in self.first_sums if total < 1])
        place = row << self.depth
        for level in range(self.depth - 1, -1, -1):
            if drawn >= self.sums[place + (2**level - 1)]:
                place += 2**level
        return place - (row << self.depth)


class Answers:
    """Reads what a policy's function returns: an action, {action: probability}, or probabilities."""

    def __init__(self, simulator: Simulator, numbers: Mapping[str, int]) -> None:
        """`numbers` has each text that names an action."""
        self.names = simulator.space.actions.keys.to_pylist()
        self.actions = range(len(self.names))
        self.numbers = {_as_returned(text): number for text, number in numbers.items()}
        self.by_index = all(self.numbers.get(action) == action for action in self.actions)
        self.has_tuples = any(isinstance(label, tuple) for label in self.numbers)

    def number(self, action: Any) -> int:
        if self.by_index and isinstance(action, NUMBERS) and action in self.actions:
            return int(action)
        if action not in self.numbers:
            raise self._unreadable(action)
        return self.numbers[action]

    def chances(self, answer: Any) -> tuple[float, ...]:
        if isinstance(answer, dict):
            numbered = [(self.number(action), chance) for action, chance in answer.items()]
            answer = [sum([chance * (at == action) for at, chance in numbered]) for action in self.actions]
        elif not isinstance(answer, SEQUENCES) or (self.has_tuples and tuple(answer) in self.numbers):
            number = self.number(tuple(answer) if isinstance(answer, SEQUENCES) else answer)
            return tuple([1.0 * (number == action) for action in self.actions])
        if len(answer) != len(self.actions) or not abs(sum(answer) - 1) <= TOLERANCE or min(answer) < 0:
            raise self._unreadable(answer)
        return tuple([float(chance) for chance in answer])

    def _unreadable(self, answer: Any) -> BrokenRule:
        return BrokenRule(
            f"The policy returned {str(answer)[:200]}. It should return {len(self.names)} probabilities that sum to 1, "
            f"or one of the actions: {listing(self.names)}."
        )


def _as_returned(label: str) -> Any:
    try:
        return int(label) if label.lstrip("-").isdigit() else float(label)
    except ValueError:
        return {"true": True, "false": False}.get(label, label_value(label))


class FunctionActing(Acting):
    """The policies are functions that give probabilities. `anywhere` asks for cover even where a target never gets."""

    def __init__(
        self, simulator: Simulator, answers: Answers, behavior: Mix, targets: Sequence[Mix], anywhere: bool
    ) -> None:
        self.legal, self.answers, self.anywhere, self.weights = simulator.legal, answers, anywhere, len(targets)
        self.chances_recorded = 1 + len(targets)
        self.functions = list({id(function): function for mix in (behavior, *targets) for _, function in mix}.values())
        places = {id(function): place for place, function in enumerate(self.functions)}
        self.mixes = [[(share, places[id(function)]) for share, function in mix] for mix in (behavior, *targets)]

    def choose(self, seen: Any, state: int, first: bool, weights: tuple[float, ...], rng: Random) -> Choice:
        answers = [self._ask(function, seen) for function in self.functions]
        rows = [self._mixed(mix, answers) for mix in self.mixes]
        behavior, targets = rows[0], rows[1:]
        action = _inverse(behavior, rng.unit())
        for target, weight in zip(targets, weights, strict=True):
            if self.anywhere or weight != 0:
                self._check_cover(seen, behavior, target)
        chances = tuple([row[action] for row in rows])
        return Choice(action, action, tuple([chance / chances[0] for chance in chances[1:]]), chances)

    def _ask(self, function: Callable[..., Any], seen: Any) -> tuple[float, ...]:
        chances = self.answers.chances(function(copied(seen)))
        for action in self.answers.actions if self.legal else ():
            if chances[action] > 0 and not self.legal(seen, action):  # type: ignore[misc]
                raise _illegal(self.answers.names[action], seen)
        return chances

    def _mixed(self, mix: list[tuple[float, int]], answers: list[tuple[float, ...]]) -> tuple[float, ...]:
        if len(mix) == 1:
            return answers[mix[0][1]]
        return tuple([sum([share * answers[at][action] for share, at in mix]) for action in self.answers.actions])

    def _check_cover(self, seen: Any, behavior: tuple[float, ...], target: tuple[float, ...]) -> None:
        for action in self.answers.actions:
            if target[action] > 0 and behavior[action] < MIN_PROBABILITY:
                raise coverage.uncovered(label_text(seen), self.answers.names[action])


class DrawingActing(Acting):
    """The behavior's functions `f(state, rng)` give the action itself. `answers` is None if it has no number."""

    def __init__(self, simulator: Simulator, answers: Answers | None, behavior: Mix) -> None:
        self.legal, self.answers = simulator.legal, answers
        self.shares, self.functions = zip(*behavior, strict=True)

    def choose(self, seen: Any, state: int, first: bool, weights: tuple[float, ...], rng: Random) -> Choice:
        followed = _inverse(self.shares, rng.unit()) if len(self.shares) > 1 else 0
        action = self._act(self.functions[followed], seen, rng)
        if self.legal and not self.legal(seen, action):
            raise _illegal(self.answers.names[action] if self.answers else action, seen)
        return Choice(action, action if self.answers else 0)

    def _act(self, function: Callable[..., Any], seen: Any, rng: Random) -> Any:
        answer = function(copied(seen), rng=rng)
        if self.answers is None:
            return answer
        if isinstance(answer, (dict, *SEQUENCES)):
            return _inverse(self.answers.chances(answer), rng.unit())
        return self.answers.number(answer)


class Evenly(NamedTuple):
    """The uniform policy, over the actions that are legal."""

    actions: int
    legal: Callable[[Any, int], bool] | None

    def __call__(self, state: Any) -> list[float]:
        allowed = [self.legal is None or bool(self.legal(state, action)) for action in range(self.actions)]
        if not any(allowed):
            raise _stuck(label_text(state))
        return [flag / sum(allowed) for flag in allowed]


def _inverse(chances: Sequence[float], drawn: float) -> int:
    drawn *= sum(chances)
    action, total = 0, 0.0
    for chance in chances[:-1]:
        total += chance
        action += drawn >= total
    return int(action)


def copied(state: Any) -> Any:
    return state.copy() if isinstance(state, (np.ndarray, list)) else state


def _stuck(state: str) -> McdistError:
    return McdistError(f"No action is legal in state {state}. End the episode on reaching it.")


def _illegal(action: Any, seen: Any) -> McdistError:
    return McdistError(f"The policy takes action {action} in state {label_text(seen)}, where it is not legal.")
