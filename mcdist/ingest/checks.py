"""Checks each row of a log against the one before it."""

import re

import numpy as np

from mcdist.errors import McdistError
from mcdist.ingest.chunks import FILE_SHIFT, Parsed, shifted
from mcdist.ingest.parse import Parser
from mcdist.ingest.retries import NeedsWhole, Unordered
from mcdist.ingest.unnamed import OTHER_READING
from mcdist.kernels.jit import kernel

_PART = r"(?i)(part|chunk|shard|data_)[-_.]?\d[^/]*$"  # the name of a file that is part of a whole


@kernel
def _steps_follow(step: np.ndarray, opens: np.ndarray, first_step: int, before: int) -> bool:
    wrong = step[0] ^ (first_step if opens[0] else before + 1)
    for i in range(np.uint64(len(step) - 1)):
        wrong |= step[i + 1] ^ (first_step if opens[i + 1] else step[i] + 1)
    return bool(wrong == 0)


def _goes_back(name: str, batch: Parsed, previous: Parsed | None) -> np.ndarray:
    """Which rows go back in time. Dates such as 01/02/2024 go back if they do in one reading, and go on in neither."""
    readings = [(batch[x], shifted(x, batch, previous)) for x in (name, name + OTHER_READING) if x in batch]
    back = np.logical_or.reduce([time < earlier for time, earlier in readings])
    return np.asarray(back & ~np.logical_or.reduce([time >= earlier for time, earlier in readings]))


