"""Making, reading and writing the lists and arrays that are in memory."""

import dataclasses
import math
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic import lookups, numbers, scalars
from mcdist.compiler.arithmetic.numbers import EXACT, Varying, kind_of, labelled, operand, types_of
from mcdist.compiler.arithmetic.scalars import Types
from mcdist.compiler.bounds import FLAG, Bounds
from mcdist.compiler.code import MAX_ITEMS, Unsupported, current
from mcdist.compiler.instructions import Operand, Region
from mcdist.compiler.known import InputTable, is_a, is_table
from mcdist.compiler.storage.aliases import mask_for_writing, own, snapshot
from mcdist.compiler.storage.stored import MAX_SIZE, Buffer, Stored, Version, new_window, plus
from mcdist.compiler.storage.sweeps import each_place, sweep

_STORABLE = frozenset([bool, int, float, *scalars.NUMPY_TYPES])


def storage_kind(types: Types) -> type:
    """A bool takes a whole word."""
    return float if float in map(scalars.kind_of_type, types) else int


def _new_region(types: Types, size: int) -> Region:
    if size > MAX_SIZE:
        raise Unsupported(f"makes or changes a list or an array of {size:,} numbers, where the limit is {MAX_SIZE:,}")
    return current().region(storage_kind(types), size)


def allocate(cls: type, shape: tuple[int, ...], types: Types, bounds: Bounds = EXACT) -> Stored:
    """With junk for its numbers."""
    size = math.prod(shape)
    made: Stored = own(Stored(cls, Buffer(size, types, bounds, _new_region(types, size)), new_window(shape)))
    return made


def is_storable(value: Any) -> bool:
    """Whether it is in memory, or is a list or an array of plain numbers."""
    if isinstance(value, Stored):
        return True
    if type(value) is InputTable:
        return False
    if is_table(value):
        is_exact = value.dtype.kind not in "iu" or not value.size or Bounds(value.min(), value.max()).inside(EXACT)
        return value.dtype.type in _STORABLE and value.ndim > 0 and is_exact
    if not (type(value) is list or is_a(value, np.ndarray)):
        return False
    items = _numbers(value)
    return types_of(*items) <= _STORABLE and numbers.are_exact(items)


def is_long(value: Any) -> bool:
    """Whether it belongs in memory."""
    if isinstance(value, Stored):
        return value.cls is deque or value.size >= current().long
    size = len(value) if type(value) is list else value.size if is_a(value, np.ndarray) else 0
    return size >= current().long and is_storable(value)


def _numbers(items: Any) -> list[Any]:
    return items if isinstance(items, list) else list(items.flat)


def stored(value: Any) -> Stored:
    """To be read only: a storable list or array, as one in memory."""
    if isinstance(value, Stored):
        return value
    if is_table(value):
        buffer = Buffer(value.size, frozenset([value.dtype.type]), EXACT, constants=np.asarray(value).ravel())
        return Stored(np.ndarray, buffer, new_window(value.shape))
    cls, shape = (list, (len(value),)) if isinstance(value, list) else (np.ndarray, value.shape)
    items = _numbers(value)
    types = types_of(*items)
    if len(types) == 1 and not any(isinstance(item, Varying) for item in items):
        return Stored(cls, Buffer(len(items), types, EXACT, constants=np.array(items)), new_window(shape))
    made = allocate(cls, shape, types, _bounds_for(items) if cls is np.ndarray else EXACT)
    for address, item in enumerate(items):
        put(made.buffer, address, item)
    return made


def _bounds_for(items: list[Any]) -> Bounds:
    ranges = [numbers.bounds_of(item) for item in items if kind_of(item) is int]
    return Bounds(min(each.low for each in (EXACT, *ranges)), max(each.high for each in (EXACT, *ranges)))


def stored_if_long(made: Any) -> Any:
    """A new list or array, in memory if it is long. A list of mixed types stays as it is, as each item has its own."""
    if isinstance(made, Stored) or not is_long(made) or (isinstance(made, list) and len(types_of(*made)) > 1):
        return made
    if isinstance(made, np.ndarray) and (not made.flags.c_contiguous or id(made) in current().reordered):
        return made
    current().owned.pop(id(made), None)
    return own(stored(made))


def taken_apart(items: Stored) -> Any:
    """To be read only: a list or an array like those that are short."""
    if items.cls is deque or (items.size > MAX_ITEMS and not items.is_constant):
        items.refuse()
    constants = items.buffer.constants
    if constants is not None and items.is_constant:
        table = _laid_out_like(items, constants[items.places() + items.shift])
        table.flags.writeable = False
        return snapshot(table if items.cls is np.ndarray else [*map(*items.buffer.types, table.tolist())], items)
    found = [read(items.buffer, plus(items.shift, place)) for place in items.places().ravel().tolist()]
    if items.cls is list:
        return snapshot(found, items)
    if not found:  # which has no entry to tell its type by
        return np.empty(items.shape, items.dtype)
    return snapshot(_laid_out_like(items, np.fromiter(found, object).reshape(items.shape)), items)


def _laid_out_like(items: Stored, entries: np.ndarray) -> np.ndarray:
    """A transposed array stays one."""
    made = np.empty_like(items.window, entries.dtype)
    made[...] = entries
    return made


def _index(buffer: Buffer, address: Any) -> Operand:
    """Junk in idle lanes stays within the buffer."""
    if isinstance(address, Varying):
        return numbers.compute("clamp", int, address, buffer.size - 1).register
    return operand(address, int)


