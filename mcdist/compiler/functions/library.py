"""Operators, and the functions that compiled code may call. On constants, the real function is called."""

import functools
import inspect
import math
import operator
from collections.abc import Callable
from enum import Enum
from types import FunctionType
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic import exponentials, numbers, scalars
from mcdist.compiler.arithmetic.numbers import Varying, both, by_lane, cast, compute, negate, rounded, types_of
from mcdist.compiler.bounds import Bounds
from mcdist.compiler.code import Mistake, Unsupported
from mcdist.compiler.containers import constants, mappings, sequences, values
from mcdist.compiler.containers.comparing import contains, equal, identical, ordered, truth
from mcdist.compiler.containers.constants import constant, on_constants
from mcdist.compiler.containers.sequences import Iterator, fold
from mcdist.compiler.containers.values import Picked, apply, array, flattened, native, select, varies
from mcdist.compiler.functions import arrays, equivalents, long_arrays, replacements
from mcdist.compiler.functions.arrays import elementwise, rounding
from mcdist.compiler.functions.sums import Total
from mcdist.compiler.known import (
    OPERATOR_METHODS,
    Growing,
    Instance,
    Modelled,
    StandIn,
    is_a,
    is_table,
    overrides,
    unknown_type,
)
from mcdist.compiler.storage import memory
from mcdist.compiler.storage.aliases import is_owned, note_layout, own
from mcdist.compiler.storage.stored import is_stored

MAX_DIGITS = 22  # beyond it, a float cannot hold the power of ten
MAX_COMB = 66  # beyond it, some results need more than 64 bits
_NAMES = "add sub mul truediv floordiv mod pow matmul and_ or_ xor lshift rshift lt le eq ne gt ge".split()
_SYMBOLS = "+ - * / // % ** @ & | ^ << >> < <= == != > >=".split()
OPERATORS = {symbol: getattr(operator, name) for symbol, name in zip(_SYMBOLS, _NAMES, strict=True)}


def operate(function: Callable[..., Any], *operands: Any) -> Any:
    """An operator, on operands that are settled."""
    if function is operator.not_:
        return negate(truth(*operands))
    if function in (operator.is_, operator.is_not):
        return identical(*operands) == (function is operator.is_)
    if long_arrays.need_a_loop(operands) and (result := _on_long(function, *operands)) is not NotImplemented:
        return result
    operands = tuple(map(values.apart, operands))
    if any(is_a(operand, np.ndarray) for operand in operands):
        return memory.kept(_on_arrays(function, *map(flattened, operands)))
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
        return memory.kept(own(function(*map(mappings.whole, operands))))
    if varies(operands):
        raise unknown_type(next(operand for operand in operands if not numbers.kind_of(operand)))
    return function(*constant(operands))


def _on_long(function: Callable[..., Any], *operands: Any) -> Any:
    if not any(is_a(operand, np.ndarray) or is_stored(operand, np.ndarray) for operand in operands):
        return long_arrays.joined_lists(*operands) if function is operator.add else NotImplemented
    if function is operator.matmul:
        return long_arrays.product(*operands)
    form = arrays.FUNCTIONS[np.divide] if function is operator.truediv else functools.partial(elementwise, function)
    return long_arrays.elementwise(form, *operands)


def _on_arrays(function: Callable[..., Any], *operands: Any) -> Any:
    if not varies(operands):
        return on_constants(function, *operands)
    _check_numeric(operands)
    if function is operator.matmul:
        return array(np.matmul(*map(values.entries, operands)))
    if function is operator.truediv:
        return call(np.divide, *operands)
    return note_layout(elementwise(function, *operands), operands)


def _check_numeric(value: Any) -> None:
    """For an argument of NumPy's or `math`'s, in a call where something varies."""
    if is_a(value, tuple, list):
        for part in value:
            _check_numeric(part)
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


