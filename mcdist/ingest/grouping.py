"""Finds where a log's episodes start, and whether they are in order."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.core.fingerprint import fingerprint
from mcdist.ingest import cuts, sums
from mcdist.ingest.checks import SequenceChecks
from mcdist.ingest.chunks import Parsed
from mcdist.ingest.options import FURTHER, ReadOptions
from mcdist.ingest.parse import Parser
from mcdist.ingest.retries import Unordered
from mcdist.io.tables.columnar import parquet_rows
from mcdist.io.tables.memory import as_numpy
from mcdist.io.tables.read import READERS, TableSource, Wanted, read_rows
from mcdist.io.tables.text import as_integers, is_list
from mcdist.kernels.jit import kernel

KEPT = ("state", "action", "reward", "behavior", "stated", "ratio", "cut", "steps")
USERS = FURTHER + "users"


class _Ids(NamedTuple):
    """Whether some episodes' ids are in order: by number if all are integers, else as text."""

    first: str
    last: str
    are_integers: bool
    by_number: bool
    by_text: bool

    @classmethod
    def of(cls, ids: pa.Array, starts: np.ndarray) -> "_Ids":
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


def check_first_ids(part: TableSource, options: ReadOptions) -> None:
    """Raise Unordered if the first ids show it. That costs much less than a whole batch of Parquet would cost."""
    wanted = options.wanted()
    header = {**wanted.required, **wanted.optional}.get("episode")
    if header is None or not isinstance(part, list) or READERS.get(part[0].suffix) is not parquet_rows:
        return
    rows = next(read_rows(part, Wanted({}, {"episode": header}, aliases=wanted.aliases, first_rows_only=True)), None)
    if rows and "episode" in rows and not is_list(rows.columns["episode"].type):
        ids = _Ids.of(rows.ids("episode"), np.arange(len(rows)))
        if not (ids.by_number or ids.by_text):
            raise Unordered


class Grouping:
    """Follows a part's rows. Unless it `is_first`, its first row is left for the learner to `join`."""

    def __init__(self, parser: Parser, is_sorted: bool, is_first: bool) -> None:
        self.parser, self.is_sorted, self.is_first = parser, is_sorted, is_first
        self.checks = SequenceChecks(parser, is_sorted)
        self.ids: _Ids | None = None
        self.first: Parsed = {}
        self.last: Parsed | None = None
        self.sizes: list[tuple[int, int]] = []  # of each chunk: its rows, and the episodes that start in it
        self.openers: set[int] = set()  # some of the states that they start in
        self.digests: list[str] = []
        self.user_digests: list[str] = []  # apart, since earlier versions knew a run without its users

    def chunk(self, batch: Parsed) -> Parsed:
        """The KEPT columns, and the `starts` of episodes."""
        if self.last or self.is_first:
            starts = self._see(batch)
        else:
            self.first = self.last = _one_row(batch, 0)
            starts = 1 + self._see({name: values[1:] for name, values in batch.items()})
        if "state" in batch and len(self.openers) < 2 and len(starts):
            opening = batch["state"][starts]
            self.openers |= {int(opening.min()), int(opening.max())}
        chunk = {name: batch[name] for name in batch if name in KEPT or name[0] == FURTHER} | {"starts": starts}
        if self.parser.options.summing and "steps" not in chunk:
            chunk = sums.of_ordered(chunk)
        self.sizes.append((len(chunk["reward"]), len(starts)))
        if self.parser.options.digesting:
            self.digests.append(fingerprint(*(values for name, values in chunk.items() if name != USERS)))
            if USERS in chunk:
                self.user_digests.append(fingerprint(chunk[USERS]))
        return self._lighter(chunk)

    def _lighter(self, chunk: Parsed) -> Parsed:
        """The chunk in less memory.

        Fresh memory is a large part of a log's cost. Labels get their full width back as they are renumbered.
        """
        for name, labels in zip(("state", "action"), self.parser.coder.shape, strict=True):
            if name in chunk and labels <= 256 and not (self.is_sorted or self.parser.options.space):
                chunk[name] = chunk[name].astype(np.uint8)
        chances = chunk.get("behavior")
        if chances is not None and chances[-1] == chances[0] and (chances == chances[0]).all():
            chunk["behavior"] = np.broadcast_to(chances[0], len(chances))
        return chunk

    def _see(self, batch: Parsed) -> np.ndarray:
        if not len(batch["reward"]):
            return np.zeros(0, np.int64)
        opens = batch["opens"] if self.is_sorted else _openings(batch, self.last, self.parser)
        (starts,) = opens.nonzero()
        if "episode" in batch and not self.is_sorted:
            self._follow_ids(_Ids.of(batch["episode"], starts))
        if self.parser.options.has_episodes:
            self.checks.see(batch, self.last, opens)
        self.last = _one_row(batch, len(opens) - 1)
        return starts

    def _follow_ids(self, later: _Ids) -> None:
        self.ids = self.ids.then(later) if self.ids else later
        if not (self.ids.by_number or self.ids.by_text):
            raise Unordered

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
            raise Unordered
        if self.last and self.parser.options.has_episodes:
            self.checks.finish(self.last)


def _one_row(batch: Parsed, index: int) -> Parsed:
    """A copy of one row, which does not keep its batch alive."""
    row = {name: values[index : index + 1] for name, values in batch.items()}
    return {name: pa.concat_arrays([x]) if name == "episode" else np.array(x) for name, x in row.items()}


def _openings(batch: Parsed, previous: Parsed | None, parser: Parser) -> np.ndarray:
    """Which rows start an episode."""
    if "episode" not in batch:
        return cuts.openings(batch, previous, parser) if parser.by_flags else np.ones(len(batch["reward"]), bool)
    ids = batch["episode"]
    opens = np.empty(len(ids), bool)
    opens[0] = previous is None or str(previous["episode"][0]) != str(ids[0])
    if pa.types.is_integer(ids.type):
        numbers = as_numpy(ids)
        np.not_equal(numbers[1:], numbers[:-1], out=opens[1:])
    else:
        opens[1:] = pc.not_equal(ids[1:], ids[:-1])
    return opens
