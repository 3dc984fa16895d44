"""Finds an env's mask of legal actions, in whichever of the three usual places it is."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from mcdist.core.observations import Observation
from mcdist.errors import McdistError
from mcdist.problems.gym.outputs import Info

if TYPE_CHECKING:
    from gymnasium import Env
    from numpy.typing import ArrayLike

KEY, METHOD = "action_mask", "action_masks"


def shown_mask(observation: Observation, info: Info) -> ArrayLike | None:
    """The mask in the info or in the observation, of one env or of a vector form."""
    if KEY in info:
        return info[KEY]
    return observation.get(KEY) if isinstance(observation, Mapping) else None


def mask_of(env: Env, observation: Observation, info: Info) -> ArrayLike:
    mask = shown_mask(observation, info)
    if mask is not None:
        return mask
    try:
        method = env.get_wrapper_attr(METHOD)
    except AttributeError:
        raise McdistError(
            f'A mask is needed, and this env gives none: not in info["{KEY}"] from reset() and step(), not in '
            f'observation["{KEY}"], and it has no method {METHOD}().'
        ) from None
    return method()
