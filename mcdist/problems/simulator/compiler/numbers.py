"""Python's arithmetic, on numbers that differ from lane to lane. Where 64 bits would give another answer, it stops."""

import contextlib
import functools
import math
import operator
import struct
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Any

import numpy as np

from mcdist.problems.simulator.compiler import scalars
from mcdist.problems.simulator.compiler.code import LANES, Fault, Unsupported, current
from mcdist.problems.simulator.compiler.scalars import Types

Word = np.uint64  # the kind of the random generator's bits, which no user sees
EXACT = 2**53  # a float holds every integer below this
WIDE = 2**63
OVERFLOW = "makes an integer too large for compiled code"
_KINDS = (bool, int, float, Word)  # each holds the ones before it
_ELEMENTS = {bool: "i1", int: "i64", float: "double", Word: "i64"}


def vector(kind: type) -> str:
    return f"<{LANES} x {_ELEMENTS[kind]}>"


def kind_of(value: Any) -> type | None:
    """None for what is no number."""
    return value.kind if isinstance(value, Varying) else scalars.kind_of_type(type(value))


def types_of(*values: Any) -> Types:
    """Those that any of the values may have in plain Python."""
    types = [value.types if isinstance(value, Varying) else [type(value)] for value in values]
    return frozenset(int if issubclass(each, IntEnum) else each for some in types for each in some)


def _is_plain(value: Any) -> bool:
    """Whether it is always Python's own bool, int or float."""
    return value.types == {value.kind} if isinstance(value, Varying) else type(value) in _KINDS[:3]


def labelled(value: Any, types: Types) -> Any:
    """The same number, as one of these types."""
    if types_of(value) == types:
        return value
    if not isinstance(value, Varying) and len(types) == 1:
        return next(iter(types))(value)
    kind = scalars.kind_of_type(scalars.widest_type(types))
    value = cast(value, kind)
    return Varying(kind, operand(value, kind), size(value), types)


def widest(*values: Any) -> type:
    kinds = [kind_of(value) for value in values]
    if None in kinds:
        raise TypeError("a number was expected")
    return _KINDS[max(map(_KINDS.index, kinds))]


def size(value: Any) -> int:
    """A bound on an integer's magnitude, which spares most checks for overflow."""
    if kind_of(value) not in (bool, int):
        return 0
    return value.size if isinstance(value, Varying) else abs(int(value))


def operand(value: Any, kind: type) -> str:
    if isinstance(value, Varying):
        return str(cast(value, kind).name)
    if kind is float:
        return f"splat (double 0x{struct.pack('>d', value).hex()})"
    if kind is int and size(value) >= WIDE:
        raise Unsupported(OVERFLOW)
    return f"splat ({_ELEMENTS[kind]} {int(value)})"


def instruction(name: str, kind: type, a: Any, b: Any, bound: int = WIDE) -> "Varying":
    text = f"{name} {vector(kind)} {operand(a, kind)}, {operand(b, kind)}"
    return Varying(bool if "cmp" in name else kind, current().emit(text), bound)


def intrinsic(name: str, kind: type, *values: Any, bound: int = WIDE) -> "Varying":
    function = f"llvm.{name}.v{LANES}{'f64' if kind is float else 'i64'}"
    arguments = [(vector(kind), operand(value, kind)) for value in values]
    return Varying(kind, current().call(vector(kind), function, *arguments), bound)


def convert(name: str, value: "Varying", kind: type, bound: int = WIDE) -> "Varying":
    return Varying(kind, current().emit(f"{name} {vector(value.kind)} {value.name} to {vector(kind)}"), bound)


def _frozen(value: "Varying") -> "Varying":
    """Idle lanes hold junk, from which LLVM must conclude nothing."""
    return Varying(value.kind, current().emit(f"freeze {vector(value.kind)} {value.name}"), value.size)


