"""Policies in the forms that users give them, turned into action probabilities."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.core.episodes import MIN_PROBABILITY
from mcdist.core.labels import Labels, label_text
from mcdist.core.model import TOLERANCE, Space
from mcdist.errors import McdistError, listing, unknown
from mcdist.io.locations import Location
from mcdist.io.tables.read import Wanted, describe, is_table, named, read_all
from mcdist.io.tables.rows import Rows, as_text
from mcdist.io.usercode import code_identity, load_function, names_function, user_code

ANY_STATE = "*"


def is_function(spec: Any) -> bool:
    return callable(spec) or (names_function(spec) and not Location.of(spec).is_file())


def is_policy_table(spec: Any) -> bool:
    if isinstance(spec, str) and not any(mark in spec for mark in "./"):
        return False
    return (is_table(spec) or isinstance(spec, str | os.PathLike | Mapping)) and not is_function(spec)


def locate_actions(rows: Rows, actions: Labels, by_index: bool = True) -> np.ndarray:
    """Each row's action, given by its name or, for an env, by its index or in another case."""
    text = as_text(rows.labels("action"))
    found = pc.index_in(text, actions.keys)
    if by_index:
        found = pc.coalesce(found, pc.index_in(pc.utf8_lower(text), pc.utf8_lower(actions.keys)))
        if not pa.types.is_integer(actions.columns["action"].type):
            found = pc.coalesce(found, pc.index_in(text, as_text(pa.array(range(len(actions))))))
    rows.refuse(found.is_null(), "action", f"unknown action {{}}. {actions.describe('action')}")
    return np.asarray(found)


@dataclass
class PolicyTable:
    """A policy file's rows, before they are matched to states."""

    origin: str
    batches: list[Rows]
    columns: list[str]  # those that make the state

    @classmethod
    def read(cls, source: Any, states: Labels | None = None) -> "PolicyTable":
        own = list(states.columns) if states else ["state"]
        if isinstance(source, Mapping):
            source = _from_mapping(source, own)
        optional = named(*own, "probability", "prob", "p")
        batches = read_all(source, Wanted(named("action"), optional))
        first, origin = batches[0], describe(source)
        if "probability" not in first and (short := next((x for x in ("prob", "p") if x in first), None)):
            raise McdistError(f"{origin}: name the column {first.headers[short]} probability.")
        columns = [name for name in own if name in first]
        missing = [name for name in own if name not in first and name not in (states.defaults if states else ())]
        if missing:
            raise McdistError(f"{origin} has no column {missing[0]}. It needs {', '.join(own)} and action.")
        return cls(origin, batches, columns)

    def names(self, column: str) -> list[str]:
        return [x for rows in self.batches for x in as_text(rows.labels(column)).unique().to_pylist()]

    def _keys(self, rows: Rows, states: Labels) -> Any:
        listed = np.asarray(pc.not_equal(as_text(rows.labels(self.columns[0])), ANY_STATE))
        keys = states.keys_of({name: rows.where(listed).labels(name) for name in self.columns})
        return pc.replace_with_mask(pa.repeat(ANY_STATE, len(rows)), listed, keys)

    def distributions(self, states: Labels, actions: Labels, by_index: bool) -> tuple[Any, np.ndarray]:
        """The keys of the states listed, and their action probabilities."""
        keys, action, chance = [], [], []
        for rows in self.batches:
            keys.append(self._keys(rows, states))
            action.append(locate_actions(rows, actions, by_index))
            chance.append(rows.numbers("probability") if "probability" in rows else np.ones(len(rows)))
            rows.refuse((chance[-1] < 0) | (chance[-1] > 1 + TOLERANCE), "probability", "{} is not between 0 and 1.")
        coded = pc.dictionary_encode(pa.concat_arrays(keys))
        cell = np.asarray(coded.indices, np.int64) * len(actions) + np.concatenate(action)
        shape = (len(coded.dictionary), len(actions))
        names = pc.replace_substring(coded.dictionary, "\x1f", ",")
        if (repeats := np.bincount(cell)).max() > 1:
            state, index = divmod(int(repeats.argmax()), len(actions))
            raise McdistError(f"{self.origin} lists action {actions.name(index)} twice for state {names[state]}.")
        table = np.bincount(cell, np.concatenate(chance), shape[0] * shape[1]).reshape(shape)
        return coded.dictionary, _normalised(table, self.origin, lambda state: names[state].as_py())

    def tabulate(self, space: Space, closed: bool) -> np.ndarray:
        """Rows of 0 for states that the file lacks. A closed space knows every state there is."""
        keys, table = self.distributions(space.states, space.actions, closed)
        own = space.states.keys_of({name: space.states.columns[name] for name in self.columns})
        strays = keys.filter(pc.invert(pc.or_(pc.is_in(keys, own), pc.equal(keys, ANY_STATE))))
        if closed and len(strays):
            shown = listing([key.replace("\x1f", ",") for key in strays[:1000].to_pylist()], 3)
            raise McdistError(f"{self.origin} lists unknown states: {shown}. {space.states.describe('state')}")
        place = np.asarray(pc.index_in(own, keys).fill_null(pc.index(keys, ANY_STATE).as_py()))
        return np.vstack([table, np.zeros(table.shape[1])])[place]


