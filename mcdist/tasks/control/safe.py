"""method=safe: depart from a log's behavior only where its counts can carry that (SPIBB; Laroche and others, 2019)."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from mcdist.core.arrays import dense_rows
from mcdist.core.space import Space
from mcdist.counted.chain import PolicyChain
from mcdist.counted.errors import VALUE, ModelEstimate
from mcdist.counted.model import CountedModel
from mcdist.counted.transitions import pooled
from mcdist.errors import McdistError
from mcdist.estimators.base import Slot
from mcdist.estimators.importance import WEIGHTED
from mcdist.estimators.intervals.gate import normal_quantile
from mcdist.estimators.model_based import ModelBased
from mcdist.exact.values import from_start, start_value
from mcdist.policies.base import Policy, States
from mcdist.policies.listed import policy_rows
from mcdist.policies.rows import LazyTable
from mcdist.problems.base import Problem
from mcdist.problems.source import Requirements
from mcdist.problems.stored.log import LogProblem
from mcdist.results.estimates import Estimate, TargetValue
from mcdist.results.tasks import Control
from mcdist.run.totals import Totals
from mcdist.settings.checked import Settings
from mcdist.tasks.estimating.preparing import make_questions
from mcdist.tasks.estimating.questions import Questions
from mcdist.tasks.estimating.targets import check_range, nullable, targets_of
from mcdist.tasks.run import Run
from mcdist.tasks.subsets import Splitter, Subset

FOLDS, HELD_OUT = 3, 3  # the log's last third judges the policy, and the rest is cut in three to choose min_count
MIN_COUNTS = (80, 40, 20, 10)
MOST_ROUNDS = 30
GAIN = 1e-9  # as a share of a state's values: a smaller one may be rounding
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


def _policy_iteration(counted: CountedModel, behavior: np.ndarray, min_count: int, sign: int) -> tuple[np.ndarray, int]:
    """The best policy in which rare pairs keep the behavior's probability, and the rounds that it took to find."""
    is_free = counted.count >= min_count
    states, firsts, place = np.unique(counted.state, return_index=True, return_inverse=True)
    free_share = counted.by_state(behavior * is_free)[states]
    policy = behavior
    for rounds in range(1, MOST_ROUNDS + 1):
        q = sign * PolicyChain(counted, policy).q()
        if np.isnan(q).any():
            raise McdistError("In the model that the log's counts make, rewards go on for ever. Set gamma below 1.")
        best_first = np.lexsort((np.where(is_free, -q, np.inf), counted.state))
        greedy = behavior * ~is_free
        greedy[best_first[firsts]] += free_share
        gain = np.add.reduceat((greedy - policy) * q, firsts)
        gains = gain > GAIN * np.maximum.reduceat(np.abs(q), firsts)
        if not gains.any():
            return policy, rounds
        policy = np.where(gains[place], greedy, policy)
    return policy, MOST_ROUNDS


class _ByPair(Policy):
    """Probabilities for some pairs, in order, and 0 for all others."""

    def __init__(self, space: Space, pairs: np.ndarray, chances: np.ndarray) -> None:
        state, action = np.divmod(pairs, len(space.actions))
        rows = functools.partial(dense_rows, state, action, chances, width=len(space.actions))
        self.by_state = LazyTable.if_large(rows, space)

    def tabulate(self, space: Space, states: States) -> np.ndarray:
        return np.asarray(self.by_state[states])


@dataclass
class Proposal:
    """A policy, with what the episodes kept back say of it."""

    policy: np.ndarray
    min_count: int
    rounds: int
    value: TargetValue
    gain: Estimate  # over the behavior


