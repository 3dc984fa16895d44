"""Each episode's sum, last, largest, least or mean of an output, and the steps that are left after a warm-up."""

from dataclasses import replace

import numpy as np

from mcdist.core.episodes import Episodes
from mcdist.core.metrics import LENGTH, REWARD, Aggregate, Reduction
from mcdist.errors import McdistError
from mcdist.kernels.jit import kernel

_LAST, _MAX, _MIN, _SUM = range(4)
_CODES = {Reduction.LAST: _LAST, Reduction.MAX: _MAX, Reduction.MIN: _MIN, Reduction.SUM: _SUM, Reduction.MEAN: _SUM}


def aggregated(block: Episodes, aggregate: Aggregate) -> np.ndarray:
    """By episode, over the steps that gave the output. NaN where none did."""
    if aggregate in block.aggregates:
        return block.aggregates[aggregate]
    assert block.summed_steps is None, "a source that sums its episodes must carry their aggregates"
    values, steps = np.zeros(len(block.cut)), np.zeros(len(block.cut))
    output = _by_outcome(block, aggregate.output)
    _reduce(block.episode, block.outcome, output, _CODES[aggregate.reduction], values, steps)
    values[steps == 0] = np.nan
    return values / steps if aggregate.reduction is Reduction.MEAN else values


def _by_outcome(block: Episodes, output: str) -> np.ndarray | None:
    """None stands for 1."""
    if output == LENGTH:
        return None
    return block.outcomes.reward if output == REWARD else block.outcomes.outputs[output]


@kernel
def _reduce(
    episode: np.ndarray,
    outcome: np.ndarray,
    output: np.ndarray | None,
    code: int,
    values: np.ndarray,
    steps: np.ndarray,
) -> None:
    for i in range(len(episode)):
        e = episode[i]
        value = 1.0 if output is None else output[outcome[i]]
        if np.isnan(value):
            continue
        if code == _SUM:
            values[e] += value
        elif code == _LAST or steps[e] == 0:
            values[e] = value
        else:
            values[e] = max(values[e], value) if code == _MAX else min(values[e], value)
        steps[e] += 1


def after_warmup(block: Episodes, warmup: int) -> Episodes:
    """The block without the first steps of each episode. A source has left them out of summed episodes itself."""
    if not warmup or block.summed_steps is not None:
        return block
    lengths = np.zeros(len(block.cut), np.int64)
    is_later = np.empty(len(block.episode), bool)
    _mark_later_steps(block.episode, warmup, lengths, is_later)
    if lengths.min() <= warmup:
        raise McdistError(
            f"An episode ended with length {lengths.min():,}, so warmup={warmup:,} leaves nothing of it. Lower warmup."
        )
    episode, outcome = block.episode[is_later], block.outcome[is_later]
    return replace(block, episode=episode, outcome=outcome, longest=block.longest - warmup, warmup=warmup)


@kernel
def _mark_later_steps(episode: np.ndarray, warmup: int, lengths: np.ndarray, is_later: np.ndarray) -> None:
    for i in range(len(episode)):
        is_later[i] = lengths[episode[i]] >= warmup
        lengths[episode[i]] += 1
