"""The dict of numbers that a step may return, and the figures that an episode keeps of them. This compiles too."""

import difflib
import math
from collections.abc import Mapping, Sequence

import numpy as np

from mcdist.compiler.containers.values import by_case, direct
from mcdist.core.metrics import LENGTH, REWARD, Aggregate, Reduction
from mcdist.core.model_checks import MAX_REWARD
from mcdist.envs.simulator.rules import NUMBERS
from mcdist.errors import listing, unknown
from mcdist.policies.reader import BrokenRule

EpisodeFigures = tuple[float, ...]
_AT_FIRST = {Reduction.SUM: 0.0, Reduction.LAST: 0.0, Reduction.MAX: -math.inf, Reduction.MIN: math.inf}


def _carried(aggregate: Aggregate) -> Aggregate:
    """What an episode carries for this aggregate: for a mean, the sum."""
    return Aggregate(aggregate.output) if aggregate.reduction is Reduction.MEAN else aggregate


class Outputs:
    """Keeps the `aggregates` of each episode's outputs, without its first `warmup` steps.

    With `are_all`, they are meant to hold every output, so that one which shows only later is refused.
    """

    def __init__(self, aggregates: Sequence[Aggregate] = (), warmup: int = 0, are_all: bool = False) -> None:
        self.aggregates = list(aggregates)
        self.warmup = warmup
        self.are_all = are_all
        self.carried = list(dict.fromkeys(map(_carried, aggregates)))
        self.names = list(dict.fromkeys(aggregate.output for aggregate in aggregates))
        self.at_first = tuple(_AT_FIRST[aggregate.reduction] for aggregate in self.carried)
        self.met: dict[str, None] = {}  # the keys that steps have returned, in Python or while being compiled

    @property
    def suffice(self) -> bool:
        """Whether the aggregates are all that the run wants, so that their game is the one to play."""
        return True

    def by_aggregate(self, lengths: np.ndarray, figures: np.ndarray) -> dict[Aggregate, np.ndarray]:
        """Each aggregate by episode, from the episodes' lengths and a row for each of their figures."""
        found = {}
        for aggregate in self.aggregates:
            row = figures[self.carried.index(_carried(aggregate))]
            found[aggregate] = row / (lengths - self.warmup) if aggregate.reduction is Reduction.MEAN else row
        return found

    @by_case
    def numbers(self, reward: float, given: Mapping[str, float]) -> EpisodeFigures:
        """A number for each of `names`, from what a step returned."""
        if not isinstance(given, Mapping):
            raise BrokenRule(f"The fourth item that step returns must be a dict of numbers, not {str(given)[:200]}.")
        self._meet(given)
        return tuple([self._number(name, reward, given) for name in self.names])

    @direct
    def _meet(self, given: Mapping[str, float]) -> None:
        for key in given:
            if key in self.met:
                continue
            if not isinstance(key, str) or key in (REWARD, LENGTH):
                raise BrokenRule(f"step returns the output {key!r}. Name it by a text other than reward and length.")
            if self.are_all and key not in self.names:
                raise BrokenRule(f"step returns the output {key!r} at some steps only. Each must return it.")
            self.met[key] = None

    def added(self, figures: EpisodeFigures, numbers: EpisodeFigures) -> EpisodeFigures:
        """The figures after a step that gave these numbers."""
        latest = [numbers[self.names.index(aggregate.output)] for aggregate in self.carried]
        rows = zip(self.carried, figures, latest, strict=True)
        return tuple([_combined(aggregate.reduction, figure, number) for aggregate, figure, number in rows])

    def _number(self, name: str, reward: float, given: Mapping[str, float]) -> float:
        if name in (REWARD, LENGTH):
            return reward if name == REWARD else 1.0
        if name not in given:
            if name not in self.met and difflib.get_close_matches(name, self.met):  # the metric is misspelt
                raise unknown("output", name, [*self.met, REWARD, LENGTH])
            raise BrokenRule(
                f"A metric needs the output {name!r}, but this step returns {listing(list(given)) or 'none'}. "
                "Each step must return every output, if only as 0."
            )
        number = without_axes(given[name])
        if not isinstance(number, NUMBERS) or not abs(float(number)) <= MAX_REWARD:
            raise BrokenRule(f"step gave {str(number)[:200]} for the output {name!r}, which must be a finite number.")
        return float(number)


class OutputSurvey(Outputs):
    """The outputs of a run that wants the sum of each, until making its game has shown that there are any."""

    @property
    def suffice(self) -> bool:
        return not self.met


def without_axes(number: float | np.ndarray) -> float | np.ndarray:
    """The number in an array with no axes, such as np.where gives."""
    return number.item() if isinstance(number, np.ndarray) and not number.ndim else number


def _combined(reduction: Reduction, figure: float, number: float) -> float:
    if reduction is Reduction.MAX:
        return max(figure, number)
    if reduction is Reduction.MIN:
        return min(figure, number)
    return number if reduction is Reduction.LAST else figure + number