class SafeLearner:
    """Learns from two thirds of a log, and judges on the rest. A policy has a probability for each logged pair."""

    def __init__(
        self, problem: LogProblem, splitter: Splitter, settings: Settings, needs: Requirements, run: Run[Control]
    ) -> None:
        self.problem, self.settings, self.needs, self.run = problem, settings, needs, run
        self.space, self.sign = run.sampling.source.space, problem.settings.sign
        learned_from = splitter.episodes - splitter.episodes // HELD_OUT
        fold_ends = [learned_from * fold // FOLDS for fold in range(1, FOLDS + 1)]
        *folds, self.kept_back = splitter.split([*fold_ends, splitter.episodes])
        # Any target gives the same counts.
        logged = self.questions(_ByPair(self.space, np.zeros(0, int), np.zeros(0)))
        self.folds = [self.tally(logged, fold) for fold in folds]
        kept_back = self.tally(logged, self.kept_back)
        self.training = self.counted(self.folds)
        self.held_out = self.counted([kept_back])
        self.whole = self.counted([*self.folds, kept_back])

    def policy_of(self, chances: np.ndarray) -> _ByPair:
        return _ByPair(self.space, self.whole.pairs, chances)

    def questions(self, target: Policy) -> Questions:
        sampling = self.problem.held_out(target, self.needs)
        estimators = WEIGHTED, ModelBased()
        questions = make_questions(sampling, estimators, self.settings.estimates, self.problem.settings.gamma)
        return questions.fitted(self.run.first_pass)

    def tally(self, questions: Questions, subset: Subset) -> Totals:
        totals = self.run.tally_aside(questions.sampling.source, questions.request, subset)
        check_range(totals.counts, self.settings.estimates.return_range)
        return totals

    def counted(self, parts: list[Totals]) -> CountedModel:
        records = np.vstack([totals.tallies[Slot(0, "start", ModelBased())].records for totals in parts])
        problem = self.problem
        return CountedModel(pooled(records), len(self.space.actions), problem.settings.gamma, problem.max_steps)

    def places(self, counted: CountedModel) -> np.ndarray:
        """Where a model's pairs stand among those of the whole log."""
        return np.searchsorted(self.whole.pairs, counted.pairs)

    def improved(self, counted: CountedModel, min_count: int) -> tuple[np.ndarray, int]:
        policy = self.whole.behavior.copy()
        places = self.places(counted)
        policy[places], rounds = _policy_iteration(counted, policy[places], min_count, self.sign)
        return policy, rounds

    def choose_min_count(self) -> int:
        """The `min_count` whose policies are worth most on the folds that they did not learn from."""
        worth = np.zeros(len(MIN_COUNTS))
        for fold in self.folds:
            own = self.counted([fold])
            others = self.counted([other for other in self.folds if other is not fold])
            by_free_pairs: dict[int, float] = {}  # counts that free as many pairs free the same ones
            for place, min_count in enumerate(MIN_COUNTS):
                free = int(np.count_nonzero(others.count >= min_count))
                if free not in by_free_pairs:
                    policy, _ = self.improved(others, min_count)
                    by_free_pairs[free] = from_start(own.starts, PolicyChain(own, policy[self.places(own)]).v)
                worth[place] += self.sign * by_free_pairs[free]
        return MIN_COUNTS[worth.argmax()]

    def judge(self, policy: np.ndarray) -> TargetValue:
        questions = self.questions(self.policy_of(policy))
        totals = self.tally(questions, self.kept_back)
        (target,) = targets_of(questions).values()
        return target.value(totals)

    def gain(self, policy: np.ndarray, judged: Estimate) -> Estimate:
        """A policy's value minus the behavior's, on the episodes kept back."""
        if np.array_equal(policy, self.whole.behavior):
            return Estimate(withheld="No state has a better action that was logged often enough.")
        own = ModelEstimate(self.held_out, self.policy_of(policy).by_state)
        usual = ModelEstimate(self.held_out, self.policy_of(0 * policy).by_state)  # which leaves all to the behavior
        gain = own.of_start()[VALUE] - usual.of_start()[VALUE]
        if judged.withheld:
            return Estimate(gain, withheld=judged.withheld, assumes=judged.assumes)
        error = math.sqrt(own.difference_variance(usual))
        reach = normal_quantile(self.settings.estimates.confidence) * error
        return Estimate(gain, error, [gain - reach, gain + reach], assumes=judged.assumes)

    def candidate(self, min_count: int) -> Proposal:
        policy, rounds = self.improved(self.training, min_count)
        value = self.judge(policy)
        return Proposal(policy, min_count, rounds, value, self.gain(policy, value.estimates[ModelBased.name]))

    def choose(self) -> Proposal:
        """The first candidate whose gain is shown. Failing that, the last one's figures with the behavior as policy."""
        behavior, given = self.whole.behavior, self.settings.control.min_count
        chosen = given or self.choose_min_count()
        # A false gain needs one side of an interval to fail, so two tries together keep to the confidence.
        min_counts = [chosen] if given else [chosen, 2 * chosen]
        for candidate in map(self.candidate, min_counts):
            interval = candidate.gain.interval
            is_better = interval is not None and min(self.sign * end for end in interval) > 0
            if is_better or np.array_equal(candidate.policy, behavior):
                return candidate
        return replace(candidate, policy=behavior, value=self.judge(behavior))

    def learn(self) -> tuple[Control, dict[str, pa.Table]]:
        problem = self.problem
        chosen = self.choose()
        changed = self.whole.by_state(1.0 * (chosen.policy != self.whole.behavior)) > 0
        answer = Control(
            method="safe",
            episodes=sum(totals.counts.episodes for totals in self.folds),
            steps=sum(totals.counts.steps for totals in self.folds),
            truncated=sum(totals.counts.truncated for totals in self.folds),
            rounds=chosen.rounds,
            max_steps=problem.max_steps,
            fresh_episodes=self.kept_back.episodes,
            estimates=chosen.value.estimates,
            guaranteed=chosen.value.guaranteed,
            min_count=chosen.min_count,
            difference={ModelBased.name: chosen.gain},
            changed_states=int(changed.sum()),
        )
        if chosen.rounds == MOST_ROUNDS:
            answer.notes.append(f"The policy was still changing when learning stopped, after {MOST_ROUNDS} rounds.")
        if problem.process:
            table = self.policy_of(chosen.policy).by_state[:]
            everywhere = np.where(table.any(axis=1, keepdims=True), table, self.space.uniform())
            answer.exact = start_value(problem.process, everywhere, problem.settings.gamma)
        return answer, self.tables(chosen.policy, changed)

    def tables(self, policy: np.ndarray, changed: np.ndarray) -> dict[str, pa.Table]:
        from scipy.sparse import csr_array

        whole, training, space = self.whole, self.training, self.space
        places = self.places(training)
        chain = PolicyChain(training, policy[places])
        count = np.zeros(len(policy), np.int64)
        count[places] = training.count
        untried = np.pad(chain.untried_q(), (0, whole.states - training.states))
        value = untried[whole.state]  # which a pair that was not learned from is worth
        value[places] = chain.q()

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
    if not isinstance(problem, LogProblem):
        raise McdistError("method=safe improves on the behavior of a log, so it needs data.")
    settings.refuse(SETTINGS_OF_OTHERS, "does not apply to method=safe, which solves the model of a log's counts.")
    needs = Requirements(
        states=True, return_range=settings.estimates.return_range, probabilities=False, next_states=True
    )
    problem.require(needs)
    sampling = problem.learning(off_policy=True)
    splitter = Splitter(sampling.source, problem.episodes)
    if splitter.cluster is not None:
        raise McdistError(
            "method=safe assumes that the state holds all that matters, and clusters say that it does not. "
            "Use method=off_policy, which allows for them."
        )
    if splitter.episodes <= FOLDS:
        raise McdistError(f"method=safe needs more than {FOLDS} episodes, to keep some back. Use method=off_policy.")
    with Run(Control, problem, sampling, settings, problem.episodes, ["values", "changes", "policy"]) as run:
        return run.finished or run.finish(*SafeLearner(problem, splitter, settings, needs, run).learn())