def _from_mapping(policy: Mapping[Any, Any], columns: list[str]) -> pa.Table:
    """{state: action} or {state: {action: probability}} as a table."""
    rows = []
    for state, choice in policy.items():
        parts = (
            state
            if isinstance(state, tuple) and len(columns) > 1
            else [state] * (len(columns) if state == ANY_STATE else 1)
        )
        named_parts = {name: label_text(part) for name, part in zip(columns, parts, strict=False)}
        for action, chance in (choice if isinstance(choice, Mapping) else {choice: 1}).items():
            rows.append({**named_parts, "action": label_text(action), "probability": float(chance)})
    return pa.Table.from_pylist(rows)


def _normalised(table: np.ndarray, origin: str, name_of: Callable[[int], str]) -> np.ndarray:
    totals = table.sum(axis=1)
    if len(off := np.flatnonzero(~(np.abs(totals - 1) <= TOLERANCE))):
        cases = "; ".join(f"state {name_of(state)} sums to {totals[state]:.9g}" for state in off[:3])
        raise McdistError(f"{origin}: probabilities must sum to 1, but {cases} ({len(off):,} in all).")
    if (wrong := (table != 0) & (table < MIN_PROBABILITY)).any():
        state = int(wrong.any(axis=1).argmax())
        raise McdistError(f"{origin}: state {name_of(state)} has the probability {table[wrong][0]:g}.")
    return table / totals[:, None]


def call_policy(function: Callable[[Any], Any], state: Any, actions: list[str]) -> list[float]:
    """A user's function gives probabilities by action, {action: probability}, or one action."""
    try:
        choice = function(state)
    except Exception:
        with user_code("The policy"):  # entered only now, as this runs at every step
            raise
    choice = choice.tolist() if hasattr(choice, "tolist") else choice
    try:
        if not isinstance(choice, list | tuple):
            given, choice = choice if isinstance(choice, Mapping) else {choice: 1}, [0.0] * len(actions)
            for action, chance in given.items():
                action = int(action) if isinstance(action, bool) else action
                by_name = label_text(action) in actions
                choice[actions.index(label_text(action)) if by_name else range(len(actions)).index(action)] = chance
        total = sum(choice)
        if len(choice) == len(actions) and abs(total - 1) <= TOLERANCE and min(choice) >= 0:
            return [chance / total for chance in choice]
    except (TypeError, ValueError):
        choice = "an unknown action"
    raise McdistError(
        f"For state {label_text(state)} the policy returned {choice}. "
        f"It should return {len(actions)} probabilities that sum to 1, or one of: {listing(actions)}."
    )


