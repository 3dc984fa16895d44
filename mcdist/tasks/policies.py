"""The rules that turn the policy settings into one behavior and some targets, whatever their form."""

import functools
import operator
import os
from collections.abc import Callable, Mapping
from typing import Any

from mcdist.core.policy import mix
from mcdist.errors import McdistError
from mcdist.settings import Settings, plain

Lookup = Callable[[Any, Any], Any]  # (spec, the behavior if known) -> policy


def target_specs(settings: Settings, usual: Any) -> dict[str, Any]:
    given = settings.targets
    if given is None:
        given = [usual if settings.target is None else settings.target]
    if isinstance(given, Mapping):
        specs = {str(name): spec for name, spec in given.items()}
    else:
        named = [isinstance(spec, str | os.PathLike) or callable(spec) or len(given) == 1 for spec in given]
        specs = {_name(spec) if named[i] else f"target_{i}": spec for i, spec in enumerate(given)}
    if not specs or len(specs) < len(given):
        raise McdistError("targets must list at least one policy, and none twice.")
    return specs


def _name(spec: Any) -> str:
    return "the given table" if isinstance(spec, Mapping | list) else str(plain(spec))


def resolve(settings: Settings, lookup: Lookup, usual: Any, behavior: Any = None) -> tuple[Any, dict[str, Any]]:
    """`behavior` is given where it is already settled, as for data."""

    def soften(policy: Any, epsilon: float) -> Any:
        return mix(policy, lookup("uniform", None), epsilon) if epsilon else policy

    if behavior is None and settings.behavior is not None:
        behavior = soften(lookup(settings.behavior, None), settings.behavior_epsilon)
    unmixed = {name: lookup(spec, behavior) for name, spec in target_specs(settings, usual).items()}
    targets = {name: soften(policy, settings.target_epsilon) for name, policy in unmixed.items()}
    if behavior is None:  # with several targets, their average covers them all
        base = list((unmixed if settings.behavior_epsilon else targets).values())
        average = base[0] if len(base) == 1 else 1 / len(base) * functools.reduce(operator.add, base)
        behavior = soften(average, settings.behavior_epsilon)
    if settings.blend is not None:
        ((name, target),) = targets.items()
        targets = {f"{100 * share:g}% {name}": mix(behavior, target, share) for share in settings.blend}
    return behavior, targets
