"""A source of episodes, with all that is known of them beforehand."""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mcdist.core.columns import Column
from mcdist.core.episodes import MAX_BLOCK_STEPS
from mcdist.core.features import Feature
from mcdist.core.labels import Labels
from mcdist.core.metrics import Metrics
from mcdist.estimators.rounded import LeastWeights, WeightBound
from mcdist.exact.answers import Exact
from mcdist.io.locations import Location
from mcdist.policies.rows import RowPolicy
from mcdist.problems.source import Source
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
class LogUncertainty:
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
    uncertainty: LogUncertainty | None = None
    notes: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # which the verdict adds
    shared: list[tuple[Location, str]] = field(default_factory=list)  # folders that every worker must see
    usual_metrics: Metrics = field(default_factory=dict)  # those that it added to the ones asked for
    outputs: Collection[str] | None = ()  # that its steps have; None if only playing them shows that
    reset_seeds: Callable[[int, int], np.ndarray] | None = None  # of so many episodes from a first, given to reset()
    episode_ids: Callable[[], pa.Array] | None = None  # of a log that has them, by position
    users_checksum: str = ""  # of a log's users, which decide no value, but whether its intervals hold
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
        """Under a cut for the discount, the steps whose visits count, as a whole horizon follows them."""
        return None if self.horizon is None else (self.origin.max_steps or 0) - self.horizon
