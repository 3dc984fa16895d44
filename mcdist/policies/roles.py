"""The rules that turn the policy settings into one behavior and some targets."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from mcdist.core.labels import Labels
from mcdist.core.model import Space
from mcdist.errors import McdistError, unknown
from mcdist.policies.base import UNIFORM, Context, Policy
from mcdist.policies.function import FunctionPolicy
from mcdist.policies.kinds import recognise_policy
from mcdist.policies.mixture import Mixture, mix
from mcdist.settings.groups import PolicySettings, ProblemSettings, plain

T = TypeVar("T")


@dataclass(frozen=True)
class Policies:
    behavior: Policy
    targets: dict[str, Policy]
    compared: bool = False  # whether the targets are compared with the behavior, over the same episodes
    play_apart: bool = False  # whether each target is its own behavior instead
    reference: int | None = None  # the target that the others are compared with, if it is not the behavior

    @classmethod
    def only(cls, policy: Policy) -> "Policies":
        return cls(policy, {"": policy})

    def for_source(self, convert: Callable[[Policy], T]) -> list[T | None]:
        """The targets as a source takes them. Where they are compared, a last None stands for the behavior."""
        converted: list[T | None] = [convert(target) for target in self.targets.values()]
        return [*converted, None] if self.compared else converted

    def tables(self, space: Space) -> list[np.ndarray | None]:
        return self.for_source(lambda target: target.table(space))

    @property
    def run_user_code(self) -> bool:
        return any(part.runs_user_code for part in self.parts())

    def parts(self) -> Iterator[Policy]:
        for policy in (self.behavior, *self.targets.values()):
            for _, part in policy.parts():
                yield part


class PolicyOwner(Protocol):
    """What a problem knows of policies."""

    settings: ProblemSettings
    policy_kinds: tuple[type[Policy], ...]

    @property
    def states(self) -> Labels | None: ...

    def named_policy(self, name: str, behavior: Policy | None) -> Policy: ...

    def usual_target(self) -> tuple[str, Policy]: ...

    def fixed_behavior(self) -> Policy | None: ...


def choose_policies(problem: PolicyOwner, settings: PolicySettings) -> Policies:
    def recognise(given: Any, keywords: Mapping[str, Any], behavior: Policy | None) -> Policy:
        context = Context(problem.states, keywords, tuple(settings.features or ()), problem.settings.columns)
        policy = recognise_policy(given, context, problem.policy_kinds) or problem.named_policy(given, behavior)
        return policy.once_among(remembering) if isinstance(policy, FunctionPolicy) else policy

    remembering: list[FunctionPolicy] = []
    behavior, unmixed_behavior = problem.fixed_behavior(), None
    is_average = isinstance(settings.behavior, str) and settings.behavior == "average"
    if behavior is None and settings.behavior is not None and not is_average:
        unmixed_behavior = recognise(settings.behavior, settings.behavior_kwargs, None)
        _check_keywords("behavior_kwargs", settings.behavior_kwargs, [unmixed_behavior])
        behavior = mix(unmixed_behavior, UNIFORM, settings.behavior_epsilon)

    unmixed = {}
    for name, given in _given_targets(settings).items():
        if unmixed_behavior and _is_the_behavior(given, settings):
            unmixed[name] = unmixed_behavior
        else:
            unmixed[name] = recognise(given, settings.target_kwargs, behavior)
    unmixed = unmixed or dict([problem.usual_target()])
    _check_keywords("target_kwargs", settings.target_kwargs, list(unmixed.values()))
    targets = {name: mix(policy, UNIFORM, settings.target_epsilon) for name, policy in unmixed.items()}

    play_apart = behavior is None and settings.targets is not None and not (is_average or settings.behavior_epsilon)
    if behavior is None:  # with several targets, their average covers them all
        acting = list((unmixed if settings.behavior_epsilon else targets).values())
        average = acting[0] if len(acting) == 1 else Mixture([(1, policy) for policy in acting])
        behavior = mix(average, UNIFORM, settings.behavior_epsilon)
    if settings.blend is not None:
        ((name, target),) = targets.items()
        targets = {f"{100 * share:g}% {name}": mix(behavior, target, share) for share in settings.blend}
    reference = 0 if play_apart else None
    if settings.compare_to not in (None, "behavior") or (settings.compare_to and play_apart):
        if settings.compare_to not in targets:
            raise unknown("target to compare to", settings.compare_to, targets)
        reference = list(targets).index(str(settings.compare_to))
    return Policies(behavior, targets, settings.several and not play_apart, play_apart, reference)


def _is_the_behavior(given: Any, settings: PolicySettings) -> bool:
    """Nothing is guessed: it is the same object or the same text, and has no keywords."""
    same_text = isinstance(given, str) and isinstance(settings.behavior, str) and given == settings.behavior
    return (given is settings.behavior or same_text) and not (settings.target_kwargs or settings.behavior_kwargs)


def _check_keywords(name: str, keywords: Mapping[str, Any], policies: list[Policy]) -> None:
    if keywords and not any(policy.runs_user_code for policy in policies):
        raise McdistError(f"{name} needs a policy that is a function or a class, such as module:function.")


def _given_targets(settings: PolicySettings) -> dict[str, Any]:
    if settings.targets is None:
        return {} if settings.target is None else {_name(settings.target) or "the given table": settings.target}
    if isinstance(settings.targets, Mapping):
        return {str(plain(name)): given for name, given in settings.targets.items()}
    named: dict[str, Any] = {}
    for place, given in enumerate(settings.targets):
        name = _name(given)
        if name in named and (named[name] is given or isinstance(given, str | os.PathLike)):
            raise McdistError(f"targets lists {name} twice.")
        named[name if name and name not in named else f"target_{place}"] = given
    return named


def _name(given: Any) -> str | None:
    return str(plain(given)) if isinstance(given, str | os.PathLike) or callable(given) else None
