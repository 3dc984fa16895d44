"""Groups a log's rows into episodes, sorting them first only if they need it."""

import contextlib
import re
import tempfile
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.core.episodes import MAX_BLOCK_STEPS
from mcdist.errors import McdistError
from mcdist.io.tables.read import BATCH_ROWS
from mcdist.io.tables.text import as_integers
from mcdist.problems.log.parse import FILE_SHIFT, FURTHER, Parser

SORT_MEMORY = "600MB"
KEPT = ("state", "action", "reward", "behavior", "stated")
_PART = r"(?i)(part|chunk|shard|data_)[-_.]?\d[^/]*$"  # the name of a file that is part of a whole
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
            kind = ids.type if self.last.type == ids.type else pa.string()
            ids = pa.concat_arrays([self.last.cast(kind), ids.cast(kind)])
        self.last = ids[-1:]
        numbers = ids if pa.types.is_integer(ids.type) else as_integers(ids)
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
    checks = _Checks(parser, is_sorted)
    for batch in batches:
        opens = _openings(batch, previous, parser.by_flags)
        starts = np.flatnonzero(opens)
        if "episode" in batch and not is_sorted:
            rising.see(batch["episode"].take(pa.array(starts)))
        if "episode" in batch or parser.by_flags:
            checks.see(batch, previous, opens)
        previous, part = batch, {name: batch[name] for name in batch if name in (*KEPT, "cut") or name[0] == FURTHER}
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
    if previous and "episode" in previous:
        checks.finish(previous)
    if held:
        yield _chunk(held, np.array([held_rows]))


def _openings(batch: Batch, previous: Batch | None, by_flags: bool) -> np.ndarray:
    """Which rows start an episode."""
    opens = np.ones(len(batch["reward"]), bool)
    if "episode" in batch:
        ids = batch["episode"]
        if pa.types.is_integer(ids.type):
            np.not_equal(ids.to_numpy()[1:], ids.to_numpy()[:-1], out=opens[1:])
        else:
            opens[1:] = pc.not_equal(ids[1:], ids[:-1])
        opens[0] = previous is None or str(previous["episode"][-1]) != str(ids[0])
    elif by_flags:
        opens[1:], opens[0] = batch["last"][:-1], previous is None or previous["last"][-1]
    return opens


def _before(name: str, batch: Batch, previous: Batch | None) -> np.ndarray:
    """The column's value in the row before each. For the log's first row, which opens an episode, it is its own."""
    values = batch[name]
    return np.concatenate([previous[name][-1:] if previous else values[:1], values[:-1]])


