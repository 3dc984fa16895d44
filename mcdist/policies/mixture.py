"""A policy that follows one of several others at each step, at random."""

from collections.abc import Iterator, Sequence

import numpy as np

from mcdist.core.space import Space
from mcdist.policies.base import Policy, States


class Mixture(Policy):
    def __init__(self, weighted: Sequence[tuple[float, Policy]]) -> None:
        self.weighted = weighted
        self.scale = 1 / sum(weight for weight, _ in weighted)
        self.needs_state = any(policy.needs_state for _, policy in weighted)

    def parts(self) -> Iterator[tuple[float, Policy]]:
        for weight, policy in self.weighted:
            for share, part in policy.parts():
                yield self.scale * weight * share, part

    def mixed(self, tables: Sequence[tuple[float, np.ndarray]]) -> np.ndarray:
        """The mixture of its policies' tables, each with its weight. A state that any of them lacks stays lacking."""
        mixed = self.scale * sum(weight * table for weight, table in tables)
        known = np.logical_and.reduce([table.any(axis=1) for _, table in tables])
        return np.asarray(mixed * known[:, None])

    def tabulate(self, space: Space, states: States) -> np.ndarray:
        return self.mixed([(weight, policy.table(space)[states]) for weight, policy in self.weighted])


def mix(policy: Policy, other: Policy, share: float) -> Policy:
    """(1 - share) policy + share other."""
    if share in (0, 1):
        return other if share else policy
    return Mixture([(1 - share, policy), (share, other)])
