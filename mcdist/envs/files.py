"""A model from the user's own tables."""

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.core.interning import Interner
from mcdist.core.labels import Labels, label_text, look_alikes, missing_label
from mcdist.core.model import Model
from mcdist.core.model_checks import COLUMNS, MAX_OUTCOMES, MAX_REWARD
from mcdist.core.space import TOLERANCE, check_size, make_space
from mcdist.errors import McdistError, unknown
from mcdist.io.tables.read import Wanted, describe, is_table, named, read_all, read_rows, within
from mcdist.io.tables.rows import NULLS, Rows

MOST_SPELLED = 10_000  # states whose spelling is compared: nobody types a larger table
TYPES = dict(zip(COLUMNS, (np.int32, np.int32, np.int32, float, float, bool), strict=True))


def _probabilities(rows: Rows) -> np.ndarray:
    chances = rows.numbers("probability")
    rows.refuse((chances < 0) | (chances > 1 + TOLERANCE), "probability", "{} is not between 0 and 1.")
    return chances


def _starts(source: object, states: Labels, columns: Mapping[str, str | None]) -> np.ndarray:
    if isinstance(source, Mapping) and not is_table(source):
        source = pa.table({"state": list(map(label_text, source)), "probability": list(map(str, source.values()))})
    if not (is_table(source) or isinstance(source, str | os.PathLike)):
        raise McdistError("starts must be a file or frame of state and probability, or a dict {state: probability}.")
    starts = np.zeros(len(states))
    aliases = {name: (header,) for name, header in columns.items() if header}
    for rows in read_all(source, Wanted(named("state", "probability"), aliases=aliases)):
        state = states.locate({"state": rows.labels("state")})
        rows.refuse(state < 0, "state", "the model has no actions in state {}.")
        np.add.at(starts, state, _probabilities(rows))
    if abs(starts.sum() - 1) > TOLERANCE:
        raise McdistError(f"{describe(source)}: probabilities must sum to 1, not {starts.sum():.9g}.")
    return starts


def _wanted(columns: Mapping[str, str | None]) -> Wanted:
    for name in columns:
        if name not in COLUMNS:
            raise unknown("column of a model", name, COLUMNS)
    required = named(*COLUMNS[:-1]) | {name: header for name, header in columns.items() if header}
    optional = {} if "terminated" in columns else named("terminated")
    advice = "Name it with columns.NAME=..., or in Python with envs.table(path, columns={...})."
    return Wanted(required, optional, advice, aliases={"terminated": ("done", "terminal")})


def _read(path: object, wanted: Wanted) -> tuple[dict[str, np.ndarray], Labels, Labels, bool]:
    """The columns, the labels of states and of actions, and whether the table says where episodes end."""
    states, actions = Interner(), Interner()
    flagged = False
    buffers = {name: bytearray() for name in COLUMNS}  # which grow in place, where a list of parts would be copied
    for rows in within(read_rows(path, wanted), MAX_OUTCOMES):
        flagged |= "terminated" in rows
        ends = rows.flags("terminated") if "terminated" in rows else ~rows.filled("next_state", [""])
        next_state = np.zeros(len(rows), np.int32)  # after an ending it is not read, and may be blank
        next_state[~ends] = states.encode(rows.where(~ends).coded_labels("next_state"))
        state = states.encode(rows.coded_labels("state"))
        action = actions.encode(rows.coded_labels("action"))
        parts = state, action, next_state, _probabilities(rows), rows.numbers("reward", MAX_REWARD), ends
        for name, part in zip(COLUMNS, parts, strict=True):
            buffers[name] += np.asarray(part, TYPES[name]).tobytes()
        check_size(states.count, actions.count)
    if not states.count:
        raise McdistError(f"{describe(path)} has no rows.")
    columns = {name: np.frombuffer(buffer, TYPES[name]) for name, buffer in buffers.items()}
    state_labels, state_number = states.finish("state")
    action_labels, action_number = actions.finish("action")
    for name, number in (("state", state_number), ("next_state", state_number), ("action", action_number)):
        columns[name][:] = number[columns[name]]
    return columns, state_labels, action_labels, flagged


def _slips(label: str) -> set[str]:
    """The label with one letter left out or two swapped, within a word of five letters or more."""
    found = set()
    for word in re.finditer(r"[^\W\d_]{5,}", label):
        for at in range(word.start() + 1, word.end() - 1):
            found.add(label[:at] + label[at + 1 :])
            found.add(label[:at] + label[at + 1] + label[at] + label[at + 2 :])
    return found - {label}


def _mistyped(labels: pa.Array, acts: np.ndarray) -> tuple[str, str] | None:
    """A state with no actions, and one with actions that it is a slip of the finger away from."""
    endings, acting = (set(labels.filter(chosen)[:MOST_SPELLED].to_pylist()) for chosen in (~acts, acts))
    pairs = [(slip, label) for label in acting for slip in _slips(label) & endings] if endings else []
    pairs += [(label, slip) for label in endings for slip in _slips(label) & acting]
    return min(pairs, default=None)


def table(path: Any, starts: Any = None, columns: Mapping[str, str | None] | None = None) -> Model:
    """A transition table from a file or a data frame, which has a row for each outcome of each action.

    Its columns are `state`, `action`, `next_state`, `probability`, `reward` and `terminated`. Without `terminated`, an
    episode ends where the next state is blank or has no actions. `starts` says where episodes start: it is a file or a
    frame with the columns `state` and `probability`, or a dict. `columns` gives other names for the columns of both.
    """
    name = describe(path)
    outcomes, states, actions, flagged = _read(path, _wanted(columns or {}))
    space = make_space(states, actions)
    pa.default_memory_pool().release_unused()
    acts = np.bincount(outcomes["state"], minlength=len(states)) > 0
    if not flagged:
        if pair := look_alikes(states.keys, states.keys.filter(acts)) or _mistyped(states.keys, acts):
            raise McdistError(
                f"{name}: {pair[0]!r} would end an episode, unlike {pair[1]!r}. Spell them alike, or if they are two "
                "states, add a column `terminated`."
            )
        outcomes["terminated"] |= ~acts[outcomes["next_state"]]
    for column, labels in (("state", states.keys.filter(acts)), ("action", actions.keys)):
        if label := missing_label(labels, [text for text in NULLS if text != "null"]):  # a null action does nothing
            raise McdistError(f"{name}: the {column} {label!r} stands for a missing value. If it is real, rename it.")
    only = 1.0 * acts if acts.sum() == 1 else None
    chances = only if starts is None else _starts(starts, states, columns or {})
    return Model.from_columns(name, space, outcomes, chances, None)
