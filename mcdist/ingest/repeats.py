"""Rows that were logged twice, and ids that start again, in a log whose steps are not numbered.

Both show only once an episode's rows are together and in order, which the answer itself often does not need.
So they are looked for in whole episodes that are sampled by their ids: in all, if the log is small.
"""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from mcdist.ingest.checksums import BLANK, checksums, folded, of_ids
from mcdist.ingest.chunks import FILE_SHIFT, Chunk, Parsed, joined
from mcdist.ingest.times import DAY
from mcdist.ingest.unnamed import INDEX, watched_values
from mcdist.io.tables.rows import Rows

SAMPLE_ROWS = 1 << 16
PAUSE = 10  # times as long as the usual gap between an episode's rows
FEWEST_EPISODES = 5  # that show a pattern
MOST = 0.9
COMPARED = ("reward", "behavior", "stated", "last")
CHANCE = 1e-3  # that rows with one coarse stamp are the same by luck, below which they count as repeated
COARSE = "~"  # starts the name of a column that says which stamps several steps may well share
CLOCK = "@"  # starts the name of a column of the stamps that are times of a clock, with NaN for any other
NEAR = 3  # ticks of a clock. If steps come this close, some may well share a tick
_PERIODS = r"\?(day|week|period|visit|round).*"
_INDEX = rf"\?({INDEX})"
_NEW_IDS = (
    "If these are new episodes, give them ids that differ. "
    "If the old ones go on, add a column step, or set columns.terminated=null."
)


class RowFault(NamedTuple):
    place: int
    column: str
    why: str


class SampledRows:
    """The rows whose `unit`, the checksum of an id, is at most `bound`."""

    def __init__(self, most_rows: int) -> None:
        self.most_rows, self.bound = most_rows, np.uint64(2**64 - 1)
        self.chunks: list[Chunk] = []
        self.rows_seen = 0

    def add(self, rows: Rows, batch: Parsed, stamps: dict[str, str], labels: list[str]) -> None:
        """Keep the sampled ones of these rows. Two are the same if the columns of `labels` and those COMPARED are."""
        units = _units(rows, batch, stamps)
        kept = np.flatnonzero(units <= self.bound)
        while len(kept) + sum(len(chunk["unit"]) for chunk in self.chunks) > self.most_rows:
            self._narrow(self.bound >> np.uint64(1))
            kept = kept[units[kept] <= self.bound] if self.bound else kept[:0]
        if len(kept):
            place = batch["place"]
            chunk = {"unit": units[kept], "row": self.rows_seen + kept}
            chunk["place"] = place.start + kept if isinstance(place, range) else place[kept]
            chunk["moment"] = batch["time"][kept] if "time" in batch else chunk["row"]
            if stamps:
                some = rows.only(*stamps, *labels).take(kept)
                for name, kind in stamps.items():
                    chunk |= _stamps(some, name, kind)
                content = [batch[name][kept].astype(float).view(np.uint64) for name in COMPARED if name in batch]
                content += [checksums(some, name) for name in labels if name in some]
                chunk["content"] = folded(np.column_stack(content))
            self.chunks.append(chunk)
        self.rows_seen += len(units)

    def _narrow(self, bound: np.uint64) -> None:
        self.bound = bound
        if self.chunks:
            rows = joined(self.chunks)
            is_kept = rows["unit"] <= bound
            self.chunks = [{name: values[is_kept] for name, values in rows.items()}] if is_kept.any() else []

    def merge(self, later: "SampledRows", has_times: bool) -> None:
        for chunk in later.chunks:
            row = self.rows_seen + chunk["row"]
            self.chunks.append(chunk | {"row": row, "moment": chunk["moment"] if has_times else row})
        self.rows_seen += later.rows_seen
        self._narrow(min(self.bound, later.bound))

    def first_fault(self, columns: Collection[str], stamps: dict[str, str], ids_may_restart: bool) -> RowFault | None:
        """What is wrong with the sampled rows of a log that has these `columns`, if anything."""
        if not self.chunks:
            return None
        faults = _faults(joined(self.chunks), columns, stamps, ids_may_restart)
        return next(filter(None, faults), None)


def _faults(
    rows: Chunk, columns: Collection[str], stamps: dict[str, str], ids_may_restart: bool
) -> Iterator[RowFault | None]:
    for name, kind in stamps.items():
        if kind != "owner":
            yield _find_twin(rows, name, has_ids="episode" in columns, is_event=kind == "event")
    if ids_may_restart:
        yield from (_find_second_owner(rows, name) for name, kind in stamps.items() if kind == "owner")
        yield _find_restart(rows, has_times="time" in columns, has_actions="action" in columns)


def _units(rows: Rows, batch: Parsed, stamps: dict[str, str]) -> np.ndarray:
    """What each row is sampled by: the checksum of its episode's id or, without one, of a stamp."""
    if "key" in batch:
        return folded(batch["key"])
    if "episode" in batch:
        return of_ids(batch["episode"])
    name = min(stamps, key=stamps.__getitem__)  # an event's id, before a time
    return checksums(rows, name, exact=stamps[name] == "event") if name in rows else np.ones(len(rows), np.uint64)


