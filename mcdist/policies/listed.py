"""A policy listed by state and action: a file, a data frame or a dict."""

import os
from collections.abc import Callable, Mapping
from numbers import Real

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.core.arrays import dense_rows
from mcdist.core.labels import Labels, label_text
from mcdist.core.space import TOLERANCE, Space
from mcdist.errors import McdistError, listing
from mcdist.io.tables.read import Wanted, describe, is_table, named, read_all
from mcdist.io.tables.rows import Rows, as_text
from mcdist.io.tables.wanted import plain_name
from mcdist.policies.base import (
    ANY_STATE,
    Asker,
    ConstantAsker,
    Context,
    LabelAsker,
    Policy,
    States,
    action_numbers,
    part_of,
)
from mcdist.policies.rows import HELD_PAIRS


def locate_actions(rows: Rows, actions: Labels, closed: bool = True) -> np.ndarray:
    """Each row's action, given by its name or, for an env, by its index or in another case."""
    numbers = action_numbers(actions, by_index=closed)
    text = as_text(rows.labels("action"))
    names = pa.array(list(numbers), pa.string())
    found = pc.index_in(text, names)
    if closed:
        found = pc.coalesce(found, pc.index_in(pc.utf8_lower(text), pc.utf8_lower(names)))
    rows.refuse(found.is_null(), "action", f"unknown action {{}}. {actions.describe('action')}")
    return np.array(list(numbers.values()), np.int32)[np.asarray(found)]


def _read(source: object, origin: str, states: Labels | None, columns: Mapping[str, object]) -> list[Rows]:
    """A policy's rows. `columns` has the user's own names for the state and the action."""
    parts = _state_columns(states)
    table = _from_mapping(source, parts) if isinstance(source, Mapping) else source
    own_names = {name: columns.get(name) for name in ("state", "action")}
    aliases = {name: [plain_name(own)] for name, own in own_names.items() if type(own) is str}
    optional = named(*parts, "probability", "prob", "p")
    advice = "A policy has a state, an action and perhaps a probability. On a log, name it with columns.NAME=..."
    batches = read_all(table, Wanted(named("action"), optional, advice, aliases=aliases))
    first = batches[0]
    for short in ("prob", "p"):
        if short in first and "probability" not in first:
            raise McdistError(f"{origin}: rename the column {first.headers[short]} to probability.")
    for name in parts:
        if name not in first and name not in (states.defaults if states else ()):
            raise McdistError(f"{origin} has no column {name}. It needs {', '.join(parts)} and action.")
    return batches


def _state_columns(states: Labels | None) -> list[str]:
    return ["state"] if states is None else list(states.columns)


