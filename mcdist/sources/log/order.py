"""Groups a log's rows into episodes, sorting them first only if they need it."""

import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.episodes import MAX_BLOCK_STEPS
from mcdist.errors import McdistError
from mcdist.labels import INTEGER, typed
from mcdist.sources.log.parse import Parser
from mcdist.tables.read import BATCH_ROWS
from mcdist.tables.rows import as_text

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
    previous: Batch | None = None
    base = None  # the first step's number
    for batch in batches:
        opens = _openings(batch, previous)
        if "episode" in batch and not is_sorted:
            rising.see(batch["episode"].take(np.flatnonzero(opens)))
        if "step" in batch:
            base = min(int(batch["step"][0]), 1) if base is None else base
            _check_steps(batch, previous, opens, base, parser if is_sorted else None)
        if "last" in batch:
            _check_flags(batch, previous, opens, parser if is_sorted else None)
        previous, part = batch, {"opens": opens, **{k: batch[k] for k in (*KEPT, "cut") if k in batch}}
        if opens.any():
            split = len(opens) - 1 - int(opens[::-1].argmax())
            if held or split:
                yield _chunk([*held, {name: values[:split] for name, values in part.items()}])
            held = [{name: values[split:] for name, values in part.items()}]
        else:
            held.append(part)
            if sum(len(piece["opens"]) for piece in held) > MAX_BLOCK_STEPS:
                raise McdistError(f"An episode of the log is past the limit of {MAX_BLOCK_STEPS:,} steps.")
    if not is_sorted:
        rising.finish()
    if held:
        yield _chunk(held)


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


def _chunk(parts: list[Batch]) -> Batch:
    chunk = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    opens = chunk.pop("opens")
    ends = np.append(np.flatnonzero(opens)[1:], len(opens))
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
            text = as_text(ids)
            integers = integers and (
                ids.type.equals(pa.int64()) or pc.all(pc.match_substring_regex(text, INTEGER)).as_py()
            )
            place = np.arange(place.start, place.stop) if isinstance(place, range) else place
            rows = pa.record_batch({"episode": text, "place": place, **batch})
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
            episode = "episode::BIGINT" if integers else "episode"
            keys = "episode, step, place" if "step" in rows.schema.names else "episode, place"
            query = f"SELECT * FROM (SELECT * REPLACE ({episode} AS episode) FROM log) ORDER BY {keys}"
            for rows in database.sql(query).to_arrow_reader(BATCH_ROWS):
                yield {name: rows[name] if name == "episode" else np.asarray(rows[name]) for name in rows.schema.names}
