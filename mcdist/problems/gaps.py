"""The coverage check where there is no table: a gap shows once the target can be seen to reach it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mcdist.core.episodes import Episodes
from mcdist.core.model import Space
from mcdist.errors import McdistError
from mcdist.kernels.jit import kernel, signed


@kernel
def _first_reached(
    episode: np.ndarray, outcome: np.ndarray, gap: np.ndarray, ratio: np.ndarray, left: np.ndarray
) -> int:
    for i in range(len(episode)):
        if gap[outcome[i]] and not left[episode[i]]:
            return signed(outcome[i])
        left[episode[i]] |= ratio[outcome[i]] == 0
    return -1


def refuse_gaps(block: Episodes, target: int, gap: np.ndarray, anywhere: bool, why: Callable[[int], str]) -> None:
    """`gap` and `why` go by outcome, in a block whose outcomes are rows. Tables by state need cover `anywhere`."""
    if gap.any():
        ratio, left = block.outcomes.ratio(target), np.zeros(len(block.cut), bool)
        step = (
            int(gap.argmax())
            if anywhere or ratio is None
            else _first_reached(block.episode, block.outcome, gap, ratio, left)
        )
        if step >= 0:
            raise McdistError(why(step))


def uncovered(state: str, action: str, advice: str = "Mix in exploration, such as behavior_epsilon=0.1.") -> str:
    return (
        f"The behavior does not cover the target: in state {state} the target takes {action} "
        f"and the behavior never does. {advice}"
    )


def lacking(role: str, state: str) -> str:
    return f"The {role} policy lacks the state {state}. Add it, or a row for the state *."


def refuse_table_gaps(
    block: Episodes, space: Space, behavior: np.ndarray, targets: Sequence[Any], anywhere: bool
) -> None:
    for index, target in enumerate(targets):
        if target is not None and (holes := ((target > 0) & (behavior == 0)).any(axis=1) | ~target.any(axis=1)).any():

            def why(step: int, target: np.ndarray = target) -> str:
                state = block.outcomes.state[step]
                if not target[state].any():
                    return lacking("target", space.states.name(state))
                action = int(((target[state] > 0) & (behavior[state] == 0)).argmax())
                return uncovered(space.states.name(state), space.actions.name(action))

            refuse_gaps(block, index, holes.take(block.outcomes.state), anywhere, why)
