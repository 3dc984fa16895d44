"""Where to cut the episodes of a discounted task that has no end."""

import math

import numpy as np

from mcdist.core.episodes import MAX_BLOCK_STEPS
from mcdist.errors import McdistError

NEGLIGIBLE = 1e-12  # the share of the largest possible return that a cut may lose
FADED = 1e-6  # the share of the discounted rewards that the last tenth of a cut episode may hold


def discount_horizon(gamma: float) -> int | None:
    """The steps after which rewards cannot matter, or None at gamma = 1."""
    if gamma == 1:
        return None
    return 1 if gamma <= NEGLIGIBLE else math.ceil(math.log(NEGLIGIBLE) / math.log(gamma))


def discount_cut(gamma: float, by_visit: bool) -> int | None:
    """The limit to sample under. Visits count only within the horizon, and each needs a horizon after it."""
    horizon = discount_horizon(gamma)
    if horizon is None:
        return None
    if 2 * horizon > MAX_BLOCK_STEPS:
        raise McdistError(f"With gamma={gamma}, rewards matter for {horizon:,} steps. Lower gamma, or set max_steps.")
    return 2 * horizon if by_visit else horizon


def check_faded(step: np.ndarray, reward: np.ndarray, gamma: float) -> None:
    """The cut is for bounded rewards. Some grow about as fast as the discount shrinks them."""
    worth = np.abs(reward) * gamma**step
    length = step.max() + 1
    late = worth[step >= 0.9 * length].sum()
    if late > max(FADED * worth.sum(), 1e-9):
        raise McdistError(
            f"Episodes do not end, and their rewards grow so fast that they still matter after {length:,} steps at "
            f"gamma={gamma}. Set max_steps, or lower gamma."
        )
