"""Reads a log's features into one matrix of floats, and notes what it takes to give each column back as it was."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.core.features import Feature, Features, text_codes
from mcdist.core.observations import to_arrow
from mcdist.errors import McdistError
from mcdist.ingest.retries import NeedsWhole
from mcdist.io.tables.rows import NO_VALUE, Rows, all_within
from mcdist.io.tables.text import all_match

LARGEST = np.finfo(float).max
MOST_TEXTS = 1 << 20  # different ones, in a column
LIST = r"^\s*[\[(][\s\[(]*[-+.\d]"
ANY_NUMBER = r"^\s*[-+−]?[\d.,'’\s]*\d[.,]?([eE][-+]?\d+)?\s*%?\s*$"  # however a file may spell one
TRUE_OR_FALSE = r"(?i)^\s*(true|false)\s*$"

Kind = Literal["number", "boolean", "text"]


def _kind(rows: Rows, name: str) -> Kind:
    """The kind of a column without missing values.

    In a file of text, a stray word among numbers is a fault, and no label.
    """
    values = rows.columns[name]
    if pa.types.is_boolean(values.type):
        return "boolean"
    if not pa.types.is_string(values.type) or pc.match_substring_regex(values[0], LIST).as_py():
        return "number"
    if rows.has_types:
        return "text"
    distinct = values.unique()
    if all_match(distinct, TRUE_OR_FALSE):
        return "boolean"
    return "number" if np.mean(pc.match_substring_regex(distinct, ANY_NUMBER)) >= 0.5 else "text"


@dataclass
class _FeatureCells:
    """What the rows so far show of one header."""

    kind: Kind | None = None  # until a value comes
    width: int = 0  # until it has had rows
    is_whole: bool = True  # whether all its numbers are integers
    texts: set[str] = field(default_factory=set)
    categories: list[str | float] | None = None
    ordered: bool = False

    def read(self, rows: Rows, name: str) -> np.ndarray:
        """The column's numbers by [row, entry], with NaN where a value is missing."""
        if self.categories is None and (dictionary := rows.dictionaries.get(name)) is not None:
            self.categories = dictionary.dictionary.to_pylist()
            self.ordered = dictionary.type.ordered
        if self.width == 1 and not self.is_whole and (numbers := _complete(rows, name)) is not None:
            return numbers[:, None]
        is_filled = _filled(rows, name)
        if is_filled.all():
            return self._values(rows, name)
        values = self._values(rows.where(is_filled), name) if is_filled.any() else np.nan
        self.width = self.width or 1
        numbers = np.full((len(rows), self.width), np.nan)
        numbers[is_filled] = values
        return numbers

    def _values(self, rows: Rows, name: str) -> np.ndarray:
        self.kind = self.kind or _kind(rows, name)
        numbers = self._codes(rows, name)[:, None] if self.kind == "text" else rows.matrix(name)
        self.width = self.width or numbers.shape[1]
        if numbers.shape[1] != self.width:
            raise rows.error(0, name, f"it has {numbers.shape[1]:,} numbers, and earlier rows have {self.width:,}.")
        if self.kind == "number" and self.is_whole:
            kind = rows.columns[name].type
            self.is_whole = pa.types.is_integer(kind) or not (rows.has_types or (numbers % 1).any())
        return numbers

    def _codes(self, rows: Rows, name: str) -> np.ndarray:
        coded = rows.columns[name].cast(pa.string()).dictionary_encode()
        texts = (coded.dictionary if rows.has_types else rows.trimmed(coded.dictionary)).to_pylist()
        self.texts.update(texts)
        if len(self.texts) > MOST_TEXTS:
            raise rows.error(0, name, f"it has over {MOST_TEXTS:,} different texts, the limit for a feature.")
        return text_codes(texts)[np.asarray(coded.indices)]

    def merge(self, later: "_FeatureCells") -> None:
        if len({self.kind, later.kind} - {None}) > 1 or len({self.width, later.width} - {0}) > 1:
            raise NeedsWhole
        self.kind = self.kind or later.kind
        self.width = self.width or later.width
        if self.categories is None:
            self.categories, self.ordered = later.categories, later.ordered
        self.is_whole &= later.is_whole
        self.texts |= later.texts
        if len(self.texts) > MOST_TEXTS:
            raise NeedsWhole

    def features(self, header: str) -> list[Feature]:
        if self.width > 1:
            return [Feature(f"{header}_{place}") for place in range(self.width)]
        texts = tuple(sorted(self.texts))
        categories = None if self.categories is None else tuple(dict.fromkeys([*self.categories, *texts]))
        if self.kind == "text":
            return [Feature(header, "text", texts, _spelt_numbers(texts), categories, self.ordered)]
        if self.kind == "boolean":
            return [Feature(header, "boolean")]
        return [Feature(header, "integer" if self.is_whole else "float", categories=categories, ordered=self.ordered)]


