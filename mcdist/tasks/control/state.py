"""All that a learner has learned so far, and its form in a checkpoint."""

from dataclasses import dataclass, field
from typing import NotRequired, Self, TypedDict

import numpy as np

from mcdist.counted.counter import TransitionCounter
from mcdist.counted.transitions import CUT, keys_of, split
from mcdist.estimators.tallies import moments
from mcdist.estimators.tallies.cells import Cells
from mcdist.run.shard_result import Counts
from mcdist.store import released
from mcdist.tasks.control.improve import KEPT, ActionValues

STORED_SPAN = 1 << 26  # a checkpoint has a transition as (pair + 1) * STORED_SPAN + next state - CUT


@dataclass
class CurvePoint:
    """A point of the learning curve. With a table it has the `actions`, until they are scored."""

    method: str
    episodes: int
    rounds: int
    actions: np.ndarray | None = None
    exact: float | None = None
    suboptimal_states: int | None = None
    sampled_return: float | None = None


class _StoredProgress(TypedDict):
    rounds: int
    position: int
    next_look: int
    length: float
    curve: list[dict]
    returns: np.ndarray
    starts: np.ndarray | None
    settled: bool


class StoredLearner(TypedDict):
    """The keys are those that every release has written. 0.1 counted no transitions."""

    plain: _StoredProgress
    known: list[np.ndarray]
    labels: list[str]
    counts: list[dict]
    tally: list[np.ndarray]
    transitions: NotRequired[list[np.ndarray]]
    longest: NotRequired[int]
    halfway: NotRequired[np.ndarray]
    has_mask: NotRequired[np.ndarray]
    earlier_rules: NotRequired[bool]


@dataclass
class LearnerState:
    values: ActionValues
    length: float  # steps an episode, as last seen
    starts: np.ndarray | None  # the chance of each start state, where they are focused
    rounds: int = 0
    position: int = 0  # of the next episode
    next_review: int = 0  # in episodes done
    longest: int = 0  # of the episodes, in steps
    settled: bool = False
    total: Counts = field(default_factory=Counts)
    since_review: Counts = field(default_factory=Counts)
    this_round: Counts = field(default_factory=Counts)
    samples: Cells = field(default_factory=Cells)  # of this round
    transitions: TransitionCounter = field(default_factory=TransitionCounter)
    curve: list[CurvePoint] = field(default_factory=list)
    # The behavior's returns since the curve's last point:
    returns: np.ndarray = field(default_factory=lambda: moments.new_records(1))
    # By state, the greedy action after half of the episodes:
    halfway: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    # By state, whether a mask has shown which actions are available:
    has_mask: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))

    def stored(self, state_names: list[str]) -> StoredLearner:
        progress = _StoredProgress(
            rounds=self.rounds,
            position=self.position,
            next_look=self.next_review,
            length=self.length,
            curve=[vars(point) for point in self.curve],
            returns=self.returns,
            starts=self.starts,
            settled=self.settled,
        )
        keys, sums = self.transitions.listed()
        pair, after = split(keys)
        return StoredLearner(
            plain=progress,
            known=list(self.values[:-1]),  # the last is only room to work in
            labels=state_names,
            counts=[vars(counts) for counts in (self.total, self.since_review, self.this_round)],
            tally=list(self.samples.listed()),
            transitions=[(pair + 1) * STORED_SPAN + after - CUT, sums],
            longest=self.longest,
            halfway=self.halfway,
            has_mask=self.has_mask,
        )

    @classmethod
    def restored(cls, stored: StoredLearner, blank: ActionValues) -> Self:
        progress = stored["plain"]
        kept, *others = stored["known"]
        kept = released.action_values_as_now(kept, KEPT[: blank.kept.shape[1]])
        total, since_review, this_round = (Counts(**counts) for counts in stored["counts"])
        state = cls(
            values=ActionValues._make([kept, *others, blank.record]),
            length=progress["length"],
            starts=progress["starts"],
            rounds=progress["rounds"],
            position=progress["position"],
            next_review=progress["next_look"],
            settled=progress["settled"],
            total=total,
            since_review=since_review,
            this_round=this_round,
            curve=[CurvePoint(**point) for point in progress["curve"]],
            returns=progress["returns"],
        )
        state.samples.merge(state.values.q.size, *stored["tally"])
        state.has_mask = stored.get("has_mask", state.has_mask)
        if "transitions" in stored:
            keys, sums = stored["transitions"]
            state.transitions.merge(keys_of(keys // STORED_SPAN - 1, keys % STORED_SPAN + CUT), sums)
            state.longest, state.halfway = stored["longest"], stored["halfway"]
        return state
