"""How policies act in a simulator when they are functions of the state, which are compiled with its `step`."""

import copy
from collections.abc import Hashable, Iterator, Sequence

from mcdist.compiler.containers.values import by_case
from mcdist.compiler.functions.sums import in_turn
from mcdist.core import coverage
from mcdist.core.labels import Labels, label_text, label_value
from mcdist.envs.simulator.draws import Random
from mcdist.envs.simulator.rules import NUMBERS, Simulator, action_label
from mcdist.errors import McdistError
from mcdist.policies.base import Answer, Policy, StateFunction
from mcdist.policies.function import FunctionPolicy
from mcdist.policies.group import Mix, PolicyGroup
from mcdist.policies.reader import SEQUENCES, Reader
from mcdist.problems.simulator.acting import Acting, Choice, no_legal_action
from mcdist.problems.simulator.parameters import Parameterized
from mcdist.problems.simulator.states import State


class ValueReader(Reader):
    """A reader that knows an action by its value, as compiled code has no text for a number."""

    def __init__(self, actions: Labels) -> None:
        super().__init__(actions)
        self.actions = range(len(actions))
        self.numbers = {_as_returned(text): number for text, number in self.numbers.items()}
        self.by_index = all(self.numbers.get(action) == action for action in self.actions)
        if self.by_index:  # which needs no look-up
            self.numbers = {label: number for label, number in self.numbers.items() if label not in self.actions}

    def key(self, action: Answer) -> Hashable:
        return tuple(action) if isinstance(action, SEQUENCES) else action_label(action)

    def number(self, action: Answer) -> int:
        if self.by_index and isinstance(action, NUMBERS) and action in self.actions:
            return int(action)
        return Reader.number(self, action)

    @by_case
    def chances(self, answer: Answer) -> tuple[float, ...]:
        return tuple([float(chance) for chance in Reader.chances(self, answer)])

    @by_case
    def action(self, drawn: float, answer: Answer) -> int:
        return _inverse(self.chances(answer), drawn) if isinstance(answer, (dict, *SEQUENCES)) else self.number(answer)


def _as_returned(label: str) -> Hashable:
    """The value that a policy returns for the action with this label."""
    try:
        return int(label) if label.lstrip("-").isdigit() else float(label)
    except ValueError:
        return {"true": True, "false": False}.get(label, label_value(label))


class FunctionActing(Acting):
    """Acts by mixtures of functions of the state. `policies` are the behavior and the targets that differ from it."""

    def __init__(self, simulator: Simulator, policies: Sequence[Policy]) -> None:
        self.simulator = simulator
        self.reader = ValueReader(simulator.space.actions)
        self.weights = len(policies) - 1
        self.chances = len(policies) if self.weights else 0
        group = PolicyGroup(policies)
        self.functions = [part.as_function(simulator.space.actions, self._uniform) for part in group.parts]
        self.mixes, self.parts = group.mixes, group.parts

    def constants(self) -> list[object]:
        return [self.mixes, [*map(_constants_of, self.parts, self.functions)]]

    def with_inputs(self, is_first: bool) -> Iterator[Acting]:
        """A copy that has all the policies' numbers as inputs, and then one that has only their floats."""
        for kinds in ((bool, int, float), (float,)):
            own: dict[Policy, Parameterized] = {
                part: Parameterized(part, kinds) for part in self.parts if type(part) is FunctionPolicy
            }
            other = copy.copy(self)
            other.functions = [
                own.get(part, function) for part, function in zip(self.parts, self.functions, strict=True)
            ]
            other.inputs = [cell for function in own.values() for cell in function.inputs]
            other.has_parameters = True
            forms = tuple(own[part].form if part in own else id(part) for part in self.parts)
            other.form = type(self), tuple(map(tuple, self.mixes)), forms
            if other.inputs:
                yield other

    def choose(self, seen: State, state: int, first: bool, weights: tuple[float, ...], rng: Random) -> Choice:
        answers = [self._ask(function, seen) for function in self.functions]
        rows = [self._mixed(mix, answers) for mix in self.mixes]
        behavior, targets = rows[0], rows[1:]
        action = _inverse(behavior, rng.unit())
        if not targets:
            return Choice(action, action)
        for target, weight in zip(targets, weights, strict=True):
            if weight != 0:
                coverage.check_step(target, behavior, seen, self.reader.names)
        chances = tuple([row[action] for row in rows])
        return Choice(action, action, tuple([chance / chances[0] for chance in chances[1:]]), chances)

    def _ask(self, function: StateFunction, seen: State) -> tuple[float, ...]:
        chances = self.reader.chances(function(seen, None))
        for action in self.reader.actions if self.simulator.legal else ():
            if chances[action] > 0 and not self.simulator.allows(seen, action):
                raise _illegal(self.reader.names[action], seen)
        return chances

    def _mixed(self, mix: Mix, answers: list[tuple[float, ...]]) -> tuple[float, ...]:
        if len(mix) == 1:
            return answers[mix[0][1]]
        return tuple([in_turn([share * answers[at][action] for share, at in mix]) for action in self.reader.actions])

    def _uniform(self, seen: State, rng: Random | None) -> list[float]:
        """The uniform policy, over the actions that are legal."""
        allowed = [self.simulator.allows(seen, action) for action in self.reader.actions]
        if not any(allowed):
            raise no_legal_action(label_text(seen))
        share = 1 / sum(allowed)
        return [share if flag else 0.0 for flag in allowed]


class DrawingActing(FunctionActing):
    """Acts on-policy, with no probabilities. The behavior may draw its own actions, and they may have no numbers."""

    def choose(self, seen: State, state: int, first: bool, weights: tuple[float, ...], rng: Random) -> Choice:
        mix = self.mixes[0]
        is_numbered = self.simulator.actions is not None
        followed = _inverse([share for share, _ in mix], rng.unit()) if len(mix) > 1 else 0
        answer = [self.functions[at] for _, at in mix][followed](seen, rng)
        action = self.reader.action(rng.unit(), answer) if is_numbered else answer
        if not self.simulator.allows(seen, action):
            raise _illegal(self.reader.names[action] if is_numbered else action, seen)
        return Choice(action, action if is_numbered else 0)


def _constants_of(part: Policy, function: StateFunction) -> object:
    if isinstance(function, Parameterized):
        return function.constants()
    return (part.function, part.takes_rng) if isinstance(part, FunctionPolicy) else part


def _inverse(chances: Sequence[float], drawn: float) -> int:
    """The choice that a uniform draw makes among these chances."""
    drawn *= in_turn(list(chances))
    action, total = 0, 0.0
    for chance in chances[:-1]:
        total += chance
        action += drawn >= total
    return int(action)


def _illegal(action: Answer, seen: State) -> McdistError:
    return McdistError(f"The policy takes action {action} in state {label_text(seen)}, where it is not legal.")
