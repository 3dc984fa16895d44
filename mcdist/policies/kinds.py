"""Recognises what a user gives as a policy."""

from collections.abc import Sequence

from mcdist.errors import McdistError
from mcdist.policies.array import ArrayPolicy
from mcdist.policies.base import Context, Policy
from mcdist.policies.batched import BatchedPolicy
from mcdist.policies.frames import FramePolicy
from mcdist.policies.function import FunctionPolicy
from mcdist.policies.listed import ListedPolicy
from mcdist.policies.models import ModelPolicy
from mcdist.policies.predicting import PredictingPolicy
from mcdist.policies.torch_modules import ModulePolicy

KINDS: list[type[Policy]] = [
    ArrayPolicy,
    PredictingPolicy,
    ModulePolicy,
    FramePolicy,
    ModelPolicy,
    BatchedPolicy,
    FunctionPolicy,
    ListedPolicy,
]


def recognise_policy(given: object, context: Context, own: Sequence[type[Policy]] = ()) -> Policy | None:
    """The policy, or None for a name, which only the problem knows. The problem's `own` kinds come first."""
    for kind in (*own, *KINDS):
        if policy := kind.recognise(given, context):
            return policy
    if not isinstance(given, str):
        raise McdistError(
            f"A policy is a name, a file, a function, a table, a dict or an array, not {type(given).__name__}."
        )
    return None
