"""A policy's numbers as inputs of compiled code, so that one program serves for all their values."""

import functools
import types
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic.numbers import kind_of
from mcdist.compiler.arithmetic.scalars import NUMPY_TYPES
from mcdist.compiler.bounds import INT32
from mcdist.compiler.known import InputTable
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
            self.leading = (*self.function.args, *self.leading)
            keywords = self.function.keywords | keywords
            self.function = self.function.func
        opened = {name: value for name, value in keywords.items() if _can_be_an_input(value, kinds)}
        self.fixed = {name: value for name, value in keywords.items() if name not in opened}
        self.types: dict[str, type[Any]] = {name: type(value) for name, value in opened.items()}
        self.cells = {name: _cell(value) for name, value in opened.items()}
        self.order = list(keywords)

    @property
    def inputs(self) -> list[InputTable]:
        return list(self.cells.values())

    def constants(self) -> list[object]:
        """All that the policy is made of, but for the values of its inputs."""
        return [self.function, self.takes_rng, self.leading, self.fixed, self.order, self.types]

    @property
    def form(self) -> object:
        """A key that is equal for two policies that compile alike. Both must be alive, as objects go by their ids."""
        constants = tuple(map(_identity, (self.function, *self.leading, *self.fixed.values())))
        return constants, len(self.leading), tuple(self.order), tuple(self.types.items())

    def __call__(self, state: State, rng: Rng) -> Answer:
        read = {name: self.types[name](cell[0]) for name, cell in self.cells.items()}
        found = {**self.fixed, **read}
        keywords = {name: found[name] for name in self.order}
        if self.takes_rng:
            keywords["rng"] = rng
        return self.function(*self.leading, state, **keywords)


def _can_be_an_input(value: object, kinds: tuple[type, ...]) -> bool:
    if type(value) not in _NUMBERS or kind_of(value) not in kinds:
        return False
    return not isinstance(value, int | np.integer) or INT32.low < int(value) <= INT32.high


def _cell(number: object) -> InputTable:
    return np.array([number], float if kind_of(number) is float else np.int64).view(InputTable)


def _identity(value: object) -> object:
    """A key for a constant. A method goes by its parts, as it is made anew each time that it is looked up."""
    if type(value) in (*_NUMBERS, str, type(None)):
        return type(value), repr(value)
    if type(value) is tuple:
        return tuple(map(_identity, value))
    return (id(value.__self__), id(value.__func__)) if isinstance(value, types.MethodType) else id(value)
