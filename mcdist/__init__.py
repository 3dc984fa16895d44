"""Distributed Monte Carlo rollouts for episodic reinforcement learning."""

import importlib
from typing import TYPE_CHECKING, Any

from mcdist.errors import McdistError, UserCodeError

if TYPE_CHECKING:
    from mcdist import envs
    from mcdist.api import control, evaluate, solve, study
    from mcdist.core.model import Model
    from mcdist.problems.simulator.rules import Random, Simulator
    from mcdist.results import Control, Estimate, Evaluation, Result, Solution, Study

__version__ = "0.1.0"
__all__ = [
    "Control", "Estimate", "Evaluation", "McdistError", "Model", "Random", "Result", "Simulator", "Solution", "Study",
    "UserCodeError", "control", "envs", "evaluate", "solve", "study",
]  # fmt: skip

# Loaded on first use, so that `mcdist --help` and a mistyped setting do not wait for Numba.
_HOMES = {
    **dict.fromkeys(("control", "evaluate", "solve", "study"), "api"),
    **dict.fromkeys(("Control", "Estimate", "Evaluation", "Result", "Solution", "Study"), "results"),
    **dict.fromkeys(("Random", "Simulator"), "problems.simulator.rules"),
    "Model": "core.model",
}


def __getattr__(name: str) -> Any:
    if name == "envs":
        return importlib.import_module("mcdist.envs")
    if name not in _HOMES:
        raise AttributeError(f"mcdist has no attribute {name!r}")
    return getattr(importlib.import_module(f"mcdist.{_HOMES[name]}"), name)