def _sum(items: Any, start: Any = 0) -> Any:
    def add(total: Total, item: Any) -> Total:
        return total.plus(item) if total.takes_care_of(item) else Total(operate(operator.add, total.value(), item))

    def add_each_case(total: Total, item: Any) -> Any:
        return apply(lambda rounded, case: add(Total(rounded, total.lost), case), total.rounded, item)

    return fold(add_each_case, items, Total(start)).value()


def _round(value: Any, digits: int | None = None) -> Any:
    numpys = {each for each in value.types if issubclass(each, np.generic)}
    if digits is not None and abs(operator.index(digits)) > MAX_DIGITS:
        raise Unsupported(f"rounds to more than {MAX_DIGITS} digits")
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
    if value.kind is not float and (digits is None or digits >= 0):
        return cast(value, int)
    if digits is None:
        return cast(rounded("roundeven", value), int)
    scale, number = 10.0 ** abs(digits), cast(numbers.within(value, numbers.EXACT), float)
    # Python rounds the exact product or quotient, which may lie just off a tie.
    scaled = number * scale if digits >= 0 else number / scale
    lost = (
        compute("fma", float, number, scale, -scaled) if digits >= 0 else compute("fma", float, -scaled, scale, number)
    )
    nearest = rounded("roundeven", scaled)
    off_tie = both(abs(scaled - nearest) == 0.5, lost != 0)
    nearest = select(off_tie, scaled + compute("copysign", float, 0.5, lost), nearest)
    result = nearest / scale if digits >= 0 else nearest * scale
    return cast(select(abs(scaled) < 2.0**53, result, number), value.kind)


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
    log = numbers.checked(exponentials.log, value)
    return log if base is None else log / call(math.log, base)


def _of_type(question: Callable[[type], Any], value: Any) -> Any:
    if isinstance(value, Modelled):
        return question(value.cls.python if issubclass(value.cls, Growing | equivalents.Counts) else value.cls)
    if isinstance(value, StandIn):
        raise unknown_type(value)
    answers = {question(each) for each in (value.types if isinstance(value, Varying) else [type(value)])}
    numbers.fail_if(len(answers) > 1, "asks for the type of a number that has not always the same")
    return min(answers, key=str)


def _actual(cls: type) -> type:
    if cls in scalars.MEMBERS.values():
        raise Unsupported("asks for the type of an enum's member, of which compiled code keeps only the value")
    return cls


def _is_instance(value: Any, classes: Any) -> Any:
    if not (numbers.kind_of(value) or isinstance(value, StandIn)):
        return isinstance(value, classes)
    is_of_enums = any(issubclass(each, Enum) for each in _listed(classes))
    return _of_type(lambda each: issubclass(_actual(each) if is_of_enums else each, classes), value)


def _listed(classes: Any) -> list[type]:
    """Those of a tuple or a union."""
    parts = classes if isinstance(classes, tuple) else getattr(classes, "__args__", None)
    return [classes] if parts is None else [each for part in parts for each in _listed(part)]


def _has_attribute(value: Any, name: str) -> Any:
    if isinstance(value, Instance):
        if hasattr(value.cls, name) and name not in value.fields:
            raise unknown_type(value)
        return contains(value.fields, name)
    if isinstance(value, Varying | StandIn | scalars.IntMember | scalars.FloatMember):
        return _of_type(lambda each: hasattr(_actual(each), name), value)
    return hasattr(value, name)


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
    **{function: functools.partial(apply, operate, function) for function in (*OPERATORS.values(), abs)},
    pow: lambda base, exp: apply(operate, operator.pow, base, exp),
    sum: _sum,
    math.prod: lambda items, start=1: fold(functools.partial(apply, operate, operator.mul), items, start),
    bool: truth,
    hasattr: functools.partial(apply, _has_attribute),
    type: functools.partial(apply, _of_type, _actual),
    isinstance: functools.partial(apply, _is_instance),
}

