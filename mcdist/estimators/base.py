"""What every estimator answers, and the slots that name its tallies. Users subclass `Estimator` too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from mcdist.core.features import Feature
from mcdist.core.metrics import Aggregate
from mcdist.errors import McdistError, UserCodeError
from mcdist.estimators.intervals.figures import Figures, figures
from mcdist.estimators.intervals.gate import Gate
from mcdist.estimators.intervals.reading import Reading
from mcdist.estimators.tallies.averages import CellMoments, StartMoments
from mcdist.estimators.tallies.base import Tally
from mcdist.estimators.tallies.clusters import ClusterSums
from mcdist.estimators.tallies.covariance import Covariance
from mcdist.estimators.tallies.episodes import EpisodeRows
from mcdist.estimators.tallies.histogram import Histogram
from mcdist.estimators.tallies.moments import resized
from mcdist.estimators.terms.batch import Batch
from mcdist.estimators.terms.facts import EpisodeFacts
from mcdist.estimators.terms.samples import Terms
from mcdist.exact.variance import Variances
from mcdist.io.usercode import user_code
from mcdist.policies.rows import RowPolicy
from mcdist.settings.groups import EstimateSettings


class Estimator:
    """The base class for an estimator of your own that needs each step of an episode.

    Define `terms`, which takes a `Batch`. It returns an array X with an entry for each episode, or two arrays (X, D).
    The estimate is the mean of X, or ΣX / ΣD. mcdist adds up the batches, and works out the standard error.

    >>> class LastStep(mcdist.Estimator):
    ...     def terms(self, batch):
    ...         last = np.bincount(batch.episode).cumsum() - 1
    ...         return batch.ratio[last] * batch.gain

    Results list the estimator under its `name`, which is the name of the class unless you set it.
    """

    name: str
    reads_steps = True  # False if each episode's weight and return are enough
    reads_states = True
    is_plain_mean = False  # whether D is 1, without a doubt, where there are no ratios
    reference: "Estimator | None" = None  # whose terms under the policy compared with it reads
    exact_variance: str | None = None  # its name in `Variances`, if a table gives it
    solves_a_model = False  # of the counts, so that it needs states and no probabilities
    is_of_return = True  # or else of a metric, which no table knows and no `return_range` bounds
    is_robust = False  # to a model of the behavior, so that its interval can do without that model's error
    by_stretch = True  # whether its tally of a run can be read off the tallies of the run's stretches
    folds = 1  # the groups that it deals episodes into, by their index

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__

    def terms(self, batch: Batch) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """X, or (X, D), with an entry for each episode of the batch. Each must depend on its own episode alone."""
        raise NotImplementedError(f"{type(self).__name__} must define terms(self, batch).")

    def by_episode(self, batch: Batch) -> Terms:
        with user_code(f"The estimator {self.name}"):
            terms = self.terms(batch)
        return checked_terms(self.name, terms, len(batch.block.cut))

    def by_visit(self, batch: Batch, scope: str) -> Terms:
        """The terms from each step on, for tables of values and for every-visit."""
        raise McdistError(f"{self.name} is defined only for values=start and visits=first.")

    def configured(self, settings: EstimateSettings, exact_q: Callable[[], list[np.ndarray]]) -> "Estimator":
        """The estimator under a run's settings, which it may refuse. `exact_q` solves the table for each target."""
        return self

    def fitted(self, fitting: "Fitting") -> "Estimator":
        """The estimator, ready to tally."""
        return self

    def simplest(self, on_policy: bool, gamma: float) -> "Estimator":
        """One that gives the same estimate here, so that the two can share a tally."""
        return self

    def tally(self, slot: "Slot", facts: EpisodeFacts) -> Tally:
        if slot.scope == "start":
            return StartMoments(self, slot.visits)
        return CellMoments(self, slot.scope, slot.visits, counts_cuts=slot.is_weights)

    def read(
        self, slot: "Slot", records: np.ndarray, weights: Figures, exact: Variances | None, confidence: float
    ) -> Reading:
        """From its tally's summary. `weights` are the figures of the target's weighted tally."""
        own = weights if slot.is_weights else figures(resized(records, len(weights.value)))
        exact_variance = self.exact_variance if slot.visits == "first" else None
        return Reading.of(Gate(own, weights, exact_variance, exact), confidence)

    def pairing(self, own: "Slot", reference: "Slot") -> list["Slot"]:
        """The tallies that give the error of one estimate minus another. The last is a `PairedTally`."""
        return [CovarianceSlot(own.target, "start", own.estimator, against=reference.estimator)]


