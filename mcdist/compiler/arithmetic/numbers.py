"""Python's arithmetic, on numbers that differ from lane to lane. Where 64 bits would give another answer, it stops.

In order: types and bounds; writing instructions; flags and checks; the operators on Python's own numbers; what NumPy's
types change in those; and `Varying`. It is one file because the operators both make that class and are its methods.
"""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterable
from enum import Enum
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic import scalars
from mcdist.compiler.arithmetic.scalars import Types
from mcdist.compiler.bounds import FLAG, INT64, UNKNOWN, Bounds, around_zero, corners, decide, exactly
from mcdist.compiler.code import Fault, Unsupported, current
from mcdist.compiler.instructions import Constant, Instruction, Operand, Register, Word

EXACT = around_zero(2**53)  # a float holds every integer within this
OVERFLOW = "makes an integer too large for compiled code"
OUTSIDE_DOMAIN = "gives a function a number outside its domain"
_KINDS = (bool, int, float, Word)  # each holds the ones before it
_WIDEST = {bool: FLAG, int: INT64, float: UNKNOWN, Word: UNKNOWN}


def kind_of(value: Any) -> type | None:
    """None for what is no number."""
    cls: Any = type(value)
    return value.kind if isinstance(value, Varying) else scalars.kind_of_type(cls)


def types_of(*values: Any) -> Types:
    """Those that any of the values may have in plain Python."""
    types: set[type] = set()
    for value in values:
        if isinstance(value, Varying):
            types |= value.types
        elif isinstance(value, Enum) and (kind := kind_of(value)):
            types.add(scalars.MEMBERS[kind])
        else:
            types.add(type(value))
    return frozenset(types)


def _is_plain(value: Any) -> bool:
    """Whether it is always Python's own bool, int or float."""
    return value.types == {value.kind} if isinstance(value, Varying) else type(value) in _KINDS[:3]


def labelled(value: Any, types: Types) -> Any:
    """The same number, as one of these types."""
    if types_of(value) == types:
        return value
    kind = scalars.kind_of_type(scalars.widest_type(types))
    value = cast(value, kind) if isinstance(value, Varying) else value  # whose bounds may leave only a constant
    if isinstance(value, Varying):
        return Varying(value.register, types)
    if len(types) == 1:
        return next(iter(types))(value)
    return Varying(compute("bitcast", kind, value, bounds=exactly(kind(value))).register, types)


def widest(*values: Any) -> type:
    """The kind that holds all these numbers."""
    kinds = [kind_of(value) for value in values]
    if None in kinds:
        raise TypeError("a number was expected")
    return _KINDS[max(map(_KINDS.index, kinds))]


def bounds_of(value: Any) -> Bounds:
    return value.register.bounds if isinstance(value, Varying) else exactly(widest(value)(value))


def are_exact(values: Iterable[Any]) -> bool:
    """Whether a float could hold each constant integer among them."""
    integers = [value for value in values if kind_of(value) is int and not isinstance(value, Varying)]
    return all(EXACT.low <= integer <= EXACT.high for integer in integers)


def narrowed(value: Any, bounds: Bounds) -> Any:
    """The same number, for lanes in which it is known to be within these bounds."""
    if not isinstance(value, Varying):
        return value
    return Varying(value.register._replace(bounds=value.register.bounds.clipped(bounds)), value.types)


def known_below(position: Any, length: Any) -> Any:
    """The same position, for lanes in which it is known to be from 0 and below the length."""
    return narrowed(position, Bounds(0, max(bounds_of(length).high - 1, 0)))


def operand(value: Any, kind: type) -> Operand:
    """As an instruction of this kind takes it."""
    if isinstance(value, Varying):
        return value.register if value.kind is kind else operand(cast(value, kind), kind)
    if kind is int and not exactly(int(value)).inside(INT64):
        raise Unsupported(OVERFLOW)
    return Constant(kind, float(value) if kind is float else int(value))


def emit(operation: str, kind: type, *operands: Operand, bounds: Bounds | None = None, detail: Any = None) -> "Varying":
    """Write an instruction whose result has this kind."""
    code = current()
    result = code.register(kind, bounds or _WIDEST[kind])
    code.add(operation, *operands, result=result, detail=detail)
    return Varying(result)


