"""Code cannot be compared. So before a run of the user's code resumes, it must give its first shards again."""

from collections.abc import Sequence
from dataclasses import replace

from mcdist.core.fingerprint import fingerprint
from mcdist.problems.source import Shard, Snapshot
from mcdist.run.plan import Plan
from mcdist.run.shard_result import ShardResult
from mcdist.run.worker import Job, Worker

MOST_SHARDS, MOST_EPISODES = 8, 2000  # to play again


class FirstShards:
    def __init__(self, noted: Sequence[tuple[int, int, str]], wants_more: bool) -> None:
        self.noted = list(noted)  # each one's first position, its episodes and its checksum
        self.wants_more = wants_more
        self.first_round: Plan | None = None  # all of which is noted, since each shard runs only some of the code

    def note(self, shard: Shard, result: ShardResult, snapshot: Snapshot | None) -> None:
        if not self.wants_more:
            return
        self.noted.append((shard.first, shard.count, _checksum(result)))
        if snapshot is not None:  # a round's policies change what follows
            self.wants_more = False
        elif self.first_round:
            self.wants_more = shard.stop < self.first_round.end
        else:
            self.wants_more = len(self.noted) < MOST_SHARDS and shard.stop < MOST_EPISODES

    def come_out_alike(self, job: Job, snapshot: Snapshot | None) -> bool:
        """Whether the job gives the noted shards again."""
        # A table's sums round otherwise than its steps, and a checkpoint may hold the checksum of either.
        workers = [Worker(replace(job, saver=None, may_sum=may_sum)) for may_sum in (True, False)]
        planned = {shard.first: shard for shard in self.first_round.shards()} if self.first_round else {}
        for first, count, checksum in self.noted:
            shard = job.source.load(planned.get(first, Shard(first, count)))
            results = (ShardResult.from_arrow(worker.run(shard, snapshot)) for worker in workers)
            if checksum not in map(_checksum, results):
                return False
        return True


def _checksum(result: ShardResult) -> str:
    """Keys are left out, since states that are numbered as they are met may get other numbers."""
    return fingerprint(vars(result.counts), [part.records for part in result.parts])
