"""Columns that plainly give a log's episodes, their order or their ends, though the settings do not name them.

One with a name that a known tool writes is used. Any other is watched, and stops the run if it would change the answer.
"""

import contextlib
import functools
import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.errors import McdistError
from mcdist.ingest.checksums import checksums_as_floats, joint_checksums
from mcdist.ingest.options import ColumnNames
from mcdist.ingest.times import has_year_last, holds_dates, legible_dates, times
from mcdist.io.tables.rows import NO_VALUE, Rows, as_flags, is_numeric
from mcdist.io.tables.wanted import UNNAMED, ColumnPattern, plain_name

DONE = ("dones", "done", "is_done")  # which Gym sets at a cut too
# As RLlib, D4RL, d3rlpy, Minari, RLDS, Stable-Baselines3 and Tianshou write them. The first that a log has is used.
KNOWN = {
    "time": ("t", "timestep", "timesteps", "time_step"),
    "terminated": (
        *("terminateds", "terminations", "terminals", "terminal", "is_terminal", "termination", "is_terminated"),
        *DONE[:2],
    ),
    "truncated": (
        *("truncateds", "truncations", "timeouts", "timelimit.truncated", "infos/timelimit.truncated"),
        *("timeout", "time_out", "time_outs", "timed_out", "is_timeout", "time_limit", "time_limit_reached"),
        *("truncation", "is_truncated", "was_truncated", "trunc"),
    ),
    # These say where an episode stops or starts, but not why. They count where there are neither ids nor cut flags.
    "last": ("is_last", "episode_terminals", "dones_float", "episode_end", "episode_done", *DONE),
    "first": ("is_first", "episode_start", "episode_starts", "new_episode"),
}
_SURE_CUTS = KNOWN["truncated"][:5]  # a `timeout` may also be a request's, so it is used only where it is needed
_RUNS = "episode|ep|eps|session|traj|trajectory|rollout|game|match|run|trial|env|worker|stay|case"
PEOPLE = "user|patient|customer|client|account|subject|student"
_COUNTER = r"(step|turn|round|visit|seq|sequence|tick|frame|move|period|day|week)_?(id|idx|index|no|num|number)?"
WATCHED = {
    "episode": rf"({_RUNS}|{PEOPLE})_?(id|idx|index|no|num|number|key|uuid)?",
    "time": (
        rf"time|ts|steps|order|{_COUNTER}|elapsed_steps|ep(isode)?_step|step_in_episode"
        r"|.*(timestamp|datetime).*|date|.*_(at|time|ts|date)"
    ),
    "terminated": (
        r"(is_?|ep(isode)?_?)?(done|end|ended|finished|last|final|terminal|terminated?)(_step|_flag)?"
        r"|(game|episode)_?over|end_of_episode"
    ),
    "truncated": r"(is_?)?(cut|truncated|truncation|censored|timeout|timed?_out)",
    "last": (
        r"(is_?|was_|hit_|needs?_|(ep|episode|env)_|infos?[/._])?"
        r"(cut(_?off|_short)?|trunc(ated|ation)?|censored|timed?_?out|(time|step)_?limit|max_(steps|len|length)|limit"
        r"|horizon|out_of_time|times?_?up|early_stop(ped)?|stopped_early|dropped_out|lost_to_follow_?up"
        r"|aborted|interrupted|abandoned|expired|reset)(_flag|_reached|_hit)?"
    ),
}
EVENTS = r"(event|request|impression|decision|row|record|message|log)_?(id|uuid|key)|uuid"  # one for each row
INDEX = r"|unnamed:_0|index"  # as pandas writes it
OWNERS = r"(env|seed|run)_?(id|idx|index)?|worker_(idx|index)"  # each of which may number its own episodes
_MOMENTS = r".*_(at|time|ts|date)"  # numbers under these names may be durations, unless they count from 1970
# What the agent saw before and after each step.
SEEN = {
    after: before
    for before in ("state", "states", "obs", "observation", "observations", "s")
    for after in (f"next_{before}", f"new_{before}", f"{before}_next")
}
_PART = r"([/_.\[].*|\d+)?"  # ends the name of a part of it, as in obs_0
OTHER_READING = "/"  # ends the name of a watched column of dates, as read with the day first
# The setting that settles each role.
SETTING = {
    "episode": "episode",
    "time": "step",
    "terminated": "terminated",
    "truncated": "truncated",
    "last": "truncated",
    "first": "truncated",
}
_MEANINGS = {
    "episode": "tells episodes apart, set columns.episode",
    "time": "orders an episode's rows, set columns.time",
    "terminated": "marks ends, set columns.terminated",
    **dict.fromkeys(("truncated", "last"), "marks cuts, set columns.truncated"),
}


def none_advice(role: str) -> str:
    if role == "episode":
        return "If it is something else, rename it."
    return f"If it is something else, set columns.{SETTING[role]}=null."


@functools.cache
def _any_of(*names: str) -> str:
    return "|".join(map(re.escape, names))


