"""Runs the cheapest form of the backward pass that gives a block's terms.

The terms come by scope: "start" has them by episode, and "states" and "actions" by step.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from mcdist.core.episodes import Episodes, SummedOutcomes
from mcdist.estimators.terms import backward
from mcdist.estimators.terms.backward import Steps, Variate
from mcdist.estimators.terms.samples import Terms, samples
from mcdist.estimators.terms.workspace import Workspace


class Recurrence(NamedTuple):
    """A setting of the backward pass in `backward.py`. Estimators with the same one share a pass."""

    leak: float | None = None
    variate: Variate | None = None
    ratio: np.ndarray | None = None  # in place of the target's own

    def is_same(self, other: "Recurrence") -> bool:
        return self.leak == other.leak and self.variate is other.variate and self.ratio is other.ratio


def terms_by_scope(
    block: Episodes, ratio: np.ndarray | None, recurrence: Recurrence, scopes: Collection[str], work: Workspace
) -> dict[str, Terms]:
    """For "start" and these `scopes`, in the workspace's buffers. `ratio` is the target's, or None on-policy."""
    outcomes = block.outcomes
    if isinstance(outcomes, SummedOutcomes):
        if ratio is None:
            return {"start": Terms(outcomes.reward)}
        if outcomes.product is not None:
            return {"start": Terms(outcomes.product, ratio, outcomes.exponent)}
    if recurrence.ratio is not None:
        return _off_policy(block, recurrence.ratio, np.inf, recurrence, scopes, work)
    if ratio is None and recurrence.variate is None:
        return _on_policy(block, scopes, work)
    if ratio is None:
        ratio = np.ones(len(outcomes.reward))
    return _off_policy(block, ratio, outcomes.log_ratio_bound, recurrence, scopes, work)


def _on_policy(block: Episodes, scopes: Collection[str], work: Workspace) -> dict[str, Terms]:
    returns = samples(work.scratch, "start", len(block.cut)).x
    gains = work.scratch("gains", len(block.episode)) if scopes else None
    backward.on_policy(Steps.of(block), work.facts.gamma, returns, gains)
    by_step = {} if gains is None else dict.fromkeys(scopes, Terms(gains))
    return {"start": Terms(returns), **by_step}


def _off_policy(
    block: Episodes,
    ratio: np.ndarray,
    log_ratio_bound: float,
    recurrence: Recurrence,
    scopes: Collection[str],
    work: Workspace,
) -> dict[str, Terms]:
    start = samples(work.scratch, "start", len(block.cut))
    by_step = {scope: samples(work.scratch, scope, len(block.episode)) for scope in scopes}

    def run(exponents: np.ndarray | None) -> bool:
        return backward.off_policy(
            Steps.of(block), ratio, work.facts.gamma, recurrence.leak, recurrence.variate,
            start.x, start.d, exponents, by_step.get("states"), by_step.get("actions"),
        )  # fmt: skip

    if block.longest * log_ratio_bound < backward.WINDOW:
        scaled = run(None)
    elif recurrence.leak is None and scopes and not work.needs_guard:
        # The guard is slow, and seldom needed. This pass keeps every weight, so it can be checked afterwards.
        run(None)
        weights = [by_step["states"].d] if "states" in by_step else [by_step["actions"].d, start.d]
        work.needs_guard = any(map(backward.any_out_of_window, weights))
        scaled = work.needs_guard and run(start.exponent)
    else:
        scaled = run(start.exponent)
    filled = {"start": start, **by_step}
    return {scope: Terms(x, d, exponent if scaled else None) for scope, (x, d, exponent) in filled.items()}
