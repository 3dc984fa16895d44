"""What builtins, `math` and NumPy do to varying numbers. On constants, the real function is called."""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

from mcdist.problems.simulator.compiler import numbers, values
from mcdist.problems.simulator.compiler.code import Unsupported, current
from mcdist.problems.simulator.compiler.numbers import Varying, both, by_lane, cast, either, intrinsic, negate
from mcdist.problems.simulator.compiler.values import NOTHING, Picked, apply, array, equal, own, select, truth, varies

_NAMES = "add sub mul truediv floordiv mod pow matmul and_ or_ xor lshift rshift lt le eq ne gt ge".split()
_SYMBOLS = "+ - * / // % ** @ & | ^ << >> < <= == != > >=".split()
OPERATORS = {symbol: getattr(operator, name) for symbol, name in zip(_SYMBOLS, _NAMES, strict=True)}


@dataclass
class Span:
    """A range whose ends vary."""

    start: Any
    step: int
    length: Any


@dataclass
class Generator:
    """`run(consume, unrolled)` calls `consume` on each value, which returns whether it has had enough."""

    run: Callable[[Callable[[Any], Any], bool], Any]


class Cursor:
    """Where a `for` loop has got to. All its lanes keep in step."""

    def __init__(self, items: Any) -> None:
        items = _gathered(items)
        self.items = items if isinstance(items, Span | Picked | range | list | np.ndarray) else elements(items)
        self.position = own([0])

    @property
    def length(self) -> Any:
        return self.items.length if isinstance(self.items, Span) else _length(self.items)

    def has_more(self) -> Any:
        return self.position[0] < self.length

    def advance(self) -> tuple[Any, Any]:
        position, more = self.position[0], self.has_more()
        if more is False:
            return NOTHING, False
        self.position[0] = position + 1
        if isinstance(self.items, Span | range):
            return self.items.start + position * self.items.step, more
        with numbers.only_where(more):
            return values.item(self.items, position), more

    def finish(self) -> None:
        self.items, self.position = [], [0]


def _length(items: Any) -> Any:
    return apply(len, items) if isinstance(items, Picked) else len(items)


def _gathered(items: Any) -> Any:
    """A sequence, or a pick among several of different lengths."""
    if isinstance(items, Generator):
        box = own([()])
        items.run(lambda value: values.set_item(box, 0, apply(lambda found: (*found, value), box[0])), True)
        items = box[0]
    items = items.items if isinstance(items, Cursor) else items
    return values.settle(items) if isinstance(items, Picked) else items


def elements(items: Any) -> list[Any]:
    items = _gathered(items)
    if isinstance(items, Span | Picked):
        raise Unsupported("makes a sequence whose length varies")
    if hasattr(items, "__next__"):
        raise Unsupported("reads from an iterator that was made elsewhere")
    return list(items)


def grow(method: Callable[..., Any], items: list[Any], *arguments: Any) -> Any:
    """A method that changes a list as a whole."""
    if values.mask_for_writing(items) is not True:
        raise Unsupported("changes the length of a list in some episodes only")
    return method(items, *arguments)


def fold(combine: Callable[[Any, Any], Any], items: Any, total: Any, enough: Callable[[Any], Any] | None = None) -> Any:
    if isinstance(items, Picked):
        return apply(lambda each: fold(combine, each, total), items)
    if not isinstance(items, Generator):
        return functools.reduce(combine, elements(items), total)
    box = own([total])

    def consume(value: Any) -> Any:
        values.set_item(box, 0, combine(box[0], value))
        return enough and enough(box[0])

    items.run(consume, False)
    return box[0]


def elementwise(function: Callable[..., Any], *arguments: Any) -> Any:
    if not any(map(values.is_sequence, arguments)):
        return function(*arguments)
    columns = np.broadcast_arrays(*[np.array(argument, object) for argument in arguments])
    results = [function(*row) for row in zip(*[column.flat for column in columns], strict=True)]
    return array(np.array(results, object).reshape(columns[0].shape))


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
            return _on_constants(function, *operands)
        if function is operator.matmul:
            return array(np.dot(*[np.array(operand, object) for operand in operands]))
        return elementwise(_invert if function is operator.invert else function, *operands)
    if function in (operator.lt, operator.gt) and all(isinstance(x, tuple) for x in operands) and varies(operands):
        result = function(*map(len, operands))
        for a, b in reversed(list(zip(*operands, strict=False))):
            result = select(equal(a, b), result, operate(function, a, b))
        return result
    if function in (operator.eq, operator.ne):
        return equal(*operands) if function is operator.eq else negate(equal(*operands))
    return own(function(*operands))


