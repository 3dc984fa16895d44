"""A tuple or a new list that is appended to in some lanes only, as by a comprehension with an `if`.

It is a pick with an option for each length. The options are kept as prefixes of one sequence, so that an append costs
a choice for each place, and not one for each place of each option.
"""

from collections import Counter
from collections.abc import Hashable
from typing import Any

from mcdist.compiler.arithmetic.numbers import Varying, types_of
from mcdist.compiler.code import current
from mcdist.compiler.containers.values import Picked, apply, cases_of, options, pick, rebuild, select
from mcdist.compiler.known import is_a

_FEW = 6  # options, whose items are best kept apart, as each may be a constant


def joined(items: Any, more: Any) -> Any:
    """A new tuple or list, as `items` is."""
    original = options(items)[0]
    if _has_each_length_once(items) and not isinstance(more, Picked):
        return Picked([_successor(original, [*option, *more]) for option in items.options], items.index)
    return apply(lambda first, second: _successor(original, [*first, *second]), items, more)


def _has_each_length_once(items: Any) -> bool:
    is_flat = isinstance(items, Picked) and all(is_a(option, tuple, list) for option in items.options)
    return is_flat and len(set(map(len, items.options))) == len(items.options)


def _successor(original: Any, items: list[Any]) -> Any:
    made = rebuild(original, items)
    current().inherit(made, original)
    return made


def as_prefixes(items: Any) -> Any:
    """The same in each lane. Lists are copied, so they must have no other name."""
    sequences = options(items)
    if len(sequences) <= _FEW or set(map(type, sequences)) not in ({list}, {tuple}):
        return items
    distinct = {id(item): item for sequence in sequences for item in sequence}
    if len(set(map(_form, distinct.values()))) > 1:  # a place's type would then depend on the length
        return items
    lengths, cases = sorted(set(map(len, sequences))), cases_of(items)
    longest = [_item_at(place, cases) for place in range(lengths[-1])]
    prefixes = [_successor(sequences[0], longest[:length]) for length in lengths]
    index = _place_of_length(items, lengths)
    return Picked(prefixes, index) if isinstance(index, Varying) else prefixes[index]


def _form(item: Any) -> Hashable:
    return (type(item), *map(_form, item)) if is_a(item, tuple) else types_of(*options(item))


def _item_at(place: int, cases: list[tuple[Any, Any]]) -> Any:
    """Most of the sequences that reach the place have one and the same item there."""
    found = [(lanes, sequence[place]) for lanes, sequence in cases if place < len(sequence)]
    counts = Counter(id(item) for _, item in found)
    usual = chosen = max((item for _, item in found), key=lambda item: counts[id(item)])
    for lanes, item in found:
        if item is not usual:
            chosen = select(lanes, item, chosen)
    return chosen


def _place_of_length(items: Any, lengths: list[int]) -> Any:
    if not isinstance(items, Picked):
        return lengths.index(len(items))
    return pick([_place_of_length(option, lengths) for option in items.options], items.index)
