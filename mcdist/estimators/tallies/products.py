"""Sums of products of a few numbers by episode, for a regression."""

from collections.abc import Callable

import numpy as np

from mcdist.estimators.tallies.base import PlainSums
from mcdist.estimators.terms.batch import Batch


class Products(PlainSums):
    """A record for each parity of the episodes: a matrix, row after row. `variables` gives [variable, episode]."""

    def __init__(self, variables: Callable[[Batch], np.ndarray], width: int) -> None:
        self.variables = variables
        self.records = np.zeros((2, width * width))

    def add(self, batch: Batch) -> None:
        variables, count = self.variables(batch), batch.block.count
        counted = variables if count is None else count * variables
        parities = batch.parities()
        for parity in (0, 1):
            own = parities == parity
            self.records[parity] += (counted[:, None, own] * variables[:, own]).sum(axis=2).ravel()
