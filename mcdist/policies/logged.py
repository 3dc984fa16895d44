"""Any policy on the rows of a log, and the kind of policy that only a log has."""

import functools
from collections.abc import Mapping

import numpy as np

from mcdist.core.columns import Column
from mcdist.core.space import Space
from mcdist.policies.base import Policy
from mcdist.policies.mixture import Mixture
from mcdist.policies.rows import LazyTable, RowPolicy


class LogPolicy(Policy):
    """A policy that is known from a log's own rows, and not by state. A kind needs `on_rows`."""

    needs_state = False

    def log_columns(self, headers: list[str]) -> Mapping[str, Column]:
        """The further columns that `on_rows` needs of a log that has these headers."""
        return {}

    def on_rows(self, space: Space) -> RowPolicy:
        raise NotImplementedError


def columns_of(policy: Policy, headers: list[str]) -> Mapping[str, Column]:
    """The further columns that an unmixed policy needs of a log that has these headers."""
    return policy.log_columns(headers) if isinstance(policy, LogPolicy) else {}


def on_rows(policy: Policy, space: Space) -> RowPolicy:
    """The policy in the form that gives the probabilities of a log's actions."""
    if isinstance(policy, LogPolicy):
        return policy.on_rows(space)
    if isinstance(policy, Mixture):
        return _mixture_on_rows(policy, space)
    if LazyTable.is_needed(space):
        return RowPolicy(LazyTable(functools.partial(policy.tabulate, space), len(space.states)))
    return RowPolicy(policy.table(space))


def _mixture_on_rows(mixture: Mixture, space: Space) -> RowPolicy:
    mixed = RowPolicy()
    tables = []
    for weight, policy in mixture.weighted:
        part = on_rows(policy, space)
        if part.table is not None:
            tables.append((weight, part.table))
        for column, share in part.shares.items():
            mixed.shares[column] = mixed.shares.get(column, 0) + mixture.scale * weight * share
        mixed.computed += [(mixture.scale * weight * share, chances) for share, chances in part.computed]

    def rows(states: np.ndarray) -> np.ndarray:
        return mixture.mixed([(weight, table[states]) for weight, table in tables])

    if tables:
        mixed.table = LazyTable.if_large(rows, space)
    return mixed
