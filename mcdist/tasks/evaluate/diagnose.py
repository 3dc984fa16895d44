"""Asks whether a log can answer for each target, and says why not. docs/diagnostics.md describes that."""

import functools
import math

import numpy as np
import pyarrow as pa

from mcdist.core.features import Feature
from mcdist.errors import McdistError, listing
from mcdist.estimators.base import Slot
from mcdist.estimators.diagnostics.balance import find_imbalance
from mcdist.estimators.diagnostics.covariates import Covariate, Covariates
from mcdist.estimators.diagnostics.dependence import design_effect
from mcdist.estimators.diagnostics.diagnosis import Diagnosis
from mcdist.estimators.diagnostics.never_logged import (
    BY_ACTION,
    LOST_WEIGHT,
    MASS,
    ROWS,
    NeverLoggedSlot,
    weights_before,
)
from mcdist.estimators.diagnostics.overlap import Entered, Hole, entered, find_holes
from mcdist.estimators.diagnostics.sample import LogSample, SampleLayout, SampleSlot
from mcdist.estimators.diagnostics.scores import linear_scores
from mcdist.estimators.diagnostics.significance import threshold
from mcdist.estimators.importance import WEIGHTED
from mcdist.estimators.training_rows import steps_of
from mcdist.policies.rows import RowPolicy
from mcdist.problems.sampling import LogUncertainty, Sampling
from mcdist.run.totals import Request, Totals
from mcdist.tasks.estimating.questions import Questions

FEW_ROWS = 0.05  # the share of a target's probability that may lie on actions which the log never took
NOTABLE_EFFECT = 1.15  # a variance that much larger makes a 95% interval miss 7% of the time

NO_OVERLAP = (
    "The log cannot judge this target. It never took the action {action} where {where} ({rows} of its rows), "
    "and the target does. In all, {share} of the target's probability lies in such places. "
    "Use a target that keeps to the logged actions there, or log that action."
)
IMBALANCE = (
    "The log contradicts its own probabilities. Where {where} ({rows} of its rows), target / behavior averages "
    "{ratio:.3f}, and true probabilities make that 1. Check that they are those that chose the actions, or fit them: "
    "behavior=estimate, with doubly_robust."
)
RECURS = (
    "The column {name} recurs, and episodes that share its value go together: the error is about {times:.2g} times "
    "what independent episodes would give. Set columns.cluster={name} to allow for that, or columns.cluster=null if "
    "the episodes are independent."
)


def diagnostic_request(questions: Questions, episodes: int) -> Request | None:
    """What the main pass must keep of a log, if anything."""
    sampling = questions.sampling
    uncertainty = sampling.uncertainty
    if uncertainty is None:
        return None
    slots: list[Slot] = []
    is_taken = uncertainty.is_taken
    for target, policy in enumerate(sampling.row_policies):
        if is_taken is not None and any(part.may_leave(is_taken) for _, part in policy.computed):
            slots.append(NeverLoggedSlot(target, "start", WEIGHTED))
    needs_extremes = bool(slots)
    if uncertainty.users or _has_covariates(questions):
        layout = SampleLayout(
            len(questions.on_policy), len(uncertainty.users), uncertainty.features, uncertainty.policy_columns
        )
        share = layout.share_of(episodes * sampling.source.length)
        slots.append(SampleSlot(0, "start", WEIGHTED, layout=layout, share=share))
    return Request(questions.facts, slots, extremes=needs_extremes) if slots else None


def _has_covariates(questions: Questions) -> bool:
    """Whether the log has features or states by which some target's weights can be tested."""
    sampling = questions.sampling
    assert sampling.uncertainty is not None
    if all(questions.on_policy) or all(estimator.solves_a_model for estimator in questions.estimators):
        return False
    is_tested_by_state = not sampling.uncertainty.estimated or any(target.computed for target in sampling.row_policies)
    return bool(sampling.uncertainty.features) or (sampling.source.numbering.has_states and is_tested_by_state)


