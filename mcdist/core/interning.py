"""Numbers the labels of a log as they come, and puts them in order once all are known."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.core.labels import Labels, sorted_labels
from mcdist.io.tables.memory import as_numpy, empty
from mcdist.io.tables.rows import Rows
from mcdist.io.tables.text import as_text, typed
from mcdist.kernels.jit import kernel


@kernel
def _look_up_all(table: np.ndarray, values: np.ndarray, numbers: np.ndarray) -> bool:
    """False if any value is not in the table yet."""
    top = np.uint64(0)
    for i in range(len(values)):
        top = max(top, np.uint64(values[i]))
    if top >= np.uint64(len(table)):
        return False
    signs = np.int32(0)
    for i in range(len(values)):
        numbers[i] = number = table[np.uint64(values[i])]
        signs |= number
    return bool(signs >= 0)


class Interner:
    """Numbers labels in the order that they first come."""

    DIRECT = 1 << 22  # integers below this skip hashing

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self._direct = np.full(0, -1, np.int32)

    def number(self, texts: list[str]) -> np.ndarray:
        return np.array([self.numbers.setdefault(text, len(self.numbers)) for text in texts], np.int32)

    def encode(self, labels: pa.Array) -> np.ndarray:
        """Number what `Rows.coded_labels` gave."""
        if pa.types.is_integer(labels.type):
            values, numbers = as_numpy(labels), empty(len(labels), np.int32)
            if _look_up_all(self._direct, values, numbers) or self._look_up_new(values, numbers):
                return numbers
        coded = pc.dictionary_encode(labels)
        return self.number(coded.dictionary.cast(pa.string()).to_pylist()).take(coded.indices.to_numpy())

    def _look_up_new(self, values: np.ndarray, numbers: np.ndarray) -> bool:
        """The first few values mostly have all the labels, which spares a count of the rest."""
        for some in (values[:4096], values):
            if some.min() < 0 or some.max() >= self.DIRECT:
                return False
            seen = np.flatnonzero(np.bincount(some.astype(np.int64, copy=False)))
            self._direct = np.pad(self._direct, (0, max(seen[-1] + 1 - len(self._direct), 0)), constant_values=-1)
            new = seen[self._direct[seen] < 0]
            self._direct[new] = self.number(list(map(str, new.tolist())))
            if _look_up_all(self._direct, values, numbers):
                break
        return True

    def merge(self, other: Self) -> np.ndarray:
        """Our number for each of another's."""
        return self.number(list(other.numbers))

    def encode_columns(self, rows: Rows, names: Sequence[str]) -> np.ndarray:
        return self.encode(rows.coded_labels(names[0]))

    def finish(self, name: str) -> tuple[Labels, np.ndarray]:
        """The labels in order, and the new number for each of ours."""
        return sorted_labels(name, list(self.numbers))


class JointInterner(Interner):
    """Numbers the labels of several columns together."""

    def __init__(self, headers: Sequence[str]) -> None:
        super().__init__()
        self.headers = list(headers)

    def encode_columns(self, rows: Rows, names: Sequence[str]) -> np.ndarray:
        if len(names) == 1:
            return super().encode_columns(rows, names)
        texts = [as_text(rows.coded_labels(name)) for name in names]
        return self.encode(pc.binary_join_element_wise(*texts, "\x1f"))

    def finish(self, name: str) -> tuple[Labels, np.ndarray]:
        names = self.headers
        parts = pc.split_pattern(pa.array(list(self.numbers), pa.string()), "\x1f", max_splits=len(names) - 1)
        table = pa.table([typed(pc.list_element(parts, place)) for place in range(len(names))], names=names)
        order = np.asarray(pc.sort_indices(table, [(name, "ascending") for name in names]))
        columns = {name: table[name].combine_chunks().take(order) for name in names}
        return Labels(columns), np.argsort(order).astype(np.uint32)


class StateInterner(Interner):
    """Also keeps each state as the log had it, for the user's functions."""

    def __init__(self) -> None:
        super().__init__()
        self._originals: dict[str, object] = {}
        self._are_text = False

    def merge(self, other: Self) -> np.ndarray:
        self._originals = other._originals | self._originals
        self._are_text |= other._are_text
        return super().merge(other)

    def encode_columns(self, rows: Rows, names: Sequence[str]) -> np.ndarray:
        name = names[0]
        known = len(self.numbers)
        cells = rows.columns[name]
        labels = rows.coded_labels(name)
        numbers = self.encode(labels)
        if len(self.numbers) > known and not pa.types.is_integer(cells.type):
            new = np.flatnonzero(numbers >= known)
            firsts = new[np.unique(numbers[new], return_index=True)[1]]
            originals = map(_own_value, cells.take(firsts).to_pylist())
            self._originals.update(zip(labels.take(firsts).to_pylist(), originals, strict=True))
            self._are_text |= not rows.has_types
        return numbers

    def finish(self, name: str) -> tuple[Labels, np.ndarray]:
        labels, numbers = super().finish(name)
        labels.originals = self._originals
        if self._are_text and not pa.types.is_string(labels.columns[name].type):
            has_points = any("." in str(original) for original in self._originals.values())
            labels.originals = {key: float(key) for key in self.numbers} if has_points else {}
        return labels, numbers


def _own_value(cell: object) -> object:
    if isinstance(cell, list):
        return tuple(map(_own_value, cell))
    return cell.strip() if isinstance(cell, str) else cell
