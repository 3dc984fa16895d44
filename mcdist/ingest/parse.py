"""Knows the columns of a log, and checks each row by itself."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from mcdist.core.model_checks import MAX_REWARD
from mcdist.errors import McdistError
from mcdist.ingest import buffers, cells, ends, repeats, users
from mcdist.ingest.chunks import FILE_SHIFT, Chunk, Numbering, Parsed
from mcdist.ingest.coding import LabelCoder
from mcdist.ingest.features import FeatureReader
from mcdist.ingest.options import ADVICE, CONTINUOUS_ACTION, FURTHER, ReadOptions
from mcdist.ingest.repeats import SampledRows
from mcdist.ingest.retries import NeedsWhole
from mcdist.ingest.times import checked_times
from mcdist.ingest.unnamed import PEOPLE, UnnamedColumns, is_end_flag, none_advice
from mcdist.io.tables.lists import LIST_ENDS, unrolled
from mcdist.io.tables.read import TableSource, named, peek, read_rows
from mcdist.io.tables.rows import Rows
from mcdist.io.tables.spelling import Spelling
from mcdist.io.tables.wanted import UNNAMED, Wanted, lacks, plain_name

MAX_ROWS = 1 << 32
MANY_PARTS = 8
BOUNDS = {"episode", "terminated", "truncated", "last", "first", LIST_ENDS}  # the columns that show where episodes end
ROLE_NOTES = {
    "time": "gives the order of an episode's rows",
    "terminated": "says where episodes end",
    "truncated": "says where episodes were cut",
    "last": "says where episodes stop",
    "first": "says where episodes start",
}
TOTALS = r"(?i)(grand )?(total|sum|mean|average|avg):?"


@dataclass
class Parser:
    """Turns rows into arrays. Each part of a log has its own, and the learner merges what they found."""

    data: TableSource  # None where it only joins what others have read
    options: ReadOptions
    is_whole: bool = True  # the log is read in one go, so that rows have their true numbers
    files: tuple[str, ...] = ()  # where they are known beforehand
    parts: int = 1

    def __post_init__(self) -> None:
        options = self.options
        self.unnamed = UnnamedColumns(options.columns, options.order_matters)
        self.sample = SampledRows(max(repeats.SAMPLE_ROWS // self.parts, repeats.SAMPLE_ROWS // 64))
        self.has_ends = False  # whether any row is flagged as an end
        self.actions = cells.ActionKind()
        self.headers: dict[str, str] = {}  # of the columns found
        self.origins = {file: number for number, file in enumerate(self.files)}
        self.edges: dict[int, tuple[int, int]] = {}  # the first and last place of each file
        self.spelling = Spelling()
        self.coder = LabelCoder(options)
        self.rows_read = 0
        self.action_width = 0  # how many numbers a continuous action has, if they are kept
        self.features = FeatureReader(options.further["features"].headers if "features" in options.further else ())

    def for_parts(self, parts: list[TableSource]) -> "Parser":
        files = [str(file.location) for part in parts if isinstance(part, list) for file in part]
        # Small batches stay in the cache. But in large ones, many threads meet less often in Python.
        options = replace(self.options, batch_scale=8 if len(parts) >= MANY_PARTS else 1)
        distinct = tuple(dict.fromkeys(files))
        return replace(self, data=None, options=options, is_whole=False, files=distinct, parts=len(parts))

    def for_part(self, part: TableSource) -> "Parser":
        return replace(self, data=part)

    def merge(self, part: "Parser") -> Numbering:
        """Take in what the parser of the next part found. Returns our numbers for its labels."""
        if not self.rows_read:
            self.headers, self.unnamed, self.action_width = part.headers, part.unnamed, part.action_width
        has_same_columns = part.headers.keys() == self.headers.keys() and part.unnamed == self.unnamed
        if part.rows_read and not (has_same_columns and part.action_width == self.action_width):
            raise NeedsWhole
        self.features.merge(part.features)
        self.origins, self.edges = part.origins, part.edges
        self.spelling.merge(part.spelling)
        self.sample.merge(part.sample, "time" in self.headers)
        self.has_ends |= part.has_ends
        self.actions.merge(part.actions)
        self._count_rows(part.rows_read)
        return self.coder.merge(part.coder)

    def without_labels(self) -> "Parser":
        """A light copy, with what it takes to check rows that have been parsed."""
        light = replace(self, data=None)
        light.headers, light.unnamed, light.origins, light.edges = self.headers, self.unnamed, self.origins, self.edges
        return light

    @property
    def by_flags(self) -> bool:
        """Whether end flags alone split the rows into episodes."""
        return "episode" not in self.headers and self.options.has_episodes

    @property
    def notes(self) -> list[str]:
        """What the user should know of how the log was read."""
        notes = [f"The column {self.headers[role]} {ROLE_NOTES[role]}." for role in self.unnamed.used]
        if self.by_flags:
            by = "each row's lists are taken as" if LIST_ENDS in self.headers else "the rows up to each end flag are"
            notes.append(f"The log has no column episode, so {by} one episode.")
        if self.unnamed.seen:
            state, next_state = (self.unnamed.headers[name] for name in self.unnamed.seen[0])
            notes.append(f"An episode is taken as cut where {next_state} is not the next row's {state}.")
        return notes

    def _wanted(self) -> Wanted:
        watched = self.options.further.get("users")
        wanted = self.options.wanted([*self.unnamed.candidates, *users.candidates(watched.headers if watched else ())])
        return replace(wanted, optional={**wanted.optional, **named(LIST_ENDS)}, arrange=buffers.arranged)

    def rows(self) -> Iterator[Rows]:
        checked = None
        for given in read_rows(self.data, self._wanted(), self.spelling):
            steps = unrolled(given, "reward", list(filter(is_end_flag, given.columns)))
            if steps is not given:
                buffers.refuse_lists_of_no_steps(given, steps)
            buffers.refuse_packed(given, steps, self.options.seen_names)
            rows = self.unnamed.name_known(steps)
            if rows.headers != checked:
                self._check_headers(rows)
                checked = rows.headers
            self.origins.setdefault(rows.origin, len(self.origins))
            # Saved episodes hold any state as text, so its type is read from how it is spelt.
            yield replace(rows, has_types=False) if self.options.is_saved else rows

    def _check_headers(self, rows: Rows) -> None:
        """All files must have the same columns, and one that shows where episodes end."""
        headers = {name: header for name, header in rows.headers.items() if not name.startswith(UNNAMED)}
        if self.headers and self.headers.keys() != headers.keys():
            differing = (self.headers | headers)[min(self.headers.keys() ^ headers.keys())]
            first = next(iter(self.origins))
            if rows.origin == first:
                raise McdistError(f"{first}: only some rows have a value in the column {differing}.")
            raise McdistError(f"{rows.origin} and {first} differ: only one has the column {differing}.")
        self.headers = headers
        if self.options.has_episodes and not headers.keys() & BOUNDS:
            advice = f"{ADVICE}, or for episodes of one step set columns.episode=null."
            raise lacks(rows.origin, named("episode"), peek(self.data, headers)[1], advice)

    def batches(self, keys: Callable[[pa.Array], np.ndarray] | None = None) -> Iterator[Parsed]:
        """The parsed batches.

        With `keys`, a batch has the `key` that it makes of each id, in place of the `episode`.
        """
        for rows in self.rows():
            batch = self._parse(rows)
            if keys:
                batch["key"] = keys(batch.pop("episode"))
            self._sample(rows, batch)
            self._count_rows(len(rows))
            self.coder.refuse_too_many(rows.origin)
            if self.options.summing:
                cells.take_ratio(batch, self.actions.have_densities)
            else:
                self.coder.count(batch)
            yield batch
        if self.is_whole:
            self.spelling.refuse_ambiguous()

    def _sample(self, rows: Rows, batch: Parsed) -> None:
        stamps = self.unnamed.stamps
        if "step" in batch or not (stamps or ("key" in batch and self._ids_may_restart)):
            return
        self.sample.add(rows, batch, stamps, ["action", *self.options.state_names])

    @property
    def _ids_may_restart(self) -> bool:
        """Whether ids may be given out twice unseen. End flags would show it, and people are not numbered afresh."""
        if "episode" not in self.headers or re.search(PEOPLE, plain_name(self.headers["episode"])):
            return False
        return not self.has_ends and "terminated" in self.unnamed.roles

    def refuse_repeats(self) -> None:
        """Once all the rows have been seen, refuse rows that were logged twice, and ids that start again."""
        if fault := self.sample.first_fault(self.headers, self.unnamed.stamps, self._ids_may_restart):
            raise self.error(*fault)

    def _count_rows(self, rows: int) -> None:
        self.rows_read += rows
        if self.rows_read > MAX_ROWS:
            raise McdistError(f"The log is past the limit of {MAX_ROWS:,} rows.")

    def _parse(self, rows: Rows) -> Parsed:
        return {
            "place": self._places(rows),
            **self._actions(rows),
            "reward": rows.numbers("reward", MAX_REWARD),
            **self.unnamed.values(rows),
            **self._order(rows),
            **self._states(rows),
            **self._chances(rows),
            **self._ends(rows),
            **{FURTHER + name: self._further(rows, name) for name in self.options.further},
        }

    def _order(self, rows: Rows) -> Parsed:
        """Whichever of the `episode`, the `time` and the `step` the rows have."""
        order: Parsed = {}
        if "episode" in rows:
            order["episode"] = rows.ids("episode")
            if "action" not in rows and re.fullmatch(TOTALS, str(order["episode"][-1])):
                raise rows.error(len(rows) - 1, "episode", "this row seems to sum up the others. Take it out.")
        if "time" in rows and (self.options.columns.get("time") or "time" in self.unnamed.used):
            order["time"] = checked_times(rows, "time")
        if "step" in rows:
            order["step"] = cells.steps(rows)
        return order

    def _states(self, rows: Rows) -> Chunk:
        """The number of each row's `state`. Sums by episode need none, so there the states are only checked."""
        names = self.options.state_names
        if self.options.summing and not self.options.space:
            for name in rows.columns.keys() & names:
                rows.coded_labels(name)
            return {}
        return {"state": self.coder.states(rows, names)} if names[0] in rows else {}

    def _chances(self, rows: Rows) -> Chunk:
        """The probability of each row's action under the `behavior`, and under the target that is `stated`."""
        options, chances = self.options, {}
        if options.needs_behavior:
            is_saved_too = options.saving and ("behavior_prob" in rows or "behavior_logp" in rows)
            chances["behavior"] = cells.behavior_of(rows, self.actions, options.is_on_policy and not is_saved_too)
            if options.min_behavior_prob:
                cells.refuse_below(rows, chances["behavior"], options.min_behavior_prob)
        if "target_prob" in rows:
            stated = cells.target_of(rows, "target_prob", self.actions)
            if options.needs_stated or options.saving:
                chances["stated"] = stated
        return chances

    def _ends(self, rows: Rows) -> Chunk:
        flags = ends.end_flags(rows, self.unnamed)
        if flags and not self.has_ends:
            self.has_ends = bool(flags["last"].any())
        return flags | ends.bounds(rows, self.unnamed, flags) if self.by_flags else flags

    def _actions(self, rows: Rows) -> Chunk:
        """The number of each row's `action`. Where no policy asks for them, absent or continuous ones share one."""
        options = self.options
        self.actions.look_at(rows, options.needs_actions)
        if "action" not in rows:
            return {"action": self.coder.unread_actions(rows)}
        may_skip = self.actions.are_continuous and not (options.needs_actions or options.space)
        if may_skip and options.saving:
            return {"action": self.coder.unread_actions(rows), CONTINUOUS_ACTION: self._action_numbers(rows)}
        if may_skip and cells.are_numbers(rows, "action"):
            return {"action": self.coder.unread_actions(rows)}
        return {"action": self.coder.actions(rows, "action")}

    def _further(self, rows: Rows, name: str) -> np.ndarray:
        """A further column, as `Column` describes its kinds."""
        headers, kind = self.options.further[name]
        names = [FURTHER + header for header in headers]
        match kind:
            case "numbers":
                return rows.numbers(names[0])
            case "output":
                return rows.read_filled(names[0], lambda filled: filled.numbers(names[0]), blank=np.nan)
            case "features":
                return self.features.read(rows, FURTHER)
            case "users":
                return np.column_stack([users.user_numbers(rows, header) for header in headers])
            case "probabilities":
                return np.column_stack([cells.target_of(rows, name, self.actions) for name in names])
            case "labels":
                return self.coder.further(rows, name, names)
            case "action":
                return self.coder.actions(rows, names[0])
            case "state":
                return rows.read_filled(names[0], lambda filled: self.coder.states(filled, names), blank=np.int32(-1))

    def _action_numbers(self, rows: Rows) -> np.ndarray:
        numbers = rows.matrix("action")
        self.action_width = width = self.action_width or numbers.shape[1]
        if numbers.shape[1] != width:
            raise rows.error(0, "action", f"it has {numbers.shape[1]:,} numbers, and earlier rows have {width:,}.")
        return numbers

    def _places(self, rows: Rows) -> range | np.ndarray:
        """Where each row stands: its file's number, and then its own."""
        file, numbering = self.origins[rows.origin], rows.numbering
        shift = file << FILE_SHIFT
        first = self.edges[file][0] if file in self.edges else shift + int(numbering[0])
        self.edges[file] = first, shift + int(numbering[-1])
        if isinstance(numbering, range):
            return range(shift + numbering.start, shift + numbering.stop)
        return shift + numbering

    def file_of(self, place: int) -> str:
        return list(self.origins)[place >> FILE_SHIFT]

    def error(self, place: int, column: str, why: str) -> McdistError:
        header = (self.headers | self.unnamed.headers)[column] or "without a name"
        advice = f" {none_advice(column)}" if column in self.unnamed.used else ""
        return McdistError(f"{self.file_of(place)}, row {place % (1 << FILE_SHIFT)}, column {header}: {why}{advice}")
