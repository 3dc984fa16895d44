"""Shard bounds. They follow from the settings alone, never from workers or timing."""

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mcdist.problems.source import SHARD_WORK, Shard, Source
from mcdist.settings.groups import MAX_EPISODES

# In steps of a table: from about ten milliseconds of work to about half a second.
SMALLEST, LARGEST = SHARD_WORK, 64 * SHARD_WORK
GROWTH = 32  # a shard is about this many times smaller than all before it
FINE_GROWTH, FINEST = 8, 256  # the same while looking for a precision, and the first shard then


@dataclass(frozen=True)
class Plan:
    """Shards for the positions from `begin` up to `end`. They grow from `least` episodes to `most`."""

    begin: int
    end: int
    least: int
    most: int
    stops: Sequence[int] = ()  # where a shard must end
    may_stop: bool = False  # whether the run looks for a precision, and so may end long before the plan does

    @classmethod
    def of(
        cls, source: Source, begin: int, end: int, shard_size: int | None, *,
        cells: int = 0, fine: bool = False, stops: Sequence[int] = (), most: int | None = None,
    ) -> "Plan":  # fmt: skip
        """A tally of many `cells` needs long shards: a worker then does most of the merging, and the learner little."""
        if source.shard_starts is not None:
            least = largest = shard_size or end
            stops = sorted({*stops, *source.shard_starts})
        elif shard_size:
            least = largest = shard_size
        elif source.shard_stops is not None and not fine:
            least = largest = most or end
            stops = sorted({*stops, *source.shard_stops})
        else:
            least = _episodes_in(max(SMALLEST / source.cost, 8 * cells), source, most)
            largest = _episodes_in(max(LARGEST / source.cost, 64 * cells), source, most)
            if fine:
                least = min(least, FINEST)
        return cls(begin, end, least, largest, stops, may_stop=fine)

    def shards(self, position: int | None = None) -> Iterator[Shard]:
        """Lazily, from the start or from the end of any shard."""
        growth = FINE_GROWTH if self.may_stop else GROWTH
        position = max(self.begin, position or 0)
        while position < self.end:
            size = min(max(_power_of_two((position - self.begin) / growth), self.least), self.most)
            later = bisect.bisect_right(self.stops, position)
            stop = min(position + size, self.end, *self.stops[later : later + 1])
            yield Shard(position, stop - position)
            position = stop


def _episodes_in(steps: float, source: Source, most: int | None) -> int:
    return min(_power_of_two(steps / source.length), most or MAX_EPISODES)


def _power_of_two(size: float) -> int:
    return 1 << max(int(size).bit_length() - 1, 0)
