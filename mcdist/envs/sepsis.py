"""ICU-Sepsis (Choudhary, Gupta and Thomas, 2024), from the data in the icu-sepsis package."""

import functools
import importlib.util
from pathlib import Path

import numpy as np

from mcdist.core.model import Model
from mcdist.errors import McdistError

PATIENT_STATES = 713  # the three after them end the episode


@functools.cache
def icu_sepsis() -> Model:
    """The ICU-Sepsis benchmark as a table, with its policy `expert`. It needs `mcdist[sepsis]`."""
    # Importing the package would load the unmaintained `gym`; only its data is needed.
    package = importlib.util.find_spec("icu_sepsis")
    if package is None:
        raise McdistError("env=icu_sepsis needs an extra package: pip install icu-sepsis==2.0.1")
    with np.load(Path(str(package.origin)).parent / "envs/assets/dynamics.npz") as data:
        chances = data["tx_mat"][:PATIENT_STATES]
        state, action, next_state = outcomes = np.unravel_index(np.flatnonzero(chances > 0), chances.shape)
        return Model.build(
            name="icu_sepsis",
            states=PATIENT_STATES,
            actions=chances.shape[1],
            state=state,
            action=action,
            next_state=next_state,
            probability=chances[outcomes],
            reward=data["r_mat"][outcomes],
            terminated=next_state >= PATIENT_STATES,
            starts=data["d_0"][:PATIENT_STATES],
            max_steps=500,
            policies={"expert": data["expert_policy"][:PATIENT_STATES]},
        )
