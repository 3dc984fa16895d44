"""Any policies, asked about one observation or a batch of them."""

from collections.abc import Callable, Sequence
from typing import Any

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


def distinct_parts(policies: Sequence[Policy]) -> list[Policy]:
    return list(dict.fromkeys(part for policy in policies for _, part in policy.parts()))


def _mixes(policies: Sequence[Policy]) -> list[list[tuple[float, int]]]:
    """For each policy, the share and the place of each of its parts."""
    parts = distinct_parts(policies)
    return [[(share, parts.index(part)) for share, part in policy.parts()] for policy in policies]


def chances_of(policies: Sequence[Policy], actions: Labels) -> Asker:
    """Probabilities by [row, policy, action]. A part is asked once, however many of the policies mix it.

    Under a mask, each part is scaled up to its legal actions.
    """
    askers, mixes = [part.asker(actions) for part in distinct_parts(policies)], _mixes(policies)

    def ask(seen: Seen) -> np.ndarray:
        asked = [_masked(asker(seen), seen) for asker in askers]
        if len(asked) == len(mixes) == 1:
            return asked[0][:, None]
        return np.stack([np.sum([share * asked[at] for share, at in mix], axis=0) for mix in mixes], axis=1)

    return ask


def chooser_of(policies: Sequence[Policy], actions: Labels) -> Callable[[str, Any, Any], list[list[float]]]:
    """The same for one observation, with no arrays."""
    choosers, mixes = [part.chooser(actions) for part in distinct_parts(policies)], _mixes(policies)
    are_unmixed = mixes == [[(1.0, at)] for at in range(len(choosers))]

    def choose(label: str, observation: Any, rng: Any) -> list[list[float]]:
        rows = [chooser(label, observation, rng) for chooser in choosers]
        return rows if are_unmixed else [_mixed(mix, rows) for mix in mixes]

    return choose


def _mixed(mix: list[tuple[float, int]], rows: list[list[float]]) -> list[float]:
    mixed = [0.0] * len(rows[0])
    for share, at in mix:
        for action, chance in enumerate(rows[at]):
            mixed[action] += share * chance
    return mixed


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
