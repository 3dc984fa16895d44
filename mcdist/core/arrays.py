"""Arrays that users give: checked, and kept where nothing can change them."""

import numpy as np

from mcdist.errors import McdistError

SLICE = 1 << 19  # entries of a table by state and action that are held at a time


def frozen(array: np.ndarray) -> np.ndarray:
    """The same array, which must be our own, made read-only."""
    array.flags.writeable = False
    return array


class ReadOnlyArrays:
    """Mixed into a frozen dataclass: its arrays, and those in its dicts, are read-only however it was made."""

    def __post_init__(self) -> None:
        self.__setstate__(vars(self))

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update({name: _read_only(value) for name, value in state.items()})


def _read_only(value: object) -> object:
    if isinstance(value, dict):
        return {key: _read_only(item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and value.flags.writeable:
        return frozen(value.copy())
    return value


def numbers(given: object, what: str) -> np.ndarray:
    """An array of booleans, integers or floats. None becomes NaN."""
    try:
        array = np.asarray(given)
        if array.dtype == object and not any(isinstance(item, str | bytes) for item in array.flat):
            array = array.astype(float)
        if array.dtype.kind in "biuf":
            return array
    except (TypeError, ValueError, OverflowError):
        pass
    raise McdistError(f"{what} must be an array of numbers, without text.")


def is_index(array: np.ndarray, size: int) -> np.ndarray:
    """Which entries are whole numbers from 0 to size - 1."""
    inside = (array >= 0) & (array < size)
    return inside & (array == np.floor(array)) if array.dtype.kind == "f" else inside


def any_in_row(marked: np.ndarray) -> np.ndarray:
    """marked.any(axis=1), for booleans. A product is ten times as fast where rows are short, as a policy's are."""
    return np.asarray(marked @ np.ones(marked.shape[1], bool))


def in_slices(states: np.ndarray, actions: int) -> list[np.ndarray]:
    """The states, in runs whose rows of a table are small enough to hold."""
    return np.array_split(states, min(len(states) * actions // SLICE + 1, len(states)))


def dense_rows(row: np.ndarray, column: np.ndarray, values: np.ndarray, wanted: np.ndarray, width: int) -> np.ndarray:
    """Some rows of a table that is listed entry by entry, in the order of its rows. All else is 0."""
    wanted = wanted.astype(row.dtype)
    firsts = np.searchsorted(row, wanted)
    counts = np.searchsorted(row, wanted, "right") - firsts
    entries = np.arange(counts.sum()) + np.repeat(firsts - (counts.cumsum() - counts), counts)
    table = np.zeros((len(wanted), width))
    table[np.repeat(np.arange(len(wanted)), counts), column[entries]] = values[entries]
    return table