# Called where an argument varies.
_VARYING: dict[Any, Callable[..., Any]] = {
    **arrays.FUNCTIONS,
    **{getattr(math, name): functools.partial(numbers.checked, f) for name, f in arrays.FLOAT_FUNCTIONS.items()},
    **{f: functools.partial(numbers.checked, functools.partial(by_lane, f.__name__)) for f in (math.erf, math.lgamma)},
    divmod: lambda a, b: (operate(operator.floordiv, a, b), operate(operator.mod, a, b)),
    np.array_equal: arrays.are_equal,
    math.comb: _combinations,
    set: lambda items: sequences.Distinct(sequences.elements(items)),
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

LISTED = {*_ALWAYS, *_VARYING, *constants.FUNCTIONS}
_LISTED_IDS = set(map(id, LISTED))


def knows(function: Any) -> bool:
    return id(function) in _LISTED_IDS  # a user's object may have no hash, or a misleading one


def call(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if function in long_arrays.METHODS and arguments and isinstance(first := arguments[0], Picked):
        if values.may_be_stored(first):
            return values.each_case(lambda case: call(function, case, *arguments[1:], **keywords), first)
    result = long_arrays.call(function, arguments, keywords)
    if result is not NotImplemented:
        return result
    result = _call_on_short(function, *arguments, **keywords)
    return memory.kept(result) if _makes_anew(function, result) else result


def _makes_anew(function: Any, result: Any) -> bool:
    """Whether the result is a list or an array that has no other name."""
    if function in (list, sorted, list.copy, np.ndarray.tolist, np.ndarray.copy, np.empty, np.empty_like):
        return True
    is_own_array = type(result) is np.ndarray and result.base is None and (is_table(result) or is_owned(result))
    return function not in _ALWAYS and is_own_array and result.flags.writeable


def _call_on_short(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if function in arrays.VIEWS:
        arguments = tuple(map(values.apart, arguments))
    if function in _ALWAYS:
        return call_form(function, _ALWAYS[function], arguments, keywords)
    if "out" in keywords:
        raise Unsupported("gives NumPy an `out` array", "Assign the result instead: items[:] = ...")

    def settled(*given: Any) -> Any:
        named = dict(zip(keywords, given[len(arguments) :], strict=True))
        if not varies(given):
            return _on_constants(function, *given[: len(arguments)], **named)
        if function not in _VARYING:
            reason = f"calls {function.__name__}() on numbers that vary, for which it has no compiled form"
            raise Unsupported(reason, replacements.instead_of(function.__name__))
        _check_numeric(given)
        if getattr(function, "__module__", None) == "math":
            given = tuple(map(native, given))
        result = call_form(function, _VARYING[function], given[: len(arguments)], named)
        if function in arrays.FUNCTIONS and numbers.kind_of(result):
            return arrays.without_axes(result) if function in (np.array, np.copy, np.where) else array(result)
        return note_layout(result, given)

    given = [sequences.listed(each) for each in (*arguments, *keywords.values())]
    return apply(settled, *map(flattened, given))


@functools.cache
def _signature(form: Callable[..., Any]) -> inspect.Signature | None:
    is_ours = isinstance(form, FunctionType) or (isinstance(form, functools.partial) and _signature(form.func))
    return inspect.signature(form) if is_ours else None


def call_form(function: Any, form: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """`form` is the compiled form of the function, which may take fewer arguments."""
    check_arguments(function, form, arguments, keywords)
    return form(*arguments, **keywords)


def check_arguments(
    function: Any, form: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> None:
    if not (signature := _signature(form)):
        return
    try:
        signature.bind(*arguments, **keywords)
    except TypeError:
        names = ", ".join(signature.parameters)
        raise Unsupported(
            f"gives {function.__name__}() an argument for which it has no compiled form",
            f"It compiles as {function.__name__}({names}). Or give the Simulator compile=False.",
        ) from None


def _on_constants(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    result = on_constants(function, *arguments, **keywords)
    if hasattr(result, "__next__"):
        items = tuple(result)
        return Iterator(lambda: items, frozen=arguments)
    return result
