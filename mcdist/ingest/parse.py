"""Knows the columns of a log, and checks each row by itself."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from mcdist.core.interning import Interner, JointInterner, StateInterner
from mcdist.core.model_checks import MAX_REWARD
from mcdist.core.space import MAX_PAIRS
from mcdist.errors import McdistError, listing
from mcdist.ingest import buffers, cells, repeats, users
from mcdist.ingest.checksums import checksums, folded, of_ids
from mcdist.ingest.chunks import FILE_SHIFT, Numbering, Parsed, joined
from mcdist.ingest.counts import PairCounter, PairCounts
from mcdist.ingest.features import FeatureReader
from mcdist.ingest.options import ADVICE, CONTINUOUS_ACTION, FURTHER, ReadOptions
from mcdist.ingest.repeats import SampledRows, find_restart, find_second_owner, find_twin
from mcdist.ingest.retries import NeedsWhole
from mcdist.ingest.times import checked_times
from mcdist.ingest.unnamed import DONE, PEOPLE, Unnamed, is_end_flag, none_advice
from mcdist.io.tables.lists import LIST_ENDS, unrolled
from mcdist.io.tables.read import TableSource, named, peek, read_rows
from mcdist.io.tables.rows import Rows
from mcdist.io.tables.spelling import Spelling
from mcdist.io.tables.wanted import UNNAMED, Wanted, lacks, plain_name
from mcdist.policies.listed import locate_actions

MAX_ROWS = 1 << 32
MANY_PARTS = 8
MAX_LABELS = 1 << 23
BOUNDS = {"episode", "terminated", "truncated", "last", "first", LIST_ENDS}  # the columns that show where episodes end
TOTALS = r"(?i)(grand )?(total|sum|mean|average|avg):?"


@dataclass
class Parser:
    """Turns rows into arrays, and counts them."""

    data: TableSource  # None where it only joins what others have read
    options: ReadOptions
    is_whole: bool = True  # the log is read in one go, so that rows have their true numbers
    files: tuple[str, ...] = ()  # where they are known beforehand
    parts: int = 1

    def __post_init__(self) -> None:
        options = self.options
        self.unnamed = Unnamed(options.columns, options.order_matters)
        self.sample = SampledRows(max(repeats.SAMPLE_ROWS // self.parts, repeats.SAMPLE_ROWS // 64))
        self.has_ends = False  # whether any row is flagged as an end
        self.actions = cells.ActionKind()
        self.headers: dict[str, str] = {}  # of the columns found
        self.origins = {file: number for number, file in enumerate(self.files)}
        self.edges: dict[int, tuple[int, int]] = {}  # the first and last place of each file
        self.spelling = Spelling()
        self.counter = PairCounter()
        self.rows_read = 0
        self.action_width = 0  # how many numbers a continuous action has, if they are kept
        self.features = FeatureReader(options.further["features"].headers if "features" in options.further else ())
        states = StateInterner() if options.state_columns == ["state"] else JointInterner(options.state_columns)
        self.interners: dict[str, Interner] = {} if options.space else {"state": states, "action": Interner()}
        self.coded = named("state", "action")  # for each column of labels, the interner that numbers them
        for name, (headers, kind) in self.options.further.items():
            if kind == "labels":
                self.interners[FURTHER + name] = JointInterner(headers)
            if kind in ("labels", "state", "action"):
                self.coded[FURTHER + name] = FURTHER + name if kind == "labels" else kind

    def for_parts(self, parts: list[TableSource]) -> "Parser":
        files = [str(file.location) for part in parts if isinstance(part, list) for file in part]
        # Small batches stay in the cache. But in large ones, many threads meet less often in Python.
        options = replace(self.options, batch_scale=8 if len(parts) >= MANY_PARTS else 1)
        distinct = tuple(dict.fromkeys(files))
        return replace(self, data=None, options=options, is_whole=False, files=distinct, parts=len(parts))

    def for_part(self, part: TableSource) -> "Parser":
        return replace(self, data=part)

    def merge(self, part: "Parser") -> Numbering:
        """On the learner. Returns, by column, our number for each of the part's, and a last -1."""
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
        numbers = {name: np.append(ours.merge(part.interners[name]), -1) for name, ours in self.interners.items()}
        self._grow("The log", part.rows_read)
        counts = part.counter.total(part.shape)
        known = {
            name: numbers[name][getattr(counts, name)] for name in ("state", "action") if len(numbers.get(name, ())) > 1
        }
        self.counter.add(counts._replace(**{name: x.astype(np.int32) for name, x in known.items()}), self.shape)
        return {name: numbers[interner] for name, interner in self.coded.items() if len(numbers.get(interner, ())) > 1}

    def without_labels(self) -> "Parser":
        """A light copy, with what it takes to check rows that have been parsed."""
        light = replace(self, data=None)
        light.headers, light.unnamed, light.origins, light.edges = self.headers, self.unnamed, self.origins, self.edges
        return light

    @property
    def shape(self) -> tuple[int, int]:
        """How many states and actions there are so far."""
        if self.options.space:
            return self.options.space.shape
        return len(self.interners["state"].numbers) or 1, len(self.interners["action"].numbers) or 1

    @property
    def by_flags(self) -> bool:
        """Whether end flags alone split the rows into episodes."""
        return "episode" not in self.headers and self.options.has_episodes

    @property
    def notes(self) -> list[str]:
        """What the user should know of how the log was read."""
        meanings = {
            "time": "gives the order of an episode's rows",
            "terminated": "says where episodes end",
            "truncated": "says where episodes were cut",
            "last": "says where episodes stop",
            "first": "says where episodes start",
        }
        notes = [f"The column {self.headers[role]} {meanings[role]}." for role in self.unnamed.used]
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
        """With `keys`, a batch has the `key` that it makes of each id, in place of the `episode`."""
        for rows in self.rows():
            batch = self._parse(rows)
            if keys:
                batch["key"] = keys(batch.pop("episode"))
            self._sample(rows, batch)
            self._grow(rows.origin, len(rows))
            if self.options.summing:
                cells.take_ratio(batch, self.actions.have_densities)
            else:
                chances, state = batch.get("behavior"), batch.get("state")
                self.counter.add(PairCounts.of(self.shape, state, batch["action"], None, chances, chances), self.shape)
            yield batch
        if self.is_whole:
            self.spelling.refuse_ambiguous()

    def _sample(self, rows: Rows, batch: Parsed) -> None:
        stamps = self.unnamed.stamps
        if "step" in batch or not (stamps or ("key" in batch and self._ids_may_restart)):
            return
        if "key" in batch or "episode" in batch:
            units = folded(batch["key"]) if "key" in batch else of_ids(batch["episode"])
        else:
            name = min(stamps, key=stamps.__getitem__)  # an event's id, before a time
            units = checksums(rows, name, exact=stamps[name] == "event") if name in rows else np.ones(len(rows), "u8")
        self.sample.add(rows, batch, units, stamps, ["action", *self.options.state_names])

    @property
    def _ids_may_restart(self) -> bool:
        """End flags would show it, and people are not numbered afresh."""
        if "episode" not in self.headers or re.search(PEOPLE, plain_name(self.headers["episode"])):
            return False
        return not self.has_ends and "terminated" in self.unnamed.roles

    def refuse_repeats(self) -> None:
        """Once all the rows have been seen."""
        if not self.sample.chunks:
            return
        rows, has_ids = joined(self.sample.chunks), "episode" in self.headers
        stamps = self.unnamed.stamps
        faults = [find_twin(rows, name, has_ids, kind == "event") for name, kind in stamps.items() if kind != "owner"]
        if self._ids_may_restart:
            faults += [find_second_owner(rows, name) for name, kind in stamps.items() if kind == "owner"]
            faults.append(find_restart(rows, "time" in self.headers, "action" in self.headers))
        for fault in filter(None, faults):
            raise self.error(*fault)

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

    def _parse(self, rows: Rows) -> Parsed:
        batch: Parsed = {
            "place": self._places(rows),
            **self._logged_actions(rows),
            "reward": rows.numbers("reward", MAX_REWARD),
            **self.unnamed.values(rows),
        }
        if "episode" in rows:
            batch["episode"] = rows.ids("episode")
            if "action" not in rows and re.fullmatch(TOTALS, str(batch["episode"][-1])):
                raise rows.error(len(rows) - 1, "episode", "this row seems to sum up the others. Take it out.")
        if "time" in rows and (self.options.columns.get("time") or "time" in self.unnamed.used):
            batch["time"] = checked_times(rows, "time")
        if "step" in rows:
            batch["step"] = cells.steps(rows)
        if self.options.summing and not self.options.space:
            for name in rows.columns.keys() & self.options.state_names:
                rows.coded_labels(name)  # which checks them
        elif self.options.state_names[0] in rows:
            batch["state"] = self._states(rows, self.options.state_names)
        if self.options.needs_behavior:
            is_saved_too = self.options.saving and ("behavior_prob" in rows or "behavior_logp" in rows)
            batch["behavior"] = cells.behavior_of(rows, self.actions, self.options.is_on_policy and not is_saved_too)
            if self.options.min_behavior_prob:
                cells.refuse_below(rows, batch["behavior"], self.options.min_behavior_prob)
        if "target_prob" in rows:
            stated = cells.target_of(rows, "target_prob", self.actions)
            if self.options.needs_stated or self.options.saving:
                batch["stated"] = stated
        if self.by_flags or "terminated" in rows or "truncated" in rows:
            batch |= self._ends(rows)
        return batch | {FURTHER + name: self._further(rows, name) for name in self.options.further}

    def _logged_actions(self, rows: Rows) -> Parsed:
        """Where no policy asks for them, actions that are absent or continuous all get one label."""
        options = self.options
        self.actions.look_at(rows, options.needs_actions)
        numbers = {}
        if "action" in rows:
            may_skip = self.actions.are_continuous and not (options.needs_actions or options.space)
            if may_skip and options.saving:
                numbers[CONTINUOUS_ACTION] = self._action_numbers(rows)
            elif not (may_skip and cells.are_numbers(rows, "action")):
                return {"action": self._actions(rows, "action")}
        label = 0 if options.space else self.interners["action"].number(["*"])[0]
        return {"action": np.full(len(rows), label, np.int32), **numbers}

    def _actions(self, rows: Rows, name: str) -> np.ndarray:
        if self.options.space is None:
            return self.interners["action"].encode_columns(rows, [name])
        alone = replace(rows, columns={"action": rows.columns[name]}, headers={"action": rows.headers[name]})
        return locate_actions(alone, self.options.space.actions)

    def _further(self, rows: Rows, name: str) -> np.ndarray:
        headers, kind = self.options.further[name]
        names = [FURTHER + header for header in headers]
        if kind == "numbers":
            return rows.numbers(names[0])
        if kind == "output":
            return cells.outputs(rows, names[0])
        if kind == "features":
            return self.features.read(rows, FURTHER)
        if kind == "users":
            return np.column_stack([users.user_numbers(rows, header) for header in headers])
        if kind == "probabilities":
            return np.column_stack([cells.target_of(rows, name, self.actions) for name in names])
        if kind == "labels":
            return self.interners[FURTHER + name].encode_columns(rows, names)
        if kind == "action":
            return self._actions(rows, names[0])
        return rows.read_filled(names[0], lambda filled: self._states(filled, names), blank=np.int32(-1))

    def _action_numbers(self, rows: Rows) -> np.ndarray:
        numbers = rows.matrix("action")
        self.action_width = width = self.action_width or numbers.shape[1]
        if numbers.shape[1] != width:
            raise rows.error(0, "action", f"it has {numbers.shape[1]:,} numbers, and earlier rows have {width:,}.")
        return numbers

    def _states(self, rows: Rows, names: list[str]) -> np.ndarray:
        if len(names) != len(columns := self.options.state_columns):
            raise rows.error(0, names[0], f"a state has the columns {listing(columns)}. Name one for each.")
        if self.options.space is None:
            return self.interners["state"].encode_columns(rows, names)
        states = self.options.space.states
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

    def _ends(self, rows: Rows) -> dict[str, np.ndarray]:
        """Whether each row is flagged as its episode's `last`, and whether an episode that stops there was `cut`."""
        last = cut = self._flags(rows, "truncated")
        if "terminated" in rows:
            ended = rows.flags("terminated")
            if plain_name(rows.headers["terminated"]) in DONE:
                ended = ended & ~cut
            last, cut = ended | cut, ~ended
        self.has_ends = self.has_ends or bool(last.any())
        ends = {"last": last}
        if "terminated" in rows or "truncated" in rows:
            ends["cut"] = cut
        if self.by_flags:
            ends["last"] = last | self._flags(rows, "last") | self._flags(rows, LIST_ENDS)
        if "first" in rows:
            ends["first"] = rows.flags("first")
        return ends

    def _flags(self, rows: Rows, name: str) -> np.ndarray:
        """False without the column, and where one that the settings do not name is blank."""
        if name in self.unnamed.used:
            return rows.read_filled(name, lambda filled: filled.flags(name), blank=False)
        return rows.flags(name) if name in rows else np.zeros(len(rows), bool)

    def file_of(self, place: int) -> str:
        return list(self.origins)[place >> FILE_SHIFT]

    def error(self, place: int, column: str, why: str) -> McdistError:
        header = (self.headers | self.unnamed.headers)[column] or "without a name"
        advice = f" {none_advice(column)}" if column in self.unnamed.used else ""
        return McdistError(f"{self.file_of(place)}, row {place % (1 << FILE_SHIFT)}, column {header}: {why}{advice}")
