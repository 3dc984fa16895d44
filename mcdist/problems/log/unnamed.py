"""Columns that plainly give a log's episodes, their order or their ends, though the settings do not name them.

One with a name that a known tool writes is used. Any other is watched, and stops the run if it would change the answer.
"""

import contextlib
import re
import zlib
from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.errors import McdistError
from mcdist.io.tables.rows import Rows, as_flags, is_numeric
from mcdist.io.tables.text import as_text
from mcdist.io.tables.wanted import SPARE, Spare

# As RLlib, D4RL, d3rlpy, Minari, RLDS, Stable-Baselines3 and Tianshou write them. The first that a log has is used.
KNOWN = {
    "episode": (),
    "time": ("t", "timestep", "timesteps", "time_step"),
    "terminated": ("terminateds", "terminations", "terminals", "terminal", "is_terminal", "dones", "done"),
    "truncated": ("truncateds", "truncations", "timeouts", "timelimit.truncated"),
}
_OWNERS = (
    "episode|ep|eps|session|traj|trajectory|rollout|game|match|run|trial|env|worker|stay|case"
    "|user|patient|customer|client|account|subject|student"
)
_COUNTER = r"(step|turn|round|visit|seq|sequence|tick|frame|move|period|day|week)_?(id|idx|index|no|num|number)?"
WATCHED = {
    "episode": rf"({_OWNERS})_?(id|idx|index|no|num|number|key|uuid)?",
    "time": rf"time|ts|steps|order|{_COUNTER}|.*(timestamp|datetime).*|date|.*_(at|time|ts|date)",
    "terminated": r"(is_?|episode_?)?(done|end|ended|finished|last|final|terminal|terminated?)(_step)?|game_?over",
    "truncated": r"(is_?)?(cut|truncated|truncation|censored|timeout|timed?_out)",
}
_MOMENTS = r".*_(at|time|ts|date)"  # numbers under these names may be durations, unless they count from 1970
SETTING = {"episode": "episode", "time": "step", "terminated": "terminated", "truncated": "truncated"}  # for each role
_MEANINGS = {
    "episode": "tells episodes apart",
    "time": "orders an episode's rows",
    "terminated": "marks ends",
    "truncated": "marks cuts",
}


def none_advice(role: str) -> str:
    if role == "episode":
        return "If it is something else, rename it."
    return f"If it is something else, set columns.{SETTING[role]}=null."