def watched_values(rows: Rows, name: str, role: str, day_first: bool = False) -> np.ndarray:
    """Times, checksums of ids, or flags as 0 and 1. NaN wherever the column is not what its name suggests."""
    alone = rows.only(name)
    if role == "time":
        return _times_where_given(alone, name, day_first)
    read = checksums_as_floats if role == "episode" else _flags_if_all_are
    return alone.read_filled(name, lambda filled: read(filled, name), blank=np.nan)


def _flags_if_all_are(rows: Rows, name: str) -> np.ndarray:
    values = rows.columns[name]
    if is_numeric(values.type) or values.type in (pa.bool_(), pa.string()):
        flags = as_flags(values)
        if not flags.null_count:
            return np.asarray(flags).astype(float)
    return np.full(len(rows), np.nan)


def _times_where_given(rows: Rows, name: str, day_first: bool) -> np.ndarray:
    with contextlib.suppress(McdistError):
        return times(rows, name, day_first)
    values, given = np.full(len(rows), np.nan), rows.filled(name)
    if is_text := pa.types.is_string(rows.columns[name].type):  # a word such as "unknown" is no time
        given = np.asarray(pc.match_substring_regex(rows.columns[name], r"\d").fill_null(False))
    if given.any() and not given.all():
        with contextlib.suppress(McdistError):
            values[given] = times(rows.where(given), name, day_first)
            return values
    if given.any() and is_text:
        values[given] = legible_dates(rows.columns[name].filter(given))
    return values


def _is_plainly(rows: Rows, name: str, role: str) -> bool:
    if not rows.filled(name, NO_VALUE).any():
        return role in ("truncated", "last")  # a cut may be noted only where there is one
    if role == "time" and rows.columns[name].type == pa.bool_():
        return False
    if role == "time" and has_year_last(rows.columns[name]):
        return True
    values = watched_values(rows, name, role)
    values = values[~np.isnan(values)]
    if re.fullmatch(_MOMENTS, name) and role == "time" and not pa.types.is_temporal(rows.columns[name].type):
        return bool((values > 1e8).any())
    return len(values) > 0


