"""The mean of the differences, where two policies play their own episodes and neither estimate has weights.

Nearby policies may differ in only a few episodes, so the gate must see the differences themselves.
"""

from mcdist.estimators.base import Estimator
from mcdist.estimators.terms.batch import Batch
from mcdist.estimators.terms.samples import Terms


class Difference(Estimator):
    """An estimator's terms under one target, minus those of `reference` under the policy that it is compared with."""

    reference: Estimator

    def __init__(self, inner: Estimator, reference: Estimator) -> None:
        self.inner, self.reference = inner, reference
        self.name = f"{inner.name} minus {reference.name}"
        self.reads_steps = inner.reads_steps or reference.reads_steps

    def by_episode(self, batch: Batch) -> Terms:
        theirs, _ = batch.reference(self.reference.name)
        return Terms(self.inner.by_episode(batch).x - theirs)
