"""Finds where a log's episodes start, and checks each row against the one before it."""

import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.core.model import fingerprint
from mcdist.errors import McdistError
from mcdist.io.tables.memory import as_numpy
from mcdist.io.tables.text import as_integers
from mcdist.kernels.jit import kernel
from mcdist.problems.log import sums
from mcdist.problems.log.parse import FILE_SHIFT, FURTHER, Parser

KEPT = ("state", "action", "reward", "behavior", "stated", "ratio", "cut", "steps")
_PART = r"(?i)(part|chunk|shard|data_)[-_.]?\d[^/]*$"  # the name of a file that is part of a whole
Batch = dict[str, Any]


class Unordered(McdistError):
    """The rows must be sorted."""


class _Ids(NamedTuple):
    """Whether some episodes' ids are in order: by number if all are integers, else as text."""

    first: str
    last: str
    are_integers: bool
    by_number: bool
    by_text: bool

    @classmethod
    def of(cls, ids: Any, starts: np.ndarray) -> "_Ids":
        ends, by_text = (str(ids[0]), str(ids[-1])), False
        if not pa.types.is_integer(ids.type):
            texts = ids.take(np.append(0, starts))
            by_text = pc.all(pc.less_equal(texts[:-1], texts[1:]), min_count=0).as_py()
            ids, starts = as_integers(texts), np.arange(len(texts))
        if not pa.types.is_integer(ids.type):
            return cls(*ends, False, False, by_text)
        return cls(*ends, True, _never_fall(as_numpy(ids), starts), by_text)

    def then(self, later: "_Ids") -> "_Ids":
        by_number = self.by_number and later.by_number and int(self.last) <= int(later.first)
        by_text = self.by_text and later.by_text and self.last <= later.first
        return _Ids(self.first, later.last, self.are_integers and later.are_integers, by_number, by_text)


@kernel
def _never_fall(ids: np.ndarray, starts: np.ndarray) -> bool:
    falls, before = False, ids[0]
    for start in starts:
        falls, before = falls | (ids[start] < before), ids[start]
    return not falls


class Grouping:
    """Follows a part's rows. Unless it `is_first`, its first row is left for the learner to `join`."""

    def __init__(self, parser: Parser, is_sorted: bool, is_first: bool) -> None:
        self.parser, self.is_sorted, self.is_first = parser, is_sorted, is_first
        self.checks = _Checks(parser, is_sorted)
        self.ids: _Ids | None = None
        self.first: Batch = {}
        self.last: Batch | None = None
        self.sizes: list[tuple[int, int]] = []  # of each chunk: its rows, and the episodes that start in it
        self.openers: set[int] = set()  # some of the states that they start in
        self.digests: list[str] = []

    def chunk(self, batch: Batch) -> Batch:
        """The KEPT columns, and the `starts` of episodes."""
        if self.last or self.is_first:
            starts = self._see(batch)
        else:
            self.first = self.last = _one_row(batch, 0)
            starts = 1 + self._see({name: values[1:] for name, values in batch.items()})
        if "state" in batch and len(self.openers) < 2 and len(opening := batch["state"][starts]):
            self.openers |= {int(opening.min()), int(opening.max())}
        chunk = {name: batch[name] for name in batch if name in KEPT or name[0] == FURTHER} | {"starts": starts}
        if self.parser.summing and "steps" not in chunk:
            chunk = sums.of_ordered(chunk)
        self.sizes.append((len(chunk["reward"]), len(starts)))
        if self.parser.digesting:
            self.digests.append(fingerprint(*chunk.values()))
        return self._lighter(chunk)

    def _lighter(self, chunk: Batch) -> Batch:
        """Fresh memory is a large part of a log's cost. Labels get their full width back as they are renumbered."""
        for name, labels in zip(("state", "action"), self.parser.shape, strict=True):
            if name in chunk and labels <= 256 and not (self.is_sorted or self.parser.space):
                chunk[name] = chunk[name].astype(np.uint8)
        if "behavior" in chunk and chunk["behavior"][-1] == (first := chunk["behavior"][0]):
            if (chunk["behavior"] == first).all():
                chunk["behavior"] = np.broadcast_to(first, len(chunk["behavior"]))
        return chunk

    def _see(self, batch: Batch) -> np.ndarray:
        if not len(batch["reward"]):
            return np.zeros(0, np.int64)
        opens = batch["opens"] if self.is_sorted else _openings(batch, self.last, self.parser.by_flags)
        starts = np.flatnonzero(opens)
        if "episode" in batch and not self.is_sorted:
            self._follow_ids(_Ids.of(batch["episode"], starts))
        if self.parser.has_episodes:
            self.checks.see(batch, self.last, opens)
        self.last = _one_row(batch, len(opens) - 1)
        return starts

    def _follow_ids(self, later: _Ids) -> None:
        self.ids = self.ids.then(later) if self.ids else later
        if not (self.ids.by_number or self.ids.by_text):
            raise Unordered("")

    def join(self, part: "Grouping") -> bool:
        """On the learner: go on with the next part. Returns whether a first row that it left opens an episode."""
        opens = bool(part.first) and len(self._see(part.first)) > 0
        if opens and "state" in part.first:
            part.openers.add(int(part.first["state"][0]))
        if part.ids:
            self._follow_ids(part.ids)
        self.checks.join(part.checks)
        self.last = part.last
        return opens

    def finish(self) -> None:
        if self.ids and self.ids.are_integers and not self.ids.by_number:
            raise Unordered("")
        if self.last and self.parser.has_episodes:
            self.checks.finish(self.last)


