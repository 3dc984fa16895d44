"""A number for each cell, which is the same where two cells of any columns hold the same."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.errors import McdistError
from mcdist.ingest.keys import keys_of
from mcdist.io.tables.rows import NULLS, Rows
from mcdist.io.tables.text import NUMBER, as_text, is_list
from mcdist.kernels.jit import kernel

FEWEST_PIXELS = 256
BLANK = 0  # the checksum of an empty cell


@kernel
def _fold(words: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(sums)):
        total = np.uint64(0)
        for column in range(words.shape[1] - 1, -1, -1):  # so that zeros at the end change nothing
            total = (total ^ np.uint64(words[row, column])) * np.uint64(0x9E3779B97F4A7C15)
            total ^= total >> np.uint64(32)
        sums[row] = total * np.uint64(0xBF58476D1CE4E5B9) | np.uint64(1)


def folded(words: np.ndarray) -> np.ndarray:
    """For each row of unsigned words, one that is spread evenly over its range, and is not BLANK."""
    sums = np.empty(len(words), np.uint64)
    _fold(words, sums)
    return sums


def of_ids(ids: pa.Array) -> np.ndarray:
    return folded(keys_of(ids, as_text=False)[0])


def checksums(rows: Rows, name: str, exact: bool = False) -> np.ndarray:
    """A checksum for each cell.

    Unless `exact`, numbers count in single precision, as one column may hold them so and another not.
    """

    def read(filled: Rows) -> np.ndarray:
        return _of_text(filled.columns[name]) if exact else _of_cells(filled, name)

    return rows.only(name).read_filled(name, read, np.uint64(BLANK), NULLS)


def checksums_as_floats(rows: Rows, name: str) -> np.ndarray:
    """Exact checksums, cut to the 53 bits that a float holds, so that NaN can stand beside them."""
    return (checksums(rows, name, exact=True) >> np.uint64(11)).astype(float)


def joint_checksums(rows: Rows, names: list[str]) -> np.ndarray:
    """A checksum for each row of several columns. It is BLANK where all of them are."""
    sums = np.column_stack([checksums(rows, name) for name in names])
    return np.where(sums.any(axis=1), folded(sums), np.uint64(BLANK))


def _of_text(values: pa.Array) -> np.ndarray:
    return folded(keys_of(values if pa.types.is_string(values.type) else as_text(values), as_text=True)[0])


def _of_cells(rows: Rows, name: str) -> np.ndarray:
    values = rows.columns[name]
    if (pixels := _as_pixels(values)) is not None:
        return folded(pixels.view(np.uint64) if pixels.shape[1] % 8 == 0 else pixels)
    if not pa.types.is_string(values.type) or values[0].as_py().startswith(("[", "(")):
        with contextlib.suppress(McdistError):
            return _of_numbers(rows.matrix(name))
    coded = as_text(values).dictionary_encode()
    texts = coded.dictionary
    sums, is_number = _of_text(texts), pc.match_substring_regex(texts, NUMBER)
    sums[np.asarray(is_number)] = _of_numbers(np.asarray(texts.filter(is_number).cast(pa.float64()))[:, None])
    return sums[np.asarray(coded.indices)]


def _as_pixels(values: pa.Array) -> np.ndarray | None:
    """The bytes of each cell, if they are images, which are too large to turn into floats."""
    entries = values
    while is_list(entries.type):
        entries = entries.flatten()
    width, rest = divmod(len(entries), len(values))
    if entries.type != pa.uint8() or entries.null_count or rest or width < FEWEST_PIXELS:
        return None
    return np.asarray(entries).reshape(-1, width)


def _of_numbers(matrix: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return folded((matrix.astype(np.float32) + np.float32(0)).view(np.uint32))  # -0 becomes 0
