"""Any policy, asked about a batch of observations."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcdist.core import coverage
from mcdist.core.episodes import Episodes
from mcdist.core.labels import Labels, label_text
from mcdist.core.observations import unstack
from mcdist.errors import McdistError
from mcdist.io.usercode import user_code
from mcdist.policies.base import ANY_STATE, Policy, Sees, StateFunction
from mcdist.policies.batched import BatchedPolicy, Reader


@dataclass
class Seen:
    """What the policies are shown at one step of several episodes."""

    observations: Any
    count: int
    legal: np.ndarray | None  # by [row, action]
    label: Callable[[Any], str] = label_text  # of an observation's state
    rng: Any = None  # for a batched policy that draws
    rngs: Callable[[], Iterable[Any]] = tuple  # each row's own, for a plain one

    @functools.cached_property
    def labels(self) -> list[str]:
        return list(map(self.label, unstack(self.observations)))


Asker = Callable[[Seen], np.ndarray]


def is_batched(policy: Policy) -> bool:
    return any(isinstance(part, BatchedPolicy) for _, part in policy.parts())


def draws(policy: Policy) -> bool:
    return any(part.draws for _, part in policy.parts())


def answers_of(policy: Policy, actions: Labels, evenly: StateFunction) -> Asker:
    """What a policy that is no mixture says, row by row. `evenly` is the uniform policy."""
    if isinstance(policy, BatchedPolicy):
        ask = policy.asker()
        return lambda seen: ask(seen.observations, seen.rng)
    function = policy.as_function(actions, evenly)

    def row_by_row(seen: Seen) -> np.ndarray:
        with user_code("The policy"):
            answers = map(function, unstack(seen.observations), seen.rngs())
            return np.array([np.array(answer) for answer in answers])

    return row_by_row


def _unmasked(policy: Policy, actions: Labels) -> Asker:
    if isinstance(policy, BatchedPolicy) or policy.draws:
        read = policy.reader(actions) if isinstance(policy, BatchedPolicy) else Reader(actions, by_index=True)
        answers = answers_of(policy, actions, lambda state, rng: None)
        return lambda seen: read(answers(seen), seen.count)
    choose = policy.chooser(actions)
    if policy.sees == Sees.NOTHING:
        return lambda seen: np.tile(choose(ANY_STATE, None), (seen.count, 1))
    return lambda seen: np.array(list(map(choose, seen.labels, unstack(seen.observations))))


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
    parts = [(share, _unmasked(part, actions)) for share, part in policy.parts()]
    if len(parts) == 1:
        return lambda seen: _masked(parts[0][1](seen), seen)
    return lambda seen: np.sum([share * _masked(ask(seen), seen) for share, ask in parts], axis=0)


def refuse_gap(block: Episodes, target: int, left_out: np.ndarray, everywhere: bool, actions: Labels) -> None:
    """`left_out` is by outcome, as `coverage.left_out` gives it."""
    outcome = coverage.first_gap(block, target, left_out != coverage.COVERED, everywhere)
    if outcome is not None:
        episode = block.episode[block.outcome == outcome][0]
        step = np.flatnonzero(block.outcome[block.episode == episode] == outcome)[0]
        raise coverage.uncovered(f"(step {step} of episode {block.first + episode})", actions.name(left_out[outcome]))
