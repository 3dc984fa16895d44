"""What every estimator answers. Users subclass this too."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from mcdist.errors import McdistError, UserCodeError
from mcdist.estimators.batch import Batch, Terms
from mcdist.estimators.tally import CellMoments, StartMoments, Tally
from mcdist.io.usercode import user_code
from mcdist.settings.groups import EstimateSettings

if TYPE_CHECKING:
    from mcdist.estimators.request import Request
    from mcdist.estimators.totals import Totals


class Estimator:
    """An estimate of the form ΣX / ΣD, with one (X, D) for each episode. Define `terms`, and mcdist does the rest.

    >>> class LastStep(mcdist.Estimator):
    ...     def terms(self, batch):
    ...         last = np.bincount(batch.episode).cumsum() - 1
    ...         return batch.ratio[last] * batch.gain

    Results list it under `name`, which is the class's unless you set it.
    """

    name: str
    reads_steps = True  # False if each episode's weight and return are enough
    reads_states = True
    is_plain_mean = False  # whether D is 1, without a doubt, where there are no ratios
    reference: "Estimator | None" = None  # whose terms under the policy compared with it reads
    exact_variance: str | None = None  # its name in `Variances`, if a table gives it
    solves_a_model = False  # of the counts, so that it needs states and no probabilities
    is_robust = False  # to a model of the behavior, so that its interval can do without that model's error
    by_segment = True  # whether its tally of a run can be read off the tallies of the run's parts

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

    def fitted(self, request: "Request", first_pass: Callable[["Request", int], "Totals"]) -> "Estimator":
        """The estimator, ready to tally. `first_pass` tallies a request over at most so many of the first episodes."""
        return self

    def simplest(self, on_policy: bool, gamma: float) -> "Estimator":
        """One that gives the same estimate here, so that the two can share a tally."""
        return self

    def tally(self, slot: "Slot") -> Tally:
        return StartMoments(slot) if slot.scope == "start" else CellMoments(slot)

    def pairing(self, own: "Slot", reference: "Slot") -> list["Slot"]:
        """The further tallies that give the error of one estimate minus another. The last is asked for it."""
        from mcdist.estimators.paired import Paired

        return [Slot(own.target, "start", Paired(own.estimator, reference.estimator))]


@dataclass(frozen=True)
class Slot:
    """What one tally is of."""

    target: int
    scope: str  # start, states or actions
    estimator: Estimator = field(compare=False)
    visits: str = "first"
    name: str = field(init=False)  # slots are told apart by this, as a user's estimator need not be hashable

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.estimator.name)

    @property
    def sampled_by(self) -> str:
        """The scope of the terms that it adds up. Visits to the start state are visits to a state."""
        return "states" if self.scope == "start" and self.visits == "every" else self.scope

    @property
    def is_weights(self) -> bool:
        """Whether it is the tally by which the others' weights and cuts are judged."""
        return self.name == "weighted" and self.visits == "first"


def checked_terms(name: str, terms: Any, size: int) -> Terms:
    """What a user's estimator returned, as the kernels take it."""
    x, d = terms if isinstance(terms, tuple) and len(terms) == 2 else (terms, None)
    try:
        x, d = np.array(x, float), None if d is None else np.array(np.broadcast_to(d, size), float)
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
