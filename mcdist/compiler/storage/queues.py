"""A `collections.deque` of numbers with a `maxlen`, as a ring in memory."""

import operator
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.arithmetic.numbers import Varying, cast, choose, kind_of, known_below, types_of
from mcdist.compiler.bounds import Bounds
from mcdist.compiler.code import Unreachable, Unsupported
from mcdist.compiler.storage import memory, positions
from mcdist.compiler.storage.aliases import mask_for_writing
from mcdist.compiler.storage.stored import ENDS, Stored

_HEAD, _LENGTH = range(ENDS)


def capacity(queue: Stored) -> int:
    return queue.size - ENDS


def _end(queue: Stored, which: int) -> Any:
    most = capacity(queue) - 1 if which == _HEAD else capacity(queue)
    return cast(memory.get(queue.buffer, capacity(queue) + which, Bounds(0, most)), int)


def _set_end(queue: Stored, which: int, number: Any) -> None:
    memory.put(queue.buffer, capacity(queue) + which, number, mask_for_writing(queue))


def length(queue: Stored) -> Any:
    return _end(queue, _LENGTH)


def _address(queue: Stored, offset: Any) -> Any:
    """So many places after the head, which is at most once round."""
    size = capacity(queue)
    place = _end(queue, _HEAD) + offset
    return known_below(choose(place < size, place, place - size), size)


def make(items: Iterable[Any], maxlen: Any) -> Stored:
    if isinstance(maxlen, Varying) or maxlen == 0:
        raise Unsupported("has a deque whose maxlen varies, or is 0", "Give it a constant maxlen, or none.")
    if maxlen < 0:
        raise ValueError("maxlen must be non-negative")
    queue = memory.allocate(deque, (operator.index(maxlen) + ENDS,), frozenset())
    held = list(items)[-maxlen:]
    write = memory.writer(queue, types_of(*held))
    for address, each in enumerate(held):
        write(address, each)
    _set_end(queue, _HEAD, 0)
    _set_end(queue, _LENGTH, len(held))
    return queue


def _append(queue: Stored, value: Any) -> None:
    write = memory.writer(queue, types_of(value))
    count = length(queue)
    is_full = count == capacity(queue)
    write(_address(queue, count), value)
    _set_end(queue, _HEAD, _address(queue, cast(is_full, int)))
    _set_end(queue, _LENGTH, choose(is_full, count, count + 1))


def _append_left(queue: Stored, value: Any) -> None:
    write = memory.writer(queue, types_of(value))
    count = length(queue)
    head = _address(queue, capacity(queue) - 1)
    write(head, value)
    _set_end(queue, _HEAD, head)
    _set_end(queue, _LENGTH, choose(count == capacity(queue), count, count + 1))


def _pop(queue: Stored) -> Any:
    last = item(queue, -1)
    _set_end(queue, _LENGTH, length(queue) - 1)
    return last


def _pop_left(queue: Stored) -> Any:
    first = item(queue, 0)
    _set_end(queue, _HEAD, _address(queue, 1))
    _set_end(queue, _LENGTH, length(queue) - 1)
    return first


def _address_of(queue: Stored, key: Any) -> Any:
    if not kind_of(key):
        raise TypeError("a deque's index must be an integer")
    offset = positions.position(key, length(queue))
    if not queue.buffer.types:  # nothing has been put in it
        raise Unreachable
    return _address(queue, offset)


def item(queue: Stored, key: Any) -> Any:
    return memory.read(queue.buffer, _address_of(queue, key))


def set_item(queue: Stored, key: Any, value: Any) -> None:
    address = _address_of(queue, key)
    memory.writer(queue, numbers.types_of(value))(address, value)


def real(ring: list[Any], number: Callable[[Any], Any]) -> deque[Any]:
    """Python's own deque, from all that its buffer holds."""
    size = len(ring) - ENDS
    head, count = map(int, ring[size:])
    return deque((number(ring[(head + offset) % size]) for offset in range(count)), size)


METHODS: dict[str, Callable[..., Any]] = {
    "append": _append,
    "appendleft": _append_left,
    "pop": _pop,
    "popleft": _pop_left,
    "clear": lambda queue: _set_end(queue, _LENGTH, 0),
    "copy": memory.copy_of,
}
