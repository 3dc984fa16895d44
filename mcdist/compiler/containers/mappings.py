"""The entries of a dict that the traced code has made. One that is added under an `if` is there in some lanes only."""

from typing import Any

from mcdist.compiler.arithmetic.numbers import both, either, fail_if, fail_unless, negate
from mcdist.compiler.containers.values import NOTHING, select
from mcdist.compiler.known import PartialEntry
from mcdist.compiler.storage.aliases import mask_for_writing


def presence(entry: Any) -> Any:
    """The lanes in which a dict has this entry."""
    return entry.present if isinstance(entry, PartialEntry) else True


def value_of(entry: Any, default: Any = NOTHING) -> Any:
    if not isinstance(entry, PartialEntry):
        return entry
    return select(entry.present, entry.value, default)


def whole(mapping: Any) -> Any:
    """The dict for one who reads all of it, which needs the same keys in all lanes. Anything else stays as it is."""
    if type(mapping) is not dict or not any(isinstance(entry, PartialEntry) for entry in mapping.values()):
        return mapping
    for key, entry in mapping.items():
        fail_unless(presence(entry), f"has {key!r} on some paths only (give it a value before the `if`)")
    return {key: value_of(entry) for key, entry in mapping.items()}


def put(mapping: dict[Any, Any], key: Any, value: Any) -> None:
    """mapping[key] = value, for a constant key."""
    mask = mask_for_writing(mapping)
    old = mapping.setdefault(key, PartialEntry(False, NOTHING))
    if not isinstance(old, PartialEntry):
        mapping[key] = select(mask, value, old)
        return
    later = list(mapping.values())[list(mapping).index(key) + 1 :]
    for entry in later:
        is_out_of_turn = both(negate(old.present), presence(entry))
        fail_if(is_out_of_turn, f"adds {key!r} in another order on some paths (give it a value before the `if`)")
    present, value = either(mask, old.present), select(mask, value, old.value)
    mapping[key] = value if present is True else PartialEntry(present, value)