def _invert(value: Any) -> Any:
    return negate(value) if numbers.kind_of(value) is bool else ~value


def _constant(value: Any) -> Any:
    """With real arrays for ours."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return np.array(value.tolist())
    if isinstance(value, Generator | Cursor):
        return _constant(elements(value))
    return type(value)(map(_constant, value)) if type(value) in (tuple, list) else value


def _on_constants(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    result = function(*_constant(arguments), **{name: _constant(value) for name, value in keywords.items()})
    if isinstance(result, np.ndarray) and result.ndim and result.size <= values.MAX_ITEMS:
        return array(result)
    return own(list(result)) if isinstance(result, list) or hasattr(result, "__next__") else result


def _extreme(better: Callable[[Any, Any], Any], *arguments: Any, key: Any = None, default: Any = NOTHING) -> Any:
    """min or max: the first of the best."""

    def combine(best: Any, value: Any) -> Any:
        known, score = best[0], value if key is None else key(value)
        wins = True if best[1] is NOTHING else either(negate(known), apply(operate, better, score, best[1]))
        return select(wins, (True, score, value), best)

    known, _, best = fold(combine, arguments[0] if len(arguments) == 1 else arguments, (False, NOTHING, NOTHING))
    numbers.fail_unless(either(known, default is not NOTHING), "takes the extreme of nothing")
    return select(known, best, default)


def _sorted(items: Any, key: Any = None, reverse: bool = False) -> list[Any]:
    pairs = [(value if key is None else key(value), value) for value in elements(items)]
    for end in range(1, len(pairs)):
        for i in range(end, 0, -1):
            left, right = pairs[i - 1], pairs[i]
            swap = operate(operator.lt if reverse else operator.gt, left[0], right[0])
            pairs[i - 1], pairs[i] = select(swap, right, left), select(swap, left, right)
    return [value for _, value in pairs]


def _range(*ends: Any) -> Span | range:
    if not varies(ends):
        return range(*ends)
    start, stop, step = (0, *ends, 1) if len(ends) == 1 else (*ends, 1)[:3]
    if numbers.widest(start, stop) is float:
        raise Unsupported("makes a range from a number that is sometimes a float", "Write int() around it.")
    return Span(start, operator.index(step), stop - start if step == 1 else -((start - stop) // step))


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


def _as(dtype: Any, value: Any) -> Any:
    dtype = np.dtype(dtype)
    value = cast(value, numbers.widest(dtype.type(0)))
    if not isinstance(value, Varying):
        return dtype.type(value).item()
    if dtype.kind in "iu" and dtype != np.int64:
        limits = np.iinfo(dtype)
        numbers.fail_if(either(value < limits.min, value > min(limits.max, 2**62)), f"overflows {dtype}")
    elif dtype == np.float32:
        wide = numbers.vector(float)
        narrow = wide.replace("double", "float")
        rounded = current().emit(f"fptrunc {wide} {value.name} to {narrow}")
        return Varying(float, current().emit(f"fpext {narrow} {rounded} to {wide}"))
    return value


def _array(items: Any, dtype: Any = None) -> Any:
    return array(items) if dtype is None else elementwise(functools.partial(_as, dtype), items)


def dtype_of(items: np.ndarray) -> np.dtype[Any]:
    return items.dtype if values.is_table(items) else np.dtype(numbers.widest(False, *items.flat))


def _is_already(items: Any, dtype: Any) -> bool:
    return isinstance(items, np.ndarray) and (dtype is None or dtype_of(items) == dtype)


def _clip(value: Any, a_min: Any = None, a_max: Any = None) -> Any:
    value = value if a_min is None else call(np.maximum, value, a_min)
    return value if a_max is None else call(np.minimum, value, a_max)


def _search(table: Any, value: Any, side: str = "left") -> Any:
    if values.is_sequence(value):
        return elementwise(lambda each: _search(table, each, side), value)
    passed = operator.lt if side == "left" else operator.le
    table = table if varies(table) else np.asanyarray(_constant(table))
    if len(table) <= 16 or varies(table):
        return sum(passed(entry, value) for entry in table)
    count: Any = 0
    for bit in reversed(range(len(table).bit_length())):
        last = count + 2**bit - 1
        entry = values.look_up(table, last) if varies(last) else table[last]
        count = select(both(last < len(table), passed(entry, value)), last + 1, count)
    return count


def _where(flags: Any, *choices: Any) -> Any:
    if choices:
        return elementwise(lambda flag, yes, no: select(truth(flag), yes, no), flags, *choices)
    return tuple(values.kept(places.ravel(), np.ravel(flags)) for places in np.indices(np.shape(flags)))


def _digitize(value: Any, bins: Any) -> Any:
    if bins[0] > bins[-1]:
        return len(bins) - _search(bins[::-1], value, "right")
    return _search(bins, value, "right")


def _interpolate(x: Any, xs: Any, ys: Any) -> Any:
    x = _clip(x, xs[0], xs[-1])
    left = _clip(_search(xs, x, "right") - 1, 0, len(xs) - 2)
    x0, x1, y0, y1 = (values.item(points, left + k) for points in (xs, ys) for k in (0, 1))
    return (y1 - y0) / (x1 - x0) * (x - x0) + y0


def _variance(items: list[Any]) -> Any:
    mean = sum(items) / len(items)
    return sum((x - mean) * (x - mean) for x in items) / len(items)


def _reduction(function: Callable[[list[Any]], Any]) -> Callable[..., Any]:
    def reduce(items: Any, axis: int | None = None) -> Any:
        items = np.array(items, object)
        if axis is None or items.ndim == 1:
            return function(list(items.flat))
        rows = np.moveaxis(items, axis, -1)
        results = [function(list(row)) for row in rows.reshape(-1, rows.shape[-1])]
        return array(np.array(results, object).reshape(rows.shape[:-1]))

    return reduce


def _rearranging(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy's own function serves, as it never looks at the numbers."""
    return lambda *arguments, **keywords: array(function(*arguments, **keywords))