class _Checks:
    """Checks each row against the one before it. A fault in rows that are not sorted yet may only be their order."""

    def __init__(self, parser: Parser, is_sorted: bool) -> None:
        self.parser, self.is_sorted = parser, is_sorted
        self.first_step: int | None = None
        self.episodes = 0
        self.has_ends = False  # whether any row is flagged as an end
        self.reused_id: McdistError | None = None  # unless end flags show that episodes go on across files

    def see(self, batch: Batch, previous: Batch | None, opens: np.ndarray) -> None:
        self.episodes += int(np.count_nonzero(opens))
        if "step" in batch:
            self._steps(batch, previous, opens)
        elif "time" in batch:
            wrong = (batch["time"] <= _before("time", batch, previous)) & ~opens
            self._refuse(wrong, batch, "time", "has two rows with this value, so their order is unknown.")
        elif self.parser.by_flags:
            if previous and not opens[0] and previous["place"][-1] >> FILE_SHIFT != batch["place"][0] >> FILE_SHIFT:
                self._refuse_unflagged_file(previous["place"][-1])
        elif self.is_sorted and len(self.parser.origins) > 1:
            self.reused_id = self.reused_id or self._find_reused_id(batch, previous, opens)
        if "last" in batch:
            self.has_ends = self.has_ends or batch["last"].any()
            column = "terminated" if "terminated" in self.parser.headers else "truncated"
            self._refuse(_before("last", batch, previous) & ~opens, batch, column, "goes on after a row that ended it.")
        for name in self.parser.unnamed.watched:
            self._watch(name, batch, previous, opens)

    def finish(self, final: Batch) -> None:
        if self.reused_id and not self.has_ends:
            raise self.reused_id
        if "step" not in final and "time" not in final and not self.has_ends and self.episodes == 1:
            self._refuse_one_id(final)
        for name, role in self.parser.unnamed.watched.items():
            if role == "terminated":
                self._refuse_unended(name, final, np.array([len(final["reward"]) - 1]))

    def _error(self, batch: Batch, index: int, column: str, fault: str) -> Exception:
        if "episode" not in batch:
            return self.parser.error(int(batch["place"][index]), column, f"the episode {fault}")
        if not self.is_sorted:
            return Unordered()
        if len(self.parser.origins) > 1 and column in self.parser.headers:
            fault += " If each file numbers its own episodes, give them ids that differ."
        return self.parser.error(int(batch["place"][index]), column, f"episode {batch['episode'][index]} {fault}")

    def _refuse(self, wrong: np.ndarray, batch: Batch, column: str, fault: str) -> None:
        if wrong.any():
            raise self._error(batch, int(wrong.argmax()), column, fault)

    def _steps(self, batch: Batch, previous: Batch | None, opens: np.ndarray) -> None:
        step = batch["step"]
        if self.first_step is None:
            self.first_step = min(int(step[0]), 1)
        expected = np.where(opens, self.first_step, _before("step", batch, previous) + 1)
        if (wrong := step != expected).any():
            i = int(wrong.argmax())
            if opens[i]:
                fault = f"starts at step {step[i]}, not {self.first_step}."
            elif step[i] < expected[i]:
                fault = f"repeats step {step[i]}."
            else:
                fault = f"skips from step {expected[i] - 1} to {step[i]}."
            raise self._error(batch, i, "step", fault)

    def _watch(self, name: str, batch: Batch, previous: Batch | None, opens: np.ndarray) -> None:
        unnamed = self.parser.unnamed
        role, advice, before = unnamed.watched[name], unnamed.objection(name), _before(name, batch, previous)
        if role == "time":
            self._refuse((batch[name] < before) & ~opens, batch, name, f"goes back here. {advice}")
        elif role == "truncated":
            self._refuse(batch[name] == 1, batch, name, f"is flagged here. {advice}")
        else:
            self._refuse((before == 1) & ~opens, batch, name, f"goes on after a flagged row. {advice}")
            if previous and opens[0]:
                self._refuse_unended(name, previous, np.array([len(previous["reward"]) - 1]))
            self._refuse_unended(name, batch, np.flatnonzero(opens[1:]))

    def _refuse_unended(self, name: str, batch: Batch, last_rows: np.ndarray) -> None:
        if len(unended := last_rows[batch[name][last_rows] == 0]):
            fault = f"stops without this flag. {self.parser.unnamed.objection(name)}"
            raise self._error(batch, int(unended[0]), name, fault)

    def _find_reused_id(self, batch: Batch, previous: Batch | None, opens: np.ndarray) -> McdistError | None:
        """With nothing to order its rows, an episode plainly goes on only from a file's end to the next's start."""
        parser, place, before = self.parser, batch["place"], _before("place", batch, previous)
        for i in np.flatnonzero((place >> FILE_SHIFT != before >> FILE_SHIFT) & ~opens):
            file = int(place[i]) >> FILE_SHIFT
            if (before[i], place[i]) != (parser.edges[file - 1][1], parser.edges[file][0]):
                return _in_two_files(batch["episode"][i], parser.file_of(before[i]), parser.file_of(place[i]))
        return None

    def _refuse_unflagged_file(self, place: int) -> None:
        if not re.search(_PART, file := self.parser.file_of(place)):
            raise McdistError(
                f"{file} stops with no end flag, so its last episode may be cut, or go on in the next file. "
                "Flag its last row as truncated, or add a column episode."
            )

    def _refuse_one_id(self, batch: Batch) -> None:
        """Files that all hold the same one id are one episode only if they are named as parts of a whole."""
        files = list(self.parser.origins)
        if len(files) > 1 and not all(re.search(_PART, file) for file in files):
            raise _in_two_files(batch["episode"][0], *files[:2])