def compute(operation: str, kind: type, *values: Any, bounds: Bounds | None = None) -> "Varying":
    """An unchecked operation whose arguments and result are all of one kind."""
    return emit(operation, kind, *[operand(value, kind) for value in values], bounds=bounds)


def reinterpreted(value: "Varying", kind: type) -> "Varying":
    """The same bits."""
    return emit("bitcast", kind, value.register)


def cast(value: Any, kind: type) -> Any:
    """kind(value), for Python's bool, int or float."""
    if not isinstance(value, Varying):
        return kind(value)
    if not _is_plain(value):
        value = Varying(value.register)
    if value.kind is kind:
        return value
    if kind is bool:
        return value != 0
    if value.kind is bool:
        return choose(value, kind(1), kind(0))
    if value.kind is float:
        fail_unless(abs(value) < float(EXACT.high), "turns a float that is too large, or NaN, into an integer")
        value = narrowed(value, EXACT)
        return emit("to_integer", int, value.register, bounds=Bounds(*map(int, bounds_of(value))))
    return emit("to_float", float, value.register, bounds=Bounds(*map(float, bounds_of(value))))


def _origin(value: "Varying") -> Instruction:
    return current().origin(value.register)


def _is_same(a: Operand, b: Operand) -> bool:
    return a.number == b.number if isinstance(a, Register) and isinstance(b, Register) else a == b


def _extreme(flag: "Varying", yes: Operand, no: Operand) -> "Varying | None":
    """The choice, if it is that of the smaller or the larger of two integers."""
    comparison, compared, _, _ = _origin(flag)
    if comparison not in ("<", "<=") or compared[0].kind is not int or yes.kind is not int:
        return None
    for name, function, order in (("smin", min, (yes, no)), ("smax", max, (no, yes))):
        if all(map(_is_same, compared, order)):
            return emit(name, int, *compared, bounds=corners(function, compared[0].bounds, compared[1].bounds))
    return None


def _opposite(flag: "Varying") -> "Varying | None":
    """The flag that this one was made from by `not`."""
    operation, operands, _, _ = _origin(flag)
    is_negation = operation == "xor" and operands[1] == Constant(bool, 1)
    return Varying(operands[0]) if is_negation and isinstance(operands[0], Register) else None


def _chosen_flag(flag: "Varying", yes: Any, no: Any) -> Any:
    """`a and b` and `a or b` come here, and need no select."""
    if isinstance(yes, Varying) and _is_same(yes.register, flag.register):
        yes = True
    if isinstance(no, Varying) and _is_same(no.register, flag.register):
        no = False
    if not isinstance(yes, Varying):
        return either(flag, no) if yes else both(negate(flag), no)
    if not isinstance(no, Varying):
        return either(negate(flag), yes) if no else both(flag, yes)
    return compute("select", bool, flag, yes, no)


def _exact_where(flag: Any, value: Any) -> Any:
    """The same number, checked in these lanes to be one that a float can hold."""
    if not isinstance(value, Varying) or value.kind is not int or bounds_of(value).inside(EXACT):
        return value
    with only_where(flag):
        return within(value, EXACT)


def choose(flag: Any, yes: Any, no: Any) -> Any:
    """`yes if flag else no`, for numbers."""
    if not isinstance(flag, Varying):
        return yes if flag else no
    kind, types = widest(yes, no), types_of(yes, no)
    if (opposite := _opposite(flag)) is not None:
        flag, yes, no = opposite, no, yes
    if kind is bool:
        return labelled(_chosen_flag(flag, yes, no), types)
    if kind is float:  # which must hold the integers exactly
        yes, no = _exact_where(flag, yes), _exact_where(negate(flag), no)
    a, b = operand(yes, kind), operand(no, kind)
    chosen = _extreme(flag, a, b)
    if chosen is None:
        chosen = emit("select", kind, flag.register, a, b, bounds=a.bounds.union(b.bounds))
    return Varying(chosen.register, types)