def diagnose(questions: Questions, totals: Totals) -> tuple[dict[int, Diagnosis], list[str]]:
    """A diagnosis for each target by its number, and what the verdict must add. It stops a run that is beyond doubt."""
    kept, uncertainty = totals.diagnostics, questions.sampling.uncertainty
    if kept is None or uncertainty is None:
        return {}, []
    diagnoses = {target: Diagnosis() for target in range(questions.targets)}
    caveats = []
    for slot in kept.tallies:
        if isinstance(slot, NeverLoggedSlot) and kept[slot][0, ROWS]:
            diagnoses[slot.target], caveat = _bounded(questions, uncertainty, slot, kept)
            caveats.append(caveat)
        if isinstance(slot, SampleSlot) and len(kept[slot]):
            sample = _SampleTests(questions, uncertainty, slot.layout.read(kept[slot], slot.share))
            sample.refuse_recurring_users()
            if _has_covariates(questions):
                diagnoses = {target: sample.diagnosis(target, so_far) for target, so_far in diagnoses.items()}
    return diagnoses, caveats


def _bounded(
    questions: Questions, uncertainty: LogUncertainty, slot: NeverLoggedSlot, kept: Totals
) -> tuple[Diagnosis, str]:
    """The diagnosis and caveat of a target that takes actions which the log never took. That must be seldom."""
    (sums,) = kept[slot]
    counts = kept.counts
    actions = questions.sampling.source.actions.keys
    named = actions.filter(sums[BY_ACTION:] > 0).to_pylist()
    noun = "actions" if len(named) > 1 else "action"
    which = f"the {noun} {listing(named)}" if named else "an action"
    name = list(questions.sampling.exact)[slot.target]
    rows = int(sums[ROWS])
    fact = f"In {rows:,} of the {counts.steps:,} rows, {name} may take {which}, which the log never took."
    if sums[MASS] > FEW_ROWS * counts.steps:
        logged = listing(actions.filter(uncertainty.is_taken).to_pylist())
        raise McdistError(f"{fact} The log's actions are {logged}: keep to those.")
    low, high = questions.settings.return_range or (counts.lowest, counts.highest)
    lost_weight = min(sums[LOST_WEIGHT] / counts.episodes, 1)
    slack = lost_weight * (max(high, 0) - min(low, 0))  # an unweighted estimator takes their return as 0
    caveat = f"{fact} Its intervals allow those episodes any return from {low:.4g} to {high:.4g}"
    if questions.settings.return_range is None:
        caveat += ", the least and the most in the log. Give return_range if they could do worse or better"
    mass = sums[MASS] / counts.steps
    diagnosis = Diagnosis(never_logged_rows=rows, never_logged_mass=mass, lost_weight=lost_weight, slack=slack)
    return diagnosis, f"{caveat}."


