"""A simulator's states as Arrow columns: from the words of compiled lanes, or from Python's own values."""

import enum
import itertools
import numbers
from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.compiler.containers.symbols import Form, Row
from mcdist.compiler.known import Growing
from mcdist.compiler.storage.stored import ENDS
from mcdist.core.observations import to_arrow
from mcdist.errors import McdistError
from mcdist.policies.reader import SEQUENCES
from mcdist.problems.simulator import states
from mcdist.problems.simulator.game import LiveEpisode
from mcdist.problems.simulator.layout import Items, Layout, Numbers
from mcdist.problems.simulator.states import State
from mcdist.store.shards import RESERVED

MOST_SPLIT = 16  # items of a state that is a sequence, up to which each has a column of its own
MOST_ITEMS, DEEPEST = 1 << 12, 6  # of a part in plain Python, which may refer to anything


def named_parts(state: State) -> dict[str, State] | None:
    """The parts that get a column each, or None if the state has a single column. Items are named by their place."""
    named = _fields(state)
    is_row = isinstance(state, SEQUENCES) and getattr(state, "ndim", 1) == 1
    if named is None and is_row and 0 < len(state) <= MOST_SPLIT:
        return _by_place(state)
    return named


def _fields(value: State) -> dict[str, State] | None:
    if isinstance(value, Growing):
        return None
    named = value._asdict() if hasattr(value, "_fields") else states.fields(value)
    return None if named is None else {str(key): part for key, part in named.items()}


def _by_place(items: Sequence[State]) -> dict[str, State]:
    return {str(place): item for place, item in enumerate(items)}


def column_names(state: State, labelled: Sequence[str]) -> dict[str | None, str]:
    """The column of each part that is not among the `labelled` ones. The key None is for the whole state."""
    parts = named_parts(state)
    if parts is None:
        is_labelled = bool(labelled) and not isinstance(state, SEQUENCES)
        return {} if is_labelled else {None: _free_name("state", labelled)}
    keys = list(parts)[len(labelled) :] if isinstance(state, SEQUENCES) else [k for k in parts if k not in labelled]
    return {key: _free_name(key, labelled) for key in keys}


def _free_name(key: str, labelled: Sequence[str]) -> str:
    is_taken = key in labelled or (key in RESERVED and key != "state")
    return f"state_{key}" if is_taken or key.isdigit() else key


