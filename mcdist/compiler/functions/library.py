"""The list of the functions that compiled code may call, and the choice of each call's form.

Long arrays get a loop where there is one. On constants, the real function is called.
"""

import functools
import inspect
import math
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.code import Unsupported
from mcdist.compiler.containers import constants, values
from mcdist.compiler.containers.comparing import truth
from mcdist.compiler.containers.constants import on_constants
from mcdist.compiler.containers.folds import fold
from mcdist.compiler.containers.iterators import Distinct, TracedIterator, elements, listed
from mcdist.compiler.containers.values import Picked, apply, array, flattened, native, varies
from mcdist.compiler.functions import arrays, introspection, long_arrays, maths, replacements, sequences
from mcdist.compiler.functions.operators import OPERATORS, check_numeric, operate
from mcdist.compiler.functions.sums import Total
from mcdist.compiler.known import is_table
from mcdist.compiler.storage import memory
from mcdist.compiler.storage.aliases import is_owned, note_layout


def _sum(items: Any, start: Any = 0) -> Any:
    """Python's `sum`."""

    def add(total: Total, item: Any) -> Total:
        return total.plus(item) if total.takes_care_of(item) else Total(operate(operator.add, total.value(), item))

    def add_each_case(total: Total, item: Any) -> Any:
        return apply(lambda rounded, case: add(Total(rounded, total.lost), case), total.rounded, item)

    return fold(add_each_case, items, Total(start)).value()


def _distance(a: Any, b: Any) -> Any:
    gaps = [native(x) - native(y) for x, y in zip(a, b, strict=True)]
    return native(call(np.linalg.norm, gaps))


# Called whatever their arguments are.
_ALWAYS: dict[Any, Callable[..., Any]] = {
    **sequences.FUNCTIONS,
    **arrays.VIEWS,
    **{function: functools.partial(apply, operate, function) for function in (*OPERATORS.values(), abs)},
    pow: lambda base, exp: apply(operate, operator.pow, base, exp),
    sum: _sum,
    math.prod: lambda items, start=1: fold(functools.partial(apply, operate, operator.mul), items, start),
    bool: truth,
    **introspection.FUNCTIONS,
}

# Called where an argument varies.
_VARYING: dict[Any, Callable[..., Any]] = {
    **arrays.FUNCTIONS,
    **maths.FUNCTIONS,
    divmod: lambda a, b: (operate(operator.floordiv, a, b), operate(operator.mod, a, b)),
    np.array_equal: arrays.are_equal,
    set: lambda items: Distinct(elements(items)),
    math.dist: _distance,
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
    return memory.stored_if_long(result) if _makes_anew(function, result) else result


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
        check_numeric(given)
        if getattr(function, "__module__", None) == "math":
            given = tuple(map(native, given))
        result = call_form(function, _VARYING[function], given[: len(arguments)], named)
        if function in arrays.FUNCTIONS and numbers.kind_of(result):
            return arrays.without_axes(result) if function in (np.array, np.copy, np.where) else array(result)
        return note_layout(result, given)

    given = [listed(each) for each in (*arguments, *keywords.values())]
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
        return TracedIterator(lambda: items, frozen=arguments)
    return result
