"""Groups a log's rows into episodes, sorting them first only if they need it."""

import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.core.episodes import MAX_BLOCK_STEPS
from mcdist.core.labels import typed
from mcdist.errors import McdistError
from mcdist.io.tables.read import BATCH_ROWS
from mcdist.io.tables.rows import as_text
from mcdist.problems.log.parse import Parser

SORT_MEMORY = "600MB"
KEPT = ("state", "action", "reward", "behavior", "stated")
Batch = dict[str, Any]


class Unordered(Exception):
    """The rows must be sorted."""


class _Ascending:
    """Checks that episode ids rise: by number if all are integers, else as text."""

    def __init__(self) -> None:
        self.last: Any = None
        self.by_number = self.by_text = self.all_integers = True

    def see(self, ids: Any) -> None:
        if not len(ids):
            return
        if self.last is not None:
            ids = pa.concat_arrays(
                [self.last, ids] if self.last.type == ids.type else [as_text(self.last), as_text(ids)]
            )
        self.last, numbers = ids[-1:], ids if pa.types.is_integer(ids.type) else typed(ids)
        self.all_integers &= pa.types.is_integer(numbers.type)
        self.by_number &= self.all_integers and _rises(numbers)
        self.by_text &= not pa.types.is_integer(ids.type) and _rises(ids)
        if not (self.by_number or self.by_text):
            raise Unordered

    def finish(self) -> None:
        if self.all_integers and not self.by_number:
            raise Unordered


def _rises(ids: Any) -> bool:
    return pc.all(pc.less(ids[:-1], ids[1:])).as_py() is not False


def episodes(batches: Iterator[Batch], parser: Parser, is_sorted: bool) -> Iterator[Batch]:
    """Chunks of whole episodes: the KEPT columns by step, and `lengths` and `cut` by episode."""
    rising = _Ascending()
    held: list[Batch] = []  # the rows so far of an episode that may go on
    held_rows = 0
    previous: Batch | None = None
    base = None  # the first step's number
    for batch in batches:
        opens = _openings(batch, previous)
        starts = np.flatnonzero(opens)
        if "episode" in batch and not is_sorted:
            rising.see(batch["episode"].take(pa.array(starts)))
        if "step" in batch:
            base = min(int(batch["step"][0]), 1) if base is None else base
            _check_steps(batch, previous, opens, base, parser if is_sorted else None)
        if "last" in batch:
            _check_flags(batch, previous, opens, parser if is_sorted else None)
        previous, part = batch, {name: batch[name] for name in (*KEPT, "cut") if name in batch}
        if len(starts):
            if held_rows + starts[-1]:
                ends = held_rows + starts[int(not held) :]
                yield _chunk([*held, {name: values[: starts[-1]] for name, values in part.items()}], ends)
            held, held_rows = [{name: values[starts[-1] :] for name, values in part.items()}], len(opens) - starts[-1]
        else:
            held, held_rows = [*held, part], held_rows + len(opens)
            if held_rows > MAX_BLOCK_STEPS:
                raise McdistError(f"An episode of the log is past the limit of {MAX_BLOCK_STEPS:,} steps.")
    if not is_sorted:
        rising.finish()
    if held:
        yield _chunk(held, np.array([held_rows]))


def _openings(batch: Batch, previous: Batch | None) -> np.ndarray:
    """Which rows start an episode."""
    opens = np.ones(len(batch["reward"]), bool)
    if "episode" in batch:
        ids = batch["episode"]
        if pa.types.is_integer(ids.type):
            np.not_equal(ids.to_numpy()[1:], ids.to_numpy()[:-1], out=opens[1:])
        else:
            opens[1:] = pc.not_equal(ids[1:], ids[:-1])
        opens[0] = previous is None or str(previous["episode"][-1]) != str(ids[0])
    return opens


