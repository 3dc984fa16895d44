"""Numbers the labels of a log as they come, and puts them in order once all are known."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.core.distinct import DistinctKeys
from mcdist.core.labels import Labels, sorted_labels
from mcdist.io.tables.memory import TextWords, as_numpy, empty
from mcdist.io.tables.rows import Rows
from mcdist.io.tables.text import as_text, typed
from mcdist.kernels.jit import inline, kernel, signed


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


@inline
def _mixed(word: np.uint64) -> np.uint64:
    """SplitMix64's last steps, after which each bit depends on all."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@kernel
def _digest(offsets: np.ndarray, words: np.ndarray, digests: np.ndarray) -> None:
    """Give each text 128 bits. Among a billion texts, two share theirs with a chance of about 10⁻²¹."""
    for i in range(len(digests)):
        start, stop = np.uint64(offsets[i]), np.uint64(offsets[i + 1])
        low, high = np.uint64(0), _mixed(stop - start)
        for place in range(start, stop, np.uint64(8)):
            beyond = 8 - min(offsets[i + 1] - signed(place), 8)  # bytes of the word that are the next text's
            low ^= words[place] << np.uint64(8 * beyond)
            high ^= _mixed(low)
            low ^= _mixed(high)
        digests[i, 0], digests[i, 1] = low, high


class Interner:
    """Numbers labels in the order that they first come. A log may have millions, so none becomes a Python object."""

    DIRECT = 1 << 22  # integers below this skip hashing

    def __init__(self) -> None:
        self._digests = DistinctKeys()
        self._texts = [pa.array([], pa.string())]
        self._direct = np.full(0, -1, np.int32)

    @property
    def count(self) -> int:
        return self._digests.count

    @property
    def texts(self) -> pa.Array:
        """The labels so far, by their numbers."""
        if len(self._texts) > 1:
            self._texts = [pa.concat_arrays(self._texts)]
        return self._texts[0]

    def __getstate__(self) -> dict[str, object]:
        """The tables for looking labels up are large, and would arrive read-only. So they are made again."""
        return vars(self) | {"_digests": None, "_texts": self.texts, "_direct": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        Interner.__init__(self)
        self.number(state["_texts"])

    def number(self, texts: pa.Array) -> np.ndarray:
        known = self.count
        digests = empty((len(texts), 2), np.uint64)
        _digest(*TextWords.of(texts), digests)
        numbers = self._digests.number(digests).view(np.int32)
        if self.count > known:
            highest_before = np.maximum.accumulate(np.append(known - 1, numbers[:-1]))
            self._texts.append(texts.filter(numbers > highest_before))
        return numbers

    def encode(self, labels: pa.Array) -> np.ndarray:
        """Number what `Rows.coded_labels` gave."""
        if pa.types.is_integer(labels.type):
            values, numbers = as_numpy(labels), empty(len(labels), np.int32)
            if _look_up_all(self._direct, values, numbers) or self._look_up_new(values, numbers):
                return numbers
        coded = pc.dictionary_encode(labels)
        return self.number(coded.dictionary.cast(pa.string())).take(coded.indices.to_numpy())

    def _look_up_new(self, values: np.ndarray, numbers: np.ndarray) -> bool:
        """Number small integers, of which some are new. The first few values mostly have all that are."""
        for some in (values[:4096], values):
            highest = int(some.max())
            if some.min() < 0 or highest >= self.DIRECT:
                return False
            if highest >= len(self._direct):
                self._direct = np.pad(self._direct, (0, highest + 1), constant_values=-1)
            new = pa.array(np.sort(some[self._direct[some] < 0])).unique()
            self._direct[as_numpy(new)] = self.number(new.cast(pa.string()))
            if _look_up_all(self._direct, values, numbers):
                break
        return True

    def merge(self, other: Self) -> np.ndarray:
        """Our number for each of another's."""
        return self.number(other.texts)

    def encode_columns(self, rows: Rows, names: Sequence[str]) -> np.ndarray:
        return self.encode(rows.coded_labels(names[0]))

    def finish(self, name: str) -> tuple[Labels, np.ndarray]:
        """The labels in order, and the new number for each of ours."""
        return sorted_labels(name, self.texts)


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
        parts = pc.split_pattern(self.texts, "\x1f", max_splits=len(names) - 1)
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
        known = self.count
        cells = rows.columns[name]
        labels = rows.coded_labels(name)
        numbers = self.encode(labels)
        if self.count > known and not pa.types.is_integer(cells.type):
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
            labels.originals = {key: float(key) for key in self.texts.to_pylist()} if has_points else {}
        return labels, numbers


def _own_value(cell: object) -> object:
    if isinstance(cell, list):
        return tuple(map(_own_value, cell))
    return cell.strip() if isinstance(cell, str) else cell
