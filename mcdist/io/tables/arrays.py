"""Tables that come as arrays by name: those of D4RL and d3rlpy, in a dict or .npz, and Minari's datasets."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.errors import McdistError
from mcdist.io.locations import Location
from mcdist.io.tables.wanted import Wanted


def flattened(arrays: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """{"infos": {"p": ...}} has the column infos/p, as in D4RL's files."""
    for name, values in arrays.items():
        if isinstance(values, Mapping):
            yield from flattened(values, f"{prefix}{name}/")
        else:
            yield f"{prefix}{name}", values


def from_arrays(arrays: Mapping[str, Any], origin: str, wanted: Wanted) -> pa.Table:
    headers = list(arrays)
    columns = {headers[place]: _column(arrays[headers[place]]) for place in wanted.find(origin, headers).values()}
    if len(set(map(len, columns.values()))) > 1:
        lengths = ", ".join(f"{header} has {len(column):,}" for header, column in columns.items())
        raise McdistError(f"{origin} needs one entry a step in each array, but {lengths}.")
    return pa.table(columns)


def _column(values: Any) -> Any:
    """d3rlpy keeps one number a step as a column of a matrix."""
    if not isinstance(values, np.ndarray) or values.ndim < 2:
        return pa.array(values)
    width = int(np.prod(values.shape[1:]))
    return pa.array(values.ravel()) if width == 1 else pa.FixedSizeListArray.from_arrays(values.ravel(), width)


def from_minari(dataset: Any, origin: str, wanted: Wanted) -> pa.Table:
    tables = []
    for episode in dataset.iterate_episodes():
        steps = {name: getattr(episode, name) for name in ("actions", "rewards", "terminations", "truncations")}
        # These have one more entry, from `reset`. What `step` said of an action comes with the next observation.
        for name, values in flattened({"observations": episode.observations, "infos": episode.infos or {}}):
            values = np.stack(values, axis=1) if isinstance(values, tuple) else values
            steps[name] = values[-len(episode) :] if name.startswith("infos/") else values[:-1]
        tables.append(from_arrays(steps | {"episode": np.full(len(episode), episode.id)}, origin, wanted))
    return pa.concat_tables(tables).combine_chunks()


def open_minari(place: Location) -> Any:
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
