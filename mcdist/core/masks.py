"""What control needs of action masks: that each state has only one."""

import numpy as np

from mcdist.errors import McdistError


def two_masks(state: str, one: np.ndarray, other: np.ndarray) -> McdistError:
    return McdistError(
        f"The state {state[:80]} came with the masks {one.astype(int)} and {other.astype(int)}. Control learns one "
        "action for each state, so the state must show which are legal. Put what the mask depends on into the "
        "observation, and into env.state_of if you give that."
    )
