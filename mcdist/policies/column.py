"""Policies that a log's own columns give, row by row."""

from collections.abc import Mapping

import numpy as np

from mcdist.core.columns import Column, LogRows
from mcdist.core.labels import label_text
from mcdist.core.space import Space
from mcdist.errors import McdistError, listing
from mcdist.policies.base import Context, Policy, States, action_numbers
from mcdist.policies.logged import LogPolicy
from mcdist.policies.rows import ONE_PROBABILITY, RowPolicy

ROUNDED_SUM = 0.02  # how far from 1 a row of written probabilities may sum


class ColumnPolicy(LogPolicy):
    """The log's `behavior_prob` or `target_prob`."""

    def __init__(self, column: str) -> None:
        self.column = column

    def tabulate(self, space: Space, states: States) -> np.ndarray:
        raise McdistError(ONE_PROBABILITY)

    def on_rows(self, space: Space) -> RowPolicy:
        return RowPolicy(shares={self.column: 1.0})


class ComputedPolicy(LogPolicy):
    """A policy that is worked out from each row, on the workers. A kind needs `distribution`."""

    written: str | None = None

    def tabulate(self, space: Space, states: States) -> np.ndarray:
        raise McdistError("This needs a policy by state, not one by a log's features or columns. Give target=FILE.")

    def on_rows(self, space: Space) -> RowPolicy:
        self.actions = space.actions
        self.by_index = space.closed or space.actions.keys.to_pylist() == ["false", "true"]
        return RowPolicy(computed=[(1.0, self)])

    def distribution(self, rows: LogRows) -> np.ndarray:
        raise McdistError(ONE_PROBABILITY)

    def __call__(self, rows: LogRows) -> np.ndarray:
        return self.distribution(rows)[np.arange(len(rows.action)), rows.action]

    def may_leave(self, is_taken: np.ndarray) -> bool:
        return not (self.written or is_taken.all())

    def identity(self) -> object:
        return type(self).__name__


class ColumnTarget(ComputedPolicy):
    """A target that is given as WORD:COLUMN."""

    word: str

    def __init__(self, text: str) -> None:
        self.text = text
        self.header = text.removeprefix(self.word)

    @classmethod
    def recognise(cls, given: object, context: Context) -> Policy | None:
        return cls(given) if isinstance(given, str) and given.startswith(cls.word) else None


class ChanceColumn(ColumnTarget):
    """A target whose column has its probability of the logged action."""

    word = "prob:"

    def log_columns(self, headers: list[str]) -> Mapping[str, Column]:
        self.written = self.text
        return {self.text: Column((self.header,), "probabilities")}

    def __call__(self, rows: LogRows) -> np.ndarray:
        return rows.columns[self.text][:, 0]


class ActionColumn(ColumnTarget):
    """A target whose column has the action that it takes."""

    word = "action:"

    def log_columns(self, headers: list[str]) -> Mapping[str, Column]:
        return {self.text: Column((self.header,), "action")}

    def distribution(self, rows: LogRows) -> np.ndarray:
        return (rows.columns[self.text][:, None] == np.arange(len(self.actions))).astype(float)

    def __call__(self, rows: LogRows) -> np.ndarray:
        return (rows.columns[self.text] == rows.action).astype(float)


class ChanceColumns(ColumnTarget):
    """A target with a column of probabilities for each action, named by a prefix and the action."""

    word = "probs:"

    def log_columns(self, headers: list[str]) -> Mapping[str, Column]:
        self.headers = [header for header in headers if header.startswith(self.header)]
        if not self.headers:
            raise McdistError(f"No column's name starts with {self.header}. The log has {listing(headers)}.")
        return {self.text: Column(tuple(self.headers), "probabilities")}

    def listed(self, column: str) -> list[str]:
        return [label_text(name.removeprefix(self.header)) for name in self.headers] if column == "action" else []

    def on_rows(self, space: Space) -> RowPolicy:
        numbers = action_numbers(space.actions, by_index=False)
        self.places = [
            numbers[label] if label in numbers else space.actions.find(label, "action")
            for label in self.listed("action")
        ]
        lacking = np.setdiff1d(np.flatnonzero(space.available.any(axis=0)), self.places)
        if len(lacking):
            name = space.actions.name(lacking[0])
            raise McdistError(f"{self.text} needs a column {self.header}{name}, for that action.")
        return super().on_rows(space)

    def distribution(self, rows: LogRows) -> np.ndarray:
        chances = np.zeros((len(rows.action), len(self.actions)))
        chances[:, self.places] = rows.columns[self.text]
        total = chances.sum(axis=1)
        wrong = total[np.abs(total - 1) > ROUNDED_SUM]
        if len(wrong):
            raise McdistError(f"The columns {listing(self.headers)} sum to {wrong[0]:g} in a row. They must sum to 1.")
        return chances / total[:, None]
