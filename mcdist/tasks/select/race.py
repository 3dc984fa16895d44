"""Who plays in each round of a race, and who has won.

Each rival is compared with one leader, on the episodes that both have played. It rests while its bound shows that it
is not better by more than the tolerance, and plays on whenever that stops being so: under a new leader, or once some
candidate has met an outcome that the bounds had not allowed for. The race is won when all rivals rest.

A winner that is worse than the best by more than the tolerance needs a wrong bound between those two. So the chance of
an error is shared among the best one's rivals, and not among all pairs.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mcdist.estimators.intervals.figures import ALIKE
from mcdist.estimators.tallies.stretches import HIGHEST, LOWEST, SUM
from mcdist.results.tasks import Status
from mcdist.store.packing import Document
from mcdist.tasks.select.stages import Means, Stages

GAIN = 0  # the first figure of an episode. The others are its surpluses over the constraints
USUAL_TOLERANCE = 0.01  # of the spread of the first estimates
NEAR_SHARE, FAR = 0.25, 10  # that spread counts up to 10 times the distance within which a quarter of the rivals lie
THOROUGH = 16  # times the first stage's episodes: the least for the winner, and for differences that never vary
EARLY = 512  # after n episodes, an outcome may lie beyond all that were seen by EARLY / n times their range
ROUNDING = 1e-11  # differences that vary by less than this share of the returns have not varied
LONGEST_SEARCH = 1 << 16  # episodes, for an outcome that a candidate has not had


@dataclass(frozen=True)
class Rules:
    stages: Stages
    confidence: float
    tolerance: float | None
    ranges: np.ndarray  # by candidate: the lowest and highest possible gain, or NaN
    constraints: int = 0

    @property
    def knows_ranges(self) -> bool:
        return not np.isnan(self.ranges).any()


class Feasibility(NamedTuple):
    """By candidate: whether it meets all the constraints."""

    seems_to: np.ndarray
    shown_to: np.ndarray
    shown_not_to: np.ndarray


class Leads(NamedTuple):
    """By candidate: how far the leader is ahead of it."""

    value: np.ndarray
    reach: np.ndarray
    is_untried: np.ndarray  # the difference has been the same in every episode, and those are still few

    @property
    def least(self) -> np.ndarray:
        return np.asarray(self.value - self.reach)

    @property
    def is_overtaken(self) -> np.ndarray:
        return np.asarray(self.value + self.reach < 0)


class Standing(NamedTuple):
    best: int | None
    decided: bool
    statuses: list[Status]


class Race:
    """All candidates play the first stage. After each round, `next_stages` says who plays one more."""

    def __init__(self, rules: Rules) -> None:
        self.rules, self.stages = rules, rules.stages
        self.tolerance = rules.tolerance
        self.size = len(rules.ranges)
        figures = 1 + rules.constraints
        self.sums = [np.zeros((figures, 0))] * self.size  # by candidate: [figure, stretch]
        self.lowest = np.full((self.size, figures), np.inf)
        self.highest = np.full((self.size, figures), -np.inf)
        self.leader: int | None = None
        self.thorough = int(min(THOROUGH * self.stages.episodes[0], self.stages.episodes[-1]))
        # Under constraints, any candidate may wrongly seem to meet them, and the best may seem to break any one.
        bounds = self.size - 1 + (self.size + rules.constraints if rules.constraints else 0)
        self.miss = (1 - rules.confidence) / bounds

    def add(self, candidate: int, records: np.ndarray) -> None:
        """A candidate's next stretches, as `StretchSums` has them for each figure."""
        self.sums[candidate] = np.concatenate([self.sums[candidate], records[:, :, SUM]], axis=1)
        self.lowest[candidate] = np.minimum(self.lowest[candidate], records[:, :, LOWEST].min(axis=1))
        self.highest[candidate] = np.maximum(self.highest[candidate], records[:, :, HIGHEST].max(axis=1))

    def _stretches(self) -> np.ndarray:
        return np.array([sums.shape[1] for sums in self.sums])

    def _take_stock(self) -> None:
        """Work out what does not depend on the leader. It is for the end of a round."""
        self.stage = np.searchsorted(self.stages.stretches, self._stretches())  # the last that each has played
        self.episodes = self.stages.episodes[self.stage]
        self.gains = self._own_means(GAIN).value
        self.feasibility = self._feasibility()

    def _means(self, stage: np.ndarray, sums_of: Callable[[np.ndarray, int], np.ndarray]) -> Means:
        """Each candidate's mean up to its `stage`. `sums_of` gives the first so many stretches of some candidates."""
        columns = np.empty((len(Means._fields), self.size))
        for one in np.unique(stage).tolist():
            members = np.flatnonzero(stage == one)
            columns[:, members] = self.stages.means(sums_of(members, self.stages.stretches[one]), one, self.miss)
        return Means(*columns)

    def _stacked(self, members: np.ndarray, figure: int, stretches: int) -> np.ndarray:
        return np.array([self.sums[member][figure, :stretches] for member in members.tolist()])

    def _own_means(self, figure: int) -> Means:
        return self._means(self.stage, lambda members, stretches: self._stacked(members, figure, stretches))

    def _feasibility(self) -> Feasibility:
        seems = np.ones(self.size, bool)
        shown = np.ones(self.size, bool)
        shown_not = np.zeros(self.size, bool)
        for figure in range(1, 1 + self.rules.constraints):
            surplus = self._own_means(figure)
            lowest, highest = self.lowest[:, figure].min(), self.highest[:, figure].max()
            if lowest == highest:  # a metric that has never varied is taken to count events that have not yet come
                lowest, highest = lowest - 1, highest + 1
            seems &= surplus.value >= 0
            shown &= surplus.value >= surplus.reach(surplus.value - lowest)
            shown_not |= surplus.value < -surplus.reach(highest - surplus.value)
        return Feasibility(seems, shown, shown_not)

    def _leads(self, leader: int) -> Leads:
        own = self.sums[leader][GAIN]
        shared = np.minimum(self.stage, self.stage[leader])
        leads = self._means(shared, lambda members, count: own[:count] - self._stacked(members, GAIN, count))
        episodes = self.stages.episodes[shared]
        is_steady = leads.sampling_reach <= ROUNDING * (abs(self.gains[leader]) + np.abs(self.gains))
        is_untried = is_steady & (episodes < self.thorough) & (not self.rules.knows_ranges)
        return Leads(leads.value, leads.reach(self._worst_loss(leader, episodes)), is_untried)

    def _worst_loss(self, leader: int, episodes: np.ndarray) -> np.ndarray:
        """By candidate: how much one episode might cost the leader against it, after so many together.

        Where no ranges are known, a rival may gain as much as any candidate has, and the leader as little as it has
        itself. Few episodes show little of a long tail, so early on either may go well beyond that.
        """
        if self.rules.knows_ranges:
            floors, ceilings = self.rules.ranges.T
            return np.asarray(np.maximum(ceilings - self.gains, self.gains[leader] - floors[leader]))
        lowest, highest = self.lowest[:, GAIN], self.highest[:, GAIN]
        seen = np.maximum(highest.max() - self.gains, self.gains[leader] - lowest[leader])
        spreads = highest - lowest
        return np.asarray(seen + np.maximum(spreads, spreads[leader]) * EARLY / episodes)

    def _may_lead(self) -> np.ndarray:
        """The candidates that seem feasible. One that has no episodes left to show it gives way to any that has."""
        feasibility = self.feasibility
        if not feasibility.shown_to.any():
            return feasibility.seems_to
        return np.asarray(feasibility.shown_to | (feasibility.seems_to & (self.stage < self.stages.last)))

    def _choose_leader(self) -> int | None:
        """The leader gives way to one that is ahead after as many episodes, or that is shown to be better."""
        may_lead = self._may_lead()
        leader = self.leader
        if not may_lead.any():
            return None
        if leader is None or not may_lead[leader]:
            furthest = may_lead & (self.stage == self.stage[may_lead].max())
            leader = int(np.where(furthest, self.gains, -np.inf).argmax())
        remaining = may_lead.copy()
        while True:
            remaining[leader] = False
            leads = self._leads(leader)
            is_ahead = (self.stage >= self.stage[leader]) & (leads.value < 0)
            challengers = remaining & (is_ahead | leads.is_overtaken)
            if not challengers.any():
                return leader
            leader = int(np.where(challengers, leads.value, np.inf).argmin())

    @property
    def is_blind(self) -> bool:
        """Whether no episode has yet given a scale to judge the differences by."""
        never_varied = self.lowest[:, GAIN].min() == self.highest[:, GAIN].max()
        return self.tolerance is None or bool(never_varied and not self.rules.knows_ranges)

    def _rivals(self, leader: int, leads: Leads) -> np.ndarray:
        """The candidates that may be feasible, and better than the leader by more than the tolerance."""
        rivals = ~self.feasibility.shown_not_to
        if not self.is_blind:
            rivals &= leads.is_untried | (leads.least < -(self.tolerance or 0.0))
        rivals[leader] = False
        return rivals

    def _needed_to_win(self, leader: int, leads: Leads) -> float:
        """The episodes in which the leader would show any loss that could undo its lead, of a size that has been seen.

        Only the leader has to play them, so one wild candidate does not hold up all the others.
        """
        if self.rules.knows_ranges:  # its bounds already allow for the worst
            return 0
        others = ~self.feasibility.shown_not_to
        others[leader] = False
        margin = (self.tolerance or 0.0) + max(leads.value[others].min(initial=np.inf), 0)
        loss = self.gains[leader] - self.lowest[:, GAIN].min()
        searching = -math.log(self.miss) * loss / margin if margin else np.inf
        return float(max(self.thorough, min(searching, LONGEST_SEARCH)))

    def _usual_tolerance(self, leader: int) -> float | None:
        """A share of the spread of the estimates, or None while they are all alike.

        An absurd candidate would make it so large that any good one could win, so the spread is capped by the leader's
        distance from its nearer rivals. Those may be close by luck, so the cap is at least the standard deviation of
        the leader's returns, which keeps the race short.
        """
        spread = float(np.ptp(self.gains))
        if spread <= ALIKE * np.abs(self.gains).max():
            return None
        distances = np.abs(np.delete(self.gains, leader) - self.gains[leader])
        rounding = ALIKE / 2 * abs(self.gains[leader])
        deviation = self._own_means(GAIN).stderr[leader] * math.sqrt(self.episodes[leader])
        if deviation <= rounding:  # the cap must then come from the rivals that differ
            distances = distances[distances > rounding]
        near = np.quantile(distances, NEAR_SHARE, method="lower")
        return USUAL_TOLERANCE * min(spread, float(max(FAR * near, deviation)))

    def next_stages(self) -> dict[int, int]:
        """The candidates of the next round, and the stage that each plays. With none, the race is over."""
        self._take_stock()
        leader = self.leader = self._choose_leader()
        if self.tolerance is None:
            self.tolerance = self._usual_tolerance(int(self.gains.argmax()) if leader is None else leader)
        plays = ~self.feasibility.shown_not_to if leader is None else self._players_beside(leader)
        if self.is_blind:
            plays &= self.episodes < LONGEST_SEARCH
        players = np.flatnonzero(plays & (self.stage < self.stages.last))
        return dict(zip(players.tolist(), (self.stage[players] + 1).tolist(), strict=True))

    def _players_beside(self, leader: int) -> np.ndarray:
        """By candidate, the leader too: whether it plays in the next round."""
        leads = self._leads(leader)
        rivals = self._rivals(leader, leads)
        plays = rivals & ((self.stage <= self.stage[leader]) | leads.is_overtaken)  # else it waits for the leader
        is_matched = (rivals & (self.stage >= self.stage[leader]) & ~leads.is_overtaken).any()
        is_proven = self.feasibility.shown_to[leader] and self.episodes[leader] >= self._needed_to_win(leader, leads)
        plays[leader] = is_matched or not is_proven
        return plays

    def standing(self) -> Standing:
        """How the race stands at the end of a round."""
        self._take_stock()
        leader, is_infeasible = self.leader, self.feasibility.shown_not_to
        statuses = np.where(is_infeasible, "infeasible", "contender").astype(object)
        if leader is None:
            return Standing(None, bool(is_infeasible.all()), statuses.tolist())
        leads = self._leads(leader)
        rivals = self._rivals(leader, leads)
        resting = ~rivals & ~is_infeasible
        statuses[resting] = np.where(leads.least[resting] > 0, "beaten", "close")
        statuses[leader] = "best"
        return Standing(leader, bool(self.feasibility.shown_to[leader] and not rivals.any()), statuses.tolist())

    def state(self) -> Document:
        extremes = {"lowest": self.lowest, "highest": self.highest}
        sums = {"sums": np.concatenate(self.sums, axis=1), "stretches": self._stretches()}
        return {"leader": self.leader, "tolerance": self.tolerance, **extremes, **sums}

    def restore(self, state: Document) -> None:
        self.leader, self.tolerance = state["leader"], state["tolerance"]
        self.lowest, self.highest = state["lowest"], state["highest"]
        self.sums = np.split(state["sums"], state["stretches"].cumsum()[:-1], axis=1)
