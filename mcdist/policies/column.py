"""A policy that is known only by the probability that a log gives each row's action."""

import numpy as np

from mcdist.core.model import Space
from mcdist.errors import McdistError
from mcdist.policies.base import Policy, RowPolicy, Sees


class ColumnPolicy(Policy):
    sees = Sees.NOTHING

    def __init__(self, column: str) -> None:
        self.column = column

    def make_table(self, space: Space) -> np.ndarray:
        raise McdistError("This needs the whole policy, not one probability a row. Give target=FILE.")

    def on_rows(self, space: Space) -> RowPolicy:
        return RowPolicy(shares={self.column: 1.0})
