"""The backward pass, which gives every estimator its (X, D).

With ' for the next step, X' = 0 and d' = 1 after the last one:

    d = rho (leak + (1 - leak) d')        X = d R + gamma rho X'

leak = 0 makes d the product of all later ratios (ordinary and weighted importance sampling),
leak = 1 is per-decision, and leak = 1 - gamma is discounting-aware. Doubly robust is per-decision
plus a control variate, V(s) - rho Q(s, a), at each step. Sutton and Barto, sections 5.5 to 5.9.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint64

from mcdist.core.episodes import Episodes
from mcdist.estimators.terms.samples import MaybeArray, Samples, at, load_or_ones
from mcdist.kernels.jit import inline, kernel
from mcdist.kernels.lanes import FLOAT_LANES, WORD_LANES, count, lane_numbers, load, pick, spread, store

WINDOW = 128  # mantissas stay within 2^±WINDOW, so that their fourth powers are finite
HUGE = 2.0**WINDOW
_HUGE_BITS, _TINY_BITS = np.array([HUGE, 1 / HUGE]).view(uint64)


class Steps(NamedTuple):
    """What the pass reads of a block."""

    episode: np.ndarray
    outcome: np.ndarray
    reward: np.ndarray

    @classmethod
    def of(cls, block: Episodes) -> "Steps":
        return cls(block.episode, block.outcome, block.outcomes.reward)


class Variate(NamedTuple):
    """Doubly robust's estimates, by the parity of an episode's index, and outcome."""

    v: np.ndarray
    q: np.ndarray
    first_parity: int = 0


@inline
def out_of_window(d: float) -> bool:
    # On the bits, zero wraps round, which spares a branch that would be hard to predict.
    bits = np.float64(d).view(uint64)
    return bool((bits - uint64(1) < _TINY_BITS) | (bits > _HUGE_BITS))


@kernel
def any_out_of_window(ds: np.ndarray) -> bool:
    found = False
    for i in range(len(ds)):
        found |= out_of_window(ds[i])
    return found


@kernel
def rescale(x: float, d: float, exponent: int, size: float) -> tuple[float, float, int]:
    """Move whole windows from the mantissas to the exponent, to bring `size` near 1."""
    shift = (math.frexp(size)[1] + WINDOW // 2) // WINDOW * WINDOW
    return math.ldexp(x, -shift), math.ldexp(d, -shift), exponent + shift


@inline
def _before_ratio(
    x: float, d: float, reward: float, gamma: float, leak: float | None, unit: float
) -> tuple[float, float]:
    """(X, d) without the step's own ratio, which is the sample of its action's value."""
    if leak is not None:
        d = leak * unit + (1 - leak) * d
    return d * reward + gamma * x, d


@inline
def _abreast(
    steps: Steps, begin: int, gamma: float, ratio: MaybeArray, xs: np.ndarray, ds: MaybeArray, gains: MaybeArray
) -> None:
    """The 16 steps from `begin` as vectors. They must be those of neighbouring episodes, as in a full wave."""
    episode, outcome, reward = steps
    for i in range(begin, begin + WORD_LANES, FLOAT_LANES):
        e = episode[i]
        x, d = _before_ratio(load(xs, e), load_or_ones(ds, e), pick(reward, outcome, i), spread(gamma), None, 1.0)
        if ratio is not None:
            rho = pick(ratio, outcome, i)
            x = rho * x
            store(ds, e, rho * d)
        store(xs, e, x)
        if gains is not None:
            store(gains, i, x)


@inline
def _alone(
    steps: Steps, i: uint64, gamma: float, ratio: MaybeArray, xs: np.ndarray, ds: MaybeArray, gains: MaybeArray
) -> None:
    e, o = steps.episode[i], steps.outcome[i]
    x, d = _before_ratio(xs[e], at(ds, e, 1.0), steps.reward[o], gamma, None, 1.0)
    if ratio is not None:
        x, ds[e] = ratio[o] * x, ratio[o] * d  # type: ignore[index]
    xs[e] = x
    if gains is not None:
        gains[i] = x


@inline
def _plain_pass(
    steps: Steps, gamma: float, ratio: MaybeArray, xs: np.ndarray, ds: MaybeArray, gains: MaybeArray
) -> None:
    """The pass with no leak, variate or exponent. Without `ratio`, `ds` is None too."""
    episode, odd = steps.episode, len(steps.episode) % WORD_LANES
    for begin in range(len(episode) - WORD_LANES, -1, -WORD_LANES):
        if count(load(episode, begin) == lane_numbers() + spread(episode[begin])) == WORD_LANES:
            _abreast(steps, begin, gamma, ratio, xs, ds, gains)
        else:
            for back in range(WORD_LANES):
                _alone(steps, uint64(begin + WORD_LANES - 1 - back), gamma, ratio, xs, ds, gains)
    for back in range(odd):
        _alone(steps, uint64(odd - 1 - back), gamma, ratio, xs, ds, gains)


@kernel
def on_policy(steps: Steps, gamma: float, returns: np.ndarray, gains: MaybeArray) -> None:
    """The case rho = 1, where every estimator is the plain return. `gains` are those from each step on."""
    for e in range(len(returns)):
        returns[e] = 0.0
    _plain_pass(steps, gamma, None, returns, None, gains)


@inline
def _note(by_step: Samples | None, i: uint64, x: float, d: float, exponent: int, guard: MaybeArray) -> None:
    if by_step is not None:
        by_step.x[i], by_step.d[i] = x, d
        if guard is not None:
            by_step.exponent[i] = exponent


@inline
def _needs_rescaling(x: float, d: float, exponent: int, leak: float | None) -> bool:
    """With a leak, new rewards arrive at scale 1, so the exponent never goes below 0."""
    if leak is None:
        return out_of_window(d)
    return abs(x) + d > HUGE or exponent != 0


@inline
def _size(x: float, d: float, unit: float, leak: float | None) -> float:
    """What rescaling is to bring near 1."""
    return d if leak is None else max(abs(x), d, unit)


@inline
def _unit(exponent: int, leak: float | None) -> float:
    """1 on the scale of an episode's mantissas. Without a leak, nothing is added at that scale."""
    return 1.0 if leak is None else math.ldexp(1.0, -exponent)


