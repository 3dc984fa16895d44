"""mcdist.rollouts: the episodes themselves, as a stream of Arrow batches."""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Iterator

import pyarrow as pa

from mcdist.core.episodes import Episodes
from mcdist.errors import McdistError
from mcdist.kernels.scratch import Scratch
from mcdist.policies.roles import Policies, choose_policies
from mcdist.problems.base import Problem
from mcdist.problems.gym.problem import doubts_of_table
from mcdist.problems.played import PlayedSource
from mcdist.problems.sampling import Sampling
from mcdist.problems.source import BLOCK_STEPS, Requirements, Shard, Snapshot, Source
from mcdist.run.executor import Executor
from mcdist.run.plan import Plan
from mcdist.run.worker import Job, Reducer
from mcdist.settings.checked import Settings
from mcdist.store.shards import Columns, Encoder


def rollouts(problem: Problem, settings: Settings) -> pa.RecordBatchReader:
    if problem.stored:
        raise McdistError("rollouts plays new episodes, so it needs an env. pyarrow.dataset reads saved ones.")
    policies = choose_policies(problem, settings.policies)
    if settings.policies.target is None and settings.policies.behavior is not None:
        policies = Policies.only(policies.behavior)  # so that it need cover no other
    sampling = problem.sampling(policies, Requirements(saving=True))
    sampling.source = sampling.source.recording or sampling.source
    for doubt in [*sampling.origin.seed_doubts, *doubts_of_table(problem)]:  # there is no verdict to say it
        warnings.warn(doubt, stacklevel=5)
    source, episodes = sampling.source, problem.episodes
    if settings.problem.only is not None:
        return _replayed(sampling, settings, episodes)
    job = Job(source, functools.partial(_Encoding, sampling.columns(episodes, None)))
    # Few shards are in flight, so short ones bound the memory.
    assert isinstance(source, PlayedSource)
    plan = Plan.of(source, 0, episodes, settings.execution.shard_size, most=source.block_size(BLOCK_STEPS))
    batches = _batches(Executor(settings.execution, source, episodes), job, plan)
    first = next(batches)
    return pa.RecordBatchReader.from_batches(first.schema, itertools.chain([first], batches))


def _replayed(sampling: Sampling, settings: Settings, episodes: int) -> pa.RecordBatchReader:
    """The episodes that `only` names, in the order of their numbers. They are few, so this process plays them."""
    source = sampling.source
    only = sorted(set(settings.problem.only or ()))
    if only[-1] >= episodes and settings.problem.episodes is not None:
        raise McdistError(f"only names episode {only[-1]:,}, but the {episodes:,} episodes are numbered from 0.")
    episodes = max(episodes, only[-1] + 1)
    encoder = Encoder(sampling.columns(episodes, None))
    plan = Plan.of(source, 0, episodes, settings.execution.shard_size)
    assert isinstance(source, PlayedSource)
    batches = []
    with contextlib.closing(source):
        for block in source.replay(only, plan.shards()):
            batch = encoder.encode(block, source.numbering.labels(), Scratch())
            if sampling.reset_seeds:
                batch = batch.append_column("seed", sampling.reset_seeds(block.first, 1).repeat(len(batch)))
            batches.append(batch)
    return pa.RecordBatchReader.from_batches(batches[0].schema, batches)


def _batches(executor: Executor, job: Job, plan: Plan) -> Iterator[pa.RecordBatch]:
    with (
        contextlib.closing(job.source),
        contextlib.closing(executor),
        contextlib.closing(executor.map(job, plan)) as shards,
    ):
        for _, table in shards:
            yield from table.to_batches()


class _Encoding(Reducer):
    def __init__(self, columns: Columns, source: Source) -> None:
        self.encoder = Encoder(columns)
        self.source = source

    def begin(self, shard: Shard, snapshot: Snapshot | None) -> None:
        self.batches: list[pa.RecordBatch] = []

    def add(self, block: Episodes) -> None:
        fresh = Scratch()  # as the user keeps the batch
        self.batches.append(self.encoder.encode(block, self.source.numbering.labels(), fresh))

    def finish(self, notes: dict[str, object]) -> pa.Table:
        return pa.Table.from_batches(self.batches)