def tabulate(spec: Any, space: Space, optimal: Callable[[], np.ndarray] | None, closed: bool = True) -> np.ndarray:
    """Probabilities by [state, action]. A state that a file lacks has a row of 0."""
    if isinstance(spec, np.ndarray | list):
        if np.shape(spec) not in (space.shape, space.shape[1:]):
            raise McdistError(f"A policy array must have the shape {space.shape}, not {np.shape(spec)}.")
        table = _normalised(np.broadcast_to(spec, space.shape).astype(float), "The policy", space.states.name)
    elif is_function(spec):
        function, actions = load_function(spec), space.actions.keys.to_pylist()
        table = np.zeros(space.shape)
        for state in np.flatnonzero(space.available.any(axis=1)):
            table[state] = call_policy(function, space.states.value(state), actions)
    elif isinstance(spec, PolicyTable) or is_policy_table(spec):
        rows = spec if isinstance(spec, PolicyTable) else PolicyTable.read(spec, space.states)
        table = rows.tabulate(space, closed)
    elif spec == "uniform":
        return space.uniform()
    elif spec == "optimal":
        if optimal is None:
            raise McdistError("The optimal policy needs a table of the problem. Learn one with task=control.")
        return optimal()
    elif spec in space.policies:
        return space.policies[spec]
    else:
        forms = ["uniform", *(["optimal"] if optimal else []), *space.policies, "a file", "module:function"]
        raise unknown("policy", spec, forms)
    table = table * space.available.any(axis=1, keepdims=True)
    if closed and len(wrong := np.argwhere((table > 0) & ~space.available)):
        where, action = space.states.name(wrong[0, 0]), space.actions.name(wrong[0, 1])
        raise McdistError(f"The policy takes action {action} in state {where}, where the model does not have it.")
    return table


class OpenPolicy:
    """A policy for states that are not known in advance: a weighted sum of tables and functions."""

    def __init__(self, actions: list[str], parts: list[tuple[float, Any]]) -> None:
        self.actions, self.parts = actions, parts

    @classmethod
    def of(cls, spec: Any, actions: Labels) -> "OpenPolicy":
        names = actions.keys.to_pylist()
        if is_function(spec):
            return cls(names, [(1.0, load_function(spec))])
        if is_policy_table(spec):
            rows = PolicyTable.read(spec)
            keys, table = rows.distributions(Labels({"state": [""]}), actions, True)
            return cls(names, [(1.0, dict(zip(map(label_text, keys.to_pylist()), table, strict=True)))])
        anywhere = Space(Labels({"state": [ANY_STATE]}), actions, np.ones((1, len(actions)), bool))
        return cls(names, [(1.0, {ANY_STATE: tabulate(spec, anywhere, None)[0]})])

    def __rmul__(self, share: float) -> "OpenPolicy":
        return OpenPolicy(self.actions, [(share * weight, part) for weight, part in self.parts])

    def __add__(self, other: "OpenPolicy") -> "OpenPolicy":
        return OpenPolicy(self.actions, self.parts + other.parts)

    @property
    def sees_observations(self) -> bool:
        return any(callable(part) for _, part in self.parts)

    @property
    def is_constant(self) -> bool:
        return all(not callable(part) and part.keys() == {ANY_STATE} for _, part in self.parts)

    def __call__(self, label: str, observation: Any) -> list[float]:
        if len(self.parts) == 1 and callable(self.parts[0][1]):
            return call_policy(self.parts[0][1], observation, self.actions)
        mixed = [0.0] * len(self.actions)
        for weight, part in self.parts:
            row = (
                call_policy(part, observation, self.actions) if callable(part) else part.get(label, part.get(ANY_STATE))
            )
            if row is None:
                raise McdistError(f"The policy file lacks the state {label}. Add it, or a row for the state *.")
            mixed = [total + weight * float(chance) for total, chance in zip(mixed, row, strict=True)]
        return mixed

    def identity(self) -> list[Any]:
        return [(w, code_identity(part) if callable(part) else list(part.items())) for w, part in self.parts]


def mix(policy: Any, other: Any, share: float) -> Any:
    """(1 - share) policy + share other. A state that either lacks stays lacking."""
    if share in (0, 1):
        return other if share else policy
    mixed = (1 - share) * policy + share * other
    if isinstance(mixed, np.ndarray):
        mixed *= (policy.any(axis=1) & other.any(axis=1))[:, None]
    return mixed


def policy_table(policy: np.ndarray, space: Space, fallback: np.ndarray | None = None) -> pa.Table:
    """The rows of a policy file. `fallback` is for all other states."""
    state, action = np.nonzero(policy)
    columns, chances = space.states.take(state), policy[state, action]
    if fallback is not None:
        extra = np.flatnonzero(fallback)
        stars = pa.array([ANY_STATE] * len(extra))
        columns = {name: pa.concat_arrays([as_text(values), stars]) for name, values in columns.items()}
        action, chances = np.append(action, extra), np.append(chances, fallback[extra])
    return pa.table({**columns, **space.actions.take(action), "probability": chances})
