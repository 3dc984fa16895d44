"""Knows the columns of a log, and checks each row by itself."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcdist.core.labels import Interner, JointInterner, StateInterner
from mcdist.core.model import MAX_PAIRS, MAX_REWARD
from mcdist.errors import McdistError, listing
from mcdist.io.tables.lists import LIST_ENDS, unrolled
from mcdist.io.tables.read import named, peek, read_rows
from mcdist.io.tables.rows import Rows
from mcdist.io.tables.spelling import Spelling
from mcdist.io.tables.wanted import SPARE, lacks
from mcdist.policies.listed import locate_actions
from mcdist.problems.log import cells
from mcdist.problems.log.counts import Counting, Counts
from mcdist.problems.log.reading import ADVICE, FURTHER, Reading
from mcdist.problems.log.unnamed import SETTING, Unnamed, end_flags, none_advice, times

MAX_ROWS = 1 << 32
MANY_PARTS = 8
MAX_LABELS = 1 << 23
BOUNDS = {"episode", "terminated", "truncated", LIST_ENDS}  # the columns that show where episodes end
FILE_SHIFT = 40  # a row's place is its file's number, then its own


@dataclass
class Parser:
    """Turns rows into arrays, and counts them."""

    data: Any
    reading: Reading
    is_whole: bool = True  # the log is read in one go, so that rows have their true numbers
    files: tuple[str, ...] = ()  # where they are known beforehand

    def __post_init__(self) -> None:
        reading = self.reading
        roles = [role for role, setting in SETTING.items() if not {role, setting} & reading.columns.keys()]
        self.unnamed = Unnamed(roles if reading.has_episodes else [], reading.order_matters)
        self.headers: dict[str, str] = {}  # of the columns found
        self.origins = {file: number for number, file in enumerate(self.files)}
        self.edges: dict[int, tuple[int, int]] = {}  # the first and last place of each file
        self.spelling, self.counting, self.rows_read = Spelling(), Counting(), 0
        states = StateInterner() if reading.state_columns == ["state"] else JointInterner(reading.state_columns)
        self.interners: dict[str, Interner] = {} if reading.space else {"state": states, "action": Interner()}
        self.coded = named("state", "action")  # for each column of labels, the interner that numbers them
        for name, (headers, kind) in self.reading.further.items():
            if kind == "labels":
                self.interners[FURTHER + name] = JointInterner(headers)
            if kind in ("labels", "state", "action"):
                self.coded[FURTHER + name] = FURTHER + name if kind == "labels" else kind

    def for_parts(self, parts: list[Any]) -> "Parser":
        files = [str(file.location) for part in parts if isinstance(part, list) for file in part]
        # Small batches stay in the cache. But in large ones, many threads meet less often in Python.
        reading = replace(self.reading, batch_scale=8 if len(parts) >= MANY_PARTS else 1)
        return replace(self, data=None, reading=reading, is_whole=False, files=tuple(dict.fromkeys(files)))

    def for_part(self, part: Any) -> "Parser":
        return replace(self, data=part)

    def merge(self, part: "Parser") -> dict[str, np.ndarray]:
        """On the learner. Returns, by column, our number for each of the part's, and a last -1."""
        if not self.rows_read:
            self.headers, self.unnamed = part.headers, part.unnamed
        if part.rows_read and (part.headers.keys(), part.unnamed) != (self.headers.keys(), self.unnamed):
            raise McdistError("The log's parts differ in their columns.")
        self.origins, self.edges = part.origins, part.edges
        self.spelling.merge(part.spelling)
        numbers = {name: np.append(ours.merge(part.interners[name]), -1) for name, ours in self.interners.items()}
        self._grow("The log", part.rows_read)
        counts = part.counting.total(part.shape)
        known = {
            name: numbers[name][getattr(counts, name)] for name in ("state", "action") if len(numbers.get(name, ())) > 1
        }
        self.counting.add(counts._replace(**{name: x.astype(np.int32) for name, x in known.items()}), self.shape)
        return {name: numbers[interner] for name, interner in self.coded.items() if len(numbers.get(interner, ())) > 1}

    def without_labels(self) -> "Parser":
        """A light copy, with what it takes to check rows that have been parsed."""
        light = replace(self, data=None)
        light.headers, light.unnamed, light.origins, light.edges = self.headers, self.unnamed, self.origins, self.edges
        return light

    @property
    def shape(self) -> tuple[int, int]:
        """How many states and actions there are so far."""
        if self.reading.space:
            return self.reading.space.shape
        return len(self.interners["state"].numbers) or 1, len(self.interners["action"].numbers) or 1

    @property
    def by_flags(self) -> bool:
        """Whether end flags alone split the rows into episodes."""
        return "episode" not in self.headers and self.reading.has_episodes

    @property
    def notes(self) -> list[str]:
        """What the user should know of how the log was read."""
        meanings = {
            "time": "gives the order of an episode's rows",
            "terminated": "says where episodes end",
            "truncated": "says where episodes were cut",
        }
        notes = [f"The column {self.headers[role]} {meanings[role]}." for role in self.unnamed.used]
        if self.by_flags:
            by = "each row's lists are taken as" if LIST_ENDS in self.headers else "the rows up to each end flag are"
            notes.append(f"The log has no column episode, so {by} one episode.")
        return notes

    def rows(self) -> Iterator[Rows]:
        for given in read_rows(self.data, self.reading.wanted(self.unnamed.spares), self.spelling):
            rows = self.unnamed.name_known(unrolled(given, "reward", end_flags(given)))
            headers = {name: header for name, header in rows.headers.items() if not name.startswith(SPARE)}
            if self.headers and self.headers.keys() != headers.keys():
                differing = (self.headers | headers)[min(self.headers.keys() ^ headers.keys())]
                first = next(iter(self.origins))
                if rows.origin == first:
                    raise McdistError(f"{first}: only some rows have a value in the column {differing}.")
                raise McdistError(f"{rows.origin} and {first} differ: only one has the column {differing}.")
            self.headers = headers
            if self.reading.has_episodes and not headers.keys() & BOUNDS:
                advice = f"{ADVICE}, or for episodes of one step set columns.episode=null."
                raise lacks(rows.origin, named("episode"), peek(self.data, headers)[1], advice)
            self.origins.setdefault(rows.origin, len(self.origins))
            # Saved episodes hold any state as text, so its type is read from how it is spelt.
            yield replace(rows, has_types=False) if self.reading.is_saved else rows

    def batches(self) -> Iterator[dict[str, Any]]:
        for rows in self.rows():
            batch = self._parse(rows)
            self._grow(rows.origin, len(rows))
            if self.reading.summing:
                cells.take_ratio(batch)
            else:
                chances, state = batch.get("behavior"), batch.get("state", np.int32(0))
                self.counting.add(Counts.of(self.shape, state, batch["action"], None, chances, chances), self.shape)
            yield batch
        if self.is_whole:
            self.spelling.settle_doubts()

    def _grow(self, origin: str, rows: int) -> None:
        self.rows_read += rows
        if self.rows_read > MAX_ROWS:
            raise McdistError(f"The log is past the limit of {MAX_ROWS:,} rows.")
        states, actions = self.shape
        if max(states, actions) > MAX_LABELS or states * actions > MAX_PAIRS:
            raise McdistError(
                f"{origin} has over {states:,} states and {actions:,} actions; the limits are {MAX_LABELS:,} "
                f"of each and {MAX_PAIRS:,} pairs. If no table by state is needed, set columns.state=null."
            )

    def _parse(self, rows: Rows) -> dict[str, Any]:
        batch: dict[str, Any] = {
            "place": self._places(rows),
            "action": self._actions(rows, "action"),
            "reward": rows.numbers("reward", MAX_REWARD),
            **self.unnamed.watched_values(rows),
        }
        if "episode" in rows:
            batch["episode"] = rows.ids("episode")
        if "time" in rows and (self.reading.columns.get("time") or "time" in self.unnamed.used):
            batch["time"] = times(rows, "time")
        if "step" in rows:
            batch["step"] = cells.steps(rows)
        if self.reading.summing and not self.reading.space:
            for name in rows.columns.keys() & self.reading.state_names:
                rows.coded_labels(name)  # which checks them
        elif self.reading.state_names[0] in rows:
            batch["state"] = self._states(rows, self.reading.state_names)
        if self.reading.needs_behavior:
            batch["behavior"] = cells.behavior_of(rows)
        if "target_prob" in rows:
            stated = cells.chances_in(rows, "target_prob")
            batch |= {"stated": stated} if self.reading.needs_stated else {}
        if "terminated" in rows or "truncated" in rows:
            batch["last"], batch["cut"] = self._ends(rows)
        if self.by_flags and LIST_ENDS in rows:
            batch["last"] = rows.flags(LIST_ENDS)
        return batch | {FURTHER + name: self._further(rows, name) for name in self.reading.further}

    def _actions(self, rows: Rows, name: str) -> np.ndarray:
        if self.reading.space is None:
            return self.interners["action"].encode_columns(rows, [name])
        alone = replace(rows, columns={"action": rows.columns[name]}, headers={"action": rows.headers[name]})
        return locate_actions(alone, self.reading.space.actions)

    def _further(self, rows: Rows, name: str) -> np.ndarray:
        headers, kind = self.reading.further[name]
        names = [FURTHER + header for header in headers]
        if kind == "numbers":
            return rows.numbers(names[0])
        if kind == "matrix":
            return np.hstack([rows.matrix(name) for name in names])
        if kind == "probabilities":
            return np.column_stack([cells.chances_in(rows, name) for name in names])
        if kind == "labels":
            return self.interners[FURTHER + name].encode_columns(rows, names)
        if kind == "action":
            return self._actions(rows, names[0])
        states, filled = np.full(len(rows), -1, np.int32), rows.filled(names[0])
        if filled.any():
            states[filled] = self._states(rows.where(filled), names)
        return states

    def _states(self, rows: Rows, names: list[str]) -> np.ndarray:
        if len(names) != len(columns := self.reading.state_columns):
            raise rows.error(0, names[0], f"a state has the columns {listing(columns)}. Name one for each.")
        if self.reading.space is None:
            return self.interners["state"].encode_columns(rows, names)
        states = self.reading.space.states
        numbers = states.locate(dict(zip(states.columns, map(rows.coded_labels, names), strict=True)))
        rows.refuse(numbers < 0, names[0], f"unknown state. {states.describe('state')}")
        return numbers

    def _places(self, rows: Rows) -> range | np.ndarray:
        file, numbering = self.origins[rows.origin], rows.numbering
        shift = file << FILE_SHIFT
        first = self.edges[file][0] if file in self.edges else shift + int(numbering[0])
        self.edges[file] = first, shift + int(numbering[-1])
        if isinstance(numbering, range):
            return range(shift + numbering.start, shift + numbering.stop)
        return shift + numbering

    def _ends(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Whether each row is flagged as its episode's last, and whether an episode that stops there was cut."""
        stopped = rows.flags("truncated") if "truncated" in rows else np.zeros(len(rows), bool)
        if "terminated" not in rows:
            return stopped, stopped
        ended = rows.flags("terminated")
        if self.unnamed.used.get("terminated") in (f"{SPARE}done", f"{SPARE}dones"):
            ended = ended & ~stopped  # Gym's `done` is set at a cut too
        return ended | stopped, ~ended

    def file_of(self, place: int) -> str:
        return list(self.origins)[place >> FILE_SHIFT]

    def error(self, place: int, column: str, why: str) -> McdistError:
        header = (self.headers | self.unnamed.headers)[column]
        advice = f" {none_advice(column)}" if column in self.unnamed.used else ""
        return McdistError(f"{self.file_of(place)}, row {place % (1 << FILE_SHIFT)}, column {header}: {why}{advice}")
