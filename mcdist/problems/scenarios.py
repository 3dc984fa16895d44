"""One env under several settings, in which one policy plays the same episodes."""

import re
from collections.abc import Mapping
from dataclasses import replace

from mcdist.core.labels import Labels
from mcdist.errors import McdistError, unknown
from mcdist.io.usercode import names_function
from mcdist.policies.array import KnownPolicy
from mcdist.policies.base import Policy
from mcdist.policies.roles import Policies, choose_policies
from mcdist.problems.base import Problem
from mcdist.problems.gym.problem import GymProblem, doubts_of_table
from mcdist.problems.sampling import Sampling
from mcdist.problems.source import Requirements
from mcdist.settings.checked import Settings
from mcdist.settings.groups import PolicySettings

EnvSettings = dict[str, object]  # as the command gives them


def env_settings(given: object) -> EnvSettings:
    """The settings that make an env, from a factory, a Gymnasium name, or the command's env."""
    if isinstance(given, Mapping) and isinstance(given.get("name"), str):
        return dict(given)
    if isinstance(given, str) and re.search(r"-v\d+$", given):
        return {"name": "gym", "id": given}
    if callable(given) or names_function(given):
        return {"name": "python", "factory": given}
    raise McdistError(
        "scenarios make the env once for each, so give what makes it: a function that takes their keywords and "
        f"returns the env, or a Gymnasium name. This is a {type(given).__name__}."
    )


def with_keywords(env: EnvSettings, keywords: Mapping[str, object]) -> EnvSettings:
    if env["name"] not in ("gym", "python"):
        return {**env, **keywords}
    shared = env.get("kwargs")
    return {**env, "kwargs": {**(shared if isinstance(shared, Mapping) else {}), **keywords}}


def _labels(problem: Problem) -> object:
    space = problem.space
    return space and (space.states.columns, space.actions.columns)


class Scenarios(Problem):
    """A problem for each scenario. The first says what a name means, so that `optimal` is one policy in all."""

    def __init__(self, problems: Mapping[str, Problem]) -> None:
        self.problems = problems
        self.first = next(iter(problems.values()))
        super().__init__(self.first.settings)
        for name, problem in problems.items():
            if type(problem) is not type(self.first):
                raise McdistError(
                    f"The scenario {name} makes another kind of env than the first, so none can be paired."
                )
        self.name = self.first.name
        self.own_limit = self.first.own_limit
        self.policy_kinds = self.first.policy_kinds
        self.runs_user_code = self.first.runs_user_code

    @property
    def episodes(self) -> int:
        return self.first.episodes

    @property
    def states(self) -> Labels | None:
        return self.first.states

    def usual_target(self) -> tuple[str, Policy]:
        return self.first.usual_target()

    def named_policy(self, name: str, behavior: Policy | None) -> Policy:
        return self.first.named_policy(name, behavior)

    def sampling(self, policies: Policies, needs: Requirements) -> Sampling:
        """The episodes of one scenario, which is the one that the only target is named after."""
        if needs.states or needs.by_visit:
            raise McdistError(
                "Scenarios may differ in their states, so they give start values only: "
                "no values, visits=every, or estimator that reads states."
            )
        (name,) = policies.targets
        is_firsts_table = any(isinstance(part, KnownPolicy) for part in policies.parts())
        if is_firsts_table and _labels(self.problems[name]) != _labels(self.first):
            raise McdistError(
                "It has other states or actions than the first scenario, whose table the named policy is. "
                "Give target as a function or a file."
            )
        sampling = self.problems[name].sampling(policies, needs)
        sampling.caveats += doubts_of_table(self.problems[name])
        return sampling

    def close(self) -> None:
        for problem in self.problems.values():
            problem.close()


def policies_in(problem: Problem, settings: PolicySettings) -> Policies:
    """The policies that the settings give. Under scenarios, the target stands once for each, by its name."""
    if not isinstance(problem, Scenarios):
        return choose_policies(problem, settings)
    (target,) = choose_policies(problem, replace(settings, compare_to=None)).targets.values()
    names = list(problem.problems)
    if settings.compare_to not in (None, *names):
        raise unknown("scenario to compare to", settings.compare_to, names)
    reference = names.index(settings.compare_to or names[0])
    return Policies(target, dict.fromkeys(names, target), play_apart=True, reference=reference)


def stepped_instead(problem: Problem, settings: Settings) -> Problem | None:
    """A toy-text env, or all its scenarios, through step(): for a policy that turns out to have no table."""
    if not isinstance(problem, Scenarios):
        return GymProblem.instead_of(problem, settings)
    stepped = {name: own for name, each in problem.problems.items() if (own := GymProblem.instead_of(each, settings))}
    if len(stepped) < len(problem.problems):
        return None
    scenarios = Scenarios(stepped)
    scenarios.about, scenarios.began = problem.about, problem.began
    return scenarios
