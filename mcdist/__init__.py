"""Distributed Monte Carlo rollouts for episodic reinforcement learning.

evaluate   estimates a policy's value, from an env or a log
select     finds the best of many policies
study      repeats an evaluation, for its bias, error and coverage
control    learns a policy
solve      gives exact values, where the problem has a table
rollouts   streams the episodes themselves
load       opens the result in a run's folder
batched    marks a policy that takes many states at once, such as a neural network
agent      makes a policy of a trained model, with choices, or of its file
greedy     makes a policy of the action that a fitted model predicts

Problems come from `mcdist.envs`, or are your own `Simulator`, `Model`, Gymnasium env, file or data frame.
"""

import importlib
from typing import TYPE_CHECKING, Any

from mcdist.errors import CheckFailed, McdistError, UserCodeError

__version__ = "0.3.0"
__all__ = [
    "Batch", "CheckFailed", "Control", "Estimate", "Estimator", "Evaluation", "McdistError", "Model", "Random",
    "Result", "Selection", "Simulator", "Solution", "Study", "UserCodeError", "agent", "batched", "control", "envs",
    "evaluate", "greedy", "load", "rollouts", "select", "solve", "study",
]  # fmt: skip

if TYPE_CHECKING:
    from mcdist import envs
    from mcdist.api import control, evaluate, load, rollouts, select, solve, study
    from mcdist.core.model import Model
    from mcdist.envs.simulator.rules import Random, Simulator
    from mcdist.estimators.base import Estimator
    from mcdist.estimators.terms.batch import Batch
    from mcdist.policies.agents import agent
    from mcdist.policies.batched import batched
    from mcdist.policies.models import greedy
    from mcdist.results.base import Result
    from mcdist.results.estimates import Estimate
    from mcdist.results.tasks import Control, Evaluation, Selection, Solution, Study
else:
    # Loaded on first use, so that `mcdist --help` and a mistyped setting do not wait for Numba.
    _HOMES = {
        **dict.fromkeys(("control", "evaluate", "load", "rollouts", "select", "solve", "study"), "api"),
        **dict.fromkeys(("Control", "Evaluation", "Selection", "Solution", "Study"), "results.tasks"),
        "Estimate": "results.estimates",
        "Result": "results.base",
        **dict.fromkeys(("Random", "Simulator"), "envs.simulator.rules"),
        "batched": "policies.batched",
        "greedy": "policies.models",
        "agent": "policies.agents",
        "Batch": "estimators.terms.batch",
        "Estimator": "estimators.base",
        "Model": "core.model",
    }

    def __getattr__(name: str) -> Any:
        if name == "envs":
            return importlib.import_module("mcdist.envs")
        if name not in _HOMES:
            raise AttributeError(f"mcdist has no attribute {name!r}")
        return getattr(importlib.import_module(f"mcdist.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