class ListedPolicy(Policy):
    """Rows of a state, an action and perhaps a probability. The state `*` stands for all that are not listed."""

    _looked_up: tuple[Space, Callable[[States], np.ndarray]] | None = None

    def __init__(self, source: object, states: Labels | None, columns: Mapping[str, object] | None = None) -> None:
        self.origin = "The policy" if isinstance(source, Mapping) else describe(source)
        self.batches = _read(source, self.origin, states, columns or {})
        self.columns = [name for name in _state_columns(states) if name in self.batches[0]]
        firsts = set(self._texts(self.columns[0]))
        self.has_fallback = ANY_STATE in firsts
        self.needs_state = firsts != {ANY_STATE}

    @classmethod
    def recognise(cls, given: object, context: Context) -> Policy | None:
        is_path = isinstance(given, os.PathLike) or (isinstance(given, str) and any(mark in given for mark in "./"))
        if is_path or is_table(given) or isinstance(given, Mapping):
            return cls(given, context.states, context.columns)
        return None

    def _texts(self, column: str) -> list[str]:
        return [text for rows in self.batches for text in as_text(rows.labels(column)).unique().to_pylist()]

    def listed(self, column: str) -> list[str]:
        texts = self._texts(column) if column in self.batches[0] else []
        return [text for text in texts if text != ANY_STATE]

    def _keys(self, rows: Rows, states: Labels) -> pa.Array:
        own = np.asarray(pc.not_equal(as_text(rows.labels(self.columns[0])), ANY_STATE))
        keys = states.keys_of({name: rows.where(own).labels(name) for name in self.columns})
        return pc.replace_with_mask(pa.repeat(ANY_STATE, len(rows)), own, keys)

    def _keys_of(self, states: Labels) -> pa.Array:
        """The key of each of a problem's states, in the columns that this policy has."""
        return states.keys_of({name: states.columns[name] for name in self.columns})

    def _distributions(
        self, states: Labels, actions: Labels, closed: bool
    ) -> tuple[pa.Array, Callable[[np.ndarray], np.ndarray]]:
        """The keys of the states listed, and a function from some of their places to their action probabilities."""
        keys = pa.concat_arrays([self._keys(rows, states) for rows in self.batches]).dictionary_encode()
        action = np.concatenate([locate_actions(rows, actions, closed) for rows in self.batches])
        chance = np.concatenate([_probabilities(rows) for rows in self.batches])
        names = _shown(keys.dictionary)
        cell = np.asarray(keys.indices, np.int64) * len(actions) + action
        order = np.argsort(cell)
        state, action = np.divmod(cell[order], len(actions))
        chance = chance[order]
        repeats = np.flatnonzero(np.diff(cell[order]) == 0)
        if len(repeats):
            name = actions.name(action[repeats[0]])
            where = names[state[repeats[0]]]
            raise McdistError(f"{self.origin} lists action {name} twice for state {where}.")

        def checked(places: np.ndarray) -> np.ndarray:
            table = dense_rows(state, action, chance, places, len(actions))
            listed = Space(Labels({"state": names.take(places.clip(0))}), actions, np.ones(table.shape, bool))
            return listed.checked_policy(table, self.origin, optional=places < 0)

        is_off = np.abs(np.bincount(state, chance) - 1) > TOLERANCE
        checked(np.flatnonzero(is_off)[: HELD_PAIRS // len(actions) + 1])  # which refuses them
        return keys.dictionary, checked

    def _by_state(self, space: Space) -> Callable[[States], np.ndarray]:
        keys, chances = self._distributions(space.states, space.actions, space.closed)
        own = self._keys_of(space.states)
        listed = keys.filter(pc.not_equal(keys, ANY_STATE))
        strays = listed.filter(pc.invert(pc.is_in(listed, own)))
        # A log need not have every state. But with none of them, the row * would stand in for the whole policy.
        if len(strays) and (space.closed or (self.has_fallback and len(strays) == len(listed))):
            shown = listing(_shown(strays[:1000]).to_pylist(), 3)
            raise McdistError(f"{self.origin} lists unknown states: {shown}. {space.states.describe('state')}")
        place = np.asarray(pc.index_in(own, keys).fill_null(pc.index(keys, ANY_STATE).as_py()))  # -1 without a row *
        return lambda states: chances(place[states])

    def tabulate(self, space: Space, states: States) -> np.ndarray:
        if self._looked_up is None or self._looked_up[0] is not space:
            self._looked_up = space, self._by_state(space)
        chances = self._looked_up[1](states)
        return part_of(space, states).playable_policy(chances, self.origin) if space.closed else chances

    def unlisted(self, states: Labels) -> np.ndarray | None:
        """Which of these states fall to the row `*`, if the policy has one beside rows of their own."""
        if not (self.has_fallback and self.needs_state):
            return None
        keys = pa.concat_arrays([self._keys(rows, states) for rows in self.batches])
        return ~np.asarray(pc.is_in(self._keys_of(states), keys))

    def asker(self, actions: Labels) -> Asker:
        keys, chances = self._distributions(Labels({"state": [""]}), actions, closed=True)
        rows = dict(zip(keys.to_pylist(), chances(np.arange(len(keys))).tolist(), strict=True))
        if not self.needs_state:
            return ConstantAsker(rows[ANY_STATE])

        def look_up(label: str) -> list[float]:
            if label not in rows and not self.has_fallback:
                raise McdistError(f"{self.origin} lacks the state {label}. Add it, or a row for the state *.")
            return rows.get(label) or rows[ANY_STATE]

        return LabelAsker(look_up)


def _shown(keys: pa.Array) -> pa.Array:
    return pc.replace_substring(keys, "\x1f", ",")


def _probabilities(rows: Rows) -> np.ndarray:
    if "probability" not in rows:
        return np.ones(len(rows))
    chances = rows.numbers("probability")
    rows.refuse((chances < 0) | (chances > 1 + TOLERANCE), "probability", "{} is not between 0 and 1.")
    return chances


def _from_mapping(policy: Mapping[object, object], columns: list[str]) -> pa.Table:
    """{state: action} or {state: {action: probability}} as a table."""
    if not policy:
        raise McdistError("The policy is an empty dict. Give {state: action} or {state: {action: probability}}.")
    rows = []
    for state, choice in policy.items():
        parts = [state]
        if state == ANY_STATE:
            parts = [state] * len(columns)
        elif isinstance(state, tuple) and len(columns) > 1:
            parts = list(state)
        if len(parts) > len(columns):
            raise McdistError(f"The policy's state {label_text(state)} has too many parts for {', '.join(columns)}.")
        labels = {name: label_text(part) for name, part in zip(columns, parts, strict=False)}
        chances = choice.items() if isinstance(choice, Mapping) else [(choice, 1)]
        for action, chance in chances:
            written = str(float(chance) if isinstance(chance, Real) else chance)
            rows.append({**labels, "action": label_text(action), "probability": written})
    return pa.Table.from_pylist(rows)


def policy_rows(policy: np.ndarray, space: Space, fallback: np.ndarray | None = None) -> pa.Table:
    """The rows of a policy file. `fallback` is for all other states."""
    state, action = np.nonzero(policy)
    columns = space.states.take(state)
    chances = policy[state, action]
    if fallback is not None:
        extra = np.flatnonzero(fallback)
        stars = pa.array([ANY_STATE] * len(extra))
        columns = {name: pa.concat_arrays([as_text(values), stars]) for name, values in columns.items()}
        action = np.append(action, extra)
        chances = np.append(chances, fallback[extra])
    return pa.table({**columns, **space.actions.take(action), "probability": chances})