def _stamps(rows: Rows, name: str, kind: str) -> Chunk:
    """A column of stamps as checksums, which are BLANK for none; whether each is COARSE; and its CLOCK time."""
    no_clock = {CLOCK + name: np.full(len(rows), np.nan)}
    if name not in rows:
        return {name: np.full(len(rows), BLANK, np.uint64), COARSE + name: np.ones(len(rows), bool)} | no_clock
    if kind != "time":
        return {name: checksums(rows, name, exact=True), COARSE + name: np.zeros(len(rows), bool)} | no_clock
    moments = watched_values(rows, name, "time")
    if np.isnan(moments).all():
        moments = watched_values(rows, name, "time", day_first=True)
    sums = folded(moments.view(np.uint64)[:, None])
    is_coarse = ((moments % DAY == 0) & (moments != 0)) | bool(re.fullmatch(_PERIODS, name))
    clock = np.where(moments > 1e8, moments, np.nan)  # smaller numbers may be counts
    return {name: np.where(np.isnan(moments), np.uint64(BLANK), sums), COARSE + name: is_coarse, CLOCK + name: clock}


def _near_ties(units: np.ndarray, clock: np.ndarray) -> int:
    """How many steps follow another within a few ticks. Steps that keep a steady beat never come near a tie."""
    order = np.lexsort((clock, units))
    gaps = np.diff(clock[order])[units[order][1:] == units[order][:-1]]
    gaps = gaps[(gaps > 0) & (gaps < 2**63)]
    if not len(gaps) or gaps.min() == gaps.max() or (gaps % 1).any():
        return 0
    return int(np.count_nonzero(gaps <= NEAR * float(np.gcd.reduce(gaps.astype(np.int64)))))


def _find_twin(rows: Chunk, name: str, has_ids: bool, is_event: bool) -> RowFault | None:
    """A row that repeats another, stamp and all. If different rows share a stamp too, the stamp proves nothing."""
    stamped = np.flatnonzero(rows[name] != BLANK)
    order = stamped[np.argsort(rows["unit"][stamped] + 2 * rows[name][stamped], kind="stable")]
    one, other = order[:-1], order[1:]
    is_tied = (rows["unit"][one] == rows["unit"][other]) & (rows[name][one] == rows[name][other])
    if not has_ids:  # then a clock or a count may start again with each episode
        is_tied &= (rows["row"][other] - rows["row"][one] == 1) | (is_event and not re.fullmatch(_INDEX, name))
    one, other = one[is_tied], other[is_tied]
    if not len(one) or (rows["content"][one] != rows["content"][other]).any():
        return None
    episodes = len(np.unique(rows["unit"][stamped]))
    if has_ids and len(stamped) - len(one) == episodes < len(one):  # it is the episode's stamp, in all of its rows
        return None
    shares = np.unique(rows["content"], return_counts=True)[1] / len(rows["content"])
    if rows[COARSE + name][stamped].all() and np.square(shares).sum() ** len(one) > CHANCE:
        return None
    counts = np.unique(np.delete(rows["content"], other), return_counts=True)[1]
    alike = (counts * (counts - 1)).sum() / counts.sum() ** 2  # the chance that two other rows are the same
    if alike ** len(one) > CHANCE and len(one) <= _near_ties(rows["unit"], rows[CLOCK + name]):
        return None
    why = (
        "an earlier row has this value too, and is the same in all that is read, so it seems to be logged twice. "
        "Drop the repeated rows. If they are different steps, set columns.step=null."
    )
    return RowFault(int(rows["place"][other].min()), name, why)


def _find_second_owner(rows: Chunk, name: str) -> RowFault | None:
    """An id that two envs, seeds or runs have."""
    stamped = np.flatnonzero(rows[name] != BLANK)
    order = stamped[np.argsort(rows["unit"][stamped], kind="stable")]
    one, other = order[:-1], order[1:]
    changes = other[(rows["unit"][one] == rows["unit"][other]) & (rows[name][one] != rows[name][other])]
    if not len(changes) or 2 * len(np.unique(rows[name])) > len(order):  # each step may have its own seed
        return None
    why = f"an earlier row of the episode has another value here, so each may number its own episodes. {_NEW_IDS}"
    return RowFault(int(rows["place"][changes].min()), name, why)


def _find_restart(rows: Chunk, has_times: bool, has_actions: bool) -> RowFault | None:
    """The row at which ids start again.

    Ids that are given out again pause all together, and come back in the order in which they first came.
    """
    order = np.lexsort((rows["moment"], rows["unit"]))
    unit, moment, place = (rows[name][order] for name in ("unit", "moment", "place"))
    opens = np.append(True, unit[1:] != unit[:-1])
    episode, later = opens.cumsum() - 1, np.flatnonzero(~opens)
    start, gap = moment[opens], moment[later] - moment[later - 1]
    if not len(later):
        return None
    of_first = start[episode[later]] == start[episode[later]].min()
    again = moment[later[of_first][gap[of_first].argmax()]]  # when the earliest episode's longest gap ends
    crosses, usual = (moment[later - 1] < again) & (again <= moment[later]), gap[moment[later] < again]
    back = later[crosses]
    if has_times or has_actions:
        is_by_file = (place[back] >> FILE_SHIFT != place[back - 1] >> FILE_SHIFT).all()
        if not len(usual) or len(back) < max(2 if is_by_file else FEWEST_EPISODES, np.count_nonzero(start < again) / 4):
            return None
        is_unbroken = not has_times and (usual == 1).all()
        if (gap[crosses] > (1 if is_unbroken else PAUSE * np.median(usual))).mean() < MOST:
            return None
        returns = moment[back][np.lexsort((moment[back], start[episode[back]]))]
        if (returns[1:] >= returns[:-1]).mean() < MOST:
            return None
    elif gap.max() == 1:
        return None
    why = f"the ids seem to start again here: they come back after a pause, in the same order. {_NEW_IDS}"
    return RowFault(int(place[back[moment[back].argmin()]]), "episode", why)
