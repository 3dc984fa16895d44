"""What a worker keeps from block to block for its estimators."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mcdist.estimators.terms.facts import EpisodeFacts
from mcdist.estimators.terms.samples import Terms
from mcdist.kernels.scratch import Scratch


class ReferenceTerms:
    """X and D of the policy that others are compared with, kept until those have had the same episodes."""

    def __init__(self) -> None:
        self._first = 0  # the position of the first episode that is kept
        self._pieces: list[np.ndarray] = []
        self._whole = np.zeros((2, 0))

    def put(self, first: int, terms: Terms) -> None:
        stop = self._first + sum(piece.shape[1] for piece in self._pieces)
        if not self._pieces or first != stop:
            self._first = first
            self._pieces = []
        self._pieces.append(np.stack(terms.plain()))

    def get(self, first: int, count: int) -> np.ndarray:
        if self._pieces:
            self._whole = np.concatenate(self._pieces, axis=1)
            self._pieces = []
        begin = first - self._first
        return self._whole[:, begin : begin + count]


@dataclass
class Workspace:
    facts: EpisodeFacts
    run_length: int
    policy: Callable[[int], np.ndarray]  # a target's table
    scratch: Scratch = field(default_factory=Scratch)
    references: dict[str, ReferenceTerms] = field(default_factory=lambda: defaultdict(ReferenceTerms))  # by estimator
    kept: dict[Hashable, Any] = field(default_factory=dict)  # whatever an estimator wants to keep between blocks
    needs_guard: bool = False  # whether weights have been seen to leave the window. It changes no result
