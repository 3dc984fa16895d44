"""method=safe: depart from a log's behavior only where its counts can carry that (SPIBB; Laroche and others, 2019)."""

import itertools
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.core.model import Space
from mcdist.errors import McdistError
from mcdist.estimators.gate import normal_quantile
from mcdist.estimators.importance import WEIGHTED
from mcdist.estimators.model_based import ModelBased
from mcdist.estimators.model_based_counts import CountedModel, pooled
from mcdist.estimators.model_based_errors import VALUE, start_figures
from mcdist.estimators.totals import Totals
from mcdist.exact.values import from_start, start_value
from mcdist.policies.array import KnownPolicy
from mcdist.policies.base import UNIFORM
from mcdist.policies.listed import policy_rows
from mcdist.problems.base import Problem, Sampling
from mcdist.problems.source import Needs
from mcdist.results.estimates import Estimate, TargetValue
from mcdist.results.tasks import Control
from mcdist.settings.groups import Settings
from mcdist.tasks.run import Run
from mcdist.tasks.targets import check_range, make_request, nullable, targets_of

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
    policy, is_free = behavior, counted.count >= min_count
    for rounds in range(1, MOST_ROUNDS + 1):
        q = sign * counted.values(policy).q
        if np.isnan(q).any():
            raise McdistError("In the model that the log's counts make, rewards go on for ever. Set gamma below 1.")
        greedy = behavior * ~is_free
        greedy[range(len(q)), np.where(is_free, q, -np.inf).argmax(axis=1)] += (behavior * is_free).sum(axis=1)
        gains = ((greedy - policy) * q).sum(axis=1) > 1e-9 * np.abs(q).max(axis=1)
        if not gains.any():
            return policy, rounds
        policy = np.where(gains[:, None], greedy, policy)
    return policy, MOST_ROUNDS


class SafeLearner:
    def __init__(self, problem: Problem, settings: Settings, needs: Needs, run: Run[Control]) -> None:
        self.problem, self.settings, self.needs, self.run = problem, settings, needs, run
        self.space, self.sign = run.sampling.source.space, problem.settings.sign

    def tally(self, sampling: Sampling, begin: int, end: int) -> tuple[Totals, np.ndarray]:
        """Those episodes' tallies, and their transitions."""
        estimator = ModelBased(len(self.space.actions), self.problem.max_steps)
        request = make_request(sampling, (WEIGHTED, estimator), self.settings.estimates, self.problem.settings.gamma)
        totals = self.run.tally_aside(sampling.source, request, begin, end)
        check_range(totals.counts, self.settings.estimates.return_range)
        return totals, totals.tallies[request.slot(0, "start", estimator)].records

    def counted(self, parts: list[np.ndarray]) -> CountedModel:
        (states, actions), gamma = self.space.shape, self.problem.settings.gamma
        return CountedModel(pooled(np.vstack(parts).T), actions, gamma, self.problem.max_steps, states)

    def choose_min_count(self, folds: list[np.ndarray], behavior: np.ndarray) -> int:
        """The one whose policies are worth most on folds that they did not learn from."""
        worth = np.zeros(len(MIN_COUNTS))
        for left_out, fold in enumerate(folds):
            others, own = self.counted(folds[:left_out] + folds[left_out + 1 :]), self.counted([fold])
            for place, min_count in enumerate(MIN_COUNTS):
                policy, _ = improved(others, behavior, min_count, self.sign)
                worth[place] += self.sign * from_start(own.starts, own.values(policy).v)
        return MIN_COUNTS[worth.argmax()]

    def gain(self, held_out: CountedModel, policy: np.ndarray, judged: Estimate) -> Estimate:
        """Its value minus the behavior's."""
        own, own_terms = start_figures(held_out, policy)
        usual, usual_terms = start_figures(held_out, np.zeros(policy.shape))
        gain, error = own[VALUE] - usual[VALUE], float(np.linalg.norm(own_terms - usual_terms))
        reach = normal_quantile(self.settings.estimates.confidence) * error
        if judged.withheld:
            return Estimate(gain, withheld=judged.withheld, assumes=judged.assumes)
        return Estimate(gain, error, [gain - reach, gain + reach], assumes=judged.assumes)

    def judge(self, policy: np.ndarray, begin: int) -> TargetValue:
        sampling = self.problem.held_out(KnownPolicy(policy), self.needs)
        totals, _ = self.tally(sampling, begin, self.problem.episodes)
        return targets_of(sampling, totals.request, self.settings.estimates)[""].value(totals)

    def learn(self) -> tuple[Control, dict[str, Any]]:
        problem, total = self.problem, self.problem.episodes
        learned_from = total - total // HELD_OUT
        bounds = [*(learned_from * fold // FOLDS for fold in range(FOLDS + 1)), total]
        logged = problem.held_out(UNIFORM, self.needs)  # the counts are the same under any target
        tallied = [self.tally(logged, *ends) for ends in itertools.pairwise(bounds)]
        *folds, held_out = (records for _, records in tallied)
        count, training = self.counted([*folds, held_out]).count, self.counted(folds)
        overall, visits = count.sum(axis=0) / count.sum(), count.sum(axis=1, keepdims=True)
        behavior = count / np.maximum(visits, 1)
        chosen = self.settings.control.min_count or self.choose_min_count(folds, behavior)

        # A false gain needs one side of an interval to fail, so two tries together keep to the confidence.
        for min_count in [chosen] if self.settings.control.min_count else [chosen, 2 * chosen]:
            policy, rounds = improved(training, behavior, min_count, self.sign)
            value = self.judge(policy, learned_from)
            if policy is behavior:
                difference = Estimate(withheld="No state has a better action that was logged often enough.")
                break
            difference = self.gain(self.counted([held_out]), policy, value.estimates[ModelBased.name])
            if difference.interval and min(self.sign * end for end in difference.interval) > 0:
                break
        else:
            policy, value = behavior, self.judge(behavior, learned_from)
        changed = (policy != behavior).any(axis=1, keepdims=True)
        answer = Control(
            method="safe",
            episodes=learned_from,
            steps=sum(totals.counts.steps for totals, _ in tallied[:FOLDS]),
            truncated=sum(totals.counts.truncated for totals, _ in tallied[:FOLDS]),
            rounds=rounds,
            max_steps=problem.max_steps,
            fresh_episodes=total - learned_from,
            estimates=value.estimates,
            guaranteed=value.guaranteed,
            min_count=min_count,
            difference={ModelBased.name: difference},
            changed_states=int(changed.sum()),
        )
        if rounds == MOST_ROUNDS:
            answer.notes.append(f"The policy was still changing when learning stopped, after {rounds} rounds.")
        if problem.process:
            everywhere = np.where(visits > 0, policy, self.space.uniform())
            answer.exact = start_value(problem.process, everywhere, problem.settings.gamma)
        columns = {"count": training.count.astype(np.int64), "value": training.values(policy).q}
        columns |= {"behavior": behavior, "probability": policy}
        return answer, {
            "values": _rows(self.space, training.count > 0, columns),
            "changes": _rows(self.space, changed & (behavior > 0), columns),
            "policy": policy_rows(policy, self.space, overall),
        }


def _rows(space: Space, listed: np.ndarray, by_pair: dict[str, np.ndarray]) -> pa.Table:
    state, action = np.nonzero(listed)
    columns = {name: nullable(table[listed]) for name, table in by_pair.items()}
    return pa.table({**space.states.beside_figures(state), **space.actions.take(action), **columns})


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
