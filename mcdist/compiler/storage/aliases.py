"""Which lists, arrays and dicts may be written to. A write reaches every name of one, or is refused."""

import contextlib
import functools
import operator
from collections import Counter
from collections.abc import Iterator
from types import BuiltinMethodType, CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from mcdist.compiler.code import Unsupported, current
from mcdist.compiler.known import DICT_VIEWS, Instance, StandIn, class_of, is_a, is_table
from mcdist.compiler.storage.stored import Buffer, Stored


class OneOf(StandIn):
    """It holds each of its parts in other lanes, so they are not names of one another."""


def root_of(container: Any) -> Any:
    if isinstance(container, Stored):
        return container.buffer
    return container.base if isinstance(container, np.ndarray) and container.base is not None else container


def _is_writable_kind(value: Any) -> bool:
    return type(value) in (dict, Stored, Buffer) or is_a(value, list, np.ndarray)


def contents(container: Any) -> tuple[Any, ...]:
    """All that a write to a list, an array or a dict could change."""
    if type(container) is Buffer:
        return (container.version,)
    if type(container) is dict:
        return tuple(container.values())
    return tuple(container if isinstance(container, list) else container.flat)


def refill(container: Any, items: tuple[Any, ...]) -> None:
    """Put back such contents."""
    places = list(container) if type(container) is dict else range(len(items))
    flat = container.flat if isinstance(container, np.ndarray) else container
    for place, item in zip(places, items, strict=True):
        flat[place] = item


def own(container: Any) -> Any:
    """Note that a new list, array or dict may be written to."""
    if _is_writable_kind(container) and not is_table(container):
        root = root_of(container)
        current().owned.setdefault(id(root), (root, current().mask))
    return container


def is_owned(container: Any) -> bool:
    return id(root_of(container)) in current().owned


def mask_for_writing(container: Any) -> Any:
    """The lanes that a write must be kept to, or True if no others can see the container."""
    code, key = current(), id(root_of(container))
    if key not in code.owned or not _is_writable_kind(container):
        raise Unsupported(
            f"changes a {class_of(container).__name__} that is not its own, but is shared by all episodes",
            "Keep all that changes in the state, or copy it first.",
        )
    if key in code.shared:
        raise Unsupported("writes to something that has two names, and cannot reach both (copy it first)")
    view = container.window if isinstance(container, Stored) else container
    if isinstance(view, np.ndarray) and not view.flags.writeable:
        raise ValueError("the array is read-only")
    return True if code.owned[key][1] is code.mask else code.mask


def parts_of(value: Any) -> tuple[Any, ...]:
    """What a value holds, as far as traced code may have put it there."""
    if is_a(value, tuple, list) or type(value) in DICT_VIEWS:
        return tuple(value)
    if type(value) is dict:
        return tuple(value.values())
    if isinstance(value, StandIn):
        return value.held()
    if type(value) in (MethodType, BuiltinMethodType):
        return (value.__self__,)
    if type(value) is functools.partial:
        return value.func, value.args, value.keywords
    if type(value) is FunctionType and value in current().functions:
        return value.__closure__, value.__defaults__, value.__kwdefaults__
    if type(value) is CellType:
        with contextlib.suppress(ValueError):  # it is empty
            return (value.cell_contents,)
    return ()


def references(value: Any, within: tuple[int, ...] = ()) -> list[Any]:
    """The lists, arrays and dicts in a value, each as often as it is there in one lane."""
    if is_a(value, np.ndarray) or isinstance(value, Stored):
        return [root_of(value)]
    if id(value) in within:
        return []
    found = [references(part, (*within, id(value))) for part in parts_of(value)]
    if isinstance(value, OneOf):
        most = functools.reduce(operator.or_, [Counter(map(id, case)) for case in found])
        by_id = {id(container): container for case in found for container in case}
        return [by_id[key] for key in most.elements()]
    inner = [container for part in found for container in part]
    return [value, *inner] if _is_writable_kind(value) else inner


def named_twice(value: Any) -> set[int]:
    """The ids of such lists and arrays."""
    return {key for key, count in Counter(map(id, references(value))).items() if count > 1}


def share(containers: list[Any]) -> None:
    """Refuse writes to these, which would not reach all their names."""
    current().shared |= {id(container): container for container in containers}


def note_layout(made: Any, sources: Any) -> Any:
    """NumPy lays out a new array like those that it is made from, and ours are all by rows."""
    arrays = [each for each in sources if is_a(each, np.ndarray) and each.ndim > 1]
    if is_a(made, np.ndarray) and any(has_other_layout(each) or not each.flags.c_contiguous for each in arrays):
        current().reordered[id(root_of(made))] = made
    return made


def has_other_layout(items: np.ndarray) -> bool:
    return items.ndim > 1 and id(root_of(items)) in current().reordered


def snapshot(copy: Any, originals: Any) -> Any:
    """A copy that stands for other containers. It cannot be written to, and does not follow writes to them."""
    container = copy.fields if isinstance(copy, Instance) else root_of(copy)
    if _is_writable_kind(container):
        current().owned.pop(id(container), None)
        current().snapshots.append((container, originals))
    return copy


@contextlib.contextmanager
def guarding_snapshots(results: list[Any]) -> Iterator[None]:
    """Most are read at once and dropped. If one stays among the results, its originals must stay as they are."""
    snapshots = current().snapshots
    count = len(snapshots)
    yield
    if len(snapshots) > count:
        kept = set(map(id, references(results)))
        for copy, originals in reversed(snapshots[count:]):
            if id(copy) in kept:
                share(references(originals))
                kept.update(map(id, references(originals)))
        del snapshots[count:]
