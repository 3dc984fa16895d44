"""Operators, and the functions that compiled code may call. On constants, the real function is called."""

import functools
import math
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from mcdist.problems.simulator.compiler import arrays, numbers, sequences, values
from mcdist.problems.simulator.compiler.arrays import constant, elementwise, rounding
from mcdist.problems.simulator.compiler.code import Unsupported
from mcdist.problems.simulator.compiler.numbers import (
    Varying,
    both,
    by_lane,
    cast,
    intrinsic,
    negate,
)
from mcdist.problems.simulator.compiler.sequences import (
    fold,
    less,
)
from mcdist.problems.simulator.compiler.values import (
    apply,
    array,
    equal,
    own,
    select,
    truth,
    varies,
)

_NAMES = "add sub mul truediv floordiv mod pow matmul and_ or_ xor lshift rshift lt le eq ne gt ge".split()
_SYMBOLS = "+ - * / // % ** @ & | ^ << >> < <= == != > >=".split()
OPERATORS = {symbol: getattr(operator, name) for symbol, name in zip(_SYMBOLS, _NAMES, strict=True)}


def operate(function: Callable[..., Any], *operands: Any) -> Any:
    """An operator, on operands that are settled."""
    if function is operator.not_:
        return negate(truth(*operands))
    if function in (operator.is_, operator.is_not):
        if any(isinstance(operand, Varying) for operand in operands) and all(map(numbers.kind_of, operands)):
            raise Unsupported("compares numbers with `is`", "Write == instead.")
        return function(*operands)
    if any(isinstance(operand, np.ndarray) for operand in operands):
        if not varies(operands):
            return on_constants(function, *operands)
        if function is operator.matmul:
            return array(np.dot(*[np.array(operand, object) for operand in operands]))
        return elementwise(_IN_ARRAYS.get(function, function), *operands)
    if function in (operator.lt, operator.gt):
        return less(*operands) if function is operator.lt else less(*operands[::-1])
    if function in (operator.eq, operator.ne):
        return equal(*operands) if function is operator.eq else negate(equal(*operands))
    return own(function(*operands))


def _invert(value: Any) -> Any:
    return negate(value) if numbers.kind_of(value) is bool else ~value


def on_constants(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    result = function(*constant(arguments), **{name: constant(value) for name, value in keywords.items()})
    is_numbers = isinstance(result, np.ndarray) and result.ndim and result.dtype.kind in "biuf"
    if is_numbers and result.size <= values.MAX_ITEMS:
        return array(result)
    return own(list(result)) if isinstance(result, list) or hasattr(result, "__next__") else result


def _round(value: Any, digits: int | None = None) -> Any:
    if value.kind is not float and not digits:
        return value
    if digits is None:
        return cast(intrinsic("roundeven", float, value), int)
    scale = 10.0 ** max(digits, 0)
    scaled = value * scale / 10.0 ** max(-digits, 0)
    nearest = intrinsic("roundeven", float, scaled)
    if digits < 0:
        return cast(nearest * 10.0**-digits, value.kind)
    # Python rounds the exact product, which may lie just off a tie.
    lost = intrinsic("fma", float, value, scale, -scaled)
    off_tie = both(abs(scaled - nearest) == 0.5, lost != 0)
    return cast(select(off_tie, scaled + intrinsic("copysign", float, 0.5, lost), nearest) / scale, value.kind)


def _frexp(value: Varying) -> tuple[Any, Any]:
    numbers.fail_unless(both(abs(value) >= 2.0**-1022, abs(value) < math.inf), "takes frexp of 0, or of an extreme")
    bits = numbers.convert("bitcast", cast(value, float), int)
    mantissa = numbers.convert("bitcast", (bits & ~(0x7FF << 52)) | (1022 << 52), float)
    return mantissa, Varying(int, ((bits >> 52) & 0x7FF).name, 0x7FF) - 1022


def _log(value: Any, base: Any = None) -> Any:
    log = numbers.checked(functools.partial(by_lane, "log"), value)
    return log if base is None else log / call(math.log, base)


def _type(value: Any) -> type:
    return value.kind if isinstance(value, Varying) else type(value)


_IN_ARRAYS: dict[Any, Callable[..., Any]] = {operator.invert: _invert, operator.truediv: arrays.divide}

# Called whatever their arguments are.
_ALWAYS: dict[Any, Callable[..., Any]] = {
    **sequences.FUNCTIONS,
    **arrays.VIEWS,
    **{function: functools.partial(apply, operate, function) for function in OPERATORS.values()},
    sum: lambda items, start=0: fold(functools.partial(apply, operate, operator.add), items, start),
    math.prod: lambda items, start=1: fold(operator.mul, items, start),
    bool: truth,
    hasattr: functools.partial(apply, hasattr),
    type: functools.partial(apply, _type),
    isinstance: functools.partial(apply, lambda value, classes: issubclass(_type(value), classes)),
}

# Called where an argument varies.
_VARYING: dict[Any, Callable[..., Any]] = {
    **arrays.FUNCTIONS,
    **{getattr(math, name): functools.partial(numbers.checked, f) for name, f in arrays.FLOAT_FUNCTIONS.items()},
    **{f: functools.partial(numbers.checked, functools.partial(by_lane, f.__name__)) for f in (math.erf, math.lgamma)},
    **{function: functools.partial(operate, function) for function in (abs, pow, divmod)},
    int: lambda x: cast(x, int),
    float: lambda x: cast(x, float),
    round: _round,
    math.floor: lambda x: cast(rounding("floor")(x), int),
    math.ceil: lambda x: cast(rounding("ceil")(x), int),
    math.trunc: lambda x: cast(x, int),
    math.isnan: lambda x: x != x,
    math.isinf: lambda x: abs(x) == math.inf,
    math.isfinite: numbers.is_finite,
    math.radians: lambda x: x * (math.pi / 180),
    math.degrees: lambda x: x * (180 / math.pi),
    math.log: _log,
    math.frexp: _frexp,
    math.dist: lambda a, b: call(np.linalg.norm, [x - y for x, y in zip(a, b, strict=True)]),
}

# Modules and types whose functions depend on nothing but their arguments, so they can be called once for all.
_PURE = (math, str, int, float, tuple, range, frozenset, np.linalg)
_PURE_BUILTINS = (str, set, frozenset, ord, chr, np.shape, np.ndim, np.dtype)
_IMPURE_NUMPY = ("load", "save", "from", "genfrom", "memmap", "set", "put", "copyto", "place", "fill_", "tofile")


def _is_pure(function: Any) -> bool:
    name = getattr(function, "__name__", "")
    if function in _VARYING or function in _PURE_BUILTINS or any(getattr(x, name, None) is function for x in _PURE):
        return True
    return getattr(np, name, None) is function and not name.startswith(_IMPURE_NUMPY)


def knows(function: Any) -> bool:
    if isinstance(type(function).__call__, FunctionType):  # the user's object, which may not have a hash
        return False
    return function in _ALWAYS or _is_pure(function)


def call(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if function in _ALWAYS:
        return _ALWAYS[function](*arguments, **keywords)
    if "out" in keywords:
        raise Unsupported("gives NumPy an `out` array")

    def settled(*given: Any) -> Any:
        named = dict(zip(keywords, given[len(arguments) :], strict=True))
        if not varies(given):
            return on_constants(function, *given[: len(arguments)], **named)
        if function not in _VARYING:
            raise Unsupported(f"calls {function.__name__}() on numbers that vary, for which it has no compiled form")
        return _VARYING[function](*given[: len(arguments)], **named)

    return apply(settled, *arguments, *keywords.values())
