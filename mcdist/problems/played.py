"""What the sources of envs share: they play episodes into buffers, and choose blocks that fit those."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from mcdist.core.episodes import MAX_BLOCK_STEPS, Episodes
from mcdist.errors import McdistError
from mcdist.kernels.scratch import Scratch
from mcdist.problems.source import BLOCK_STEPS, LONG_BLOCK_STEPS, Shard, Source


class PlayedSource(Source):
    """A source that plays new episodes. A new kind needs `sample` and `identity`."""

    block_steps = BLOCK_STEPS

    def blocks(self, shard: Shard, scratch: Scratch) -> Iterator[Episodes]:
        size = self.block_size(self.block_steps)
        for first in range(shard.first, shard.stop, size):
            yield from self._fitting(first, min(size, shard.stop - first), scratch)

    def sample(self, first: int, count: int, scratch: Scratch, room: int) -> Episodes | None:
        """These episodes, or None if they need buffers of more than `room` steps."""
        raise NotImplementedError

    def replay(self, episodes: Sequence[int], shards: Iterable[Shard]) -> Iterator[Episodes]:
        """A block for each of these episodes, as a run with these shards played it."""
        for episode in episodes:
            yield from self.blocks(Shard(episode, 1), Scratch())

    def block_size(self, steps: int) -> int:
        """The episodes in a block of about so many steps, as a power of two."""
        episodes = max(steps / self.length, min(512, LONG_BLOCK_STEPS / self.length), 1)
        return 1 << int(np.log2(episodes) + 0.5)

    def measure(self, by_visit: bool = False, briefly: bool = False) -> None:
        """Set `length` from the first few episodes, so that it follows from the settings alone."""
        if by_visit:  # which takes more buffers by step, and they must stay in the cache
            self.block_steps = BLOCK_STEPS // (4 if self.recurs else 2)
        for count in (4, 256):
            steps = sum(len(block.episode) for block in self._fitting(0, count, Scratch()))
            self.length = steps / count
            if briefly or self.length * self.cost > 1000:
                break

    def warm_up(self) -> None:
        """Load the sampler's kernels."""
        next(self._fitting(0, 1, Scratch()))

    def _room_for(self, count: int, scratch: Scratch) -> int:
        """The steps that buffers should have for so many episodes."""
        return min(max(scratch.room, int(count * (1.25 * self.length + 1)) + 64), MAX_BLOCK_STEPS)

    def _fitting(self, first: int, count: int, scratch: Scratch) -> Iterator[Episodes]:
        """The block, halved until it fits. Its bounds depend on the episodes alone, not on the buffers."""
        room = self._room_for(count, scratch)
        while (block := self.sample(first, count, scratch, room)) is None and room < MAX_BLOCK_STEPS:
            scratch.room = room = min(4 * room, MAX_BLOCK_STEPS)
        if block is not None:
            yield block
        elif count == 1:
            raise endless(MAX_BLOCK_STEPS)
        else:
            yield from self._fitting(first, count // 2, scratch)
            yield from self._fitting(first + count // 2, count - count // 2, scratch)


def endless(limit: int) -> McdistError:
    return McdistError(f"An episode has not ended after {limit:,} steps, the limit. Set max_steps.")
