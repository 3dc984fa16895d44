"""Python's operators, on numbers, containers and arrays."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.arithmetic.numbers import both, negate, types_of
from mcdist.compiler.code import Mistake, Unsupported
from mcdist.compiler.containers import mappings, values
from mcdist.compiler.containers.comparing import equal, identical, ordered
from mcdist.compiler.containers.constants import constant, on_constants
from mcdist.compiler.containers.values import array, flattened, varies
from mcdist.compiler.functions import arrays, long_arrays
from mcdist.compiler.functions.arrays import elementwise
from mcdist.compiler.known import OPERATOR_METHODS, is_a, is_table, overrides, unknown_type
from mcdist.compiler.storage import memory
from mcdist.compiler.storage.aliases import note_layout, own
from mcdist.compiler.storage.stored import is_stored

_NAMES = "add sub mul truediv floordiv mod pow matmul and_ or_ xor lshift rshift lt le eq ne gt ge".split()
_SYMBOLS = "+ - * / // % ** @ & | ^ << >> < <= == != > >=".split()
OPERATORS = {symbol: getattr(operator, name) for symbol, name in zip(_SYMBOLS, _NAMES, strict=True)}


def operate(function: Callable[..., Any], *operands: Any) -> Any:
    """An operator, on operands that are settled."""
    if function in (operator.is_, operator.is_not):
        return identical(*operands) == (function is operator.is_)
    if long_arrays.need_a_loop(operands) and (result := _on_long(function, *operands)) is not NotImplemented:
        return result
    operands = tuple(map(values.apart, operands))
    if any(is_a(operand, np.ndarray) for operand in operands):
        return memory.stored_if_long(_on_arrays(function, *map(flattened, operands)))
    if function in (operator.lt, operator.le, operator.gt, operator.ge):
        return ordered(function, *operands)
    if function is operator.eq:
        return equal(*operands)
    if function is operator.ne and varies(operands):
        alike = equal(*operands)
        return numbers.labelled(negate(alike), types_of(alike))
    if all(map(numbers.kind_of, operands)):
        if function is operator.add:
            _check_count(*operands)
        return function(*operands)
    if _joins_containers(function, operands):
        return memory.stored_if_long(own(function(*map(mappings.whole, operands))))
    if varies(operands):
        raise unknown_type(next(operand for operand in operands if not numbers.kind_of(operand)))
    return function(*constant(operands))


def _on_long(function: Callable[..., Any], *operands: Any) -> Any:
    if not any(is_a(operand, np.ndarray) or is_stored(operand, np.ndarray) for operand in operands):
        return long_arrays.joined_lists(*operands) if function is operator.add else NotImplemented
    if function is operator.matmul:
        return long_arrays.product(*operands)
    return long_arrays.elementwise(_on_each_item(function), *operands)


def _on_each_item(function: Callable[..., Any]) -> Callable[..., Any]:
    """An array's `/` is NumPy's function, which has no error for 0."""
    return arrays.FUNCTIONS[np.divide] if function is operator.truediv else functools.partial(elementwise, function)


def _on_arrays(function: Callable[..., Any], *operands: Any) -> Any:
    if not varies(operands):
        return on_constants(function, *operands)
    check_numeric(operands)
    if function is operator.matmul:
        return array(np.matmul(*map(values.entries, operands)))
    return note_layout(_on_each_item(function)(*operands), operands)


def check_numeric(value: Any) -> None:
    """For an argument of NumPy's or `math`'s, in a call where something varies."""
    if is_a(value, tuple, list):
        for part in value:
            check_numeric(part)
    elif is_a(value, np.ndarray):
        is_ours = not is_table(value) and all(issubclass(each, np.generic) for each in types_of(*value.flat))
        if not is_ours and value.dtype.kind not in "biuf":
            raise Unsupported(f"computes with an array of {value.dtype}s", "Give it a dtype such as float.")
    elif not (numbers.kind_of(value) or value is None or isinstance(value, str | type | np.dtype | range)):
        raise unknown_type(value)


def _joins_containers(function: Callable[..., Any], operands: tuple[Any, ...]) -> bool:
    """Whether it makes a new tuple, list or dict from the items of others, and never looks at those."""
    if any(is_a(each, tuple) and overrides(type(each), tuple, OPERATOR_METHODS) for each in operands):
        return False
    containers = [is_a(operand, tuple, list) or type(operand) is dict for operand in operands]
    if function is operator.mul:
        return sum(containers) == 1 and int in map(numbers.kind_of, operands)
    return function in (operator.add, operator.or_) and all(containers)


def _check_count(a: Any, b: Any) -> None:
    """`(die == 6) + (other == 6)` is True at most, as `rng.integers` gives NumPy's integers. Nobody means that."""
    if varies((a, b)) and np.bool_ in types_of(a, b) and numbers.widest(a, b) is bool:
        reason = "adds two of NumPy's bools, whose sum is True and not 2 (write int() around each, or else `or`)"
        numbers.fail_if(both(a, b), reason, Mistake)
