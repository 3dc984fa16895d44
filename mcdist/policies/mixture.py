"""A policy that follows one of several others at each step, at random."""

from collections.abc import Iterator, Sequence

import numpy as np

from mcdist.core.model import Space
from mcdist.policies.base import Policy, RowPolicy, Sliced


class Mixture(Policy):
    def __init__(self, weighted: Sequence[tuple[float, Policy]]) -> None:
        self.weighted, self.scale = weighted, 1 / sum(weight for weight, _ in weighted)
        self.sees = max(policy.sees for _, policy in weighted)
        self.remembers = any(policy.remembers for _, policy in weighted)
        self.is_batched = any(policy.is_batched for _, policy in weighted)

    @property
    def draws(self) -> bool:  # type: ignore[override]
        return any(policy.draws for _, policy in self.weighted)

    def parts(self) -> Iterator[tuple[float, Policy]]:
        for weight, policy in self.weighted:
            for share, part in policy.parts():
                yield self.scale * weight * share, part

    def _mixed(self, tables: Sequence[tuple[float, np.ndarray]]) -> np.ndarray:
        """A state that any part lacks stays lacking."""
        mixed = self.scale * sum(weight * table for weight, table in tables)
        known = np.logical_and.reduce([table.any(axis=1) for _, table in tables])
        return np.asarray(mixed * known[:, None])

    def make_table(self, space: Space) -> np.ndarray:
        return self._mixed([(weight, policy.table(space)) for weight, policy in self.weighted])

    def on_rows(self, space: Space) -> RowPolicy:
        tables, shares, computed = [], dict[str, float](), []
        for weight, policy in self.weighted:
            part = policy.on_rows(space)
            if part.table is not None:
                tables.append((weight, part.table))
            for column, share in part.shares.items():
                shares[column] = shares.get(column, 0) + self.scale * weight * share
            computed += [(self.scale * weight * share, chances) for share, chances in part.computed]

        def rows(states: np.ndarray) -> np.ndarray:
            return self._mixed([(weight, table[states]) for weight, table in tables])

        return RowPolicy(Sliced.if_large(rows, space) if tables else None, shares, computed)


def mix(policy: Policy, other: Policy, share: float) -> Policy:
    """(1 - share) policy + share other."""
    if share in (0, 1):
        return other if share else policy
    return Mixture([(1 - share, policy), (share, other)])