def _rounding(name: str) -> Callable[[Any], Any]:
    return lambda x: intrinsic(name, float, x) if x.kind is float else x


def _converted(kind: type, items: Any = ()) -> Any:
    items = _gathered(items)
    return apply(lambda each: own(kind(each)), items) if isinstance(items, Picked) else own(kind(elements(items)))


def _iterated(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> list[Any]:
    return list(function(*map(_gathered, arguments), **keywords))


def _index(items: Any, value: Any) -> Any:
    numbers.fail_unless(values.contains(items, value), "looks for an item that is not there")
    return _largest(range(len(items)), key=lambda place: equal(items[place], value))


def _is_instance(value: Any, classes: Any) -> bool:
    return issubclass(value.kind if isinstance(value, Varying) else type(value), classes)


_smallest, _largest = functools.partial(_extreme, operator.lt), functools.partial(_extreme, operator.gt)
_ITERATORS = (itertools.product, itertools.combinations, itertools.permutations, itertools.pairwise, itertools.chain)
_IN_C = "sin cos tan asin acos atan atan2 sinh cosh tanh exp expm1 log1p log2 log10 pow hypot cbrt fmod".split()
_FLOAT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(by_lane, name) for name in _IN_C},
    **{name: functools.partial(intrinsic, name, float) for name in ("sqrt", "fabs", "copysign")},
}