def cast(value: Any, kind: type) -> Any:
    if not isinstance(value, Varying):
        return kind(value)
    if not _is_plain(value):
        value = Varying(value.kind, value.name, value.size)
    if value.kind is kind:
        return value
    if kind is bool:
        return value != 0
    if value.kind is float:
        fail_unless(abs(value) < float(EXACT), "turns a float that is too large, or NaN, into an integer")
        return _frozen(convert("fptosi", value, int, EXACT))
    if value.kind is bool:
        return choose(value, kind(1), kind(0))
    return convert("sitofp", value, float)


def choose(flag: Any, yes: Any, no: Any) -> Any:
    if not isinstance(flag, Varying):
        return yes if flag else no
    kind = widest(yes, no)
    text = f"select {vector(bool)} {flag.name}, {vector(kind)} {operand(yes, kind)}, {vector(kind)} {operand(no, kind)}"
    return Varying(kind, current().emit(text), max(size(yes), size(no)), types_of(yes, no))


def both(a: Any, b: Any) -> Any:
    if not isinstance(a, Varying):
        return cast(b, bool) if a else False
    return instruction("and", bool, a, b) if isinstance(b, Varying) else both(b, a)


def either(a: Any, b: Any) -> Any:
    if not isinstance(a, Varying):
        return True if a else cast(b, bool)
    return instruction("or", bool, a, b) if isinstance(b, Varying) else either(b, a)


def negate(flag: Any) -> Any:
    return instruction("xor", bool, flag, True) if isinstance(flag, Varying) else not flag


@contextlib.contextmanager
def only_where(flag: Any) -> Iterator[None]:
    code = current()
    outer = code.mask
    code.mask = both(outer, flag)
    try:
        yield
    finally:
        code.mask = outer


def lane_bits(mask: Any) -> str:
    """An integer with a bit for each lane."""
    bits = current().emit(f"bitcast {vector(bool)} {operand(mask, bool)} to i{LANES}")
    return current().emit(f"zext i{LANES} {bits} to i64")


def fail_if(flag: Any, reason: str) -> None:
    """The function then returns the fault's number from 1, the row's first lane, and a bit for each lane at fault."""
    code = current()
    failing = both(code.mask, flag)
    if failing is False:
        return
    code.faults.append(Fault(reason, code.places))
    bits, fail, go_on = lane_bits(failing), code.name(), code.name()
    code.lines.append(f"br i1 {code.emit(f'icmp ne i64 {bits}, 0')}, label {fail}, label {go_on}")
    code.label(fail)
    lanes = code.emit(f"or i64 {code.emit(f'shl i64 %first, {LANES}')}, {bits}")
    code.lines.append(f"ret i64 {code.emit(f'or i64 {lanes}, {len(code.faults) << 32}')}")
    code.label(go_on)


def fail_unless(flag: Any, reason: str) -> None:
    fail_if(negate(flag), reason)


def within(value: Any, bound: int) -> Any:
    """The same number, once it is known not to be larger."""
    if size(value) <= bound:
        return value
    fail_if(instruction("icmp ugt", int, instruction("add", int, value, bound), 2 * bound), OVERFLOW)
    return Varying(int, operand(value, int), bound)


