"""task=evaluate: the value of one or more targets, from one pass over the episodes."""

from dataclasses import replace

from mcdist.errors import CheckFailed
from mcdist.policies.roles import Policies
from mcdist.problems.base import Problem
from mcdist.problems.env import EnvProblem
from mcdist.problems.scenarios import policies_in
from mcdist.results.tasks import Evaluation
from mcdist.run.totals import Totals
from mcdist.settings.checked import Settings
from mcdist.settings.groups import DEFAULT_EPISODES
from mcdist.store import released
from mcdist.store.spool import TableMaker
from mcdist.tasks.estimating.preparing import prepare
from mcdist.tasks.estimating.questions import Questions
from mcdist.tasks.evaluate import per_episode, tables
from mcdist.tasks.evaluate.answer import evaluation
from mcdist.tasks.evaluate.diagnose import diagnose, diagnostic_request
from mcdist.tasks.evaluate.disagreement import poor_fit, with_disagreement
from mcdist.tasks.evaluate.learner import EvaluationLearner
from mcdist.tasks.evaluate.paths import paths_table
from mcdist.tasks.evaluate.per_episode import EpisodeTable
from mcdist.tasks.evaluate.segments import check_segments
from mcdist.tasks.evaluate.targets import Targets
from mcdist.tasks.run import Run


def evaluate(problem: Problem, settings: Settings) -> Evaluation:
    policies = policies_in(problem, settings.policies)
    questions, user_code = prepare(problem, policies, settings)
    questions = _completed(questions, policies, problem.episodes)
    names = tables.names(questions)
    with Run(Evaluation, problem, questions.sampling, settings, problem.episodes, names, user_code) as run:
        result = run.finished or _evaluated(run, questions, policies)
    if result.failed:
        raise CheckFailed(result.verdict, result)
    return result


def _completed(questions: Questions, policies: Policies, episodes: int) -> Questions:
    """Add what only `evaluate` asks: differences from a target, a row for each episode, and the tests of a log."""
    if policies.reference is not None:
        questions = replace(questions, reference=policies.reference)
    if questions.sampling.segments is not None:
        check_segments(questions.sampling.segments)
    questions = replace(questions, per_episode=per_episode.is_wanted(questions.settings, questions.sampling, episodes))
    return replace(questions, diagnostics=diagnostic_request(questions, episodes))


def _evaluated(run: Run[Evaluation], questions: Questions, policies: Policies) -> Evaluation:
    problem, sampling = run.problem, run.sampling
    if released.lacks_metrics(run.session.restored):
        problem, questions = _as_it_began(run, questions)
    questions = questions.fitted(run.first_pass, policies.behavior)
    made: dict[str, TableMaker] = {}
    if questions.settings.paths:  # first, so that a failure costs no long run
        made["paths"], notes = paths_table(problem, policies, questions.settings)
        sampling.notes += notes
    episode_table = EpisodeTable(questions, run.spool()) if questions.per_episode else None
    if episode_table:
        made["per_episode"] = episode_table.spool

    learner = EvaluationLearner(problem, questions, episode_table)
    learner.learn(run)
    targets, caveats = _diagnosed(learner.targets, learner.totals)
    sampling.caveats += caveats
    return run.finish(evaluation(problem, targets, learner.totals), tables.makers(targets, learner, made))


def _as_it_began(run: Run[Evaluation], questions: Questions) -> tuple[Problem, Questions]:
    """A run that 0.2 began goes on without metrics, and with that version's default of a million episodes."""
    problem = run.problem
    if isinstance(problem, EnvProblem) and run.settings.problem.episodes is None:
        problem = problem.changed(episodes=DEFAULT_EPISODES)
        run.episodes = DEFAULT_EPISODES
        run.session.progress.cover(0, DEFAULT_EPISODES)
    return problem, replace(questions, metrics=(), per_episode=False)


def _diagnosed(targets: Targets, totals: Totals) -> tuple[Targets, list[str]]:
    """The targets with what the tests of a log found, and the sentences that the verdict must add."""
    uncertainty = targets.questions.sampling.uncertainty
    if uncertainty is None or not totals.counts.episodes:
        return targets, []
    diagnoses, caveats = diagnose(targets.questions, totals)
    targets = targets.with_diagnoses(diagnoses)
    if uncertainty.modelled:
        for name, target in targets.by_name.items():
            caveats += poor_fit(name, target, totals)
        return targets, caveats
    diagnoses = {each.number: with_disagreement(each, targets.reference, totals) for each in targets.by_name.values()}
    return targets.with_diagnoses(diagnoses), caveats
