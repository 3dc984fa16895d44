"""Knows the columns of a log, and checks each row by itself."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.core.episodes import MIN_PROBABILITY
from mcdist.core.labels import Interner
from mcdist.core.model import MAX_PAIRS, MAX_REWARD, Space
from mcdist.errors import McdistError
from mcdist.io.tables.read import Wanted, read_rows
from mcdist.io.tables.rows import Rows
from mcdist.policies.listed import locate_actions
from mcdist.settings.groups import COLUMNS

MAX_ROWS = 1 << 32
MAX_LABELS = 1 << 23
FILE_SHIFT = 40  # a row's place is its file's number, then its own


@dataclass
class Parser:
    """Turns rows into arrays. `space` has an env's own labels, where the log uses them."""

    data: Any
    columns: Mapping[str, str | None]
    needs_behavior: bool
    space: Space | None = None
    state_numbers: Interner = field(default_factory=Interner)
    action_numbers: Interner = field(default_factory=Interner)
    headers: dict[str, str] = field(default_factory=dict)  # of the columns found
    origins: dict[str, int] = field(default_factory=dict)

    def rows(self) -> Iterator[Rows]:
        names = {ours: theirs for ours in COLUMNS if (theirs := self.columns.get(ours, ours)) is not None}
        if self.columns.get("behavior_logp"):
            names.pop("behavior_prob", None)
        own = {name: name for name in self.space.states.columns} if self.space else {}
        if own and "state" not in own:
            names.pop("state", None)
        names = own | names
        if "episode" not in names:
            names.pop("step", None)
        required = {k: v for k, v in names.items() if k in ("episode", "action", "reward", *own) or k in self.columns}
        if missing := {"action", "reward"} - names.keys():
            raise McdistError(f"A log needs columns.{missing.pop()}.")
        # A column that the user gave one meaning does not also keep its usual one.
        optional = {k: v for k, v in names.items() if k not in required and v not in required.values()}
        advice = "Name it with columns.NAME=..., or for episodes of one step set columns.episode=null."
        for rows in read_rows(self.data, Wanted(required, optional, advice)):
            if self.headers and self.headers.keys() != rows.headers.keys():
                differing = min(self.headers.keys() ^ rows.headers.keys())
                raise McdistError(
                    f"{rows.origin} and {next(iter(self.origins))} differ: only one has the column {differing}."
                )
            self.headers = rows.headers
            self.origins.setdefault(rows.origin, len(self.origins))
            yield rows

    def batches(self) -> Iterator[dict[str, Any]]:
        total = 0
        for rows in self.rows():
            if (total := total + len(rows)) > MAX_ROWS:
                raise McdistError(f"The log is past the limit of {MAX_ROWS:,} rows.")
            yield self._parse(rows)
            states, actions = len(self.state_numbers.numbers), len(self.action_numbers.numbers)
            if max(states, actions) > MAX_LABELS or states * actions > MAX_PAIRS:
                raise McdistError(
                    f"{rows.origin} has over {states:,} states and {actions:,} actions; the limits are {MAX_LABELS:,} "
                    f"of each and {MAX_PAIRS:,} pairs. If no table by state is needed, set columns.state=null."
                )

    def _parse(self, rows: Rows) -> dict[str, Any]:
        shift = self.origins[rows.origin] << FILE_SHIFT
        numbering = rows.numbering
        batch: dict[str, Any] = {
            "place": range(shift + numbering.start, shift + numbering.stop)
            if isinstance(numbering, range)
            else shift + numbering,
            "action": self.action_numbers.encode(
                pa.array(locate_actions(rows, self.space.actions)) if self.space else rows.labels("action")
            ),
            "reward": rows.numbers("reward", MAX_REWARD),
        }
        if "episode" in rows:
            batch["episode"] = rows.labels("episode")
        if "step" in rows:
            step = rows.numbers("step", 2.0**53)
            batch["step"] = step.astype(np.int64)
            rows.refuse((batch["step"] != step) | (step < 0), "step", "{} is not a step number.")
        if self.space:
            states = self.space.states
            batch["state"] = states.locate({name: rows.labels(name) for name in states.columns})
            rows.refuse(batch["state"] < 0, next(iter(states.columns)), f"unknown state. {states.describe('state')}")
        elif "state" in rows:
            batch["state"] = self.state_numbers.encode(rows.labels("state"))
        if self.needs_behavior:
            batch["behavior"] = _behavior(rows)
        if "target_prob" in rows:
            batch["stated"] = chances = rows.numbers("target_prob")
            rows.refuse((chances < 0) | (chances > 1), "target_prob", "{} is not between 0 and 1.")
        if "terminated" in rows or "truncated" in rows:
            stopped = rows.flags("truncated") if "truncated" in rows else np.zeros(len(rows), bool)
            ended = rows.flags("terminated") if "terminated" in rows else None
            batch["last"], batch["cut"] = (stopped, stopped) if ended is None else (ended | stopped, ~ended)
        return batch

    def error(self, place: int, column: str, why: str) -> McdistError:
        origin = list(self.origins)[place >> FILE_SHIFT]
        return McdistError(f"{origin}, row {place % (1 << FILE_SHIFT)}, column {self.headers[column]}: {why}")


def _behavior(rows: Rows) -> np.ndarray:
    if "behavior_prob" in rows:
        name, chances = "behavior_prob", rows.floats("behavior_prob")
        why = "{} is not a probability in (0, 1]."
    elif "behavior_logp" in rows:
        name, chances = "behavior_logp", np.exp(np.minimum(rows.numbers("behavior_logp"), 1))
        why = "{} is not the logarithm of a probability in (0, 1]."
    else:
        raise McdistError(
            f"{rows.origin} has no column behavior_prob. Name it with columns.behavior_prob=... "
            "or columns.behavior_logp=..., or fit it with behavior=estimate."
        )
    if not MIN_PROBABILITY <= chances.min() <= chances.max() <= 1:
        rows.numbers(name)  # which refuses what is not finite
        if name == "behavior_prob" and chances.min() < 0 and chances.max() <= 0:
            why += f" If these are logarithms, set columns.behavior_logp={rows.headers[name]}."
        rows.refuse((chances <= 0) | (chances > 1), name, why)
        rows.refuse(chances < MIN_PROBABILITY, name, f"{{}} is below the limit of {MIN_PROBABILITY:g}.")
    return chances
