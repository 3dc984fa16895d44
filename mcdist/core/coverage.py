"""Coverage: importance sampling needs the behavior to take every action that the target can reach.

With a table, `exact/coverage.py` finds what the target reaches. Without one, a gap shows once an episode reaches it.
"""

from collections.abc import Sequence

import numpy as np

from mcdist.core.episodes import Episodes
from mcdist.core.model import Space
from mcdist.errors import McdistError
from mcdist.kernels.jit import kernel, signed

COVERED, UNDEFINED = -1, -2
EXPLORE = "Mix in exploration, such as behavior_epsilon=0.1."


def left_out(target: np.ndarray, behavior: np.ndarray) -> np.ndarray:
    """By state: an action that only the target takes, COVERED, or UNDEFINED where the target says nothing."""
    gaps = (target > 0) & (behavior == 0)
    return np.select([gaps.any(axis=1), target.any(axis=1)], [gaps.argmax(axis=1), COVERED], UNDEFINED)


def uncovered(state: str, action: str, advice: str = EXPLORE) -> McdistError:
    return McdistError(
        f"The behavior does not cover the target: in state {state} the target takes {action} "
        f"and the behavior never does. {advice}"
    )


def lacking(role: str, state: str) -> str:
    return f"The {role} policy lacks the state {state}. Add it, or a row for the state *."


@kernel
def _first_reached(
    episode: np.ndarray, outcome: np.ndarray, gap: np.ndarray, ratio: np.ndarray, left: np.ndarray
) -> int:
    for i in range(len(episode)):
        if gap[outcome[i]] and not left[episode[i]]:
            return signed(outcome[i])
        left[episode[i]] |= ratio[outcome[i]] == 0
    return -1


def first_gap(block: Episodes, target: int, gap: np.ndarray, everywhere: bool) -> int | None:
    """The first outcome with a gap that the target could have come to, in a block whose outcomes are its steps.

    Tables by state need cover `everywhere`, also where only the behavior goes.
    """
    if not gap.any():
        return None
    ratio = block.outcomes.ratio(target)
    if everywhere or ratio is None:
        return int(gap.argmax())
    outcome = _first_reached(block.episode, block.outcome, gap, ratio, np.zeros(len(block.cut), bool))
    return outcome if outcome >= 0 else None


class Gaps:
    """Where targets leave the behavior, if both are tables. A target is None where there is nothing to check."""

    def __init__(
        self,
        space: Space,
        behavior: np.ndarray,
        targets: Sequence[np.ndarray | None],
        everywhere: bool,
        advice: str = EXPLORE,
    ) -> None:
        self.space, self.everywhere, self.advice = space, everywhere, advice
        found = {index: left_out(target, behavior) for index, target in enumerate(targets) if target is not None}
        self.left_out = {index: by_state for index, by_state in found.items() if (by_state != COVERED).any()}

    def __bool__(self) -> bool:
        return bool(self.left_out)

    def refuse(self, block: Episodes) -> None:
        for target, by_state in self.left_out.items():
            actions = by_state.take(block.outcomes.state)
            outcome = first_gap(block, target, actions != COVERED, self.everywhere)
            if outcome is None:
                continue
            state = self.space.states.name(block.outcomes.state[outcome])
            if actions[outcome] == UNDEFINED:
                raise McdistError(lacking("target", state))
            raise uncovered(state, self.space.actions.name(actions[outcome]), self.advice)