def both(a: Any, b: Any) -> Any:
    if not isinstance(a, Varying):
        return cast(b, bool) if a else False
    return compute("and", bool, a, b) if isinstance(b, Varying) else both(b, a)


def either(a: Any, b: Any) -> Any:
    if not isinstance(a, Varying):
        return True if a else cast(b, bool)
    return compute("or", bool, a, b) if isinstance(b, Varying) else either(b, a)


def negate(flag: Any) -> Any:
    if not isinstance(flag, Varying):
        return not flag
    opposite = _opposite(flag) if flag.kind is bool else None
    return compute("xor", bool, flag, True) if opposite is None else opposite


def only_where(flag: Any) -> contextlib.AbstractContextManager[None]:
    """Within, statements run only in those of the present lanes whose flag is set."""
    code = current()
    return code.under(both(code.mask, flag))


def fail_if(flag: Any, reason: str, kind: type[Fault] = Fault) -> None:
    """Compiled code then stops, and says which check failed in which lane."""
    code = current()
    failing = both(code.mask, flag)
    if failing is not False:
        code.add("fail", operand(failing, bool), detail=code.fault(reason, kind))


def fail_unless(flag: Any, reason: str) -> None:
    fail_if(negate(flag), reason)


def within(value: Any, bounds: Bounds) -> Any:
    """The same number. If it is an integer, it is first checked to be within these bounds."""
    if kind_of(value) is not int or bounds_of(value).inside(bounds):
        return value
    whole = cast(value, int)
    fail_if(either(whole < bounds.low, whole > bounds.high), OVERFLOW)
    return narrowed(value, bounds)


def _arithmetic(name: str, function: Callable[[Any, Any], Any], kind: type, a: Any, b: Any) -> "Varying":
    """Unchecked, for an operation that is monotone in each argument."""
    left, right = operand(a, kind), operand(b, kind)
    bounds = corners(function, left.bounds, right.bounds)
    return emit(name, kind, left, right, bounds=bounds.clipped(_WIDEST[kind]))


def _sum(name: str, a: Any, b: Any) -> "Varying":
    function = getattr(operator, name)
    if widest(a, b) is float:
        return _arithmetic(name, function, float, a, b)
    if not corners(function, bounds_of(a), bounds_of(b)).inside(INT64):
        a, b = within(a, around_zero(2**62 - 1)), within(b, around_zero(2**62 - 1))
    return _arithmetic(name, function, int, a, b)


def _multiply(a: Any, b: Any) -> "Varying":
    if widest(a, b) is float:
        return _arithmetic("mul", operator.mul, float, a, b)
    if not corners(operator.mul, bounds_of(a), bounds_of(b)).inside(INT64):
        fail_if(abs(compute("mul", float, a, b)) >= 0.999 * INT64.high, OVERFLOW)
    return _arithmetic("mul", operator.mul, int, a, b)


def _divide(a: Any, b: Any) -> "Varying":
    fail_if(b == 0, "divides by zero")
    if bounds_of(b).low <= 0 <= bounds_of(b).high:
        return compute("div", float, a, b)
    return _arithmetic("div", operator.truediv, float, a, b)


def _floor_quotient(a: Any, b: Any) -> Any:
    """Of integers, which no CPU divides as vectors."""
    dividend = bounds_of(a)
    if not isinstance(b, Varying) and b > 0:
        b = int(b)
        if b.bit_count() == 1:
            return a >> (b.bit_length() - 1)
        shift = (dividend.high * b).bit_length()
        if dividend.low >= 0 and shift < 32:  # the reciprocal, rounded up, is then never off by a whole
            reciprocal = ((1 << shift) + b - 1) // b
            return (a * reciprocal) >> shift
        if not dividend.inside(EXACT):
            downward = compute("ashr", int, a, 63)
            quotient = compute("udiv", int, a ^ downward, b) ^ downward
            return narrowed(quotient, corners(operator.floordiv, dividend, exactly(b)))
    quotient = _divide(within(a, EXACT), within(b, EXACT))  # which rounds past no integer
    return cast(narrowed(rounded("floor", quotient), around_zero(min(dividend.size, EXACT.high - 1))), int)


