"""What users call states and actions. Inside, both are numbered from 0."""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, SupportsIndex

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.errors import McdistError, listing
from mcdist.io.tables.rows import NO_VALUE, NULLS, as_flags
from mcdist.io.tables.text import NUMBER, all_match, as_integers, as_text, label_text, label_value, typed

# The other columns of tables of results.
FIGURES = (
    *("target", "episodes", "estimator", "count", "value", "stderr", "exact"),
    *("cut_share", "withheld", "greedy", "optimal"),
)


class Labels:
    """One row per state or action, in one or more columns."""

    originals: Mapping[str, object] = {}  # by key: what a log had for the label, where that is known

    def __init__(
        self, columns: Mapping[str, pa.Array | Iterable[object]], defaults: Mapping[str, object] | None = None
    ) -> None:
        self.columns = {name: v if isinstance(v, pa.Array) else pa.array(v) for name, v in columns.items()}
        self.defaults = dict(defaults or {})  # trailing columns that a user may leave out

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getstate__(self) -> dict[str, object]:
        return {"columns": self.columns, "defaults": self.defaults}

    def values(self, indices: np.ndarray | None = None) -> list[Any]:
        """These labels, or all, as a user's function receives them: each is one value, or a tuple."""
        indices = np.arange(len(self)) if indices is None else indices
        parts = [column.to_pylist() for column in self.take(indices).values()]
        if len(parts) > 1:
            return list(zip(*parts, strict=True))
        keys = self.keys.take(indices).to_pylist()
        return [label_value(self.originals.get(key, part)) for key, part in zip(keys, parts[0], strict=True)]

    def name(self, index: SupportsIndex) -> str:
        parts = {name: label_text(column[index].as_py()) for name, column in self.columns.items()}
        if len(parts) == 1:
            return next(iter(parts.values()))
        return "(" + ", ".join(f"{name}={part}" for name, part in parts.items()) + ")"

    def some_names(self, marked: np.ndarray) -> str:
        """The first few of the labels that are marked, for a message."""
        indices = np.flatnonzero(marked)
        more = f" and {len(indices) - 3:,} more" if len(indices) > 3 else ""
        return listing([self.name(index) for index in indices[:3]]) + more

    def take(self, indices: np.ndarray) -> dict[str, pa.Array]:
        return {name: column.take(indices) for name, column in self.columns.items()}

    def beside_figures(self, indices: np.ndarray) -> dict[str, pa.Array]:
        """For a table of results, where a part of a state must not take the name of another column."""
        return {f"state_{name}" if name in FIGURES else name: part for name, part in self.take(indices).items()}

    def keys_of(self, columns: Mapping[str, pa.Array]) -> pa.Array:
        """One text per row of some of our columns, equal exactly where the labels match."""
        parts = []
        for name, values in columns.items():
            if pa.types.is_boolean(self.columns[name].type):
                values = pc.coalesce(as_text(as_flags(values)), as_text(values))
            parts.append(as_text(values))
        return parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*parts, "\x1f")

    @functools.cached_property
    def keys(self) -> pa.Array:
        return self.keys_of(self.columns)

    def locate(self, columns: Mapping[str, pa.Array]) -> np.ndarray:
        """Each row's number, or -1."""
        keys = self.keys_of({name: columns[name] for name in self.columns})
        return np.asarray(pc.index_in(keys, self.keys).fill_null(-1))

    def find(self, label: object, kind: str) -> int:
        """The number of a label that a user gave. `kind` is "state" or "action", for the message."""
        if isinstance(label, Mapping):
            label = [{**self.defaults, **label}.get(name) for name in self.columns]
        parts = [label]
        if len(self.columns) > 1:
            label = label_value(label)
            parts = list(label) if isinstance(label, tuple | list) else [label]
        parts += [self.defaults[name] for name in list(self.columns)[len(parts) :] if name in self.defaults]
        if len(parts) == len(self.columns):
            given = {name: pa.array([label_text(x)]) for name, x in zip(self.columns, parts, strict=True)}
            if (index := pc.index(self.keys, self.keys_of(given)[0]).as_py()) >= 0:
                return int(index)
        raise McdistError(f"Unknown {kind} {label_text(label)}. {self.describe(kind)}")

    def describe(self, kind: str) -> str:
        if len(self.columns) > 1:
            example = ",".join(map(label_text, self.values(np.arange(1))[0]))
            return f"A {kind} is [{','.join(self.columns)}], such as [{example}]."
        shown = [self.name(index) for index in range(min(len(self), 10))]
        return f"The {kind}s are {listing(shown)}{', ...' if len(self) > 10 else '.'}"


def sorted_labels(name: str, texts: Sequence[str] | pa.Array) -> tuple[Labels, np.ndarray]:
    """Labels in order, by number if all are integers, and the new number of each text."""
    text = pa.array(texts, pa.string())
    order = np.asarray(pc.sort_indices(as_integers(text)))
    return Labels({name: typed(text).take(order)}), np.argsort(order).astype(np.uint32)


def missing_label(labels: pa.Array, markers: Sequence[str] = NULLS, listed: Collection[str] = ()) -> str | None:
    """A label that is not `listed`, and is one of the `markers` of a missing value. Among numbers, so is None or NA."""
    texts = as_text(labels)
    is_marked = pc.is_in(texts, pa.array([*NO_VALUE, "?", ".", "-"]))
    marked = [text for text in texts.filter(is_marked).unique().to_pylist() if text not in listed]
    if marked and all_match(texts.filter(pc.invert(is_marked)), rf"{NUMBER}|^(true|false)$"):
        return str(marked[0])
    return next((text for text in marked if text in markers), None)


def look_alikes(seen: pa.Array, listed: pa.Array) -> tuple[str, str] | None:
    """A label that is not `listed`, and another that differs from it only in case, Unicode form or a final period."""
    labels = pa.concat_arrays([listed, seen]).unique()
    plain = pc.replace_substring_regex(pc.utf8_lower(pc.utf8_normalize(labels, "NFKC")), r"(\pL)\.$", r"\1")
    folded = np.asarray(plain.dictionary_encode().indices)
    for place in np.flatnonzero((np.bincount(folded)[folded] > 1) & ~np.asarray(pc.is_in(labels, listed))):
        other = next(i for i in np.flatnonzero(folded == folded[place]) if i != place)
        return labels[place].as_py(), labels[other].as_py()
    return None