def times(rows: Rows, name: str) -> np.ndarray:
    """A column of numbers or timestamps, as numbers in the same order."""
    values = rows.columns[name]
    if pa.types.is_string(values.type) and re.match(r"\s*\d{4}-\d\d-\d\d", values[0].as_py() or ""):
        values = pc.utf8_trim_whitespace(values)
        for kind in (pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
            with contextlib.suppress(pa.ArrowInvalid):
                values = values.cast(kind)
                break
        else:
            raise rows.error(0, name, "not all of the column is written like 2024-01-31 09:30:00.")
    if not pa.types.is_temporal(values.type) or pa.types.is_interval(values.type):
        advice = f"Write times as numbers, or as ISO dates like 2024-01-31 09:30:00. {rows.advice.get(name, '')}"
        return replace(rows, advice={name: advice}).numbers(name)
    rows.refuse(values.is_null(), name, "the value is missing.")
    return np.asarray(values.view(f"int{values.type.bit_width}")).astype(float) * _seconds(values.type)


def _seconds(kind: pa.DataType) -> float:
    """The length of a type's unit, in which the files of one log may differ."""
    if pa.types.is_date(kind):
        return 86400 if kind == pa.date32() else 1e-3
    return {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}[kind.unit]


def _watched_values(rows: Rows, name: str, role: str) -> np.ndarray:
    """Times, checksums of ids, or flags as 0 and 1. NaN wherever the column is not what its name suggests."""
    values, filled = np.full(len(rows), np.nan), rows.filled(name)
    if not filled.any():
        return values
    alone = Rows(rows.origin, {name: rows.columns[name]}, rows.headers, rows.numbering)
    alone = alone if filled.all() else alone.where(filled)
    kind = alone.columns[name].type
    if role == "time":
        with contextlib.suppress(McdistError):
            values[filled] = times(alone, name)
    elif role == "episode":
        ids = as_text(alone.columns[name]).dictionary_encode()
        values[filled] = np.array([zlib.crc32(text.encode()) for text in ids.dictionary.to_pylist()])[ids.indices]
    elif is_numeric(kind) or kind in (pa.bool_(), pa.string()):
        flags = as_flags(alone.columns[name])
        if not flags.null_count:
            values[filled] = np.asarray(flags)
    return values


def _is_plainly(rows: Rows, name: str, role: str) -> bool:
    values = _watched_values(rows, name, role)
    values = values[~np.isnan(values)]
    if re.fullmatch(_MOMENTS, name) and not pa.types.is_temporal(rows.columns[name].type):
        return bool((values > 1e8).any())
    return len(values) > 0


@dataclass
class Unnamed:
    """`roles` are those of KNOWN that the settings leave open."""

    roles: Collection[str]
    order_matters: bool
    used: dict[str, str] = field(default_factory=dict)  # our name for the column that has each role
    watched: dict[str, str] = field(default_factory=dict)  # the role that each column may have
    headers: dict[str, str] = field(default_factory=dict)  # of the watched columns
    _has_chosen: bool = False

    @property
    def spares(self) -> list[Spare]:
        patterns = {role: "|".join([*map(re.escape, KNOWN[role]), WATCHED[role]]) for role in self.roles}
        return [Spare(SETTING[role], pattern, with_dates=role == "time") for role, pattern in patterns.items()]

    def name_known(self, rows: Rows) -> Rows:
        """The rows with each known column under its role. The first batch decides which columns are what."""
        if not self._has_chosen:
            self._choose(rows)
        columns, headers = dict(rows.columns), dict(rows.headers)
        for role in self._open_roles(rows):
            name = self.used.get(role) or self._known(rows, role)  # one that comes late shows that the files differ
            if name and name in rows:
                columns[role], headers[role] = columns[name], headers[name]
        return replace(rows, columns=columns, headers=headers, advice={role: none_advice(role) for role in self.used})

    def _open_roles(self, rows: Rows) -> list[str]:
        return [role for role in self.roles if SETTING[role] not in rows]

    def _known(self, rows: Rows, role: str) -> str | None:
        names = (SPARE + name for name in KNOWN[role])
        return next((name for name in names if name in rows and _is_plainly(rows, name, role)), None)

    def _choose(self, rows: Rows) -> None:
        self._has_chosen = True
        spare = [name for name in rows.columns if name.startswith(SPARE)]
        self.used = {role: name for role in self._open_roles(rows) if (name := self._known(rows, role))}
        roles = set(self._open_roles(rows)) - self.used.keys()
        if "terminated" in rows or "terminated" in self.used:
            roles.discard("truncated")  # an episode that does not end is cut anyway
        if not self.order_matters and "episode" in rows:  # without ids, the order makes the episodes
            roles.discard("time")
        for name in spare:
            if (role := _role_of(name)) in roles and _is_plainly(rows, name, role):
                self.watched[name], self.headers[name] = role, rows.headers[name]

    def watched_values(self, rows: Rows) -> dict[str, np.ndarray]:
        return {
            name: _watched_values(rows, name, role) if name in rows else np.full(len(rows), np.nan)
            for name, role in self.watched.items()
        }

    def objection(self, name: str) -> str:
        """What to say where a watched column would change the answer."""
        role = self.watched[name]
        return f"If this column {_MEANINGS[role]}, set columns.{role}={self.headers[name]}. {none_advice(role)}"


def end_flags(rows: Rows) -> list[str]:
    """The columns that are or may be end flags."""
    candidates = [name for name in rows.columns if name.startswith(SPARE) or name in SETTING]
    return [name for name in candidates if _role_of(name) in ("terminated", "truncated")]


def _role_of(name: str) -> str:
    name = name.removeprefix(SPARE)
    for role, pattern in WATCHED.items():
        if name in KNOWN[role] or re.fullmatch(pattern, name):
            return role
    return "time"  # it was read because it holds dates