class _SampleTests:
    """The tests that read a sample of the log's rows."""

    def __init__(self, questions: Questions, uncertainty: LogUncertainty, sample: LogSample) -> None:
        self.questions, self.uncertainty, self.sample = questions, uncertainty, sample
        self.sampling: Sampling = questions.sampling
        self.rows = sample.rows
        assert self.rows.count is not None
        self.count = self.rows.count  # by episode
        self.times = np.repeat(self.count, self.rows.lengths)  # by row
        self.starts = self.rows.lengths.cumsum() - self.rows.lengths

    def refuse_recurring_users(self) -> None:
        if not self.uncertainty.users:
            return
        influences = self._influences()
        bar = threshold(len(influences) * len(self.uncertainty.users))
        for name, ids in zip(self.uncertainty.users, self.sample.users, strict=True):
            user = _groups(ids[self.starts])
            effects = [design_effect(terms, user, self.count, self.sample.share) for terms in influences]
            factor = max((effect.factor for effect in effects if effect.score > bar), default=1)
            if factor >= NOTABLE_EFFECT:
                raise McdistError(RECURS.format(name=name, times=math.sqrt(factor)))

    @np.errstate(all="ignore")
    def _influences(self) -> list[np.ndarray]:
        """For each value and each difference, what each episode adds to the error of its weighted estimate."""
        discounted = self.rows.reward * self.questions.facts.gamma ** steps_of(self.rows)
        gain = np.add.reduceat(discounted, self.starts)
        of_values = []
        for ratio in self.sample.ratios:
            weight = np.multiply.reduceat(ratio, self.starts)
            weight /= (self.count * weight).sum()
            of_values.append(weight * (gain - (self.count * weight * gain).sum()))
        reference = self.questions.reference
        if reference is None:
            return of_values
        return of_values + [terms - of_values[reference] for terms in of_values if terms is not of_values[reference]]

    def diagnosis(self, target: int, so_far: Diagnosis) -> Diagnosis:
        if self.questions.on_policy[target]:
            return so_far
        ratio = self.sample.ratios[target]
        is_reached = (weights_before(ratio, self.rows.lengths) > 0) & (self.times > 0)
        lumping = self._design_effect(ratio)
        lacking = self.sample.lacking[target] + self._never_logged_in_state(target)
        if holes := self._entered(target, ratio, is_reached, lumping):
            so_far = so_far.doubting(self._no_overlap(holes, is_reached))
            lacking = np.minimum(lacking + holes.mass, 1)
        if self.uncertainty.estimated:
            return so_far
        tested = np.flatnonzero(is_reached)
        imbalance = find_imbalance(self.covariates, tested, ratio + lacking, lumping, self.questions.targets)
        if imbalance is None:
            return so_far
        where = self.covariates.describe([imbalance.condition])
        why = IMBALANCE.format(where=where, rows=self._percent(imbalance.rows), ratio=imbalance.mean_ratio)
        return so_far.doubting(why, are_probabilities_false=True)

    def _design_effect(self, ratio: np.ndarray) -> float:
        """A whole cluster may have got one action. So have the copies of an episode, which are drawn together."""
        are_copies_drawn = self.sample.share < 1 and self.count.max() > 1
        if not (self.questions.clustered or are_copies_drawn):
            return 1.0
        excess = ratio - np.average(ratio, weights=self.times)
        return max(design_effect(excess, self.clusters, self.times).factor, 1.0)

    @functools.cached_property
    def clusters(self) -> np.ndarray:
        assert self.rows.cluster is not None
        return np.repeat(_groups(self.rows.cluster.astype(float)), self.rows.lengths)

    def _never_logged_in_state(self, target: int) -> np.ndarray | float:
        """By row, a table's probability on actions that its state lacks, which `unsupported_mass` answers for."""
        pairs = self.uncertainty.never_logged[target]
        if pairs is None or not len(pairs.state):
            return 0.0
        return np.bincount(pairs.state, pairs.probability, len(self.sampling.source.space.states))[self.rows.state]

    def _entered(self, target: int, ratio: np.ndarray, is_reached: np.ndarray, lumping: float) -> Entered | None:
        policy = self.sampling.row_policies[target]
        known = [(share, part) for share, part in policy.computed if not part.written]
        if not (known or (self.uncertainty.features and policy.table is not None)) or not self.holes:
            return None
        chances = RowPolicy(policy.table, computed=known).distribution(self.rows, self.questions.facts.actions)
        weight = (self.times * ratio).sum()
        usual_weight = (self.times * ratio**2).sum() / weight if weight else 1.0
        return entered(self.holes, chances, self.times * is_reached, lumping * max(usual_weight, 1.0))

    def _no_overlap(self, holes: Entered, is_reached: np.ndarray) -> str:
        return NO_OVERLAP.format(
            action=self.sampling.source.actions.name(holes.largest.action),
            where=self.covariates.describe(holes.largest.conditions),
            rows=self._percent(self.times[holes.largest.rows].sum()),
            share=self._percent((self.times * is_reached * holes.mass).sum()),
        )

    def _percent(self, rows: float) -> str:
        return f"{float(f'{100 * rows / self.times.sum():.2g}'):g}%"

    @functools.cached_property
    def holes(self) -> list[Hole]:
        return find_holes(self.covariates, self.rows.action)

    @functools.cached_property
    def covariates(self) -> Covariates:
        source, features = self.sampling.source, self.rows.features
        columns = [_covariate(feature, column) for feature, column in features.items()] if features else []
        if source.numbering.has_states:
            columns.append(Covariate.of_categories("the state", self.rows.state, source.space.states.name))
        if self.uncertainty.estimated:  # else balance is tested too, which needs columns that the actions did not shape
            columns += list(linear_scores(columns, self.rows.action))
        return Covariates(columns, self.times)


def _covariate(feature: Feature, column: np.ndarray) -> Covariate:
    if feature.kind != "text":
        return Covariate.of_numbers(feature.name, column)
    return Covariate.of_categories(feature.name, feature.places(column), [*feature.texts, "missing"].__getitem__)


def _groups(ids: np.ndarray) -> np.ndarray:
    """Numbers from 0 that are the same where the ids are. Each NaN is a group of its own."""
    group = np.asarray(pa.array(ids).dictionary_encode().indices).astype(np.int64)
    is_missing = np.isnan(ids)
    group[is_missing] = len(ids) + np.arange(is_missing.sum())
    return group
