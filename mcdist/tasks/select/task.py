"""Runs a race in rounds, and then judges its winner on fresh episodes."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from mcdist.errors import McdistError
from mcdist.estimators.base import Slot
from mcdist.estimators.importance import WEIGHTED
from mcdist.estimators.intervals.figures import figures
from mcdist.estimators.intervals.guaranteed import PlannedStop
from mcdist.estimators.tallies.averages import KeyedMoments
from mcdist.estimators.tallies.base import Tally
from mcdist.estimators.tallies.stretches import HIGHEST, LOWEST, SUM, StretchSums
from mcdist.estimators.terms.facts import EpisodeFacts
from mcdist.problems.base import Problem
from mcdist.problems.sampling import Sampling
from mcdist.problems.source import SHARD_WORK, Shard, Source
from mcdist.results.estimates import Estimate, TargetValue
from mcdist.results.tasks import Selection
from mcdist.run.plan import Plan
from mcdist.run.shard_result import Counts, ShardResult
from mcdist.run.totals import Request
from mcdist.settings.checked import Settings
from mcdist.settings.groups import plain
from mcdist.store.packing import Document
from mcdist.tasks.estimating.metrics import metric_estimates
from mcdist.tasks.estimating.preparing import make_questions, prepare
from mcdist.tasks.estimating.questions import Questions
from mcdist.tasks.estimating.targets import check_range, targets_of
from mcdist.tasks.run import Run
from mcdist.tasks.select import ranking
from mcdist.tasks.select.candidates import Point, choose_candidates, edge_notes
from mcdist.tasks.select.constraints import surpluses
from mcdist.tasks.select.heats import HeatSource, HeatTallying, Round
from mcdist.tasks.select.race import GAIN, Race, Rules, Standing
from mcdist.tasks.select.stages import Stages
from mcdist.tasks.subsets import Subset

FEWEST_FIRST, MOST_FIRST = 32, 4096  # episodes in the first stage
NO_WINNER = "No candidate seems to meet the constraints."


def select(problem: Problem, settings: Settings) -> Selection:
    if problem.stored:
        raise McdistError("select plays each candidate, so it needs an env. On data, give targets to evaluate.")
    if problem.episodes < 2:
        raise McdistError("select needs episodes=2 or more, to see how each candidate's returns vary.")
    policies, points = choose_candidates(problem, settings)
    questions, user_code = prepare(problem, policies, settings)
    sampling = questions.sampling
    sampling.source = HeatSource(sampling.source.players, list(sampling.exact))
    with Run(Selection, problem, sampling, settings, problem.episodes * len(points), ["ranking"], user_code) as run:
        if run.finished:
            return run.finished
        learner = SelectionLearner(problem, questions, settings, points)
        learner.learn(run)
        answer, table = learner.answer(run)
        return run.finish(answer, {"ranking": table})


def first_stage(source: Source) -> int:
    """The episodes of the first stage: as many as cost next to nothing, since more of them show rarer outcomes."""
    affordable = np.clip(SHARD_WORK / 2 / source.cost / source.length, FEWEST_FIRST, MOST_FIRST)
    return 1 << int(np.log2(affordable))


def _ranges(sampling: Sampling, settings: Settings) -> np.ndarray:
    """By candidate, the lowest and highest gain that an episode can have, or NaN."""
    ranges = [each.return_range or settings.estimates.return_range for each in sampling.exact.values()]
    return np.sort(settings.problem.sign * np.array([ends or (np.nan, np.nan) for ends in ranges], float))


class StretchSlot(Slot):
    def tally(self, facts: EpisodeFacts) -> Tally:
        return StretchSums(self.estimator)


class SelectionLearner:
    """Merges the heats into the race, and into each candidate's own moments, which the ranking is read from."""

    def __init__(self, problem: Problem, questions: Questions, settings: Settings, points: list[Point]) -> None:
        self.problem, self.questions, self.settings, self.points = problem, questions, settings, points
        self.sampling, self.source = questions.sampling, questions.sampling.source
        constraints = surpluses(settings.select.subject_to, questions.metrics)
        stages = Stages(first_stage(self.source), problem.episodes)
        ranges = _ranges(self.sampling, settings)
        rules = Rules(stages, settings.estimates.confidence, settings.select.tolerance, ranges, len(constraints))
        self.race = Race(rules)
        ranked = [Slot(0, "start", estimator) for estimator in (WEIGHTED, *questions.metrics)]
        raced = [StretchSlot(0, "start", estimator) for estimator in (WEIGHTED, *constraints)]
        extremes = settings.estimates.return_range is not None
        self.request = Request(questions.facts, [*ranked, *raced], None, extremes, settings.estimates.warmup)
        self.moments = [KeyedMoments() for _ in ranked]  # by candidate
        self.counts = Counts()
        self.position = self.rounds = 0
        self.sizes = Plan.of(self.source.players[0], 0, problem.episodes, settings.execution.shard_size)
        self._plan_round(0, dict.fromkeys(range(len(points)), 0))

    def _plan_round(self, begin: int, stage_of: dict[int, int]) -> None:
        self.stage_of = stage_of
        self.round = Round.planned(begin, stage_of, self.race.stages, self.sizes)

    def learn(self, run: Run[Selection]) -> None:
        job = run.job(self.source, HeatTallying(self.request))
        run.session.follow(self, job, first_round=self.round)
        while self.round.heats:
            label = f"Round {self.rounds + 1}, {len(self.stage_of):,} of {len(self.points):,} candidates"
            run.session.progress.cover(self.round.begin, self.round.end, label)
            for heat, result in run.session.results(job, self.round, self.position):
                self.merge(heat, result)

    def merge(self, heat: Shard, result: ShardResult) -> None:
        self.counts.add(result.counts)
        check_range(self.counts, self.settings.estimates.return_range)
        for tally, part in zip(self.moments, result.parts, strict=False):
            tally.merge(part)
        records = np.stack([part.records for part in result.parts[len(self.moments) :]])
        if self.settings.problem.minimize:
            records[GAIN] = -records[GAIN][:, [SUM, HIGHEST, LOWEST]]  # the highest cost is the lowest gain
        first = 0
        for leg, notes in zip(heat.payload, result.notes["legs"], strict=True):
            self.source.players[leg.candidate].numbering.merge(notes)
            self.race.add(leg.candidate, records[:, first : first + len(leg.bounds) - 1])
            first += len(leg.bounds) - 1
        self.position = heat.stop
        if self.position == self.round.end:
            self.rounds += 1
            self._plan_round(self.position, self.race.next_stages())

    def state(self) -> Document:
        return {
            "position": self.position,
            "rounds": self.rounds,
            "round": [self.round.begin, list(self.stage_of.items())],
            "counts": vars(self.counts),
            "moments": [tally.records for tally in self.moments],
            "race": self.race.state(),
        }

    def restore(self, state: Document) -> None:
        self.position = state["position"]
        self.rounds = state["rounds"]
        self.counts = Counts(**state["counts"])
        begin, stage_of = state["round"]
        self._plan_round(begin, dict(stage_of))
        for tally, records in zip(self.moments, state["moments"], strict=True):
            tally.restore(records)
        self.race.restore(state["race"])

    def _afresh(self, run: Run[Selection], winner: int) -> tuple[TargetValue, Counts]:
        """The race flatters its winner, so it plays episodes that no candidate has: as many as its last rival did."""
        played = self.race.episodes
        name = list(self.sampling.exact)[winner]
        episodes = max(np.delete(played, winner).max(), self.race.thorough)
        fresh = Subset(int(played.max()), int(played.max() + episodes))
        alone = replace(self.sampling, source=self.source.players[winner], exact={name: self.sampling.exact[name]})
        questions = make_questions(alone, (WEIGHTED,), self.settings.estimates, self.settings.problem.gamma)
        questions = replace(questions, metrics=self.questions.metrics)
        totals = run.tally_aside(alone.source, questions.request, fresh)
        check_range(totals.counts, self.settings.estimates.return_range)
        target = targets_of(questions, PlannedStop())[name]
        value = target.value(totals)
        value.metrics = metric_estimates(target, None, totals)
        return value, totals.counts

    def answer(self, run: Run[Selection]) -> tuple[Selection, pa.Table]:
        """The result, and its table `ranking`."""
        standing = self.race.standing()
        if standing.best is None:
            value = TargetValue(estimates={WEIGHTED.name: Estimate(withheld=NO_WINNER)})
            fresh = Counts()
        else:
            value, fresh = self._afresh(run, standing.best)
        keys = dict.fromkeys(key for point in self.points for key in point)
        answer = Selection(
            **vars(value),
            decided=standing.decided,
            tolerance=self.race.tolerance,
            did_alike=self.race.is_blind,
            shown_feasible=standing.best is not None and bool(self.race.feasibility.shown_to[standing.best]),
            candidates=len(self.points),
            episodes=self.counts.episodes,
            fresh_episodes=fresh.episodes,
            steps=self.counts.steps + fresh.steps,
            truncated=self.counts.truncated,
            rounds=self.rounds,
            max_steps=self.problem.max_steps,
            horizon=self.sampling.horizon,
            ranges_known=self.race.rules.knows_ranges,
            grid_columns=ranking.free_columns(keys, "grid_", ranking.OWN_COLUMNS),
        )
        table = self._ranking(answer, standing)
        rows = zip(table["target"].to_pylist(), table["status"].to_pylist(), strict=True)
        answer.contenders = [name for name, status in rows if status in ("best", "contender")]
        if standing.best is not None:
            answer.best = answer.contenders[0]
            answer.parameters = {key: plain(value) for key, value in self.points[standing.best].items()}
        if standing.best is not None and not answer.did_alike:
            answer.notes += edge_notes(self.points, standing.best)
        return answer, table

    def _ranking(self, answer: Selection, standing: Standing) -> pa.Table:
        value, *metrics = (figures(tally.summary()[: len(self.points)]) for tally in self.moments)
        labels = [metric.label for metric in self.questions.metrics]
        answer.ranked_metrics = ranking.free_columns(
            labels, "metric_", [*ranking.OWN_COLUMNS, *answer.grid_columns.values()]
        )
        by_column = dict(zip(answer.ranked_metrics.values(), metrics, strict=True))
        table = ranking.ranking_table(
            self.sampling.exact, self.points, answer.grid_columns, value, by_column, standing.statuses
        )
        return table.take(ranking.order_of(standing.statuses, self.race.gains))
