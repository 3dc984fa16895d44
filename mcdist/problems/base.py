"""What every kind of problem answers."""

import functools
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from mcdist.core.columns import Column
from mcdist.core.episodes import MAX_BLOCK_STEPS
from mcdist.core.features import Feature
from mcdist.core.labels import Labels
from mcdist.core.metrics import Metrics
from mcdist.core.model import Process, Space
from mcdist.errors import McdistError, unknown
from mcdist.estimators.rounded import LeastWeights, WeightBound
from mcdist.exact.answers import Exact, check_and_solve
from mcdist.exact.best import optimal_policy
from mcdist.io.locations import Location
from mcdist.policies.array import KnownPolicy
from mcdist.policies.base import UNIFORM, Policy, RowPolicy
from mcdist.policies.roles import Policies
from mcdist.problems.source import Needs, Source
from mcdist.settings.groups import DEFAULT_EPISODES, ProblemSettings, Settings
from mcdist.store.manifest import Origin
from mcdist.store.shards import Columns


class NeverLogged(NamedTuple):
    """Pairs that a target takes and a log lacks."""

    state: np.ndarray
    action: np.ndarray
    probability: np.ndarray  # the target's
    rows: np.ndarray  # of the log, in that state
    mass: np.ndarray  # the probability, times the state's share of the rows
    unlisted_mass: float = 0.0  # of those too many and too small to list


@dataclass(frozen=True)
class Doubts:
    """What a log leaves uncertain, as its probabilities are only claimed."""

    estimated: bool  # the behavior was fitted, as from counts
    never_logged: list[NeverLogged | None]  # by target, if it is a table
    rounding: LeastWeights | None
    modelled: bool = False  # the behavior was fitted by a model, whose error no interval allows for
    weight_bound: WeightBound | None = None
    # What the diagnostics read:
    is_taken: np.ndarray | None = None  # by action
    features: tuple[Feature, ...] = ()
    users: tuple[str, ...] = ()  # the columns that may show recurring users
    policy_columns: Mapping[str, Column] = field(default_factory=dict)  # those that targets read

    @functools.cached_property
    def unsupported(self) -> list[float | None]:
        return [pairs and float(pairs.mass.sum()) + pairs.unlisted_mass for pairs in self.never_logged]


@dataclass
class Sampling:
    """A source of episodes under some policies, and all that is known of them beforehand."""

    source: Source
    exact: dict[str, Exact]  # by target
    origin: Origin = field(default_factory=Origin)  # which saved episodes carry along
    horizon: int | None = None  # where endless episodes are cut for the discount: the steps that matter
    starts: np.ndarray | None = None  # for control: the chance of each start state, where mcdist draws them
    doubts: Doubts | None = None
    notes: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # which the verdict adds
    shared: list[tuple[Location, str]] = field(default_factory=list)  # folders that every worker must see
    usual_metrics: Metrics = field(default_factory=dict)  # those that it added to the ones asked for
    outputs: Collection[str] | None = ()  # that its steps have; None if only playing them shows that
    reset_seeds: Callable[[int, int], np.ndarray] | None = None  # of so many episodes from a first, given to reset()
    is_tabulated: bool = False  # its policies were made into tables, which the source's identity holds
    further_columns: frozenset[str] = frozenset()  # the names in its blocks' `Outcomes.columns`
    segments: Labels | None = None  # what the numbers in its blocks' `segment` stand for
    row_policies: tuple[RowPolicy, ...] = ()  # a log's targets

    def __post_init__(self) -> None:
        self.origin = replace(self.origin, for_discount=self.horizon is not None)

    def columns(self, episodes: int, run_length: int | None) -> Columns:
        """How to lay out so many episodes in all as rows."""
        source, origin = self.source, self.origin
        longest = origin.max_steps or (MAX_BLOCK_STEPS if source.recurs else len(source.space.states))
        fixed_outcomes = origin.process is not None and origin.behavior is not None
        return Columns(source.actions, episodes, longest, run_length, source.numbering.is_fixed, fixed_outcomes)

    @property
    def counted_steps(self) -> int | None:
        """Under a cut for the discount, a visit counts only if a whole horizon follows it."""
        return None if self.horizon is None else (self.origin.max_steps or 0) - self.horizon


class Problem:
    """A new kind needs `recognise` and `sampling`, and a line in `kinds.py`."""

    name: str
    about: dict[str, Any]  # the env or the data, as the record of a run shows it
    began: float  # when reading it began
    own_limit: int | None = None
    runs_user_code = False  # while it samples
    stored = False  # its episodes are already made
    saved_with: Mapping[str, Any] = {}  # the discount and sign that those bring along, where they are not the usual
    policy_kinds: tuple[type[Policy], ...] = ()  # that only this kind of problem has

    def __init__(self, settings: ProblemSettings) -> None:
        self.settings, self.began = settings, time.perf_counter()

    @classmethod
    def recognise(cls, given: Any, settings: Settings) -> "Problem | None":
        """The problem, if what the user gave is of this kind."""
        raise NotImplementedError

    def sampling(self, policies: Policies, needs: Needs) -> Sampling:
        raise NotImplementedError

    def learning(self, off_policy: bool) -> Sampling:
        """For control: a source under the uniform policy, which `follow` then changes."""
        raise NotImplementedError

    @property
    def space(self) -> Space | None:
        """None if the states are not known before the episodes are."""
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
        return None

    def usual_target(self) -> tuple[str, Policy]:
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
        """Above 0 for the actions that the behavior takes, which `optimal` prefers among ties."""
        return behavior.table(self.space) if behavior and self.space else None

    def solved(self, process: Process, target: np.ndarray, behavior: np.ndarray | None, needs: Needs) -> Exact:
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