class SequenceChecks:
    """Checks steps, times and end flags. A fault in rows that are not sorted yet may only be their order."""

    def __init__(self, parser: Parser, is_sorted: bool) -> None:
        self.parser, self.is_sorted = parser, is_sorted
        self.first_step: int | None = None
        self.episodes = 0
        self.has_ends = False  # whether any row is flagged as an end
        self.reused_id: Exception | None = None  # unless end flags show that episodes go on across files

    def see(self, batch: Parsed, previous: Parsed | None, opens: np.ndarray) -> None:
        self.episodes += int(np.count_nonzero(opens))
        for name in self.parser.unnamed.watched:
            if not name.endswith(OTHER_READING):
                self._watch(name, batch, previous, opens)
        if "step" in batch:
            self._steps(batch, previous, opens)
        elif "time" in batch:
            time, before = batch["time"], shifted("time", batch, previous)
            back = "goes back in time here. Sort the rows oldest first, or add a column episode."
            self._refuse((time < before) & ~opens, batch, "time", back)
            tied = "has two rows with this value, so their order is unknown."
            self._refuse((time == before) & ~opens, batch, "time", tied, may_be_two=True)
        elif self.parser.by_flags:
            if previous and not opens[0] and previous["place"][-1] >> FILE_SHIFT != batch["place"][0] >> FILE_SHIFT:
                self._refuse_unflagged_file(previous["place"][-1])
        elif self.is_sorted and len(self.parser.origins) > 1:
            self.reused_id = self.reused_id or self._find_reused_id(batch, previous, opens)
        if "last" in batch:
            self.has_ends = self.has_ends or batch["last"].any()
            self._refuse_going_on(batch, previous, opens)

    def join(self, later: "SequenceChecks") -> None:
        if len({self.first_step, later.first_step} - {None}) > 1:
            raise NeedsWhole if self.is_sorted else Unordered
        self.first_step = later.first_step if self.first_step is None else self.first_step
        self.episodes += later.episodes
        self.has_ends = self.has_ends or later.has_ends
        self.reused_id = self.reused_id or later.reused_id

    def finish(self, final: Parsed) -> None:
        if self.reused_id and not self.has_ends:
            raise self.reused_id
        if "step" not in final and "time" not in final and not self.has_ends and self.episodes == 1:
            self._refuse_one_id(final)
        for name, role in self.parser.unnamed.watched.items():
            if role == "terminated":
                self._refuse_unended(name, final, np.array([len(final["reward"]) - 1]))

    def _error(self, batch: Parsed, index: int, column: str, fault: str, may_be_two: bool = False) -> Exception:
        """The error for a row's fault, or the signal to read again.

        `may_be_two` says that two episodes with one id would cause this fault.
        """
        if self.parser.by_flags:
            return self.parser.error(int(batch["place"][index]), column, f"the episode {fault}")
        if not self.is_sorted:
            return Unordered()
        if not self.parser.is_whole:
            return NeedsWhole()
        if len(self.parser.origins) > 1 and may_be_two:
            fault += " If each file numbers its own episodes, give them ids that differ."
        return self.parser.error(int(batch["place"][index]), column, f"episode {batch['episode'][index]} {fault}")

    def _refuse(self, wrong: np.ndarray, batch: Parsed, column: str, fault: str, may_be_two: bool = False) -> None:
        if wrong.any():
            raise self._error(batch, int(wrong.argmax()), column, fault, may_be_two)

    def _refuse_going_on(self, batch: Parsed, previous: Parsed | None, opens: np.ndarray) -> None:
        goes_on = shifted("last", batch, previous) & ~opens
        if goes_on.any():
            column = "truncated" if shifted("cut", batch, previous)[goes_on.argmax()] else "terminated"
            advice = "" if batch.keys() & {"step", "time"} else " If the rows are out of order, set columns.time=..."
            self._refuse(goes_on, batch, column, f"goes on after a row that ended it.{advice}", may_be_two=True)

    def _steps(self, batch: Parsed, previous: Parsed | None, opens: np.ndarray) -> None:
        step = batch["step"]
        if self.first_step is None and opens.any():
            self.first_step = min(int(step[opens.argmax()]), 1)
        if _steps_follow(step, opens, self.first_step or 0, int(previous["step"][0]) if previous else 0):
            return
        expected = np.where(opens, self.first_step or 0, shifted("step", batch, previous) + 1)
        if (wrong := step != expected).any():
            i = int(wrong.argmax())
            is_repeated = not opens[i] and step[i] < expected[i]
            if opens[i]:
                fault = f"starts at step {step[i]}, not {self.first_step}."
            elif is_repeated:
                fault = f"repeats step {step[i]}."
            else:
                fault = f"skips from step {expected[i] - 1} to {step[i]}."
            raise self._error(batch, i, "step", fault, may_be_two=is_repeated)

    def _watch(self, name: str, batch: Parsed, previous: Parsed | None, opens: np.ndarray) -> None:
        unnamed = self.parser.unnamed
        role, advice = unnamed.watched[name], unnamed.objection(name)
        before = shifted(name, batch, previous)
        if role == "episode":
            self._refuse((np.abs(batch[name] - before) > 0) & ~opens, batch, name, f"has another id here. {advice}")
        elif role == "time":
            self._refuse(_goes_back(name, batch, previous) & ~opens, batch, name, f"goes back here. {advice}")
        elif role == "truncated":
            self._refuse(batch[name] == 1, batch, name, f"is flagged here. {advice}")
        else:
            self._refuse((before == 1) & ~opens, batch, name, f"goes on after a flagged row. {advice}", may_be_two=True)
        if role == "terminated":
            if previous and opens[0]:
                self._refuse_unended(name, previous, np.array([len(previous["reward"]) - 1]))
            self._refuse_unended(name, batch, np.flatnonzero(opens[1:]))

    def _refuse_unended(self, name: str, batch: Parsed, last_rows: np.ndarray) -> None:
        if len(unended := last_rows[batch[name][last_rows] == 0]):
            fault = f"stops without this flag. {self.parser.unnamed.objection(name)}"
            raise self._error(batch, int(unended[0]), name, fault)

    def _find_reused_id(self, batch: Parsed, previous: Parsed | None, opens: np.ndarray) -> Exception | None:
        """The error for an id that two files use.

        With nothing to order its rows, an episode plainly goes on only from a file's end to the next's start.
        """
        parser, place, before = self.parser, batch["place"], shifted("place", batch, previous)
        for i in np.flatnonzero((place >> FILE_SHIFT != before >> FILE_SHIFT) & ~opens):
            file = int(place[i]) >> FILE_SHIFT
            if not parser.is_whole:
                return NeedsWhole()
            if (before[i], place[i]) != (parser.edges[file - 1][1], parser.edges[file][0]):
                return _in_two_files(batch["episode"][i], parser.file_of(before[i]), parser.file_of(place[i]))
        return None

    def _refuse_unflagged_file(self, place: int) -> None:
        if not re.search(_PART, file := self.parser.file_of(place)):
            raise McdistError(
                f"{file} stops with no end flag, so its last episode may be cut, or go on in the next file. "
                "Flag its last row as truncated, or add a column episode."
            )

    def _refuse_one_id(self, batch: Parsed) -> None:
        """Refuse files that all hold the same one id, unless they are named as parts of a whole."""
        files = list(self.parser.origins)
        if len(files) > 1 and not all(re.search(_PART, file) for file in files):
            raise _in_two_files(batch["episode"][0] if "episode" in batch else "", *files[:2])


def _in_two_files(episode: object, first: str, second: str) -> McdistError:
    return McdistError(
        f"Both {first} and {second} have an episode {episode}. If each file numbers its own episodes, give them ids "
        "that differ. If it is one episode, name the column that orders its rows with columns.step or columns.time."
    )
