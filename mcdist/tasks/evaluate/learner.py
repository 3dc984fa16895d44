"""An evaluation's pass over the episodes: it merges the shards' tallies, and keeps them in checkpoints."""

import copy

import numpy as np

from mcdist.estimators.base import Slot
from mcdist.estimators.tallies.averages import StartMoments
from mcdist.problems.base import Problem
from mcdist.problems.together import number_states
from mcdist.results.tasks import Evaluation
from mcdist.run.plan import Plan
from mcdist.run.shard_result import ShardResult
from mcdist.run.tallying import Tallying, log_spaced
from mcdist.run.totals import Totals
from mcdist.store.packing import Document
from mcdist.tasks.estimating.questions import Questions
from mcdist.tasks.estimating.targets import check_range
from mcdist.tasks.evaluate.per_episode import EpisodeTable
from mcdist.tasks.evaluate.precision import half_width, stopping_rule
from mcdist.tasks.evaluate.targets import Targets
from mcdist.tasks.run import Run

MARKS_IN_A_DECADE = 10


class EvaluationLearner:
    """Merges the tallies. It keeps the start values at `marks` for the curves, and a copy of all at `stops`."""

    def __init__(self, problem: Problem, questions: Questions, episode_table: EpisodeTable | None) -> None:
        self.questions, self.settings = questions, questions.settings
        self.source = questions.sampling.source
        self.episode_table = episode_table
        self.totals = Totals(questions.request)
        self.position = 0
        self.marks = log_spaced(problem.episodes, MARKS_IN_A_DECADE)
        self.stops = [n for n in self.settings.checkpoints or () if n < problem.episodes]
        if self.settings.values == "start":
            self.marks = np.union1d(self.marks, self.stops).astype(np.int64)
            self.stops = []
        by_stretch = (slot for slot, tally in self.totals.tallies.items() if isinstance(tally, StartMoments))
        self.history: dict[Slot, list[np.ndarray]] = {slot: [] for slot in by_stretch}
        self.snapshots: list[Document] = []
        self.targets = Targets(questions, stopping_rule(problem, questions, self.history))

    def learn(self, run: Run[Evaluation]) -> None:
        precision = self.settings.precision
        job = run.job(self.source, Tallying(self.questions.request, self.marks))
        run.session.follow(self, job)
        plan = Plan.of(
            self.source,
            0,
            run.episodes,
            run.settings.execution.shard_size,
            cells=0 if self.settings.values == "start" else self.source.numbering.pairs,
            fine=bool(precision),
            stops=self.stops,
            most=self.episode_table.most_episodes if self.episode_table else None,
        )
        for shard, result in run.session.results(job, plan, self.position):
            if shard.stop == run.episodes:
                self.source.close()  # a large table's sampler makes room for the last merge
            self.merge(result)
            if precision and half_width(self.targets, self.totals) < precision:
                break

    def merge(self, result: ShardResult) -> None:
        self.totals.merge(result, number_states(self.source, result.notes))
        check_range(self.totals.counts, self.settings.return_range)
        ends = result.parts[0].keys
        self.position = int(ends[-1])
        marked = np.isin(ends, self.marks, kind="sort")
        for slot, part in zip(self.questions.request.slots, result.parts, strict=True):
            if slot in self.history and marked.any():
                self.history[slot].append(part.records[marked])
        if self.episode_table:
            self.episode_table.add(result)
        if self.position in self.stops:
            self.snapshots.append(copy.deepcopy(self.totals.state()))

    def whole_history(self) -> dict[Slot, np.ndarray]:
        """The start values' records at each mark, and at the end of the run."""
        if self.position in self.marks:
            return {slot: np.concatenate(rows) for slot, rows in self.history.items()}
        return {slot: np.concatenate([*rows, self.totals[slot]]) for slot, rows in self.history.items()}

    def state(self) -> Document:
        return {
            "position": self.position,
            "totals": self.totals.state(),
            "known": [player.numbering.names for player in self.source.players],
            "snapshots": self.snapshots,
            "episode_rows": self.episode_table.spool.flush() if self.episode_table else [],
            "history": [[np.concatenate(rows)] if rows else [] for rows in self.history.values()],
        }

    def restore(self, state: Document) -> None:
        self.position, self.snapshots = state["position"], state["snapshots"]
        self.totals.restore(state["totals"])
        if self.episode_table:
            self.episode_table.spool.parts = state["episode_rows"]
        self.history.update(zip(self.history, state["history"], strict=False))  # format 1 may end in a spare
        for player, names in zip(self.source.players, state["known"], strict=False):  # format 1 lists none
            player.numbering.restore(names)
