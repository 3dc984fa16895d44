"""A log's features. They travel as one matrix of floats, and come back as the columns that the log had."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
import xxhash

from mcdist.errors import McdistError

if TYPE_CHECKING:
    import pandas


def text_codes(texts: Iterable[str]) -> np.ndarray:
    """The float that stands for each text. It is a checksum, so the parts of a log need not agree on a numbering."""
    return np.array([xxhash.xxh3_64_intdigest(text.encode()) >> 11 for text in texts], float)


@dataclass(frozen=True)
class Feature:
    """One column of the matrix, where NaN is a missing value. A list in the log has one for each entry."""

    name: str
    kind: Literal["float", "integer", "boolean", "text"] = "float"
    texts: tuple[str, ...] = ()  # all that it has
    numbers: tuple[float, ...] | None = None  # what they spell, if all are numbers or flags
    categories: tuple[str | float, ...] | None = None  # in their order, if the log's own type lists them
    ordered: bool = False  # whether that order means something

    @property
    def is_number(self) -> bool:
        return self.kind != "text" or self.numbers is not None

    @functools.cached_property
    def _codes(self) -> tuple[np.ndarray, np.ndarray]:
        codes = text_codes(self.texts)
        order = np.argsort(codes)
        return codes[order], np.append(order, len(order))

    def places(self, column: np.ndarray) -> np.ndarray:
        """Where each row's text stands in `texts`. A missing one comes after the last."""
        codes, places = self._codes
        return np.asarray(places[np.searchsorted(codes, column)])

    def as_numbers(self, column: np.ndarray) -> np.ndarray:
        """Text that spells no numbers gives its place in `texts`."""
        if self.kind != "text":
            return column
        numbers = np.arange(len(self.texts)) if self.numbers is None else self.numbers
        return np.append(numbers, np.nan)[self.places(column)]

    def as_logged(self, column: np.ndarray) -> np.ndarray:
        """With the types that pandas would give."""
        if self.kind == "text":
            return np.array([*self.texts, np.nan], object)[self.places(column)]
        if self.kind == "boolean" and np.isnan(column).any():
            return np.where(np.isnan(column), np.nan, (column > 0).astype(object))
        if self.kind == "boolean":
            return column > 0
        if self.kind == "integer" and (column == np.floor(column)).all():
            return column.astype(np.int64)
        return column


@dataclass(frozen=True)
class Features:
    """The features of some rows."""

    columns: tuple[Feature, ...]
    matrix: np.ndarray  # by [row, column]

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, rows: np.ndarray | slice) -> "Features":
        """`rows` are a slice, or places."""
        matrix = self.matrix[rows] if isinstance(rows, slice) else self.matrix.take(rows, axis=0)
        return Features(self.columns, matrix)

    def items(self) -> Iterator[tuple[Feature, np.ndarray]]:
        return zip(self.columns, self.matrix.T, strict=True)

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.columns]

    @property
    def are_numbers(self) -> bool:
        return all(feature.is_number for feature in self.columns)

    @property
    def has_text(self) -> bool:
        return any(feature.kind == "text" for feature in self.columns)

    def as_floats(self) -> "Features":
        return Features(tuple(map(Feature, self.names)), self.numbers())

    def with_column(self, name: str, numbers: np.ndarray) -> "Features":
        while name in self.names:
            name += "_"
        return Features((*self.columns, Feature(name)), np.column_stack([self.matrix, numbers]))

    def with_categories(self) -> "Features":
        """The same, with each column of text as one of categories."""
        columns = [replace(each, categories=each.categories or each.texts or None) for each in self.columns]
        return Features(tuple(columns), self.matrix)

    def only(self, places: list[int], names: list[str]) -> "Features":
        """Some columns, under other names."""
        columns = [replace(self.columns[place], name=name) for place, name in zip(places, names, strict=True)]
        return Features(tuple(columns), self.matrix[:, places])

    def numbers(self) -> np.ndarray:
        if not self.has_text:
            return self.matrix
        return np.column_stack([feature.as_numbers(column) for feature, column in self.items()])

    def frame(self) -> "pandas.DataFrame":
        try:
            import pandas
        except ImportError:
            raise McdistError("Giving a model its columns needs pandas: pip install 'mcdist[features]'.") from None
        frame = pandas.DataFrame({feature.name: feature.as_logged(column) for feature, column in self.items()})
        for feature in self.columns:
            if feature.categories is not None:
                frame[feature.name] = pandas.Categorical(frame[feature.name], feature.categories, feature.ordered)
        return frame
