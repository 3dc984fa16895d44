"""Metrics: figures of an episode other than its return, made from the outputs of its steps.

An output is a key of a simulator's dict or of Gymnasium's `info`, a column of a log, `reward`, or `length`.
"""

import enum
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from mcdist.errors import McdistError, unknown

REWARD, LENGTH = "reward", "length"  # the outputs that every step has; the second is 1
MOST_METRICS = 100


class Reduction(enum.Enum):
    SUM = "sum"
    LAST = "last"
    MAX = "max"
    MIN = "min"
    MEAN = "mean"


class Aggregate(NamedTuple):
    """One number for each episode, from an output of its steps."""

    output: str
    reduction: Reduction = Reduction.SUM

    def __str__(self) -> str:
        return self.output if self.reduction is Reduction.SUM else f"{self.reduction.value}:{self.output}"

    @classmethod
    def parse(cls, text: str) -> "Aggregate":
        word, colon, output = text.partition(":")
        if not colon:
            return cls(text.strip())
        words = [reduction.value for reduction in Reduction]
        if word.strip().lower() not in words:
            raise unknown("prefix of a metric", word.strip(), words)
        return cls(output.strip(), Reduction(word.strip().lower()))


class Metric(NamedTuple):
    """The mean of an aggregate over the episodes, or the ratio of two such means."""

    numerator: Aggregate
    denominator: Aggregate | None = None

    @classmethod
    def parse(cls, text: str) -> "Metric":
        aggregates = [Aggregate.parse(side) for side in text.split("/")]
        if len(aggregates) > 2 or not all(aggregate.output for aggregate in aggregates):
            raise McdistError(f"The metric {text!r} must be an output, such as sold or max:queue, or a ratio, a/b.")
        return cls(*aggregates)


Metrics = Mapping[str, Metric]  # by the name that results give each


def aggregates_of(metrics: Iterable[Metric]) -> list[Aggregate]:
    """Each once, in the order of the metrics."""
    return list(dict.fromkeys(side for metric in metrics for side in metric if side is not None))


def outputs_of(metrics: Iterable[Metric]) -> list[str]:
    """Those that a source must give, which `reward` and `length` are not."""
    names = dict.fromkeys(aggregate.output for aggregate in aggregates_of(metrics))
    return [name for name in names if name not in (REWARD, LENGTH)]


def check_outputs(metrics: Metrics, known: Collection[str]) -> None:
    """Refuse a metric of an output that the steps do not have."""
    for name in outputs_of(metrics.values()):
        if name not in known:
            raise unknown("output", name, [*known, REWARD, LENGTH])