@inline
def _start_episodes(xs: np.ndarray, ds: np.ndarray, exponents: MaybeArray) -> None:
    for e in range(len(xs)):
        xs[e], ds[e] = 0.0, 1.0
        if exponents is not None:
            exponents[e] = 0


@kernel
def off_policy(
    steps: Steps,
    ratio: np.ndarray,
    gamma: float,
    leak: float | None,
    variate: Variate | None,
    xs: np.ndarray,
    ds: np.ndarray,
    exponents: MaybeArray,
    of_states: Samples | None,
    of_actions: Samples | None,
) -> bool:
    """Fill xs, ds and exponents by episode, and the samples `of_states` and `of_actions` by step. leak=None is 0.

    Leave out `exponents` only if no product of ratios can leave the window.
    Returns whether any exponent may differ from 0.
    """
    episode, outcome, reward = steps
    _start_episodes(xs, ds, exponents)
    by_step = of_states is not None or of_actions is not None
    if leak is None and variate is None and exponents is None and not by_step:
        _plain_pass(steps, gamma, ratio, xs, ds, None)
        return False
    scaled = False
    for back in range(len(episode)):
        i = uint64(len(episode) - 1 - back)
        e, o = episode[i], outcome[i]
        rho = ratio[o]
        exponent, unit = 0, 1.0
        if exponents is not None:
            if scaled and (leak is not None or by_step):
                exponent = exponents[e]
                unit = _unit(exponent, leak)
        x, d = _before_ratio(xs[e], ds[e], reward[o], gamma, leak, unit)
        _note(of_actions, i, x, d, exponent, exponents)
        x, d = rho * x, rho * d
        if exponents is not None:
            if leak is not None and rho == 0:
                exponents[e], exponent, unit = 0, 0, 1.0
        if variate is not None:
            fold = uint64((e + variate.first_parity) & 1)
            x += unit * (variate.v[fold, o] - rho * variate.q[fold, o])
        if exponents is not None:
            if _needs_rescaling(x, d, exponent, leak):
                x, d, exponent = rescale(x, d, exponents[e], _size(x, d, unit, leak))
                exponents[e] = exponent
                scaled = True
        xs[e], ds[e] = x, d
        _note(of_states, i, x, d, exponent, exponents)
    return scaled