def _in_two_files(episode: Any, first: str, second: str) -> McdistError:
    return McdistError(
        f"Both {first} and {second} have an episode {episode}. If each file numbers its own episodes, give them ids "
        "that differ. If it is one episode, name the column that orders its rows with columns.step or columns.time."
    )


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    # Arrow's allocator keeps its pages, where NumPy's would fault each one in afresh.
    room = pa.allocate_buffer(sum(array.nbytes for array in arrays))
    return np.concatenate(arrays, out=np.frombuffer(room, arrays[0].dtype).reshape(-1, *arrays[0].shape[1:]))


def _chunk(parts: list[Batch], ends: np.ndarray) -> Batch:
    chunk = {name: _joined([part[name] for part in parts]) for name in parts[0]}
    chunk["lengths"] = np.diff(ends, prepend=0).astype(np.int32)
    chunk["cut"] = chunk["cut"][ends - 1] if "cut" in chunk else np.zeros(len(ends), bool)
    return chunk


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """DuckDB turns Ctrl-C into an error, of a class that depends on where it was."""
    try:
        yield
    except Exception as error:
        if isinstance(error.__context__, KeyboardInterrupt) or re.search(
            "Query interrupted|INTERRUPT Error", str(error)
        ):
            raise KeyboardInterrupt from None
        raise


def sorted_batches(batches: Iterator[Batch]) -> Generator[Batch, None, None]:
    """By episode, step, time and place, with DuckDB, which spills to disk what does not fit in memory."""
    import duckdb

    with tempfile.TemporaryDirectory(prefix="mcdist-") as folder:
        # Checked rows go to a file first, so that a refusal is not raised from inside DuckDB.
        path, writer, integers = f"{folder}/rows.arrow", None, True
        for batch in batches:
            ids, place = batch.pop("episode"), batch.pop("place")
            number = ids if pa.types.is_signed_integer(ids.type) else as_integers(ids.cast(pa.string()))
            number, text = (None, number) if pa.types.is_string(number.type) else (number.cast(pa.int64()), None)
            integers &= text is None
            place = np.arange(place.start, place.stop) if isinstance(place, range) else place
            either = {
                "number": number or pa.nulls(len(ids), pa.int64()),
                "text": text or pa.nulls(len(ids), pa.string()),
            }
            shapes = {name: values.shape[1:] for name, values in batch.items()}
            # DuckDB's names ignore case, and a matrix goes as a list a row.
            columns = {f"c{i}": _to_arrow(values) for i, values in enumerate(batch.values())}
            keys = [
                f"c{i}" for i, name in enumerate(batch) if name == "step" or (name == "time" and "step" not in batch)
            ]
            rows = pa.record_batch({**either, "place": place, **columns})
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
        with _interruptible(), duckdb.connect(config=config) as database, pa.OSFile(path) as file:  # type: ignore[arg-type]
            database.execute("SET enable_progress_bar = false")
            database.register("log", pa.ipc.open_stream(file))
            episode = "number" if integers else "coalesce(text, number::VARCHAR)"
            keys += [f"c{i}" for i, name in enumerate(shapes) if name == "time"]
            order = ", ".join(["episode", *keys, "place"])
            query = f"SELECT {episode} AS episode, * EXCLUDE (number, text) FROM log ORDER BY {order}"
            for rows in database.sql(query).to_arrow_reader(BATCH_ROWS):
                columns = {name: _from_arrow(rows[f"c{i}"], shape) for i, (name, shape) in enumerate(shapes.items())}
                yield {"episode": rows["episode"], "place": np.asarray(rows["place"]), **columns}


def _to_arrow(values: np.ndarray) -> Any:
    return values if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])


def _from_arrow(values: Any, shape: tuple[int, ...]) -> np.ndarray:
    return np.asarray(values.flatten() if shape else values).reshape(-1, *shape)