def _one_row(batch: Batch, index: int) -> Batch:
    """A copy, which does not keep its batch alive."""
    return {
        name: pa.concat_arrays([x[index : index + 1]]) if name == "episode" else np.array(x[index : index + 1])
        for name, x in batch.items()
    }


def _openings(batch: Batch, previous: Batch | None, by_flags: bool) -> np.ndarray:
    """Which rows start an episode."""
    opens = np.ones(len(batch["reward"]), bool)
    if "episode" in batch:
        ids = batch["episode"]
        if pa.types.is_integer(ids.type):
            np.not_equal((numbers := as_numpy(ids))[1:], numbers[:-1], out=opens[1:])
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


@kernel
def _steps_follow(step: np.ndarray, opens: np.ndarray, first_step: int, before: int) -> bool:
    wrong = step[0] ^ (first_step if opens[0] else before + 1)
    for i in range(np.uint64(len(step) - 1)):
        wrong |= step[i + 1] ^ (first_step if opens[i + 1] else step[i] + 1)
    return bool(wrong == 0)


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
            time, before = batch["time"], _before("time", batch, previous)
            back = "goes back in time here. Sort the rows oldest first, or add a column episode."
            self._refuse((time < before) & ~opens, batch, "time", back)
            tied = "has two rows with this value, so their order is unknown."
            self._refuse((time == before) & ~opens, batch, "time", tied)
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

    def join(self, later: "_Checks") -> None:
        if len({self.first_step, later.first_step} - {None}) > 1:
            raise McdistError("") if self.is_sorted else Unordered("")
        self.first_step = later.first_step if self.first_step is None else self.first_step
        self.episodes, self.has_ends = self.episodes + later.episodes, self.has_ends or later.has_ends
        self.reused_id = self.reused_id or later.reused_id

    def finish(self, final: Batch) -> None:
        if self.reused_id and not self.has_ends:
            raise self.reused_id
        if "step" not in final and "time" not in final and not self.has_ends and self.episodes == 1:
            self._refuse_one_id(final)
        for name, role in self.parser.unnamed.watched.items():
            if role == "terminated":
                self._refuse_unended(name, final, np.array([len(final["reward"]) - 1]))

    def _error(self, batch: Batch, index: int, column: str, fault: str) -> Exception:
        if self.parser.by_flags:
            return self.parser.error(int(batch["place"][index]), column, f"the episode {fault}")
        if not self.is_sorted:
            return Unordered("")
        if not self.parser.is_whole:
            return McdistError("")  # the whole log will say where
        if len(self.parser.origins) > 1 and column in self.parser.headers:
            fault += " If each file numbers its own episodes, give them ids that differ."
        return self.parser.error(int(batch["place"][index]), column, f"episode {batch['episode'][index]} {fault}")

    def _refuse(self, wrong: np.ndarray, batch: Batch, column: str, fault: str) -> None:
        if wrong.any():
            raise self._error(batch, int(wrong.argmax()), column, fault)

    def _steps(self, batch: Batch, previous: Batch | None, opens: np.ndarray) -> None:
        step = batch["step"]
        if self.first_step is None and opens.any():
            self.first_step = min(int(step[opens.argmax()]), 1)
        if _steps_follow(step, opens, self.first_step or 0, int(previous["step"][0]) if previous else 0):
            return
        expected = np.where(opens, self.first_step or 0, _before("step", batch, previous) + 1)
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
            if not parser.is_whole:
                return McdistError("")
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
            raise _in_two_files(batch["episode"][0] if "episode" in batch else "", *files[:2])


def _in_two_files(episode: Any, first: str, second: str) -> McdistError:
    return McdistError(
        f"Both {first} and {second} have an episode {episode}. If each file numbers its own episodes, give them ids "
        "that differ. If it is one episode, name the column that orders its rows with columns.step or columns.time."
    )
