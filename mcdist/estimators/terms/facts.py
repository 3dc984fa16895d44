"""What estimators may assume of a run's episodes."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class EpisodeFacts:
    """What is known of a run's episodes before any is tallied."""

    gamma: float
    actions: int
    recurs: bool  # whether an episode may visit a state twice
    start_state: int | None = None  # the only one, which every-visit start values need
    counted_steps: int | None = None  # visits count only before this step, if episodes are cut for the discount
    limit: int | None = None  # on an episode's steps, where that is part of the problem
    apart: bool = False  # each target plays its own episodes
    cell_pairs: np.ndarray | None = None  # if tables of action values have only the pairs that occur
