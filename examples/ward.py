"""A simulated ward, which writes ward.csv beside this file. No patient is real, and it is no model of medicine.

python examples/ward.py
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import mcdist

CONDITIONS = ["stable", "mild", "moderate", "severe", "critical"]
CARE = ["observe", "fluids", "pressors", "surgery"]
# By condition and care: the chance of being one condition better the next day, and one worse.
BETTER = np.array([[30, 26, 20, 15], [25, 34, 24, 15], [16, 27, 36, 20], [10, 18, 34, 30], [6, 12, 27, 35]]) / 100
WORSE = np.array([[14, 17, 24, 30], [28, 20, 27, 30], [38, 30, 21, 30], [46, 38, 25, 30], [52, 45, 32, 30]]) / 100
# What the doctors do. They never operate.
PRACTICE = np.array([[70, 30, 0, 0], [55, 35, 10, 0], [25, 55, 20, 0], [10, 50, 40, 0], [0, 30, 70, 0]]) / 100


def ward():
    """Better than stable is to go home, which pays 1. Worse than critical is to die."""
    state, action, move = np.indices((len(CONDITIONS), len(CARE), 3)).reshape(3, -1)
    next_state = state + move - 1
    return mcdist.Model.build(
        name="ward",
        states=CONDITIONS,
        actions=CARE,
        state=state,
        action=action,
        next_state=next_state,
        probability=np.stack([BETTER, 1 - BETTER - WORSE, WORSE], axis=2).ravel(),
        reward=1.0 * (next_state < 0),
        terminated=(next_state < 0) | (next_state == len(CONDITIONS)),
        starts=[0.1, 0.25, 0.3, 0.25, 0.1],
        policies={"practice": PRACTICE},
    )


if __name__ == "__main__":
    rows = mcdist.rollouts(ward(), behavior="practice", episodes=1200).read_all()
    names = {"episode": "patient", "step": "day", "state": "condition", "action": "care", "reward": "went_home"}
    table = pa.table({header: rows[name] for name, header in names.items()})
    options = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")
    pyarrow.csv.write_csv(table, Path(__file__).with_name("ward.csv"), options)
