"""method=safe: depart from a log's behavior only where its counts can carry that (SPIBB; Laroche and others, 2019)."""

import functools
import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.core.arrays import dense_rows
from mcdist.core.model import Space
from mcdist.errors import McdistError
from mcdist.estimators.base import Slot
from mcdist.estimators.importance import WEIGHTED
from mcdist.estimators.intervals.gate import normal_quantile
from mcdist.estimators.model_based import ModelBased
from mcdist.estimators.model_based_counts import Chain, CountedModel, pooled
from mcdist.estimators.model_based_errors import VALUE, Appraisal
from mcdist.exact.values import from_start, start_value
from mcdist.policies.base import Policy, Sliced, States
from mcdist.policies.listed import policy_rows
from mcdist.policies.logged import on_rows
from mcdist.problems.base import Problem, Sampling
from mcdist.problems.source import Needs
from mcdist.results.estimates import Estimate, TargetValue
from mcdist.results.tasks import Control
from mcdist.run.totals import Totals
from mcdist.settings.groups import Settings
from mcdist.tasks.questions import Questions
from mcdist.tasks.run import Run
from mcdist.tasks.targets import check_range, make_questions, nullable, targets_of

FOLDS, HELD_OUT = 3, 3  # the log's last third judges the policy, and the rest is cut in three to choose min_count
MIN_COUNTS = (80, 40, 20, 10)
MOST_ROUNDS = 30
SETTINGS_OF_OTHERS = (
    "behavior_epsilon",
    "baseline",
    "epsilon",
    "final_epsilon",
    "runs",
    "round_size",
    "visits",
    "step_size",
)


def improved(counted: CountedModel, behavior: np.ndarray, min_count: int, sign: int) -> tuple[np.ndarray, int]:
    """Policy iteration. Rare pairs keep their probability, and the rest goes to the best. Also returns its rounds."""
    policy, is_free, state = behavior, counted.count >= min_count, counted.state
    states, firsts, place = np.unique(state, return_index=True, return_inverse=True)
    free_share = counted.by_state(behavior * is_free)[states]
    for rounds in range(1, MOST_ROUNDS + 1):
        q = sign * Chain(counted, policy).q()
        if np.isnan(q).any():
            raise McdistError("In the model that the log's counts make, rewards go on for ever. Set gamma below 1.")
        best_first = np.lexsort((np.where(is_free, -q, np.inf), state))
        greedy = behavior * ~is_free
        greedy[best_first[firsts]] += free_share
        gains = np.add.reduceat((greedy - policy) * q, firsts) > 1e-9 * np.maximum.reduceat(np.abs(q), firsts)
        if not gains.any():
            return policy, rounds
        policy = np.where(gains[place], greedy, policy)
    return policy, MOST_ROUNDS


class _ByPair(Policy):
    """Probabilities for some pairs, in order, and 0 for all others."""

    def __init__(self, space: Space, pairs: np.ndarray, chances: np.ndarray) -> None:
        state, action = np.divmod(pairs, len(space.actions))
        rows = functools.partial(dense_rows, state, action, chances, width=len(space.actions))
        self.by_state = Sliced.if_large(rows, space)

    def tabulate(self, space: Space, states: States) -> np.ndarray:
        return np.asarray(self.by_state[states])


