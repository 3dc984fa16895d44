"""The compiler's own loops, over the items of long arrays. All lanes go through them in step."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.arithmetic.numbers import EXACT, Varying, both, operand, types_of, widest
from mcdist.compiler.arithmetic.scalars import Types
from mcdist.compiler.bounds import FLAG, UNKNOWN, Bounds
from mcdist.compiler.code import current
from mcdist.compiler.storage.stored import Stored


def new_slot(kind: type, types: Types, first: Any = 0) -> Varying:
    """A number that a loop carries from round to round. An integer may start beyond the usual bounds."""
    bounds = EXACT.union(numbers.bounds_of(first)) if kind is int else FLAG if kind is bool else UNKNOWN
    return Varying(current().register(kind, bounds), types)


def sweep(count: Any, body: Callable[..., Sequence[Any] | None], *firsts: Any) -> list[Varying]:
    """for index in range(count): carried = body(index, *carried)

    The body is written once. It may change nothing but memory and the numbers that it carries, whose types stay.
    """
    code = current()
    counter = Varying(code.register(int, Bounds(0, numbers.bounds_of(count).high)))
    carried = [new_slot(widest(each), types_of(each)) for each in firsts]
    lanes = operand(code.mask, bool)
    is_wanted = numbers.emit("any", bool, lanes) if isinstance(code.mask, Varying) else code.mask
    _write([counter, *carried], [0, *firsts])
    code.add("loop")
    for slot in (counter, *carried):
        code.add("read", result=slot.register, detail=slot.register.number)
    code.add("while", operand(both(is_wanted, counter < count), bool))
    first_of_body = len(code.instructions)
    index = numbers.known_below(counter, count)
    try:
        later = body(index, *carried)
        _write(carried, later if carried and later else ())
    finally:  # an error here is a fault of the lanes that get here, and tracing goes on
        _write([counter], [index + 1])
        code.add("repeat", lanes)
        code.expire(first_of_body)
    return carried


def _write(slots: Sequence[Varying], values: Sequence[Any]) -> None:
    for slot, value in zip(slots, values, strict=True):
        checked = numbers.within(value, slot.register.bounds) if slot.kind is int else value
        current().add("write", operand(checked, slot.kind), detail=slot.register.number)


def each_place(arrays: Sequence[Stored], body: Callable[..., Any], *firsts: Any) -> list[Varying]:
    """body(addresses, *carried) at each place of the first array, by rows. The others are broadcast to its shape."""
    shape = arrays[0].shape
    arrays = [each.seen_as(_broadcast(each.window, shape)) for each in arrays]
    if all(each.window.flags.c_contiguous for each in arrays):
        arrays = [each.seen_as(each.window.reshape(-1)) for each in arrays]

    def along(position: tuple[Any, ...], *carried: Any) -> Any:
        if len(position) == len(arrays[0].shape):
            return body([each.address(*position) for each in arrays], *carried)
        return sweep(arrays[0].shape[len(position)], lambda index, *now: along((*position, index), *now), *carried)

    carried: list[Varying] = along((), *firsts)
    return carried


def _broadcast(window: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return window if window.shape == shape else np.broadcast_to(window, shape)