def get(buffer: Buffer, address: Any, bounds: Bounds | None = None) -> Any:
    """The number as it is held."""
    if buffer.constants is not None:
        is_constant = not isinstance(address, Varying)
        return buffer.constants[address].item() if is_constant else lookups.entry(buffer.constants, address)
    assert buffer.region is not None
    if bounds is None and buffer.region.kind is int:
        bounds = FLAG if set(map(scalars.kind_of_type, buffer.types)) == {bool} else buffer.bounds
    return numbers.emit("get", buffer.region.kind, _index(buffer, address), bounds=bounds, detail=buffer.region)


def read(buffer: Buffer, address: Any) -> Any:
    return labelled(get(buffer, address), buffer.types)


def put(buffer: Buffer, address: Any, number: Any, lanes: Any = True) -> None:
    """Into a buffer that is ready for a number of this type."""
    assert buffer.region is not None
    buffer.version = Version()
    held = operand(numbers.within(number, buffer.bounds), buffer.region.kind)
    if lanes is not False:
        current().add("put", operand(lanes, bool), _index(buffer, address), held, detail=buffer.region)


def prepare(buffer: Buffer, types: Types) -> None:
    """Make it ready to be written to, with numbers of these types too. That is done for all lanes that have it."""
    old, code = dataclasses.replace(buffer), current()
    buffer.types |= types
    if buffer.region is None or storage_kind(buffer.types) not in (int, buffer.region.kind):
        buffer.region, buffer.constants = _new_region(buffer.types, buffer.size), None
        _, owners = code.owned[id(buffer)]
        with code.under(owners):
            sweep(buffer.size, lambda address: put(buffer, address, get(old, address)))


def writer(target: Stored, types: Types) -> Callable[[Any, Any], None]:
    """A function of an address and a number, which writes in the lanes that run when it is called."""
    if not types <= _STORABLE and target.cls is not np.ndarray:
        raise Unsupported(
            f"puts something other than a number in a {target.cls.__name__} of numbers",
            "Keep numbers in it, with one list or deque for each part of an item.",
        )
    mask_for_writing(target)
    prepare(target.buffer, frozenset() if target.cls is np.ndarray else types)

    def write(address: Any, number: Any) -> None:
        if target.cls is np.ndarray:
            number = numbers.held_as(number, target.buffer.types)
        put(target.buffer, address, number, mask_for_writing(target))

    return write


def copy_into(target: Stored, source: Stored, lanes: Any = True) -> None:
    """Unconverted, into a buffer that is ready. The two have one shape, and do not overlap."""
    regions = source.buffer.region, target.buffer.region
    fits = source.buffer.bounds.inside(target.buffer.bounds) and len({each and each.kind for each in regions}) == 1
    if lanes is True and fits and source.is_whole and target.is_whole:
        target.buffer.version = Version()
        current().add("copy", operand(current().mask, bool), detail=regions)
        return
    with numbers.only_where(lanes):
        each_place([target, source], lambda at: put(target.buffer, at[0], get(source.buffer, at[1]), lanes))


def copy_of(source: Stored) -> Stored:
    if source.buffer.constants is not None and source.is_constant:
        constants = source.buffer.constants[source.places() + source.shift].ravel()
        buffer = Buffer(source.size, source.buffer.types, EXACT, constants=constants)
        made: Stored = own(Stored(source.cls, buffer, new_window(source.shape)))
        return made
    made = allocate(source.cls, source.shape, source.buffer.types, source.buffer.bounds)
    copy_into(made, source)
    return made


def _filled(shape: tuple[int, ...], function: Callable[[list[Any]], Any], sources: tuple[Stored, ...] = ()) -> Stored:
    """A new array. `function` takes the addresses of a place, in it and in the sources. Its type is the array's."""
    buffer = Buffer(math.prod(shape), frozenset(), EXACT)
    made: Stored = own(Stored(np.ndarray, buffer, new_window(shape)))

    def fill(addresses: list[Any]) -> None:
        result = function(addresses)
        numbers.widest(result)  # which must be a number
        buffer.types, buffer.bounds = scalars.in_numpy(types_of(result)), _bounds_for([result])
        buffer.region = _new_region(buffer.types, buffer.size)
        put(buffer, addresses[0], result)

    each_place([made, *sources], fill)
    return made


def computed(shape: tuple[int, ...], function: Callable[..., Any], *sources: Stored) -> Stored:
    """A new array, which has function(*items) for the items that the sources have at each place."""
    buffers = [each.buffer for each in sources]
    return _filled(shape, lambda addresses: function(*map(read, buffers, addresses[1:])), sources)


def tabulated(count: int, function: Callable[[Any], Any]) -> Stored:
    """A new array, which has function(index) at each index."""
    return _filled((count,), lambda addresses: function(addresses[0]))


def reduced(items: Stored, function: Callable[[Any, Any], Any], first: Any) -> Any:
    """functools.reduce, for a function that keeps the type of `first`."""
    return each_place([items], lambda at, total: [function(total, read(items.buffer, at[0]))], first)[0]


def count(items: Stored, test: Callable[[Any], Any]) -> Any:
    """How many of them pass."""
    bounds = Bounds(0, items.size)
    total = reduced(items, lambda found, item: numbers.narrowed(found + numbers.cast(test(item), int), bounds), 0)
    return numbers.narrowed(total, bounds)