@dataclass
class UnnamedColumns:
    """Which of a log's columns that the settings do not name are used, and which are watched."""

    columns: ColumnNames  # the setting
    order_matters: bool
    used: dict[str, str] = field(default_factory=dict)  # our name for the column that has each role
    watched: dict[str, str] = field(default_factory=dict)  # the role that each column may have
    stamps: dict[str, str] = field(default_factory=dict)  # columns that may tell rows apart: time, event or owner
    seen: list[tuple[str, str]] = field(default_factory=list)  # columns of the state and the next, to show cuts
    headers: dict[str, str] = field(default_factory=dict)  # of all those
    _has_chosen: bool = False

    @property
    def roles(self) -> list[str]:
        """The roles that the settings leave open."""
        if self.columns.get("episode", "episode") is None:
            return []
        return [role for role, setting in SETTING.items() if not {role, setting} & self.columns.keys()]

    @property
    def _seen_headers(self) -> dict[str, str]:
        state, following = self.columns.get("state", "state"), self.columns.get("next_state")
        are_named = isinstance(state, str) and isinstance(following, str)
        return ({plain_name(following): plain_name(state)} if are_named else {}) | SEEN

    @property
    def candidates(self) -> list[ColumnPattern]:
        candidates = [
            ColumnPattern(SETTING[role], f"{_any_of(*KNOWN.get(role, ()))}|{WATCHED.get(role, '(?!)')}", role == "time")
            for role in self.roles
            if role not in ("last", "first")
        ]
        if not {"step", "time"} & self.columns.keys():
            candidates.append(ColumnPattern("step", f"{EVENTS}|{INDEX}" if self.roles else EVENTS))
        if "terminated" in self.roles:
            candidates.append(ColumnPattern("step", OWNERS))
        if "last" in self.roles:
            bounds = f"{_any_of(*KNOWN['last'], *KNOWN['first'])}|{WATCHED['last']}|{WATCHED['terminated']}"
            candidates.append(ColumnPattern("episode", bounds))
            needless = _any_of("truncated", *KNOWN["truncated"], *KNOWN["first"])
            for after, before in self._seen_headers.items():
                names = f"({_any_of(after, before)}){_PART}"
                candidates.append(ColumnPattern("episode", names, beside=re.escape(after) + _PART, unless=needless))
        return candidates

    def name_known(self, rows: Rows) -> Rows:
        """The rows with each known column under its role. The first batch decides which columns are what."""
        if not self._has_chosen:
            self._choose(rows)
        if not any(name.startswith(UNNAMED) for name in rows.columns):
            return rows
        columns, headers = dict(rows.columns), dict(rows.headers)
        for role, name in self._known(rows).items():  # one that comes late shows that the files differ
            columns[role], headers[role] = columns[name], headers[name]
        return replace(rows, columns=columns, headers=headers, advice={role: none_advice(role) for role in self.used})

    def _known(self, rows: Rows) -> dict[str, str]:
        known: dict[str, str] = {}
        for role in self._open_roles(rows):
            names = [UNNAMED + name for name in self._known_names(rows, role, known)]
            for name in names:
                is_free = name in rows and name not in known.values()
                if is_free and (self.used.get(role) == name or _is_plainly(rows, name, role)):
                    known[role] = name
                    break
        return known

    def _known_names(self, rows: Rows, role: str, known: Mapping[str, str]) -> tuple[str, ...]:
        if role in ("last", "first") and ("episode" in rows or "truncated" in known):
            return ()
        if role == "last" and self.columns.get("terminated", "") is None:
            return tuple(name for name in KNOWN[role] if name not in DONE)
        ending = rows.headers.get(known.get("terminated", "terminated"), DONE[0])
        if role == "truncated" and "episode" in rows and plain_name(ending) not in DONE:
            return _SURE_CUTS
        return KNOWN.get(role, ())

    def _open_roles(self, rows: Rows) -> list[str]:
        return [role for role in self.roles if SETTING[role] not in rows]

    def _choose(self, rows: Rows) -> None:
        self._has_chosen = True
        self.used = self._known(rows)
        roles = set(self._open_roles(rows)) - self.used.keys()
        for name in rows.columns:
            if name.startswith(UNNAMED) and name not in self.used.values():
                self._consider(rows, name, roles)
        if self.infers_cuts(rows):
            self.seen = self._seen_pairs(rows)
        names = (*self.watched, *self.stamps, *itertools.chain(*self.seen))
        self.headers |= {name: rows.headers[name] for name in names if name in rows}

    def _seen_pairs(self, rows: Rows) -> list[tuple[str, str]]:
        ours = {plain_name(header): name for name, header in rows.headers.items()}
        for after, before in self._seen_headers.items():
            parts = [name.removeprefix(after) for name in ours if re.fullmatch(re.escape(after) + _PART, name)]
            if pairs := [(ours[before + part], ours[after + part]) for part in parts if before + part in ours]:
                return pairs
        return []

    def _consider(self, rows: Rows, name: str, roles: set[str]) -> None:
        """Watch the column, if it may have one of these roles."""
        role = _role_of(name)
        if "episode" in rows and "step" not in rows and re.fullmatch(OWNERS, name.removeprefix(UNNAMED)):
            self.stamps[name] = "owner"
        if role == "event" and "time" not in self.used:
            self.stamps[name] = role
        if role is None and holds_dates(rows.columns[name]):
            role = "time"
        has_ends = "terminated" in rows or self.used.keys() & {"terminated", "last"}
        if role in ("terminated", "truncated") and has_ends:
            role = "last"  # an episode that stops without its end flag is cut anyway
        is_open = self.infers_cuts(rows) if role == "last" else role in roles
        if role and is_open and _is_plainly(rows, name, role):
            self._watch(rows, name, role)

    def _watch(self, rows: Rows, name: str, role: str) -> None:
        if role != "time":
            self.watched[name] = role
            return
        self.stamps[name] = role
        if self.order_matters or "episode" not in rows:  # without ids, the order makes the episodes
            self.watched[name] = role
            if has_year_last(rows.columns[name]):
                self.watched[name + OTHER_READING] = "other reading"

    def infers_cuts(self, names: Rows | Mapping[str, str]) -> bool:
        """Whether a log with these columns has neither ids nor flags to show where an episode was cut."""
        is_shown = "episode" in names or "truncated" in names or {"truncated", "first"} & self.used.keys()
        return "last" in self.roles and not is_shown

    def values(self, rows: Rows) -> dict[str, np.ndarray]:
        """The values of the watched columns, and the checksums `seen` and `next_seen`."""
        values = {}
        for name, role in self.watched.items():
            column = name.removesuffix(OTHER_READING)
            if column not in rows:
                values[name] = np.full(len(rows), np.nan)
            elif column == name:
                values[name] = watched_values(rows, column, role)
            else:
                values[name] = watched_values(rows, column, "time", day_first=True)
        if self.seen and all(name in rows for name in itertools.chain(*self.seen)):
            values["seen"] = joint_checksums(rows, [before for before, _ in self.seen])
            values["next_seen"] = joint_checksums(rows, [after for _, after in self.seen])
        return values

    def objection(self, name: str) -> str:
        """What to say where a watched column would change the answer."""
        role = self.watched[name]
        return f"If this column {_MEANINGS[role]}={self.headers[name]}. {none_advice(role)}"


@functools.lru_cache(maxsize=4096)
def is_end_flag(name: str) -> bool:
    """Whether the column that we call so is or may be a flag of an episode's last row."""
    return (name.startswith(UNNAMED) or name in SETTING) and _role_of(name) in ("terminated", "truncated", "last")


def _role_of(name: str) -> str | None:
    name = name.removeprefix(UNNAMED)
    if re.fullmatch(f"{EVENTS}|{INDEX}", name):
        return "event"
    for role in ("episode", "terminated", "truncated", "last", "first"):
        if name in KNOWN.get(role, ()) or re.fullmatch(WATCHED.get(role, "(?!)"), name):
            return role
    return "time" if name in KNOWN["time"] or re.fullmatch(WATCHED["time"], name) else None