class SafeLearner:
    """Its policies have a probability for each pair of the whole log."""

    def __init__(self, problem: Problem, settings: Settings, needs: Needs, run: Run[Control]) -> None:
        self.problem, self.settings, self.needs, self.run = problem, settings, needs, run
        self.space, self.sign = run.sampling.source.space, problem.settings.sign
        self.learned_from = problem.episodes - problem.episodes // HELD_OUT
        bounds = [*(self.learned_from * fold // FOLDS for fold in range(FOLDS + 1)), problem.episodes]
        logged = self.sampling(_ByPair(self.space, np.zeros(0, int), np.zeros(0)))  # any target gives the same counts
        *self.folds, self.held_out = (self.tally(logged, *ends) for ends in itertools.pairwise(bounds))
        self.whole, self.training = self.counted([*self.folds, self.held_out]), self.counted(self.folds)

    def sampling(self, target: Policy) -> Sampling:
        return replace(self.problem.held_out(target, self.needs), row_policies=(on_rows(target, self.space),))

    def questions(self, sampling: Sampling) -> Questions:
        estimators = WEIGHTED, ModelBased()
        return make_questions(sampling, estimators, self.settings.estimates, self.problem.settings.gamma).fitted(
            self.run.first_pass
        )

    def tally(self, sampling: Sampling, begin: int, end: int) -> Totals:
        estimates = self.settings.estimates
        totals = self.run.tally_aside(sampling.source, self.questions(sampling).request, begin, end)
        check_range(totals.counts, estimates.return_range)
        return totals

    def counted(self, parts: list[Totals]) -> CountedModel:
        records = np.vstack([totals.tallies[Slot(0, "start", ModelBased())].records for totals in parts])
        problem = self.problem
        return CountedModel(pooled(records.T), len(self.space.actions), problem.settings.gamma, problem.max_steps)

    def places(self, counted: CountedModel) -> np.ndarray:
        return np.searchsorted(self.whole.pairs, counted.pairs)

    def table(self, policy: np.ndarray) -> Any:
        return _ByPair(self.space, self.whole.pairs, policy).by_state

    def improved(self, counted: CountedModel, min_count: int) -> tuple[np.ndarray, int]:
        policy, places = self.whole.behavior.copy(), self.places(counted)
        policy[places], rounds = improved(counted, policy[places], min_count, self.sign)
        return policy, rounds

    def choose_min_count(self) -> int:
        """The one whose policies are worth most on folds that they did not learn from."""
        worth = np.zeros(len(MIN_COUNTS))
        for fold in self.folds:
            others, own = self.counted([other for other in self.folds if other is not fold]), self.counted([fold])
            for place, min_count in enumerate(MIN_COUNTS):
                policy, _ = self.improved(others, min_count)
                worth[place] += self.sign * from_start(own.starts, Chain(own, policy[self.places(own)]).v)
        return MIN_COUNTS[worth.argmax()]

    def gain(self, policy: np.ndarray, judged: Estimate) -> Estimate:
        """Its value minus the behavior's, on the episodes kept back."""
        held_out = self.counted([self.held_out])
        own, usual = Appraisal(held_out, self.table(policy)), Appraisal(held_out, self.table(0 * policy))
        gain = own.of_start()[VALUE] - usual.of_start()[VALUE]
        if judged.withheld:
            return Estimate(gain, withheld=judged.withheld, assumes=judged.assumes)
        error = math.sqrt(own.difference_variance(usual))
        reach = normal_quantile(self.settings.estimates.confidence) * error
        return Estimate(gain, error, [gain - reach, gain + reach], assumes=judged.assumes)

    def judge(self, policy: np.ndarray) -> TargetValue:
        sampling = self.sampling(_ByPair(self.space, self.whole.pairs, policy))
        totals = self.tally(sampling, self.learned_from, self.problem.episodes)
        return targets_of(sampling, self.questions(sampling), self.settings.estimates)[""].value(totals)

    def learn(self) -> tuple[Control, dict[str, Any]]:
        problem, behavior, given = self.problem, self.whole.behavior, self.settings.control.min_count
        chosen = given or self.choose_min_count()
        # A false gain needs one side of an interval to fail, so two tries together keep to the confidence.
        for min_count in [chosen] if given else [chosen, 2 * chosen]:
            policy, rounds = self.improved(self.training, min_count)
            value = self.judge(policy)
            if np.array_equal(policy, behavior):
                difference = Estimate(withheld="No state has a better action that was logged often enough.")
                break
            difference = self.gain(policy, value.estimates[ModelBased.name])
            if difference.interval and min(self.sign * end for end in difference.interval) > 0:
                break
        else:
            policy, value = behavior, self.judge(behavior)
        changed = self.whole.by_state(1.0 * (policy != behavior)) > 0
        answer = Control(
            method="safe",
            episodes=self.learned_from,
            steps=sum(totals.counts.steps for totals in self.folds),
            truncated=sum(totals.counts.truncated for totals in self.folds),
            rounds=rounds,
            max_steps=problem.max_steps,
            fresh_episodes=problem.episodes - self.learned_from,
            estimates=value.estimates,
            guaranteed=value.guaranteed,
            min_count=min_count,
            difference={ModelBased.name: difference},
            changed_states=int(changed.sum()),
        )
        if rounds == MOST_ROUNDS:
            answer.notes.append(f"The policy was still changing when learning stopped, after {rounds} rounds.")
        if problem.process:
            table = self.table(policy)[:]
            everywhere = np.where(table.any(axis=1, keepdims=True), table, self.space.uniform())
            answer.exact = start_value(problem.process, everywhere, problem.settings.gamma)
        return answer, self.tables(policy, changed)

    def tables(self, policy: np.ndarray, changed: np.ndarray) -> dict[str, pa.Table]:
        from scipy.sparse import csr_array

        whole, training, places, space = self.whole, self.training, self.places(self.training), self.space
        chain = Chain(training, policy[places])
        count, value = np.zeros(len(policy), np.int64), np.zeros(whole.states)
        value[: training.states] = chain.usual()  # which a pair that was not learned from is worth
        value = value[whole.state]
        count[places], value[places] = training.count, chain.q()
        state, action = np.divmod(whole.pairs, whole.actions)
        columns = {"count": count, "value": nullable(value), "behavior": whole.behavior, "probability": policy}
        pairs = pa.table({**space.states.beside_figures(state), **space.actions.take(action), **columns})
        overall = np.bincount(action, whole.count) / whole.count.sum()
        return {
            "values": pairs.take(places),
            "changes": pairs.filter(changed[state]),
            "policy": policy_rows(csr_array((policy, (state, action)), space.shape), space, overall),
        }


def improve_safely(problem: Problem, settings: Settings) -> Control:
    if not problem.stored:
        raise McdistError("method=safe improves on the behavior of a log, so it needs data.")
    settings.refuse(SETTINGS_OF_OTHERS, "does not apply to method=safe, which solves the model of a log's counts.")
    needs = Needs(states=True, return_range=settings.estimates.return_range, probabilities=False, next_states=True)
    problem.require(needs)
    sampling = problem.learning(off_policy=True)
    if problem.episodes <= FOLDS:
        raise McdistError(f"method=safe needs more than {FOLDS} episodes, to keep some back. Use method=off_policy.")
    with Run(Control, problem, sampling, settings, problem.episodes, ["values", "changes", "policy"]) as run:
        return run.finished or run.finish(*SafeLearner(problem, settings, needs, run).learn())