def _float_divmod(a: Any, b: Any) -> tuple[Any, Any]:
    fail_if(b == 0, "divides by zero")
    rest = by_lane("fmod", a, b)
    wraps = both(rest != 0, (rest < 0) != (b < 0))
    quotient = rounded("roundeven", compute("div", float, a - rest, b) - wraps)
    quotient = compute("copysign", float, quotient, compute("div", float, a, b))
    return quotient, compute("copysign", float, choose(wraps, rest + b, rest), b)


def _divmod(a: Any, b: Any) -> tuple[Any, Any]:
    if widest(a, b) is float:
        return _float_divmod(a, b)
    quotient = _floor_quotient(a, b)
    divisor = bounds_of(b)
    rests = Bounds(min(divisor.low + 1, 0), max(divisor.high - 1, 0))
    if not isinstance(b, Varying) and b > 0 and int(b).bit_count() == 1:
        return quotient, compute("and", int, a, b - 1, bounds=rests)
    fits = corners(operator.mul, bounds_of(quotient), divisor).inside(INT64)
    product = _arithmetic("mul", operator.mul, int, quotient, b) if fits else compute("mul", int, quotient, b)
    return quotient, compute("sub", int, a, product, bounds=rests)


def rounded(how: str, value: "Varying") -> "Varying":
    """A whole float. `how` is floor, ceil, trunc or roundeven."""
    low, high = bounds_of(value)
    bounds = Bounds(float(math.floor(low)), float(math.ceil(high))) if max(-low, high) < math.inf else UNKNOWN
    return compute(how, float, value, bounds=bounds)


def _magnitude(a: "Varying") -> Any:
    if a.kind is float:
        return compute("fabs", float, a, bounds=bounds_of(a).magnitude())
    return narrowed(choose(a < 0, -a, +a), bounds_of(a).magnitude())


def _power(base: Any, exponent: Any) -> Any:
    whole = widest(base, exponent) is not float
    if not isinstance(exponent, Varying) and (exponent == 2 or (whole and 0 <= exponent < 64)):
        return math.prod([base] * int(exponent), start=1 if whole else 1.0)
    power = checked_by_lane("pow", base, exponent)
    if whole and isinstance(exponent, Varying):
        fail_if(exponent < 0, "raises an integer to a negative power (write the base as a float, such as 2.0)")
        return cast(power, int)
    return power


def _kind_with_bits(a: Any, b: Any) -> type:
    if (kind := widest(a, b)) is float:
        raise TypeError("a float has no bits")
    return kind


def _bitwise(name: str, a: Any, b: Any) -> "Varying":
    kind = _kind_with_bits(a, b)
    if kind is not int:
        return compute(name, kind, a, b)
    each = bounds_of(a), bounds_of(b)
    reach = 1 << int(max(bounds.size for bounds in each)).bit_length()
    bounds = Bounds(-reach if min(bounds.low for bounds in each) < 0 else 0, reach - 1).clipped(INT64)
    for given in each:
        if name == "and" and given.low >= 0:
            bounds = bounds.clipped(Bounds(0, given.high))
    return compute(name, int, a, b, bounds=bounds)


def _shift_left(a: Any, count: Any) -> Any:
    if not isinstance(count, Varying):
        return a * (1 << count)
    _kind_with_bits(a, count)
    return a * _arithmetic("shl", operator.lshift, int, 1, within(cast(count, int), Bounds(0, 62)))


def _shift_right(a: Any, count: Any) -> "Varying":
    _kind_with_bits(a, count)
    fail_if(count < 0, "shifts by a negative count")
    count = narrowed(choose(count < 63, abs(count), 63), Bounds(0, 63))
    return _arithmetic("lshr" if bounds_of(a).low >= 0 else "ashr", operator.rshift, int, a, count)