# Called whatever their arguments are, since they take generators or pass their arguments' parts on as they are.
STRUCTURAL: dict[Any, Callable[..., Any]] = {
    tuple: functools.partial(_converted, tuple),
    list: functools.partial(_converted, list),
    functools.partial: functools.partial,
    functools.reduce: lambda function, items, *start: functools.reduce(function, elements(items), *start),
    **{function: functools.partial(_iterated, function) for function in _ITERATORS},
    **{function: functools.partial(apply, operate, function) for function in OPERATORS.values()},
    zip: lambda *columns, **strict: list(zip(*map(elements, columns), **strict)),  # noqa: B905
    enumerate: lambda items, start=0: list(enumerate(elements(items), start)),
    reversed: lambda items: elements(items)[::-1],
    map: lambda function, *columns: list(map(function, *map(elements, columns))),
    sum: lambda items, start=0: fold(functools.partial(apply, operate, operator.add), items, start),
    math.prod: lambda items, start=1: fold(operator.mul, items, start),
    any: lambda items: fold(lambda found, x: either(found, truth(x)), items, False, enough=truth),
    all: lambda items: fold(lambda holds, x: both(holds, truth(x)), items, True, enough=negate),
    min: _smallest,
    max: _largest,
    sorted: lambda *arguments, **keywords: own(_sorted(*arguments, **keywords)),
    bool: truth,
    len: _length,
    hasattr: functools.partial(apply, hasattr),
    type: functools.partial(apply, lambda value: value.kind if isinstance(value, Varying) else type(value)),
    isinstance: functools.partial(apply, _is_instance),
    range: _range,
    dict: dict,
    slice: slice,
    dict.get: values.get,
    **{method: method for method in (dict.keys, dict.values, dict.items)},
    **{method: functools.partial(grow, method) for method in (list.append, list.pop, list.insert, list.reverse)},
    list.extend: lambda items, more: grow(list.extend, items, elements(more)),
    list.sort: lambda items, **how: grow(list.__setitem__, items, slice(None), _sorted(items, **how)),
    list.copy: lambda items: own(items.copy()),
    **{view: view for view in (np.ndarray.reshape, np.ndarray.ravel, np.ndarray.transpose)},
    np.asarray: lambda items, dtype=None: items if _is_already(items, dtype) else call(np.array, items, dtype),
    np.ndarray.tolist: lambda items: own(items.tolist()),
}

# NumPy's functions of single numbers.
_UNIVERSAL: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): function for name, function in _FLOAT_FUNCTIONS.items()},
    **{getattr(np, name): _rounding(name) for name in ("floor", "ceil", "trunc")},
    np.log: functools.partial(by_lane, "log"),
    np.rint: _rounding("roundeven"),
    np.abs: abs,
    np.square: lambda x: x * x,
    np.sign: lambda x: select(x > 0, 1, select(x < 0, -1, x)),
    np.minimum: lambda a, b: select(either(a < b, a != a), a, b),
    np.maximum: lambda a, b: select(either(a > b, a != a), a, b),
    np.logical_and: lambda a, b: both(truth(a), truth(b)),
    np.logical_or: lambda a, b: either(truth(a), truth(b)),
    np.logical_not: lambda a: negate(truth(a)),
    np.isnan: lambda x: x != x,
    np.isfinite: numbers.is_finite,
    np.pow: operator.pow,
    np.mod: operator.mod,
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
}
_REDUCTIONS: dict[Any, Callable[..., Any]] = {
    np.sum: sum,
    np.prod: math.prod,
    np.mean: lambda items: sum(items) / len(items),
    np.min: lambda items: functools.reduce(_UNIVERSAL[np.minimum], items),
    np.max: lambda items: functools.reduce(_UNIVERSAL[np.maximum], items),
    np.argmin: lambda items: _smallest(range(len(items)), key=items.__getitem__),
    np.argmax: lambda items: _largest(range(len(items)), key=items.__getitem__),
    np.var: _variance,
    np.std: lambda items: call(np.sqrt, _variance(items)),
    np.any: STRUCTURAL[any],
    np.all: STRUCTURAL[all],
    np.count_nonzero: lambda items: sum(map(truth, items)),
    np.linalg.norm: lambda items: call(np.sqrt, sum(x * x for x in items)),
}
_REARRANGING = (np.append, np.concatenate, np.stack, np.hstack, np.roll, np.flip, np.cumsum, np.diff, np.dot, np.outer)


def _universal(function: Any, *arguments: Any) -> Any:
    return elementwise(lambda *row: (_UNIVERSAL[function] if varies(row) else function)(*row), *arguments)


