"""Coverage: importance sampling needs the behavior to take every action that the target can reach.

A source says where it knows of gaps, and this module decides whether the target can come to one, and refuses it.
With a model, that is known beforehand. Without one, a gap shows once an episode reaches it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mcdist.core import graph
from mcdist.core.arrays import any_in_row
from mcdist.core.episodes import MIN_PROBABILITY, Episodes
from mcdist.core.labels import Labels, label_text
from mcdist.core.model import Process
from mcdist.core.space import TOLERANCE, Space
from mcdist.errors import McdistError
from mcdist.kernels.jit import kernel, signed

# A gap is the number of an action that only the target takes, or one of these.
COVERED = -1
UNDEFINED = -2  # the target says nothing of the state
ALL_OTHERS = -3  # the behavior took its action for certain, and the target would not
EXPLORE = "Mix in exploration, such as behavior_epsilon=0.1."


def gaps_between(target: np.ndarray, behavior: np.ndarray) -> np.ndarray:
    """The gap in each row of two tables of probabilities."""
    left_out = (target > 0) & (behavior == 0)
    gaps = np.where(any_in_row(target > 0), COVERED, UNDEFINED)
    has_gap = any_in_row(left_out)
    gaps[has_gap] = left_out[has_gap].argmax(axis=1)
    return gaps


def lacking(role: str, state: str) -> str:
    return f"The {role} policy lacks the state {state}. Add it, or a row for the state *."


def _uncovered(state: str, action: str, advice: str) -> McdistError:
    return McdistError(
        f"The behavior does not cover the target: in state {state} the target takes {action} "
        f"and the behavior never does. {advice}"
    )


@kernel
def _first_reached(
    episode: np.ndarray, outcome: np.ndarray, is_gap: np.ndarray, ratio: np.ndarray, has_left: np.ndarray
) -> int:
    for i in range(len(episode)):
        if is_gap[outcome[i]] and not has_left[episode[i]]:
            return signed(outcome[i])
        has_left[episode[i]] |= ratio[outcome[i]] == 0
    return -1


@dataclass(frozen=True)
class Coverage:
    """Checks blocks whose outcomes are their steps."""

    actions: Labels
    everywhere: bool  # as tables by state need: also where only the behavior goes
    advice: str = EXPLORE

    def check(
        self, block: Episodes, target: int, gaps: np.ndarray, name_state: Callable[[int], str] | None = None
    ) -> None:
        """Refuse a target that could have come to a gap. Both `gaps` and `name_state` are by outcome."""
        outcome = self._first_gap(block, target, gaps != COVERED)
        if outcome is None:
            return
        state = _place_of(block, outcome) if name_state is None else name_state(outcome)
        if gaps[outcome] == UNDEFINED:
            raise McdistError(lacking("target", state))
        if gaps[outcome] == ALL_OTHERS:
            taken = self.actions.name(block.outcomes.pair[outcome] % len(self.actions))
            raise _uncovered(state, f"actions other than {taken}", self.advice)
        raise _uncovered(state, self.actions.name(gaps[outcome]), self.advice)

    def _first_gap(self, block: Episodes, target: int, is_gap: np.ndarray) -> int | None:
        if not is_gap.any():
            return None
        ratio = block.outcomes.ratio(target)
        if self.everywhere or ratio is None:
            return int(is_gap.argmax())
        outcome = _first_reached(block.episode, block.outcome, is_gap, ratio, np.zeros(len(block.cut), bool))
        return outcome if outcome >= 0 else None


def _place_of(block: Episodes, outcome: int) -> str:
    """Stands for the name of a state that has none."""
    episode = block.episode[block.outcome == outcome][0]
    step = np.flatnonzero(block.outcome[block.episode == episode] == outcome)[0]
    return f"(step {step} of episode {block.first + episode})"


class TableCoverage:
    """Checks blocks against gaps that are known by state. `gaps` is by target."""

    exploring = False  # an episode's first action is drawn from all that its state has

    def __init__(self, space: Space, gaps: Mapping[int, np.ndarray], everywhere: bool, advice: str = EXPLORE) -> None:
        self.states = space.states
        self.coverage = Coverage(space.actions, everywhere, advice)
        self.gaps = {target: by_state for target, by_state in gaps.items() if (by_state != COVERED).any()}

    @classmethod
    def of(
        cls, space: Space, behavior: np.ndarray, targets: Sequence[np.ndarray | None], everywhere: bool, exploring: bool
    ) -> Self:
        """For tables of probabilities. A target is None where there is nothing to check."""
        acts = behavior.any(axis=1) | exploring  # no episode takes a step from any other state
        acts &= space.available.any(axis=1)
        tables = {number: target for number, target in enumerate(targets) if target is not None}
        gaps = {number: np.where(acts, gaps_between(target, behavior), COVERED) for number, target in tables.items()}
        coverage = cls(space, gaps, everywhere)
        coverage.exploring = exploring
        return coverage

    def check(self, block: Episodes) -> None:
        if not self.gaps:
            return
        explored = np.zeros(0, int)
        if self.exploring:
            _, first_steps = np.unique(block.episode, return_index=True)
            explored = block.outcome[first_steps]
        for target, by_state in self.gaps.items():
            gaps = by_state.take(block.outcomes.state)
            gaps[explored] = np.minimum(gaps[explored], COVERED)  # only a state that the target lacks stays a gap
            self.coverage.check(block, target, gaps, _state_namer(self.states, block))


def check_certain_steps(block: Episodes, targets: int, space: Space, everywhere: bool) -> None:
    """For a log, where a row whose action had the probability 1 proves that no other could be taken there."""
    advice = "The log gives it the probability 1. If that is not the real one, use behavior=estimate."
    coverage = Coverage(space.actions, everywhere, advice)
    is_certain = block.outcomes.behavior() >= 1
    for target in range(targets):
        chances = block.outcomes.target(target)
        if chances is None:
            continue
        departs = is_certain & (chances < 1 - TOLERANCE)
        if departs.any():
            coverage.check(block, target, np.where(departs, ALL_OTHERS, COVERED), _state_namer(space.states, block))


def _state_namer(states: Labels, block: Episodes) -> Callable[[int], str]:
    return lambda outcome: states.name(block.outcomes.state[outcome])


def check_model(process: Process, target: np.ndarray, behavior: np.ndarray) -> None:
    """Each policy must say something wherever it can go, and the behavior must take all that the target can."""
    gaps = gaps_between(target, behavior)
    if (gaps == COVERED).all():  # then it does not matter where they go
        return
    if np.array_equal(behavior, target):
        _reached_by(process, "target", target)
        return
    _reached_by(process, "behavior", behavior)
    reached = _reached_by(process, "target", target)
    states = np.flatnonzero(reached & (gaps != COVERED))
    if len(states):
        space, first = process.model.space, states[0]
        advice = f"There are {len(states):,} such states. {EXPLORE}" if len(states) > 1 else EXPLORE
        raise _uncovered(space.states.name(first), space.actions.name(gaps[first]), advice)


def _reached_by(process: Process, role: str, policy: np.ndarray) -> np.ndarray:
    """The states that a policy can reach. It is refused if it lacks any of them."""
    reached = graph.reachable(process.model.matrix(policy > 0), process.starts > 0)
    is_lacking = reached & ~policy.any(axis=1)
    if is_lacking.any():
        names = process.model.space.states.some_names(is_lacking)
        raise McdistError(
            f"The {role} policy lacks states that episodes reach: {names}. Add them, or a row for the state *."
        )
    return reached


def check_step(target: Sequence[float], behavior: Sequence[float], state: object, actions: Sequence[str]) -> None:
    """For a step that the target has come to, in a simulator that keeps no states. It is compiled with that."""
    for action in range(len(actions)):
        if target[action] > 0 and behavior[action] < MIN_PROBABILITY:
            raise _uncovered(label_text(state), actions[action], EXPLORE)
