"""Problems of one state."""

import numpy as np

from mcdist.core.model import Model


def infinite_variance() -> Model:
    """Sutton and Barto's example 5.5. Going left is worth 1, and ordinary importance sampling has infinite variance."""
    return Model.build(
        name="infinite_variance",
        states=1,
        actions=["left", "right"],
        state=[0, 0, 0],
        action=[0, 0, 1],
        next_state=[0, 0, 0],
        probability=[0.9, 0.1, 1],
        reward=[0, 1, 0],
        terminated=[False, True, True],
        starts=[1],
        policies={"left": np.array([[1.0, 0.0]])},
    )


def self_loop() -> Model:
    """Each step pays 1 and goes on with probability 0.9, so the value is 10."""
    return Model.build(
        name="self_loop",
        states=1,
        actions=["stay"],
        state=[0, 0],
        action=[0, 0],
        next_state=[0, 0],
        probability=[0.9, 0.1],
        reward=[1, 1],
        terminated=[False, True],
        starts=[1],
    )
