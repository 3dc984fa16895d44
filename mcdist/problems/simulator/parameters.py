"""A policy's numbers as inputs of compiled code, so that one program serves for all their values."""

import functools
import types
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic.numbers import kind_of
from mcdist.compiler.arithmetic.scalars import NUMPY_TYPES
from mcdist.compiler.bounds import INT32
from mcdist.compiler.known import Live
from mcdist.policies.base import Answer, Rng
from mcdist.policies.function import FunctionPolicy
from mcdist.problems.simulator.states import State

_NUMBERS = (bool, int, float, *NUMPY_TYPES)


class Parameterized:
    """A function policy, whose keywords of these kinds are read from `inputs` at each step."""

    def __init__(self, policy: FunctionPolicy, kinds: tuple[type, ...]) -> None:
        self.function, self.takes_rng = policy.function, policy.takes_rng
        self.leading: tuple[object, ...] = ()
        keywords: dict[str, object] = {}
        while type(self.function) is functools.partial:
            self.leading, keywords = (*self.function.args, *self.leading), self.function.keywords | keywords
            self.function = self.function.func
        opened = {name: value for name, value in keywords.items() if _can_be_an_input(value, kinds)}
        self.fixed = {name: value for name, value in keywords.items() if name not in opened}
        self.readings: list[tuple[str, type[Any], Live]] = [
            (name, type(value), _cell(value)) for name, value in opened.items()
        ]
        self.order = list(keywords)

    @property
    def inputs(self) -> list[Live]:
        return [cell for _, _, cell in self.readings]

    def constants(self) -> list[object]:
        """All of it but the values of its inputs."""
        types_of_inputs = [(name, to) for name, to, _ in self.readings]
        return [self.function, self.takes_rng, self.leading, self.fixed, self.order, types_of_inputs]

    @property
    def form(self) -> object:
        """Equal for two that compile alike. Both must be alive, as objects go by their ids."""
        constants = tuple(map(_identity, (self.function, *self.leading, *self.fixed.values())))
        return constants, len(self.leading), tuple(self.order), tuple((name, to) for name, to, _ in self.readings)

    def __call__(self, state: State, rng: Rng) -> Answer:
        found = {**self.fixed, **{name: to(cell[0]) for name, to, cell in self.readings}}
        keywords = {name: found[name] for name in self.order}
        if self.takes_rng:
            keywords["rng"] = rng
        return self.function(*self.leading, state, **keywords)


def _can_be_an_input(value: object, kinds: tuple[type, ...]) -> bool:
    if type(value) not in _NUMBERS or kind_of(value) not in kinds:
        return False
    return not isinstance(value, int | np.integer) or INT32.low < int(value) <= INT32.high


def _cell(number: object) -> Live:
    return np.array([number], float if kind_of(number) is float else np.int64).view(Live)


def _identity(value: object) -> object:
    """A method is made anew each time that it is looked up."""
    if type(value) in (*_NUMBERS, str, type(None)):
        return type(value), repr(value)
    if type(value) is tuple:
        return tuple(map(_identity, value))
    return (id(value.__self__), id(value.__func__)) if isinstance(value, types.MethodType) else id(value)