def _check_steps(batch: Batch, previous: Batch | None, opens: np.ndarray, base: int, parser: Parser | None) -> None:
    step = batch["step"]
    expected = np.where(opens, base, np.append(previous["step"][-1] if previous else 0, step[:-1]) + 1)
    if (wrong := step != expected).any():
        if parser is None:
            raise Unordered
        i = int(wrong.argmax())
        if opens[i]:
            fault = f"starts at step {step[i]}, not {base}"
        else:
            fault = (
                f"repeats step {step[i]}"
                if step[i] < expected[i]
                else f"skips from step {expected[i] - 1} to {step[i]}"
            )
        raise parser.error(int(batch["place"][i]), "step", f"episode {batch['episode'][i]} {fault}.")


def _check_flags(batch: Batch, previous: Batch | None, opens: np.ndarray, parser: Parser | None) -> None:
    if (wrong := np.append(bool(previous and previous["last"][-1]), batch["last"][:-1]) & ~opens).any():
        if parser is None:
            raise Unordered
        i, column = int(wrong.argmax()), "terminated" if "terminated" in parser.headers else "truncated"
        raise parser.error(
            int(batch["place"][i]), column, f"episode {batch['episode'][i]} goes on after a row that ended it."
        )


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    # Arrow's allocator keeps its pages, where NumPy's would fault each one in afresh.
    room = pa.allocate_buffer(sum(array.nbytes for array in arrays))
    return np.concatenate(arrays, out=np.frombuffer(room, arrays[0].dtype))


def _chunk(parts: list[Batch], ends: np.ndarray) -> Batch:
    chunk = {name: _joined([part[name] for part in parts]) for name in parts[0]}
    chunk["lengths"] = np.diff(ends, prepend=0).astype(np.int32)
    chunk["cut"] = chunk["cut"][ends - 1] if "cut" in chunk else np.zeros(len(ends), bool)
    return chunk


def sorted_batches(batches: Iterator[Batch]) -> Iterator[Batch]:
    """By episode, step and place, with DuckDB, which spills to disk what does not fit in memory."""
    import duckdb

    with tempfile.TemporaryDirectory(prefix="mcdist-") as folder:
        # Checked rows go to a file first, so that a refusal is not raised from inside DuckDB.
        path, writer, integers = f"{folder}/rows.arrow", None, True
        for batch in batches:
            ids, place = batch.pop("episode"), batch.pop("place")
            number = ids if pa.types.is_signed_integer(ids.type) else typed(as_text(ids))
            number, text = (None, number) if pa.types.is_string(number.type) else (number.cast(pa.int64()), None)
            integers &= text is None
            place = np.arange(place.start, place.stop) if isinstance(place, range) else place
            either = {
                "number": number or pa.nulls(len(ids), pa.int64()),
                "text": text or pa.nulls(len(ids), pa.string()),
            }
            rows = pa.record_batch({**either, "place": place, **batch})
            writer = writer or pa.ipc.new_stream(path, rows.schema, options=pa.ipc.IpcWriteOptions(compression="lz4"))
            writer.write_batch(rows)
        assert writer is not None
        writer.close()
        config = {
            "autoinstall_known_extensions": False,
            "memory_limit": SORT_MEMORY,
            "temp_directory": folder,
            "threads": 2,
        }
        with duckdb.connect(config=config) as database, pa.OSFile(path) as file:  # type: ignore[arg-type]
            database.execute("SET enable_progress_bar = false")
            database.register("log", pa.ipc.open_stream(file))
            episode = "number" if integers else "coalesce(text, number::VARCHAR)"
            keys = "episode, step, place" if "step" in rows.schema.names else "episode, place"
            query = f"SELECT {episode} AS episode, * EXCLUDE (number, text) FROM log ORDER BY {keys}"
            for rows in database.sql(query).to_arrow_reader(BATCH_ROWS):
                yield {name: rows[name] if name == "episode" else np.asarray(rows[name]) for name in rows.schema.names}
