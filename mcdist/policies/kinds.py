"""Recognises what a user gives as a policy."""

from collections.abc import Sequence

from mcdist.errors import McdistError
from mcdist.policies.agents import AgentPolicy
from mcdist.policies.array import ArrayPolicy
from mcdist.policies.base import Context, Policy
from mcdist.policies.batched import BatchedPolicy
from mcdist.policies.frames import OnStateColumns
from mcdist.policies.function import FunctionPolicy
from mcdist.policies.listed import ListedPolicy

KINDS: list[type[Policy]] = [ArrayPolicy, AgentPolicy, OnStateColumns, BatchedPolicy, FunctionPolicy, ListedPolicy]


def recognise_policy(given: object, context: Context, own: Sequence[type[Policy]] = ()) -> Policy | None:
    """None for a name, which only the problem knows. The problem's `own` kinds come first."""
    for kind in (*own, *KINDS):
        if policy := kind.recognise(given, context):
            return policy
    if not isinstance(given, str):
        raise McdistError(
            f"A policy is a name, a file, a function, a table, a dict or an array, not {type(given).__name__}."
        )
    return None