def _complete(rows: Rows, name: str) -> np.ndarray | None:
    """The column, if it is the usual one of floats that are all there and finite. That takes one look."""
    values = rows.columns[name]
    if values.type != pa.float64() or values.null_count:
        return None
    numbers = rows.floats(name)
    return numbers if all_within(numbers, -LARGEST, LARGEST) else None


def _filled(rows: Rows, name: str) -> np.ndarray:
    """Which cells have a value. In a table with types, a text such as NA is a label like any other."""
    if rows.has_types and pa.types.is_string(rows.columns[name].type):
        return np.asarray(rows.columns[name].is_valid())
    return rows.filled(name, NO_VALUE)


def _spelt_numbers(texts: Sequence[str]) -> tuple[float, ...] | None:
    """The number or the flag that each text spells, if all do."""
    rows = Rows("", {"": pa.array(texts, pa.string())}, {"": ""}, range(len(texts)))
    is_filled = rows.filled("", NO_VALUE)
    numbers = np.full(len(texts), np.nan)
    with contextlib.suppress(McdistError):
        numbers[is_filled] = rows.where(is_filled).numbers("")
        rows.spelling.refuse_ambiguous()
        spelt = set(numbers[is_filled].tolist())
        words = {texts[i].lower() for i in np.flatnonzero(is_filled).tolist()}
        merges_labels = spelt <= {0, 1} and len(spelt) < len(words)  # as F and N would both be false
        return None if merges_labels or not spelt else tuple(numbers.tolist())
    return None


class FeatureReader:
    """Reads the features of one part of a log, or merges what those of all showed."""

    def __init__(self, headers: Sequence[str]) -> None:
        self.columns = {header: _FeatureCells() for header in headers}

    def read(self, rows: Rows, prefix: str) -> np.ndarray:
        """The features by [row, feature]. `prefix` stands before each header in the rows' names."""
        return np.hstack([column.read(rows, prefix + header) for header, column in self.columns.items()])

    def merge(self, later: "FeatureReader") -> None:
        for header, column in self.columns.items():
            column.merge(later.columns[header])

    def finish(self) -> tuple[Feature, ...]:
        return tuple(feature for header, column in self.columns.items() for feature in column.features(header))

    @property
    def widths(self) -> list[int]:
        """By header: how many features it makes. A list makes one of each entry."""
        return [column.width for column in self.columns.values()]


def to_save(features: Features, widths: Sequence[int]) -> Iterator[pa.Array]:
    """An array for each header, from which the same features are read again."""
    first = 0
    for width in widths:
        if width > 1:
            yield to_arrow(features.matrix[:, first : first + width])
        else:
            yield _typed(features.columns[first], features.matrix[:, first])
        first += width


def _typed(feature: Feature, column: np.ndarray) -> pa.Array:
    values = pa.array(column, from_pandas=True)  # which takes NaN as missing
    if feature.kind == "text":
        values = pa.array([*feature.texts, None], pa.string()).take(feature.places(column))
    elif feature.kind != "float":
        values = values.cast(pa.int64() if feature.kind == "integer" else pa.bool_(), safe=False)
    if feature.categories is None:
        return values
    categories = pa.array(feature.categories, values.type)
    return pa.DictionaryArray.from_arrays(pc.index_in(values, categories), categories, ordered=feature.ordered)
