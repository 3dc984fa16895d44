"""A model from the user's own tables."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.core.labels import Interner, Labels
from mcdist.core.model import MAX_OUTCOMES, MAX_REWARD, TOLERANCE, Model
from mcdist.errors import McdistError
from mcdist.io.tables.read import Wanted, describe, named, read_all, read_rows
from mcdist.io.tables.rows import Rows


def _probabilities(rows: Rows) -> np.ndarray:
    chances = rows.numbers("probability")
    rows.refuse((chances < 0) | (chances > 1 + TOLERANCE), "probability", "{} is not between 0 and 1.")
    return chances


def _starts(source: Any, states: Labels) -> np.ndarray:
    starts = np.zeros(len(states))
    for rows in read_all(source, Wanted(named("state", "probability"))):
        state = states.locate({"state": rows.labels("state")})
        rows.refuse(state < 0, "state", "the model has no actions in state {}.")
        np.add.at(starts, state, _probabilities(rows))
    if abs(starts.sum() - 1) > TOLERANCE:
        raise McdistError(f"{describe(source)}: probabilities must sum to 1, not {starts.sum():.9g}.")
    return starts


def table(path: Any, starts: Any = None) -> Model:
    """Read state, action, next_state, probability, reward and terminated; and state, probability."""
    wanted = Wanted(named("state", "action", "next_state", "probability", "reward", "terminated"))
    states, actions, size = Interner(), Interner(), 0
    parts = defaultdict(list)
    for rows in read_rows(path, wanted):
        if (size := size + len(rows)) > MAX_OUTCOMES:
            raise McdistError(f"{describe(path)} is past the limit of {MAX_OUTCOMES:,} rows.")
        ends = rows.flags("terminated")
        next_state = np.zeros(len(rows), np.int32)  # after an ending it is not read, and may be blank
        next_state[~ends] = states.encode(rows.where(~ends).coded_labels("next_state"))
        parts["next_state"].append(next_state)
        parts["terminated"].append(ends)
        parts["state"].append(states.encode(rows.coded_labels("state")))
        parts["action"].append(actions.encode(rows.coded_labels("action")))
        parts["probability"].append(_probabilities(rows))
        parts["reward"].append(rows.numbers("reward", MAX_REWARD))
    if not size:
        raise McdistError(f"{describe(path)} has no rows.")
    columns: dict[str, Any] = {name: np.concatenate(parts.pop(name)) for name in list(parts)}
    (state_labels, state_number), (action_labels, action_number) = states.finish("state"), actions.finish("action")
    del states
    pa.default_memory_pool().release_unused()
    for name, number in (("state", state_number), ("next_state", state_number), ("action", action_number)):
        columns[name] = number.view(np.int32)[columns[name]]
    only = np.ones(1) if len(state_labels) == 1 else None
    first = only if starts is None else _starts(starts, state_labels)
    return Model.build(name=describe(path), states=state_labels, actions=action_labels, starts=first, **columns)
