"""The rules that turn the policy settings into one behavior and some targets."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from mcdist.core.labels import Labels
from mcdist.core.space import Space
from mcdist.errors import McdistError, unknown
from mcdist.policies.agents import Agent, is_agent
from mcdist.policies.base import UNIFORM, Context, Policy
from mcdist.policies.function import FunctionPolicy
from mcdist.policies.group import PolicyGroup
from mcdist.policies.kinds import recognise_policy
from mcdist.policies.mixture import Mixture, mix
from mcdist.policies.models import Greedy
from mcdist.settings.groups import PolicySettings, ProblemSettings, plain

T = TypeVar("T")


@dataclass(frozen=True)
class Policies:
    """The behavior and the targets of a run, and how they are compared."""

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

    @property
    def have_chances(self) -> bool:
        """Whether all of them give probabilities, and none draws its own actions."""
        return not PolicyGroup([self.behavior, *self.targets.values()]).draws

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


class _Recogniser:
    """Turns what the user gave into policies. An object has one memory, so in several roles it becomes one policy."""

    def __init__(self, problem: PolicyOwner, settings: PolicySettings) -> None:
        self.problem, self.settings = problem, settings
        self._remembering: dict[int, FunctionPolicy] = {}  # by the id of the user's object

    def policy(self, given: object, keywords: Mapping[str, object], behavior: Policy | None) -> Policy:
        problem = self.problem
        context = Context(problem.states, keywords, tuple(self.settings.features or ()), problem.settings.columns)
        policy = recognise_policy(given, context, problem.policy_kinds) or problem.named_policy(str(given), behavior)
        if not (isinstance(policy, FunctionPolicy) and policy.remembers):
            return policy
        first = self._remembering.setdefault(id(policy.model), policy)
        if first is not policy and first.keywords != policy.keywords:
            raise McdistError("One object with reset() is given with two sets of keywords. Give its class.")
        return first

    def given_behavior(self) -> Policy | None:
        """The behavior that the settings name, before any exploration is mixed in."""
        settings = self.settings
        if settings.behavior is None or _is_average(settings):
            return None
        behavior = self.policy(settings.behavior, settings.behavior_kwargs, None)
        _check_keywords("behavior_kwargs", settings.behavior_kwargs, [behavior])
        return behavior

    def targets(self, given_behavior: Policy | None, behavior: Policy | None) -> dict[str, Policy]:
        """The targets by name, before any exploration is mixed in."""
        settings = self.settings
        targets = {}
        for name, given in _given_targets(settings).items():
            if given_behavior and _is_the_behavior(given, settings):
                targets[name] = given_behavior
            else:
                targets[name] = self.policy(given, settings.target_kwargs, behavior)
        targets = targets or dict([self.problem.usual_target()])
        _check_keywords("target_kwargs", settings.target_kwargs, list(targets.values()))
        return targets


def choose_policies(problem: PolicyOwner, settings: PolicySettings) -> Policies:
    recogniser = _Recogniser(problem, settings)
    behavior = problem.fixed_behavior()
    given_behavior = None if behavior else recogniser.given_behavior()
    if given_behavior:
        behavior = mix(given_behavior, UNIFORM, settings.behavior_epsilon)

    unmixed = recogniser.targets(given_behavior, behavior)
    targets = {name: mix(policy, UNIFORM, settings.target_epsilon) for name, policy in unmixed.items()}

    play_apart = behavior is None and _leaves_targets_to_play(settings)
    if behavior is None:
        acting = unmixed if settings.behavior_epsilon else targets
        behavior = mix(_average(list(acting.values())), UNIFORM, settings.behavior_epsilon)
    if settings.blend is not None:
        ((name, target),) = targets.items()
        targets = {f"{100 * share:g}% {name}": mix(behavior, target, share) for share in settings.blend}
    compared = settings.several and not play_apart
    return Policies(behavior, targets, compared, play_apart, _reference(settings.compare_to, targets, play_apart))


def _is_average(settings: PolicySettings) -> bool:
    return isinstance(settings.behavior, str) and settings.behavior == "average"


def _leaves_targets_to_play(settings: PolicySettings) -> bool:
    """Whether there is a list of targets, and no setting makes one behavior of them."""
    return settings.targets is not None and not _is_average(settings) and not settings.behavior_epsilon


def _average(policies: list[Policy]) -> Policy:
    """The average of some policies, which covers them all."""
    return policies[0] if len(policies) == 1 else Mixture([(1, policy) for policy in policies])


def _reference(compare_to: str | None, targets: Mapping[str, Policy], play_apart: bool) -> int | None:
    """The place of the target that the others are compared with, or None for the behavior."""
    if compare_to is None:
        return 0 if play_apart else None
    if compare_to == "behavior" and not play_apart:
        return None
    if compare_to not in targets:
        raise unknown("target to compare to", compare_to, targets)
    return list(targets).index(compare_to)


def _is_the_behavior(given: object, settings: PolicySettings) -> bool:
    """Whether a target is given as the same object or text as the behavior, with no keywords. Nothing is guessed."""
    same_text = isinstance(given, str) and isinstance(settings.behavior, str) and given == settings.behavior
    return (given is settings.behavior or same_text) and not (settings.target_kwargs or settings.behavior_kwargs)


def _check_keywords(name: str, keywords: Mapping[str, object], policies: list[Policy]) -> None:
    if keywords and not any(policy.runs_user_code for policy in policies):
        raise McdistError(f"{name} needs a policy that is a function or a class, such as module:function.")


def _given_targets(settings: PolicySettings) -> dict[str, object]:
    """What the user gave for each target, by its name."""
    target, targets = settings.target, settings.targets
    if isinstance(target, Greedy) or hasattr(target, "predict_proba"):
        return {_name(target) or "the model": target}
    if targets is None:
        return {} if target is None else {_name(target) or "the given table": target}
    if isinstance(targets, Mapping):
        return {str(plain(name)): given for name, given in targets.items()}
    return _by_name(targets)


def _by_name(targets: Iterable[object]) -> dict[str, object]:
    """A list of targets by their own names. One that has none, or has an earlier one's, is named by its place."""
    named: dict[str, object] = {}
    for place, given in enumerate(targets):
        name = _name(given)
        if name in named and (named[name] is given or isinstance(given, str | os.PathLike)):
            raise McdistError(f"targets lists {name} twice.")
        named[name if name and name not in named else f"target_{place}"] = given
    return named


def _name(given: object) -> str | None:
    if isinstance(given, str | os.PathLike):
        return str(plain(given))
    if is_agent(given):
        return given.name if isinstance(given, Agent) else type(given).__name__
    return str(plain(given)) if callable(given) else None
