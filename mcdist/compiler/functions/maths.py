"""The functions of `math`, and `int`, `float` and `round`, on numbers that vary."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic import exponentials, numbers
from mcdist.compiler.arithmetic.numbers import Varying, both, by_lane, cast, checked_by_lane, compute, rounded
from mcdist.compiler.bounds import Bounds
from mcdist.compiler.code import Unsupported
from mcdist.compiler.containers import values
from mcdist.compiler.containers.values import native, select, varies
from mcdist.compiler.functions import arrays
from mcdist.compiler.functions.arrays import rounding

MAX_DIGITS = 22  # beyond it, a float cannot hold the power of ten
MAX_COMB = 66  # beyond it, some results need more than 64 bits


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
    if digits >= 0:
        scaled = number * scale
        lost = compute("fma", float, number, scale, -scaled)
    else:
        scaled = number / scale
        lost = compute("fma", float, -scaled, scale, number)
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
    log = exponentials.log(checked_by_lane, value)
    return log if base is None else log / (_log(base) if varies(base) else math.log(base))


def _combinations(n: Any, k: Any) -> Any:
    if numbers.widest(n, k) is float:
        raise TypeError("integers were expected")
    table = np.array([[math.comb(row, column) for column in range(MAX_COMB + 2)] for row in range(MAX_COMB + 1)])
    numbers.fail_unless(both(both(n >= 0, n <= MAX_COMB), k >= 0), f"gives math.comb an n outside 0 to {MAX_COMB}")
    return native(values.look_up(table.ravel(), n * (MAX_COMB + 2) + select(k > n, MAX_COMB + 1, k)))


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(math, name): form for name, form in arrays.float_functions(checked_by_lane).items()},
    **{function: functools.partial(checked_by_lane, function.__name__) for function in (math.erf, math.lgamma)},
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
    math.comb: _combinations,
}