class LaneReader:
    """Reads the LiveEpisode of many lanes, from their `words` by [column, lane]."""

    def __init__(self, layout: Layout, words: np.ndarray) -> None:
        self.layout, self.words = layout, words

    @staticmethod
    def numbered(layout: Layout) -> LiveEpisode:
        """A LiveEpisode that has, for each leaf, its place among the layout's parts."""
        progress: LiveEpisode = states.filled(layout.forms[0], itertools.count(), states.rebuilt)
        return progress

    def array(self, numbered: State) -> pa.Array:
        """The column of any part of the numbered LiveEpisode."""
        if isinstance(numbered, Growing):
            return self._growing(**vars(numbered))
        named = _fields(numbered)
        items = states.parts(numbered)
        if items is None:
            return self._leaf(int(numbered))
        if not items:
            return pa.nulls(self.words.shape[1])
        arrays = {key: self.array(part) for key, part in (named or _by_place(items)).items()}
        if named or len({array.type for array in arrays.values()}) > 1:
            return pa.StructArray.from_arrays(list(arrays.values()), list(arrays))
        by_lane = np.arange(len(items) * self.words.shape[1]).reshape(len(items), -1).T.ravel()
        return pa.FixedSizeListArray.from_arrays(pa.concat_arrays(list(arrays.values())).take(by_lane), len(items))

    def _growing(self, ring: int, family: int) -> pa.Array:
        """A list whose length varies, from the places of its two leaves."""
        (code,) = self.layout.leaves[0][family]
        form = self.layout.growth.forms[self.layout.symbols[code]]
        words = self._leaf(ring)
        if form is None:  # it is always empty
            return words
        by_item = words.values.to_numpy().reshape(-1, form.width)
        return pa.ListArray.from_arrays(words.offsets.to_numpy() // form.width, _decoded(form, iter(by_item.T)))

    def _leaf(self, place: int) -> pa.Array:
        """The column of a leaf. One that may be None has nulls, and one that may be a text is text throughout."""
        layout = self.layout
        column, kind, width = layout.parts[place]
        words = self.words.view(np.float64 if kind is float else np.int64)
        leaves = [of_form[place] for of_form in layout.leaves]
        if width:
            return _items(leaves[0], words[column : column + width].T)
        held = words[column]
        values = pa.array(held != 0 if kind is bool else held)
        is_symbol = np.array([not isinstance(leaf, Numbers) for leaf in leaves])  # by form
        if not is_symbol.any():
            return values
        form = self.words[layout.parts[-1].column].view(np.int64) if len(leaves) > 1 else np.zeros(len(held), int)
        codes = {code for leaf in leaves if not isinstance(leaf, Numbers) for code in leaf}
        if all(layout.symbols[code] is None for code in codes):
            return pa.array(held, mask=is_symbol[form])
        texts = pa.array([_text(symbol) for symbol in layout.symbols], pa.string())
        symbols = texts.take(pa.array(np.where(is_symbol[form], held, 0).astype(np.int64)))
        return pc.if_else(is_symbol[form], symbols, values.cast(pa.string()))


def _items(leaf: Items, held: np.ndarray) -> pa.Array:
    """The column of a long list, array or deque, from a row of words for each lane."""
    if leaf.types and leaf.types <= {bool, np.bool_} and leaf.cls is not deque:
        held = held != 0
    if leaf.cls is not deque:
        return to_arrow(held.reshape(-1, *leaf.shape))
    size = leaf.width - ENDS
    head, length = held[:, size:].T.astype(np.int64)
    offsets = np.append(0, length.cumsum())
    lane = np.repeat(np.arange(len(held)), length)
    place = (head[lane] + np.arange(len(lane)) - offsets[lane]) % size
    return pa.ListArray.from_arrays(offsets.astype(np.int32), held[lane, place])


def _decoded(form: Form, words: Iterator[np.ndarray]) -> pa.Array:
    """Items of this form, from their words."""
    if isinstance(form, Row):
        parts = [_decoded(part, words) for part in form.parts]
        return pa.StructArray.from_arrays(parts, list(getattr(form.cls, "_fields", _by_place(parts))))
    if not form.symbols:
        return pa.array(next(words))
    places = next(words).astype(np.int64)
    texts = pa.array([*(_text(symbol) for _, symbol in form.symbols), None], pa.string()).take(places)
    if not form.types:
        return texts
    held = pa.array(next(words), mask=places < len(form.symbols))
    return held if form.symbols == ((type(None), None),) else pc.coalesce(texts, held.cast(pa.string()))


def _text(symbol: object) -> str | None:
    return None if symbol is None else str(symbol)


def plain_data(value: State, depth: int = 0) -> object:
    """A copy in floats, texts, lists and dicts. All numbers are floats, since a whole one need not stay whole."""
    if value is None or isinstance(value, bool | np.bool_):
        return None if value is None else bool(value)
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, np.ndarray) and not value.ndim:
        return plain_data(value.item(), depth)
    if isinstance(value, str | enum.Enum) or depth == DEEPEST:
        return str(value)
    named = _fields(value)
    if named is not None:
        return {key: plain_data(part, depth + 1) for key, part in named.items()} or None  # Parquet has no empty struct
    if not isinstance(value, (*SEQUENCES, deque, set, frozenset)):
        return str(value)
    if len(value) > MOST_ITEMS:
        raise McdistError(
            f"A part of the state has {len(value):,} items, and the limit for keeping steps is {MOST_ITEMS:,}. "
            "Keep data that never changes out of the state."
        )
    in_order = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
    return [plain_data(item, depth + 1) for item in in_order]


class PlainColumn:
    """Gives plain data the type that the `first` values have, so that all blocks have the same. Mixed data is text."""

    def __init__(self, name: str, first: list[object]) -> None:
        self.name = name
        inferred = _inferred(first)
        self.type = None if inferred is None else _without_null_types(inferred.type)

    def array(self, values: list[object]) -> pa.Array:
        if self.type is None:
            return pa.array([_text(value) for value in values], pa.string())
        own = _inferred(values)
        if own is None or not _fits(own.type, self.type):
            raise McdistError(
                f"In the first episodes, {self.name} had the type {self.type}, and later it has another. "
                "To keep the steps, give it one type and the same keys throughout."
            )
        return pa.array(values, self.type)


def _inferred(values: list[object]) -> pa.Array | None:
    try:
        return pa.array(values)
    except pa.ArrowException:
        return None


def _without_null_types(kind: pa.DataType) -> pa.DataType:
    """What was always None or empty is taken to be for numbers."""
    if pa.types.is_list(kind):
        return pa.list_(_without_null_types(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_null_types(field.type)) for field in kind])
    return pa.float64() if pa.types.is_null(kind) else kind


def _fits(own: pa.DataType, wanted: pa.DataType) -> bool:
    schemas = [pa.schema({"part": kind}) for kind in (wanted, own)]
    try:
        return bool(pa.unify_schemas(schemas) == schemas[0])
    except pa.ArrowException:
        return False