def _sum(name: str, a: Any, b: Any) -> "Varying":
    if widest(a, b) is float:
        return instruction("f" + name, float, a, b)
    if size(a) + size(b) >= WIDE:
        a, b = within(a, WIDE // 2 - 1), within(b, WIDE // 2 - 1)
    return instruction(name, int, a, b, size(a) + size(b))


def _multiply(a: Any, b: Any) -> "Varying":
    if widest(a, b) is float:
        return instruction("fmul", float, a, b)
    bound = size(a) * size(b)
    if bound >= WIDE:
        fail_if(abs(instruction("fmul", float, a, b)) >= 0.999 * WIDE, OVERFLOW)
    return instruction("mul", int, a, b, min(bound, WIDE))


def _divide(a: Any, b: Any) -> "Varying":
    fail_if(b == 0, "divides by zero")
    return instruction("fdiv", float, a, b)


def _divmod(a: Any, b: Any) -> tuple[Any, Any]:
    if widest(a, b) is float:
        fail_if(b == 0, "divides by zero")
        rest = by_lane("fmod", a, b)
        rest = choose(both(rest != 0, (rest < 0) != (b < 0)), rest + b, rest)
        return intrinsic("roundeven", float, (a - rest) / b), rest
    if isinstance(b, Varying) or b <= 0 or (size(a) <= EXACT and int(b).bit_count() > 1):
        # No CPU divides vectors of integers, but floats give the same quotient.
        quotient = intrinsic("floor", float, _divide(within(a, EXACT), within(b, EXACT)))
        quotient = _frozen(convert("fptosi", quotient, int, min(size(a), EXACT)))
    elif int(b).bit_count() == 1:
        quotient = a >> (int(b).bit_length() - 1)
    else:
        downward = instruction("ashr", int, a, 63)
        quotient = instruction("udiv", int, a ^ downward, b) ^ downward
    return quotient, instruction("sub", int, a, instruction("mul", int, quotient, b), size(b))


def _power(base: Any, exponent: Any) -> Any:
    whole = widest(base, exponent) is not float
    if not isinstance(exponent, Varying) and (exponent == 2 or (whole and 0 <= exponent < 64)):
        return math.prod([base] * int(exponent), start=1 if whole else 1.0)
    power = checked(functools.partial(by_lane, "pow"), base, exponent)
    if whole and isinstance(exponent, Varying):
        fail_if(exponent < 0, "raises an integer to a negative power (write the base as a float, such as 2.0)")
        return cast(power, int)
    return power


def _bitwise(name: str, a: Any, b: Any) -> "Varying":
    if widest(a, b) is float:
        raise TypeError("a float has no bits")
    return instruction(name, widest(a, b), a, b, min(1 << max(size(a), size(b)).bit_length(), WIDE))


def _shift_left(a: Any, count: Any) -> Any:
    if not isinstance(count, Varying):
        return a * (1 << count)
    fail_if(instruction("icmp ugt", int, count, 62), OVERFLOW)
    return a * _frozen(instruction("shl", int, 1, count))


def _shift_right(a: Any, count: Any) -> "Varying":
    if widest(a, count) is float:
        raise TypeError("a float has no bits")
    fail_if(count < 0, "shifts by a negative count")
    return instruction("ashr", int, a, intrinsic("umin", int, count, 63), size(a))


def _compare(for_integers: str, for_floats: str, a: Any, b: Any) -> "Varying":
    if widest(a, b) is float:
        return instruction(f"fcmp {for_floats}", float, a, b)
    return instruction(f"icmp {for_integers}", int, a, b)


def by_lane(function: str, *values: Any) -> "Varying":
    """A function of the C library, which Python calls too. It has no vector form, so idle lanes are skipped."""
    code = current()
    buffers = [code.allocate(vector(float)) for _ in values]
    for value, buffer in zip(values, buffers, strict=True):
        code.lines.append(f"store {vector(float)} {operand(value, float)}, ptr {buffer}")
    waiting, test, body, done = code.allocate("i64"), code.name(), code.name(), code.name()
    code.lines.append(f"store i64 {lane_bits(code.mask)}, ptr {waiting}")
    code.jump(test)
    code.label(test)
    bits = code.emit(f"load i64, ptr {waiting}")
    code.branch(code.emit(f"icmp ne i64 {bits}, 0"), body, done)
    code.label(body)
    lane = code.call("i64", "llvm.cttz.i64", ("i64", bits), ("i1", "true"))
    places = [code.emit(f"getelementptr double, ptr {buffer}, i64 {lane}") for buffer in buffers]
    result = code.call("double", function, *[("double", code.emit(f"load double, ptr {at}")) for at in places])
    code.lines.append(f"store double {result}, ptr {places[0]}")
    others = code.emit(f"and i64 {bits}, {code.emit(f'sub i64 {bits}, 1')}")
    code.lines.append(f"store i64 {others}, ptr {waiting}")
    code.jump(test)
    code.label(done)
    return Varying(float, code.emit(f"load {vector(float)}, ptr {buffers[0]}"))


def is_finite(value: Any) -> Any:
    return abs(cast(value, float)) < math.inf


def checked(function: Callable[..., Any], *values: Any) -> Any:
    """Python raises an error where C makes an infinity or NaN from finite numbers."""
    result = function(*values)
    given_finite = functools.reduce(both, map(is_finite, values))
    fail_if(both(given_finite, negate(is_finite(result))), "gives a function a number outside its domain")
    return result


def _single(value: Any) -> Any:
    """Rounded to float32."""
    if not isinstance(value, Varying):
        return float(np.float32(value))
    narrow = vector(float).replace("double", "float")
    rounded = current().emit(f"fptrunc {vector(float)} {operand(value, float)} to {narrow}")
    return Varying(float, current().emit(f"fpext {narrow} {rounded} to {vector(float)}"))


def _check_range(value: Any, types: Types) -> None:
    for each in sorted(types - {np.int64}, key=str):
        if issubclass(each, np.integer):
            low, high = np.iinfo(each).min, min(np.iinfo(each).max, 2**62)
            fail_if(either(value < low, value > high), f"overflows NumPy's {each.__name__} (write int() around it)")
        elif issubclass(each, np.floating) and each not in (np.float32, np.float64):
            fail_if(True, f"computes in NumPy's {each.__name__} (write float() around the number)")


def converted(value: Any, to: type) -> Any:
    """to(value), for one of NumPy's types."""
    if not isinstance(value, Varying):
        return np.array(value).astype(to)[()] if isinstance(value, np.generic) else to(value)
    value = cast(value, scalars.kind_of_type(to))
    _check_range(value, frozenset([to]))
    return labelled(_single(value) if to is np.float32 else value, frozenset([to]))


def typed(real: Callable[..., Any], function: Callable[..., Any], *operands: Any) -> Any:
    """real(*operands). `function` does the same to Python's own numbers, and this adds the rules of NumPy's types."""
    given = [[to(1) for to in each.types] if isinstance(each, Varying) else [each] for each in operands]
    types, plain = scalars.results(real, given), [cast(each, widest(each)) for each in operands]
    result = function(*plain)
    working = types
    if np.float32 in types_of(*operands) and types <= {bool, np.bool_}:  # a comparison
        working = scalars.results(lambda *numbers: sum(numbers), given)
    if np.float32 in working:
        exact, result = result, function(*map(_single, plain))
        result = _single(result) if np.float32 in types else result
        if len(working) > 1:
            fail_if(result != exact, "rounds a number that is only sometimes a float32 (write float() around it)")
    if np.bool_ in types and len(types) > 1 and real in (operator.add, np.add):
        fail_if(result > 1, "adds bools that are sometimes NumPy's, whose sum is True (write int() around them)")
    _check_range(result, types)
    return labelled(result, types)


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
    """A bool, int or float in each lane. `name` is the LLVM value, and `types` are what plain Python may have."""

    __array_ufunc__ = None  # so that NumPy's scalars leave their operators to us

    def __init__(self, kind: type, name: str, size: int = WIDE, types: Types | None = None) -> None:
        self.kind, self.name, self.types = kind, name, types or frozenset([kind])
        self.size = 1 if kind is bool else size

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
    __lt__, __gt__ = _operator(operator.lt, _compare, "slt", "olt")
    __le__, __ge__ = _operator(operator.le, _compare, "sle", "ole")
    __eq__, _ = _operator(operator.eq, _compare, "eq", "oeq")
    __ne__, _ = _operator(operator.ne, _compare, "ne", "une")
    __neg__, _ = _operator(operator.neg, lambda a: a * -1)
    __pos__, _ = _operator(operator.pos, lambda a: a * 1)
    __abs__, _ = _operator(abs, lambda a: intrinsic("fabs", float, a) if a.kind is float else choose(a < 0, -a, +a))

    def __invert__(self) -> Any:
        if self.types == {np.bool_}:
            return labelled(negate(self), self.types)
        if self.types & {bool, np.bool_}:
            raise Unsupported("applies ~ to a bool, where Python and NumPy disagree", "Write `not` instead.")
        return typed(operator.invert, lambda a: -1 - a, self)

    def _refuse(self) -> Any:
        raise Unsupported("needs a constant, such as a length or a shape, but has a number that varies")

    __bool__ = __index__ = __float__ = __hash__ = _refuse
