"""What the diagnostics found for one target, and what that does to its intervals."""

from dataclasses import dataclass, replace

from mcdist.estimators.intervals.figures import Figures
from mcdist.estimators.intervals.reading import Reading

ONLY_START_VALUES = (
    "In {rows:,} rows the target takes an action that the log never took. Only its overall value has bounds for that."
)


@dataclass(frozen=True)
class Diagnosis:
    doubt: str | None = None  # why no estimate that weights episodes has an interval
    doubt_of_model: str | None = None  # why one that solves a model has none
    are_probabilities_false: bool = False  # so that nothing is guaranteed
    # Where the target takes actions that the log never took:
    never_logged_rows: int = 0
    never_logged_mass: float = 0.0  # their probability, averaged over the rows
    lost_weight: float = 0.0  # the chance that an episode of the target comes to one
    slack: float = 0.0  # the most that those episodes can move its value

    @property
    def is_covered(self) -> bool:
        """Whether nothing shows that the target goes where the log does not."""
        return not (self.doubt or self.never_logged_rows)

    def doubting(self, why: str, are_probabilities_false: bool = False) -> "Diagnosis":
        """The same with one more doubt. The first reason stays."""
        is_false = self.are_probabilities_false or are_probabilities_false
        return replace(self, doubt=self.doubt or why, are_probabilities_false=is_false)

    def of_a_part(self) -> "Diagnosis":
        """For a segment, a quantile, a metric or a table of values, for which the slack says nothing."""
        if not self.never_logged_rows:
            return self
        return self.doubting(ONLY_START_VALUES.format(rows=self.never_logged_rows))

    def with_lost_weight(self, weights: Figures) -> Figures:
        """The weights as the gate is to judge them: their mean is 1 only with what the log never took."""
        if not self.lost_weight:
            return weights
        mean = weights.mean_weight + self.lost_weight
        square = weights.weight_square + mean**2 - weights.mean_weight**2
        return weights._replace(mean_weight=mean, weight_square=square)

    def apply(self, reading: Reading, solves_a_model: bool) -> None:
        """Withhold or widen a reading's interval, as the findings require."""
        why = self.doubt_of_model if solves_a_model else self.doubt
        if why:
            reading.veto(True, why)
        reading.slack = self.slack
