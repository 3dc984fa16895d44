"""A checked log as saved episodes, and how those are read again.

The usual columns get their usual names. Any other keeps the log's own header, so the same settings find it later.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from mcdist.core.columns import Column
from mcdist.core.features import Features
from mcdist.core.labels import Labels
from mcdist.core.observations import to_arrow
from mcdist.ingest.features import to_save
from mcdist.ingest.log import CheckedLog
from mcdist.ingest.options import READ, ColumnNames
from mcdist.io.tables.wanted import plain_name
from mcdist.settings.groups import plain
from mcdist.store.manifest import LogRecord
from mcdist.store.shards import USUAL, output_column
from mcdist.store.stored import StoredRows

CLASH = "log_"  # is put before a header that is also a usual name
LOSS = {"features": -2, "labels": -1, "users": 1}  # how much of its cells a kind of column loses, beside the others


class LogColumns:
    """Turns a log's checked rows into the columns to save. It travels to the workers."""

    def __init__(self, log: CheckedLog) -> None:
        options = log.options
        self.states, self.actions = _as_written(log.space.states), log.space.actions
        self.has_states = log.has_states
        self.has_actions = "action" in log.parser.headers
        logs_behavior = not log.parser.headers.keys().isdisjoint({"behavior_prob", "behavior_logp"})
        self.has_behavior = options.needs_behavior and logs_behavior
        self.state_headers = [] if options.state_columns == ["state"] else options.state_columns
        self.further, self.labels = options.further, log.column_labels
        self.features, self.widths = log.features, log.parser.features.widths
        headers = [*self.state_headers, *(header for column in self.further.values() for header in column.headers)]
        self.renamed = {header: CLASH + header for header in headers if plain_name(header) in USUAL}
        self.setting = self._setting(log)

    def __call__(self, rows: StoredRows) -> dict[str, pa.Array | None]:
        """The columns to save of these rows. None leaves out a column that saved episodes usually have."""
        state, action = np.divmod(rows.pair, np.uint32(len(self.actions)))
        replaced = [*self.states.columns, "behavior_prob", "target_prob"]
        replaced += [output_column(name, self.states) for name in rows.outputs]
        columns: dict[str, pa.Array | None] = dict.fromkeys(replaced)
        columns["reward"] = pa.array(rows.reward)
        columns["action"] = self.actions.take(action)["action"] if self.has_actions else None
        if "action" in rows.columns:
            columns["action"] = _numbers(rows.columns["action"])
        if self.has_behavior:
            columns["behavior_prob"] = pa.array(rows.chances["behavior"])
        if "stated" in rows.chances:
            columns["target_prob"] = pa.array(rows.chances["stated"])
        if self.has_states and not self.state_headers:
            columns["state"] = self.states.take(state)["state"]
        written = set()
        for header, values in self._under_own_headers(rows, state):
            name = self.renamed.get(header, header)
            if plain_name(name) not in written:
                written.add(plain_name(name))
                columns[name] = values
        return columns

    def _under_own_headers(self, rows: StoredRows, state: np.ndarray) -> Iterator[tuple[str, pa.Array]]:
        """The columns that keep the log's own headers.

        A header may serve twice. The kinds that keep most of it come first, since the others can read those.
        """
        if self.state_headers:
            yield from self.states.take(state).items()
        for name, column in sorted(self.further.items(), key=lambda item: LOSS.get(item[1].kind, 0)):
            yield from zip(column.headers, self._further(name, column, rows.columns[name]), strict=True)

    def _further(self, name: str, column: Column, values: np.ndarray) -> list[pa.Array]:
        """An array for each of the column's headers."""
        match column.kind:
            case "labels":
                return list(self.labels[name].take(values).values())
            case "action":
                return list(self.actions.take(values).values())
            case "state":
                return list(self.states.take(pa.array(values, mask=values < 0)).values())
            case "output":
                return [pa.array(values, from_pandas=True)]
            case "features":
                return list(to_save(Features(self.features, values), self.widths))
            case "users":
                return [pa.array(numbers, from_pandas=True).cast(pa.int64(), safe=False) for numbers in values.T]
            case "numbers" | "probabilities":
                return list(map(pa.array, values.reshape(len(values), -1).T))

    def _setting(self, log: CheckedLog) -> ColumnNames:
        """The setting `columns` that reads the saved files, and guesses at nothing."""
        is_saved = {
            **dict.fromkeys(USUAL, True),
            "state": self.has_states,
            "action": self.has_actions,
            "behavior_prob": self.has_behavior,
            "target_prob": "target_prob" in log.parser.headers,
        }
        columns: dict[str, object] = {name: name if is_saved.get(name) else None for name in READ}
        if log.options.space:
            columns["state"] = "state" if log.options.state_columns == ["state"] else None
        elif self.state_headers:
            columns["state"] = self.state_headers
        return columns


def _numbers(matrix: np.ndarray) -> pa.Array:
    return to_arrow(matrix[:, 0] if matrix.shape[1] == 1 else matrix)


def _as_written(states: Labels) -> Labels:
    """The labels to save. States that the log had as text stay text, so that a policy function gets the same again."""
    texts = [states.originals.get(key) for key in states.keys.to_pylist()] if states.originals else [None]
    return Labels({"state": texts}) if all(isinstance(text, str) for text in texts) else states


def columns_for_saved(record: LogRecord, given: Mapping[str, object]) -> ColumnNames:
    """The setting `columns` for a saved log. What was said of the log itself may be said again, and changes nothing."""
    said = plain(record.columns)
    new = {name: header for name, header in given.items() if (name, plain(header)) not in said.items()}
    return {**record.columns, **record.saved_columns, **new}