def compare(comparison: str, a: Any, b: Any) -> Any:
    if widest(a, b) is not float and (flag := _as_flag(comparison, a, b)) is not None:
        return flag
    kind = float if widest(a, b) is float else int
    left, right = operand(a, kind), operand(b, kind)
    if kind is float:
        _check_tie(a, left, right)
        _check_tie(b, left, right)
    decided = decide(comparison, left.bounds, right.bounds)
    return emit(comparison, bool, left, right) if decided is None else decided


def _check_tie(number: Any, left: Operand, right: Operand) -> None:
    """Python compares an integer with a float exactly. `number` is one of the two that are compared as floats."""
    if kind_of(number) is int and min(left.bounds.size, right.bounds.size) >= EXACT.high:
        is_tie = emit("==", bool, left, right)
        fail_if(both(is_tie, either(number > EXACT.high, number < EXACT.low)), OVERFLOW)


def _as_flag(comparison: str, a: Any, b: Any) -> Any:
    """`flag == 1` and the like are the flag itself, or its opposite."""
    if comparison not in ("==", "!=") or isinstance(b, Varying) or kind_of(a) is not bool or b not in (0, 1):
        return None
    return a if (comparison == "==") == (b == 1) else negate(a)


def is_finite(value: Any) -> Any:
    return abs(cast(value, float)) < math.inf


def by_lane(function: str, *values: Any) -> "Varying":
    """A function of the C library, which Python calls too."""
    arguments = [operand(value, float) for value in values]
    return emit("call", float, operand(current().mask, bool), *arguments, detail=function)


def checked_by_lane(function: str, *values: Any) -> "Varying":
    """The same, as `math` calls it. That raises an error for a NaN from no NaN, and an infinity from finite numbers."""
    result = by_lane(function, *values)
    floats = [cast(value, float) for value in values]
    is_new_nan = functools.reduce(both, [each == each for each in floats], result != result)
    is_new_infinity = functools.reduce(both, map(is_finite, floats), abs(result) == math.inf)
    fail_if(either(is_new_nan, is_new_infinity), OUTSIDE_DOMAIN)
    return result


def _single(value: Any) -> Any:
    """Rounded to float32."""
    if not isinstance(value, Varying):
        return float(np.float32(value))
    return compute("single", float, value)


def _check_range(value: Any, types: Types) -> None:
    for each in sorted(types - {np.int64}, key=str):
        if issubclass(each, np.integer):
            low, high = np.iinfo(each).min, min(np.iinfo(each).max, 2**62)
            fail_if(either(value < low, value > high), f"overflows NumPy's {each.__name__} (write int() around it)")
        elif issubclass(each, np.floating) and each not in (np.float32, np.float64):
            fail_if(True, f"computes in NumPy's {each.__name__} (write float() around the number)")


def checked_as(value: Any, types: Types) -> Any:
    """The same number, as one of these types, which must all be able to hold it."""
    _check_range(value, types)
    return labelled(value, types)


def converted(value: Any, to: type) -> Any:
    """to(value), for one of NumPy's types."""
    if not isinstance(value, Varying):
        return np.array(value).astype(to)[()] if isinstance(value, np.generic) else to(value)
    value = cast(value, scalars.kind_of_type(to))
    _check_range(value, frozenset([to]))
    return labelled(_single(value) if to is np.float32 else value, frozenset([to]))


def held_as(value: Any, types: Types) -> Any:
    """As an array holds it, whose type is one of these."""
    held = [converted(value, each) for each in sorted(types, key=str)]
    for other in held[1:]:
        fail_if(other != held[0], "writes to an array that only sometimes holds floats (give it a dtype)")
    return labelled(held[0], types)


