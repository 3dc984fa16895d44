"""What a log's rows say of whole episodes: their cluster, their segment, and how often they occurred."""

import numpy as np

from mcdist.errors import McdistError

MOST_COPIES = 1e12


def of_first_rows(column: np.ndarray | None, lengths: np.ndarray) -> np.ndarray | None:
    return None if column is None else column[lengths.cumsum() - lengths]


def of_episodes(name: str, column: np.ndarray | None, lengths: np.ndarray) -> np.ndarray | None:
    """By episode, a column that must not change within one."""
    values = of_first_rows(column, lengths)
    if values is not None and (np.repeat(values, lengths) != column).any():
        raise McdistError(f"columns.{name} changes within an episode. It must be the same in all the episode's rows.")
    return values


def counts(column: np.ndarray | None, lengths: np.ndarray) -> np.ndarray | None:
    count = of_episodes("count", column, lengths)
    if count is not None:
        wrong = count[(count < 0) | (count > MOST_COPIES) | (count != count.round())]
        if len(wrong):
            raise McdistError(f"columns.count has {wrong[0]:g}. A count is a whole number from 0 to {MOST_COPIES:g}.")
    return count
