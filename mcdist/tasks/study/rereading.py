"""The worker's side of a study. Most tallies merge from stretch to stretch, and the others read each run again."""

import functools
import itertools
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from mcdist.estimators.base import Estimator
from mcdist.estimators.tallies.base import Part
from mcdist.problems.source import Shard, Source
from mcdist.run.tallying import Tallying, TallyReducer
from mcdist.run.totals import Request, Totals
from mcdist.run.worker import Reducer
from mcdist.settings.groups import MAX_EPISODES
from mcdist.tasks.estimating.questions import Questions


@dataclass
class StudyTallying(Tallying):
    """The estimators of `afresh` start again for each checkpoint. Their parts follow those of the request."""

    afresh: Questions | None = None

    @classmethod
    def of(cls, questions: Questions, marks: np.ndarray) -> "StudyTallying":
        def merges(estimator: Estimator) -> bool:
            targets = range(len(questions.on_policy))
            return all(questions.slot(target, "start", estimator).estimator.by_stretch for target in targets)

        merged = replace(questions, estimators=tuple(filter(merges, questions.estimators)))
        afresh = tuple(itertools.filterfalse(merges, questions.estimators))
        return cls(merged.request, marks, replace(questions, estimators=afresh) if afresh else None)

    def __call__(self, source: Source) -> Reducer:
        return _RereadingReducer(self, source, self.afresh) if self.afresh else super().__call__(source)


class _RereadingReducer(TallyReducer):
    def __init__(self, tallying: Tallying, source: Source, afresh: Questions) -> None:
        super().__init__(tallying, source)
        self.afresh = afresh

    def _tally(self, first: int, length: int, request: Request, most: int = MAX_EPISODES) -> Totals:
        count = min(length, most)
        totals = Totals(request)
        totals.begin(np.array([first + count]))
        for block in self.source.blocks(Shard(first, count), self.scratch):
            totals.add(block, self.work)
        merged = Totals(request)
        merged.merge(totals.drain({}))
        return merged

    def _run_so_far(self, stop: int, length: int) -> Totals:
        tally = functools.partial(self._tally, stop - length, length)
        return tally(self.afresh.fitted(tally).request)

    def finish(self, notes: dict[str, object]) -> pa.RecordBatch:
        lengths = (self.ends - 1) % self.source.run_length + 1
        at_checkpoint = np.isin(lengths, self.tallying.marks)
        stops = self.ends[at_checkpoint]
        runs = list(map(self._run_so_far, stops.tolist(), lengths[at_checkpoint].tolist()))
        result = self.totals.drain(notes)
        if runs:
            for slot in self.afresh.request.slots:
                result.parts.append(Part(stops, np.array([totals[slot][0] for totals in runs])))
        return result.to_arrow()
