"""Operators, and the functions that compiled code may call. On constants, the real function is called."""

import functools
import math
import operator
from collections.abc import Callable
from enum import Enum
from types import FunctionType
from typing import Any

import numpy as np

from mcdist.problems.simulator.compiler import arrays, numbers, sequences, values
from mcdist.problems.simulator.compiler.arrays import constant, elementwise, rounding
from mcdist.problems.simulator.compiler.bounds import Bounds
from mcdist.problems.simulator.compiler.code import Unsupported
from mcdist.problems.simulator.compiler.numbers import Varying, both, by_lane, cast, compute, negate, rounded, types_of
from mcdist.problems.simulator.compiler.sequences import fold, less
from mcdist.problems.simulator.compiler.values import apply, array, equal, native, own, select, truth, varies

MAX_COMB = 66  # beyond it, some results need more than 64 bits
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
        if any(isinstance(operand, Enum) for operand in operands):
            equal(*operands)  # which an action refuses
        return function(*operands)
    if any(isinstance(operand, np.ndarray) for operand in operands):
        if not varies(operands):
            return on_constants(function, *operands)
        if function is operator.matmul:
            return array(np.matmul(*map(values.entries, operands)))
        return call(np.divide, *operands) if function is operator.truediv else elementwise(function, *operands)
    if function in (operator.lt, operator.gt):
        return less(*operands) if function is operator.lt else less(*operands[::-1])
    if function in (operator.eq, operator.ne):
        alike = equal(*operands)
        return alike if function is operator.eq else numbers.labelled(negate(alike), types_of(alike))
    return own(function(*operands))


def on_constants(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    given = constant(arguments)
    result = function(*given, **{name: constant(value) for name, value in keywords.items()})
    is_numbers = isinstance(result, np.ndarray) and result.ndim and result.dtype.kind in "biuf"
    is_view = is_numbers and any(np.may_share_memory(result, each) for each in given if isinstance(each, np.ndarray))
    if is_numbers and not is_view and result.size <= values.MAX_ITEMS:
        return array(result)
    if hasattr(result, "__next__"):
        return sequences.Iterator(list(result).copy)
    return own(list(result)) if isinstance(result, list) else result


def _round(value: Any, digits: int | None = None) -> Any:
    numpys = {each for each in value.types if issubclass(each, np.generic)}
    if digits is not None and numpys == value.types:
        return arrays.round_to(value, digits)
    result = _python_round(cast(value, value.kind), digits)
    if digits is None:
        return result
    if numpys:
        reason = "rounds a number that is only sometimes NumPy's (write float() around it)"
        numbers.fail_if(result != arrays.round_to(value, digits), reason)
    return numbers.labelled(result, value.types)


def _python_round(value: Any, digits: int | None) -> Any:
    if value.kind is not float and not digits:
        return cast(value, int)
    if digits is None:
        return cast(rounded("roundeven", value), int)
    scale = 10.0 ** max(digits, 0)
    scaled = value * scale / 10.0 ** max(-digits, 0)
    nearest = rounded("roundeven", scaled)
    if digits < 0:
        return cast(nearest * 10.0**-digits, value.kind)
    # Python rounds the exact product, which may lie just off a tie.
    lost = compute("fma", float, value, scale, -scaled)
    off_tie = both(abs(scaled - nearest) == 0.5, lost != 0)
    return cast(select(off_tie, scaled + compute("copysign", float, 0.5, lost), nearest) / scale, value.kind)


def _frexp(value: Varying) -> tuple[Any, Any]:
    numbers.fail_unless(both(abs(value) >= 2.0**-1022, abs(value) < math.inf), "takes frexp of 0, or of an extreme")
    bits = numbers.reinterpreted(cast(value, float), int)
    mantissa = numbers.reinterpreted((bits & ~(0x7FF << 52)) | (1022 << 52), float)
    lowest = -1.0 if numbers.bounds_of(value).low < 0 else 0.5
    return numbers.narrowed(mantissa, Bounds(lowest, 1.0)), (compute("lshr", int, bits, 52) & 0x7FF) - 1022


def _square_root(value: Any) -> Any:
    """Every normal draw takes one, so it is checked by a single comparison."""
    numbers.fail_if(value < 0, numbers.OUTSIDE_DOMAIN)
    low, high = numbers.bounds_of(value)
    bounds = Bounds(math.sqrt(max(low, 0)), math.sqrt(max(high, 0))) if high < math.inf else None
    return compute("sqrt", float, value, bounds=bounds)


def _log(value: Any, base: Any = None) -> Any:
    log = numbers.checked(functools.partial(by_lane, "log"), value)
    return log if base is None else log / call(math.log, base)


def _of_type(question: Callable[[type], Any], value: Any) -> Any:
    answers = {question(each) for each in (value.types if isinstance(value, Varying) else [type(value)])}
    numbers.fail_if(len(answers) > 1, "asks for the type of a number that has not always the same")
    return min(answers, key=str)


def _combinations(n: Any, k: Any) -> Any:
    if numbers.widest(n, k) is float:
        raise TypeError("integers were expected")
    table = np.array([[math.comb(row, column) for column in range(MAX_COMB + 2)] for row in range(MAX_COMB + 1)])
    numbers.fail_unless(both(both(n >= 0, n <= MAX_COMB), k >= 0), f"gives math.comb an n outside 0 to {MAX_COMB}")
    return native(values.look_up(table.ravel(), n * (MAX_COMB + 2) + select(k > n, MAX_COMB + 1, k)))


# Called whatever their arguments are.
_ALWAYS: dict[Any, Callable[..., Any]] = {
    **sequences.FUNCTIONS,
    **arrays.VIEWS,
    **{function: functools.partial(apply, operate, function) for function in OPERATORS.values()},
    sum: lambda items, start=0: fold(functools.partial(apply, operate, operator.add), items, start),
    math.prod: lambda items, start=1: fold(operator.mul, items, start),
    bool: truth,
    hasattr: functools.partial(apply, hasattr),
    type: functools.partial(apply, _of_type, lambda each: each),
    isinstance: lambda value, classes: apply(_of_type, lambda each: issubclass(each, classes), value),
}

# Called where an argument varies.
_VARYING: dict[Any, Callable[..., Any]] = {
    **arrays.FUNCTIONS,
    **{getattr(math, name): functools.partial(numbers.checked, f) for name, f in arrays.FLOAT_FUNCTIONS.items()},
    **{f: functools.partial(numbers.checked, functools.partial(by_lane, f.__name__)) for f in (math.erf, math.lgamma)},
    **{function: functools.partial(operate, function) for function in (abs, pow)},
    divmod: lambda a, b: (operate(operator.floordiv, a, b), operate(operator.mod, a, b)),
    math.comb: _combinations,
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
    math.sqrt: _square_root,
    math.log: _log,
    math.hypot: lambda *sides: functools.reduce(functools.partial(by_lane, "hypot"), sides[1:], abs(sides[0] * 1.0)),
    math.frexp: _frexp,
    math.dist: lambda a, b: native(call(np.linalg.norm, [native(x) - native(y) for x, y in zip(a, b, strict=True)])),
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
        if getattr(function, "__module__", None) == "math":
            given = tuple(map(native, given))
        result = _VARYING[function](*given[: len(arguments)], **named)
        return array(result) if function in arrays.FUNCTIONS and numbers.kind_of(result) else result

    return apply(settled, *arguments, *keywords.values())
