"""Tables that come as arrays by name: those of D4RL and d3rlpy, in a dict, .npz or HDF5, and Minari's datasets."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from mcdist.errors import McdistError
from mcdist.io.locations import Location
from mcdist.io.tables.wanted import UNNAMED, Array, Wanted

if TYPE_CHECKING:
    from minari import EpisodeData, MinariDataset


def flattened(arrays: Mapping[str, Array], prefix: str = "") -> Iterator[tuple[str, Array]]:
    """{"infos": {"p": ...}} has the column infos/p, as in D4RL's files."""
    for name, values in arrays.items():
        if isinstance(values, Mapping):
            yield from flattened(values, f"{prefix}{name}/")
        else:
            yield f"{prefix}{name}", values


def from_arrays(arrays: Mapping[str, Array], origin: str, wanted: Wanted) -> pa.Table:
    """The wanted arrays as a table. One number or text, in place of an array, holds for every row."""
    names = list(arrays)
    headers = {ours: names[place] for ours, place in wanted.find(origin, names).items()}
    named = [header for ours, header in headers.items() if not ours.startswith(UNNAMED)]
    given = {header: loaded(arrays[header]) for header in named}
    given |= _those_that_load(arrays, [header for header in headers.values() if header not in named])
    if wanted.arrange:
        given = wanted.arrange(origin, {ours: x for ours, x in headers.items() if x in given}, given, arrays)
    lengths = {header: len(given[header]) for header in named if not _is_scalar(given[header])}
    if len(set(lengths.values())) > 1:
        sizes = ", ".join(f"{header} has {length:,}" for header, length in lengths.items())
        raise McdistError(f"{origin} needs one entry a step in each array, but {sizes}.")
    rows = max(lengths.values(), default=0)
    steps = getattr(given.get(headers.get("reward", "")), "shape", ())[1:2]
    columns = {header: values for header, values in given.items() if _is_scalar(values) or len(values) == rows}
    return pa.table({header: _column(values, rows, steps) for header, values in columns.items()})


def _those_that_load(arrays: Mapping[str, Array], headers: list[str]) -> dict[str, Array]:
    """The arrays of these names that can be columns. What nobody named need not be one."""
    found = {}
    for header in headers:
        with contextlib.suppress(ValueError, TypeError):
            values = loaded(arrays[header])
            if _is_scalar(values) or len(values):
                found[header] = values
    return found


def loaded(values: Array) -> Array:
    """The values as a NumPy array, if they come as a tensor, in a file, or as lists that have one length."""
    if hasattr(values, "asstr") and values.dtype.kind in "OS":  # text in HDF5
        return values.asstr()[()]
    is_nested = isinstance(values, list | tuple) and values and isinstance(values[0], list | np.ndarray)
    if is_nested or (hasattr(values, "__array__") and not hasattr(values, "to_numpy")):
        with contextlib.suppress(ValueError):
            array = np.asarray(values)
            is_single = is_nested and array.shape[1:] == (1,)  # a list of one stays a list
            if array.dtype.kind in "biuf" and not (is_single or np.ma.isMaskedArray(values)):
                return array.astype(array.dtype.newbyteorder("="), copy=False)
    return values


def _is_scalar(values: Array) -> bool:
    return isinstance(values, str | int | float) or getattr(values, "ndim", None) == 0


def _column(values: Array, rows: int, steps: tuple[int, ...] = ()) -> pa.Array:
    """An array as a column.

    `steps` has their number, if a row holds several. d3rlpy keeps one number a step as a column of a matrix.
    """
    if _is_scalar(values):
        return pa.repeat(np.asarray(values).item(), rows)
    if not isinstance(values, np.ndarray) or values.ndim < 2:
        return pa.array(values)
    if values.ndim > 2 and values.shape[1:2] == steps != (1,):
        by_step = values.reshape(-1, *values.shape[2:])
        return pa.FixedSizeListArray.from_arrays(_column(by_step, len(by_step)), *steps)
    width = int(np.prod(values.shape[1:]))
    return pa.array(values.ravel()) if width == 1 else pa.FixedSizeListArray.from_arrays(values.ravel(), width)


@contextlib.contextmanager
def open_hdf5(file: Location) -> Iterator[dict[str, Array]]:
    """A file's datasets by their paths, not yet read. Links to other files are not followed."""
    try:
        import h5py
    except ImportError:
        raise McdistError(f"{file} is an HDF5 file. To read it: pip install 'mcdist[hdf5]'") from None

    def take(path: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset) and not (item.external or item.is_virtual):
            datasets[path] = item

    datasets: dict[str, Array] = {}
    with file.open() as opened, h5py.File(opened, "r") as root:
        root.visititems(take)
        yield datasets


def from_minari(dataset: "MinariDataset", origin: str, wanted: Wanted) -> pa.Table:
    tables = [from_arrays(_steps(episode, wanted), origin, wanted) for episode in dataset.iterate_episodes()]
    return pa.concat_tables(tables).combine_chunks()


def _steps(episode: "EpisodeData", wanted: Wanted) -> dict[str, Array]:
    """An episode's arrays by step.

    Observations and infos have one more entry than there are steps: the first is from `reset`.
    """
    count = len(episode)
    steps = {"episode": np.full(count, episode.id), "step": np.arange(count), "rewards": episode.rewards}
    steps |= dict.fromkeys(("terminated", "terminations"), episode.terminations)
    steps |= dict.fromkeys(("truncated", "truncations"), episode.truncations)
    steps |= _stacked({"actions": episode.actions})
    for name, values in _stacked({"observations": episode.observations}).items():
        steps[name], steps[f"next_{name}"] = values[:-1], values[1:]
    infos = _stacked({"infos": episode.infos or {}})
    headers = [*steps, *infos]
    found = {ours: headers[place] for ours, place in wanted.match(headers).items()}
    before = {header for ours, header in found.items() if ours in wanted.before_action}
    for name, values in infos.items():
        steps[name] = values[:count] if name in before else values[-count:]
        steps[f"next_{name}"] = values[-count:]
    return steps


def _stacked(arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name: np.stack(x, axis=1) if isinstance(x, tuple) else x for name, x in flattened(arrays)}


def open_minari(place: Location) -> "MinariDataset | None":
    """The dataset in this folder, if it holds one."""
    folders = (folder for folder in (place / "data", place) if place.local and (folder / "metadata.json").is_file())
    folder = next(folders, None)
    if folder is None or b'"minari_version"' not in (folder / "metadata.json").read():
        return None
    try:
        from minari import MinariDataset
        from minari.dataset.minari_storage import MinariStorage

        # Without its spaces, Minari would import whatever module the dataset names as its env.
        if not MinariStorage.read_raw_metadata(folder.path).keys() >= {"observation_space", "action_space"}:
            raise McdistError(f"{place} does not record its spaces. If you trust it, pass minari.load_dataset(...).")
        return MinariDataset(folder.path)
    except ImportError:
        raise McdistError(f"{place} is a Minari dataset. To read it: pip install 'mcdist[minari]'") from None
    except (ValueError, KeyError, OSError) as error:
        raise McdistError(f"Cannot read {place}: {error}") from None