def typed(real: Callable[..., Any], function: Callable[..., Any], *operands: Any) -> Any:
    """real(*operands). `function` does the same to Python's own numbers, and this adds the rules of NumPy's types."""
    given = [[to(1) for to in each.types] if isinstance(each, Varying) else [each] for each in operands]
    types = scalars.results(real, given)
    plain = [cast(each, widest(each)) for each in operands]
    result = function(*plain)
    working = types  # those in which NumPy computes
    if np.float32 in types_of(*operands) and types <= {bool, np.bool_}:  # a comparison
        working = scalars.results(lambda *numbers: sum(numbers), given)
    if np.float32 in working:
        exact, result = result, function(*map(_single, plain))
        result = _single(result) if np.float32 in types else result
        if len(working) > 1:
            fail_if(result != exact, "rounds a number that is only sometimes a float32 (write float() around it)")
    if np.bool_ in types and len(types) > 1 and real in (operator.add, np.add):
        fail_if(result > 1, "adds bools that are sometimes NumPy's, whose sum is True (write int() around them)")
    may_be_a_rounded_integer = kind_of(result) is float and int in map(scalars.kind_of_type, types)
    if may_be_a_rounded_integer and real in (operator.mod, operator.floordiv):
        fail_if(abs(plain[0]) >= EXACT.high, OVERFLOW)
    return checked_as(result, types)


def _operator(real: Callable[..., Any], function: Callable[..., Any], *fixed: str) -> tuple[Any, Any]:
    """An operator's method, and its reflected twin."""

    def method(*operands: Any) -> Any:
        if not all(map(kind_of, operands)):
            return NotImplemented
        if all(map(_is_plain, operands)):
            return function(*fixed, *operands)
        return typed(real, functools.partial(function, *fixed), *operands)

    return method, lambda b, a: method(a, b)


class Varying:
    """A bool, int or float in each lane. `types` are those that it may have in plain Python."""

    __array_ufunc__ = None  # so that NumPy's scalars leave their operators to us

    def __init__(self, register: Register, types: Types | None = None) -> None:
        self.register, self.kind = register, register.kind
        self.types = types or frozenset([register.kind])

    __add__, __radd__ = _operator(operator.add, _sum, "add")
    __sub__, __rsub__ = _operator(operator.sub, _sum, "sub")
    __mul__, __rmul__ = _operator(operator.mul, _multiply)
    __truediv__, __rtruediv__ = _operator(operator.truediv, _divide)
    __floordiv__, __rfloordiv__ = _operator(operator.floordiv, lambda a, b: _divmod(a, b)[0])
    __mod__, __rmod__ = _operator(operator.mod, lambda a, b: _divmod(a, b)[1])
    __pow__, __rpow__ = _operator(operator.pow, _power)
    __and__, __rand__ = _operator(operator.and_, _bitwise, "and")
    __or__, __ror__ = _operator(operator.or_, _bitwise, "or")
    __xor__, __rxor__ = _operator(operator.xor, _bitwise, "xor")
    __lshift__, __rlshift__ = _operator(operator.lshift, _shift_left)
    __rshift__, __rrshift__ = _operator(operator.rshift, _shift_right)
    __lt__, __gt__ = _operator(operator.lt, compare, "<")
    __le__, __ge__ = _operator(operator.le, compare, "<=")
    __eq__, _ = _operator(operator.eq, compare, "==")
    __ne__, _ = _operator(operator.ne, compare, "!=")
    __neg__, _ = _operator(operator.neg, lambda a: -0.0 - a if a.kind is float else 0 - a)
    __pos__, _ = _operator(operator.pos, lambda a: a * 1)
    __abs__, _ = _operator(abs, _magnitude)

    def __invert__(self) -> Any:
        if self.types == {np.bool_}:
            return labelled(negate(self), self.types)
        if self.types & {bool, np.bool_}:
            raise Unsupported("applies ~ to a bool, where Python and NumPy disagree", "Write `not` instead.")
        return typed(operator.invert, lambda a: -1 - a, self)

    def _refuse(self) -> Any:
        raise Unsupported(
            "needs a constant, such as a length or a shape, but has a number that varies",
            "Keep a fixed size out of the state, as a global. Build a list whose length varies with `append`. "
            "Or give the Simulator compile=False.",
        )

    __bool__ = __index__ = __float__ = _refuse

    def __hash__(self) -> int:
        raise Unsupported(
            "makes a set, or a dict's key, of a number that varies",
            "For numbers below n, keep a list of n flags or counts, as in seen[number] = True. "
            "Or give the Simulator compile=False.",
        )


class ZeroDimensional(Varying):
    """An array with no axes. It serves as its number, except that `+=` changes it in place."""
