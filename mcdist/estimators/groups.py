"""What a log's further columns say of whole episodes: their cluster, their segment, and how often they occurred."""

from collections.abc import Iterator

import numpy as np

from mcdist.core.episodes import Episodes
from mcdist.errors import McdistError

MOST_REPEATS = 1e12


def _first_rows(block: Episodes) -> np.ndarray:
    rows = np.full(len(block.cut), np.iinfo(np.uint32).max, np.uint32)
    np.minimum.at(rows, block.episode, block.outcome)
    return rows


def of_episodes(block: Episodes, name: str) -> np.ndarray:
    """A column that must not change within an episode, by episode."""
    column = block.outcomes.columns[name]
    values = column[_first_rows(block)]
    if (column[block.outcome] != values[block.episode]).any():
        raise McdistError(f"columns.{name} changes within an episode. It must be the same in all the episode's rows.")
    return values


def repeats(block: Episodes) -> np.ndarray | None:
    """How many times each episode occurred, if the log says."""
    if "count" not in block.outcomes.columns:
        return None
    times = of_episodes(block, "count")
    for wrong in times[(times < 0) | (times > MOST_REPEATS) | (times != times.round())][:1]:
        raise McdistError(f"columns.count has {wrong:g}. A count is a whole number from 0 to {MOST_REPEATS:g}.")
    return times


def segments(block: Episodes) -> Iterator[tuple[int, Episodes]]:
    """Each segment's number and episodes. An episode belongs to the segment of its first row."""
    numbers, segment = np.unique(block.outcomes.columns["by"][_first_rows(block)], return_inverse=True)
    place = np.empty(len(segment), np.uint32)  # of each episode within its segment
    members = zip(numbers.tolist(), _places(segment), _places(segment[block.episode]), strict=True)
    for number, episodes, steps in members:
        place[episodes] = np.arange(len(episodes))
        episode, outcome = place[block.episode[steps]], block.outcome[steps]
        yield number, Episodes(block.first, episode, outcome, block.cut[episodes], block.longest, block.outcomes)


def _places(group: np.ndarray) -> list[np.ndarray]:
    """Where the members of each group stand, in order."""
    group = group.astype(np.min_scalar_type(group.max()))  # NumPy sorts small types by radix
    return np.split(np.argsort(group, kind="stable"), np.bincount(group).cumsum()[:-1])
