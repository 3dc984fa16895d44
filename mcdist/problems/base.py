"""What every kind of problem answers."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from mcdist.core.labels import Labels
from mcdist.core.model import Process
from mcdist.core.space import Space
from mcdist.errors import McdistError, unknown
from mcdist.exact.answers import Exact, check_and_solve
from mcdist.exact.best import optimal_policy
from mcdist.policies.array import KnownPolicy
from mcdist.policies.base import UNIFORM, Policy
from mcdist.policies.roles import Policies
from mcdist.problems.sampling import Sampling
from mcdist.problems.source import Requirements
from mcdist.settings.checked import Settings
from mcdist.settings.groups import DEFAULT_EPISODES, ProblemSettings


class Problem:
    """An env or stored episodes, under a run's settings.

    A new kind needs `recognise` and `sampling`, and a line in `kinds.py`.
    """

    name: str
    about: dict[str, Any]  # the env or the data, as the record of a run shows it
    began: float  # when reading it began
    own_limit: int | None = None
    runs_user_code = False  # while it samples
    stored = False  # its episodes are already made
    saved_with: Mapping[str, Any] = {}  # the discount and sign that those bring along, where they are not the usual
    policy_kinds: tuple[type[Policy], ...] = ()  # that only this kind of problem has

    def __init__(self, settings: ProblemSettings) -> None:
        self.settings = settings
        self.began = time.perf_counter()

    @classmethod
    def recognise(cls, given: object, settings: Settings) -> "Problem | None":
        """The problem, if what the user gave is of this kind."""
        raise NotImplementedError

    def sampling(self, policies: Policies, needs: Requirements) -> Sampling:
        """A source of episodes under these policies."""
        raise NotImplementedError

    def learning(self, off_policy: bool) -> Sampling:
        """For control: a source under the uniform policy, which `follow` then changes."""
        raise NotImplementedError

    @property
    def space(self) -> Space | None:
        """The states and actions, or None if the states are not known before the episodes are."""
        return None

    @property
    def process(self) -> Process | None:
        """The exact model, if there is one."""
        return None

    def yardstick(self) -> tuple[Process, list[str] | None] | None:
        """A table to score learned policies on, with the source's label for each state where the two differ."""
        return (self.process, None) if self.process else None

    @property
    def max_steps(self) -> int | None:
        return self.settings.step_limit(self.own_limit)

    @property
    def episodes(self) -> int:
        return self.settings.episodes or DEFAULT_EPISODES

    @property
    def states(self) -> Labels | None:
        return self.space.states if self.space else None

    def close(self) -> None:
        """Give back whatever sampling opened."""

    def fixed_behavior(self) -> Policy | None:
        """The policy that played the episodes, if they are already made."""
        return None

    def usual_target(self) -> tuple[str, Policy]:
        """The target for a run that gives none, and its name."""
        name = next(iter(self.space.policies if self.space else ()), "uniform")
        return name, self.named_policy(name, None)

    def named_policy(self, name: str, behavior: Policy | None) -> Policy:
        own = self.space.policies if self.space else {}
        if name == "uniform":
            return UNIFORM
        if name == "optimal" and self.process:
            gains = self.process.signed(self.settings.sign)
            return KnownPolicy(optimal_policy(gains, self.settings.gamma, self.taken(behavior)))
        if name in own:
            return KnownPolicy(own[name])
        if name == "optimal":
            raise McdistError("The optimal policy needs a table of the problem. Learn one with task=control.")
        if name == "estimate":
            raise McdistError("behavior=estimate fits the behavior of a log, so it needs data=...")
        built_in = ["uniform", "optimal"] if self.process else ["uniform"]
        raise unknown("policy", name, [*built_in, *own, "a file", "module:function"])

    def taken(self, behavior: Policy | None) -> np.ndarray | None:
        """A table that is above 0 for the actions that the behavior takes, which `optimal` prefers among ties."""
        return behavior.table(self.space) if behavior and self.space else None

    def solved(self, process: Process, target: np.ndarray, behavior: np.ndarray | None, needs: Requirements) -> Exact:
        """What a table says of a target. It refuses one that cannot be estimated."""
        has_unchosen_limit = self.settings.max_steps == "auto" and self.own_limit is not None
        return check_and_solve(
            process,
            target,
            behavior,
            self.settings.gamma,
            values=needs.values,
            use_model=needs.use_model,
            refuse_cuts=needs.by_visit and has_unchosen_limit,
            return_range=needs.return_range,
        )
