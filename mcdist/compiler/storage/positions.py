"""An index that varies, and a slice of fixed length whose start does."""

import itertools
from collections import Counter
from collections.abc import Hashable
from typing import Any

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.arithmetic.numbers import Varying, both, cast, fail_unless, kind_of
from mcdist.compiler.bounds import Bounds
from mcdist.compiler.code import Unsupported, current
from mcdist.compiler.instructions import Constant, Instruction, Operand, Register

MAX_CASES = 64  # of a slice's end
_DEPTH = 6  # of the sums that are looked into


def position(key: Any, length: Any, is_of_array: bool = False) -> Any:
    """From 0, and checked."""
    if kind_of(key) is bool and is_of_array:
        raise Unsupported("indexes an array by a bool, which NumPy reads as a mask", "Write int() around it.")
    if kind_of(key) is float:
        raise Unsupported("uses as an index a number that is sometimes a float", "Write int() around it.")
    key = cast(key, int)
    most = numbers.bounds_of(length).high
    fail_unless(both(-length <= key, key < length), "has an index out of bounds")
    key = numbers.narrowed(key, Bounds(-most, most - 1))
    return numbers.narrowed(numbers.choose(key < 0, key + length, key), Bounds(0, most - 1))


def _origin(number: Register) -> Instruction:
    """One from a loop that is over counts as read from memory."""
    return current().origins.get(number.number, Instruction("read", detail=number.number))


def _expression(number: Operand, depth: int) -> Hashable:
    """Equal for two numbers that are computed alike, as where `day // 7` is written twice."""
    if isinstance(number, Constant):
        return number
    operation, operands, _, detail = _origin(number)
    if not depth or detail is not None:  # what is read from memory may change
        return number.number
    return operation, *[_expression(each, depth - 1) for each in operands]


def _add_terms(terms: Counter[Hashable], number: Operand, factor: int, depth: int) -> None:
    """`terms` has the factor of each expression, and under None a constant."""
    if isinstance(number, Constant):
        terms[None] += factor * number.value
        return
    operation, operands, _, _ = _origin(number)
    constants = [each for each in operands if isinstance(each, Constant)]
    if depth and operation in ("add", "sub"):
        _add_terms(terms, operands[0], factor, depth - 1)
        _add_terms(terms, operands[1], factor if operation == "add" else -factor, depth - 1)
    elif depth and operation == "mul" and constants:
        other = operands[1] if operands[0] is constants[0] else operands[0]
        _add_terms(terms, other, factor * constants[0].value, depth - 1)
    else:
        terms[_expression(number, _DEPTH)] += factor


def fixed_length(key: slice) -> int | None:
    """stop - start, if the two vary and differ by a positive constant, as in `i : i + 5` or `5 * i : 5 * (i + 1)`."""
    ends = key.start, key.stop
    if key.step is not None or not all(isinstance(end, Varying) and end.kind is int for end in ends):
        return None
    for depths in itertools.product(range(_DEPTH), repeat=2):
        terms = Counter[Hashable]()
        _add_terms(terms, key.stop.register, 1, depths[0])
        _add_terms(terms, key.start.register, -1, depths[1])
        length = terms.pop(None, 0)
        if not any(terms.values()):
            return length if length > 0 else None
    return None


def is_window(key: slice, count: int, length: int) -> bool:
    """Whether a slice of `count` items is taken to fit. In a short sequence, each way not to fit is a case instead."""
    return length > MAX_CASES or numbers.bounds_of(key.start).inside(Bounds(0, length - count))


def start_within(key: slice, count: int, length: int) -> Any:
    """The start of a slice of `count` items. Python would cut one short that does not fit."""
    start = cast(key.start, int)
    fail_unless(both(start >= 0, start <= length - count), "takes a slice that runs past an end, and so is shorter")
    return numbers.narrowed(start, Bounds(0, max(length - count, 0)))


def no_slice() -> Unsupported:
    return Unsupported(
        f"takes a slice whose length varies, or which has a step, from more than {MAX_CASES} items",
        "A slice such as items[start : start + 10] compiles, and so does a loop over range(start, stop).",
    )