# Called where an argument varies.
VARYING: dict[Any, Callable[..., Any]] = {
    **{getattr(math, name): functools.partial(numbers.checked, f) for name, f in _FLOAT_FUNCTIONS.items()},
    **{f: functools.partial(numbers.checked, functools.partial(by_lane, f.__name__)) for f in (math.erf, math.lgamma)},
    **{function: functools.partial(_universal, function) for function in _UNIVERSAL},
    **{function: _reduction(reduce) for function, reduce in _REDUCTIONS.items()},
    **{function: _rearranging(function) for function in _REARRANGING},
    **{t: functools.partial(_as, t) for t in (np.bool_, np.int8, np.int32, np.int64, np.float32, np.float64)},
    **{function: functools.partial(operate, function) for function in (abs, pow, divmod)},
    **dict.fromkeys((np.array, np.copy, np.ndarray.astype), _array),
    **dict.fromkeys((tuple.count, list.count), lambda items, value: sum(equal(x, value) for x in items)),
    **dict.fromkeys((tuple.index, list.index), _index),
    int: lambda x: cast(x, int),
    float: lambda x: cast(x, float),
    round: _round,
    math.floor: lambda x: cast(_rounding("floor")(x), int),
    math.ceil: lambda x: cast(_rounding("ceil")(x), int),
    math.trunc: lambda x: cast(x, int),
    math.isnan: lambda x: x != x,
    math.isinf: lambda x: abs(x) == math.inf,
    math.isfinite: numbers.is_finite,
    math.radians: lambda x: x * (math.pi / 180),
    math.degrees: lambda x: x * (180 / math.pi),
    math.log: _log,
    math.frexp: _frexp,
    np.round: lambda x, decimals=0: elementwise(
        lambda y: cast(call(np.rint, y * 10.0**decimals) / 10.0**decimals, numbers.widest(y)), x
    ),
    np.clip: _clip,
    np.where: _where,
    np.nonzero: _where,
    np.flatnonzero: lambda flags: values.kept(range(np.size(flags)), np.ravel(flags)),
    np.interp: _interpolate,
    np.digitize: _digitize,
    np.argsort: lambda items: array(_sorted(range(len(items)), key=items.__getitem__)),
    np.array_equal: lambda a, b: np.shape(a) == np.shape(b) and equal(list(np.ravel(a)), list(np.ravel(b))),
    math.dist: lambda a, b: call(np.linalg.norm, [x - y for x, y in zip(a, b, strict=True)]),
    np.sort: lambda items: array(_sorted(items)),
    np.searchsorted: _search,
    np.full: lambda shape, value: array(np.full(shape, np.array(value, object))),
    np.zeros_like: lambda like, dtype=None: _array(np.zeros(np.shape(like)), dtype or dtype_of(like)),
    np.shape: lambda value: np.array(value, object).shape,
    np.broadcast_to: lambda value, shape: array(np.broadcast_to(np.array(value, object), shape)),
    np.ndarray.flatten: lambda items: array(items.ravel()),
}

# Modules and types whose functions depend on nothing but their arguments, so they can be called once for all.
_PURE = (math, str, int, float, tuple, range, frozenset, np.linalg)
_PURE_BUILTINS = (str, set, frozenset, ord, chr, np.shape, np.ndim, np.dtype)
_IMPURE_NUMPY = ("load", "save", "from", "genfrom", "memmap", "set", "put", "copyto", "place", "fill_", "tofile")


def _is_pure(function: Any) -> bool:
    name = getattr(function, "__name__", "")
    if function in VARYING or function in _PURE_BUILTINS or any(getattr(x, name, None) is function for x in _PURE):
        return True
    return getattr(np, name, None) is function and not name.startswith(_IMPURE_NUMPY)


def knows(function: Any) -> bool:
    if isinstance(type(function).__call__, FunctionType):  # the user's object, which may not have a hash
        return False
    return function in STRUCTURAL or _is_pure(function)


def call(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if function in STRUCTURAL:
        return STRUCTURAL[function](*arguments, **keywords)
    if "out" in keywords:
        raise Unsupported("gives NumPy an `out` array")

    def settled(*given: Any) -> Any:
        named = dict(zip(keywords, given[len(arguments) :], strict=True))
        if not varies(given):
            return _on_constants(function, *given[: len(arguments)], **named)
        if function not in VARYING:
            raise Unsupported(f"calls {function.__name__}() on numbers that vary, for which it has no compiled form")
        return VARYING[function](*given[: len(arguments)], **named)

    return apply(settled, *arguments, *keywords.values())