@dataclass(frozen=True)
class Slot:
    """Names one tally: an estimator's own, under a target. Its subclasses name other tallies of the same terms."""

    target: int
    scope: str  # start, states or actions
    estimator: Estimator = field(compare=False)
    visits: str = "first"
    name: str = field(init=False)  # slots are told apart by this, as a user's estimator need not be hashable

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.estimator.name)

    def tally(self, facts: EpisodeFacts) -> Tally:
        return self.estimator.tally(self, facts)

    @property
    def reference(self) -> Estimator | None:
        """The estimator whose terms under the policy compared with it reads."""
        return self.estimator.reference

    @property
    def sampled_by(self) -> str:
        """The scope of the terms that it adds up. Visits to the start state are visits to a state."""
        return "states" if self.scope == "start" and self.visits == "every" else self.scope

    @property
    def is_weights(self) -> bool:
        """Whether it is the tally by which the others' weights and cuts are judged."""
        return self.name == "weighted" and self.visits == "first"


class ClusterSlot(Slot):
    def tally(self, facts: EpisodeFacts) -> Tally:
        return ClusterSums(self.estimator)


class HistogramSlot(Slot):
    def tally(self, facts: EpisodeFacts) -> Tally:
        return Histogram()


@dataclass(frozen=True)
class EpisodesSlot(Slot):
    aggregates: Sequence[Aggregate] = field(compare=False, kw_only=True)

    def tally(self, facts: EpisodeFacts) -> Tally:
        return EpisodeRows(self.aggregates)


@dataclass(frozen=True)
class CovarianceSlot(Slot):
    against: Estimator = field(compare=False, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", f"{self.estimator.name} against {self.against.name}")

    def tally(self, facts: EpisodeFacts) -> Tally:
        return Covariance(self.estimator, self.against.name)

    @property
    def reference(self) -> Estimator:
        return self.against


@dataclass(frozen=True)
class Fitting:
    """What an estimator may fit itself on, before the run's main pass."""

    facts: EpisodeFacts
    targets: int  # how many there are, not counting a behavior that they are compared with
    on_policy: tuple[bool, ...]  # by target, with that behavior last
    row_policies: tuple[RowPolicy, ...]  # the targets of stored episodes
    features: tuple[Feature, ...]  # of a log, if it has any
    # Fills these tallies from at most so many of the first episodes, and returns their summaries.
    first_pass: Callable[[Sequence[Slot], int], list[np.ndarray]]
    samples: dict[int, np.ndarray] = field(default_factory=dict)  # of rows so far, by how many targets they cover


def checked_terms(name: str, terms: object, size: int) -> Terms:
    """What a user's estimator returned, as the kernels take it."""
    given_x, given_d = terms if isinstance(terms, tuple) and len(terms) == 2 else (terms, None)
    try:
        x = np.array(given_x, float)
        d = None if given_d is None else np.array(np.broadcast_to(given_d, size), float)
        fits = x.shape == (size,)
    except (TypeError, ValueError):
        fits = False
    if not fits:
        raise UserCodeError(f"The estimator {name} must return X, or (X, D): arrays with a number for each episode.")
    if not np.isfinite(x).all() or (d is not None and not np.isfinite(d).all()):
        raise UserCodeError(f"The estimator {name} returned a number that is not finite.")
    if d is not None and ((d < 0) | ((d == 0) & (x != 0))).any():
        raise UserCodeError(f"The estimator {name} must return a D above 0, or 0 for both X and D.")
    return Terms(x, d, None, shared=d is not None)
