"""Any policy, asked about a batch of observations."""

import numpy as np

from mcdist.core import coverage
from mcdist.core.episodes import Episodes
from mcdist.core.labels import Labels
from mcdist.errors import McdistError
from mcdist.policies.base import Asker, Policy, Seen


def _masked(chances: np.ndarray, seen: Seen) -> np.ndarray:
    if seen.legal is None:
        return chances
    chances = chances * seen.legal
    totals = chances.sum(axis=1, keepdims=True)
    for row in np.flatnonzero(totals == 0)[:1]:
        raise McdistError(
            f"In state {seen.labels[row][:80]} the policy takes only actions that the mask "
            f"{seen.legal[row].astype(int).tolist()} forbids. Give a legal action some probability."
        )
    return np.asarray(chances / totals)


def chances_of(policy: Policy, actions: Labels) -> Asker:
    """Probabilities by [row, action]. Under a mask, each part of a mixture is scaled up to its legal actions."""
    parts = [(share, part.asker(actions)) for share, part in policy.parts()]
    if len(parts) == 1:
        return lambda seen: _masked(parts[0][1](seen), seen)
    return lambda seen: np.sum([share * _masked(ask(seen), seen) for share, ask in parts], axis=0)


def refuse_gap(
    block: Episodes,
    target: int,
    left_out: np.ndarray,
    everywhere: bool,
    actions: Labels,
    states: np.ndarray | None = None,
) -> None:
    """`left_out`, as `coverage.left_out` gives it, and the labels `states` are by outcome."""
    outcome = coverage.first_gap(block, target, left_out != coverage.COVERED, everywhere)
    if outcome is not None:
        episode = block.episode[block.outcome == outcome][0]
        step = np.flatnonzero(block.outcome[block.episode == episode] == outcome)[0]
        state = f"(step {step} of episode {block.first + episode})" if states is None else states[outcome]
        raise coverage.uncovered(state, actions.name(left_out[outcome]))
