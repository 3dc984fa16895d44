"""What all the sources of one run on a Gymnasium env share."""

from collections.abc import Sequence
from typing import NamedTuple

from mcdist.problems.gym.checks import SeedChecks
from mcdist.problems.gym.stream import EpisodeSpan


class GymRun(NamedTuple):
    """A run's seeds, the checks of its env, and what becomes of its episodes."""

    seed: int
    given_seeds: Sequence[int]  # for reset(), in place of those that follow from `seed`
    checks: SeedChecks
    is_kept: bool  # its episodes are saved, or handed to the user
    replays: bool  # it plays only some episodes of another run again
    can_be_replayed: bool  # by rollouts

    def whereabouts(self, span: EpisodeSpan, seed: int | None) -> str:
        """A note on which episode has failed, from the seed that its reset() got, and on how to play it again."""
        first = span.first % span.run_length
        if seed is None:
            return f"That was in one of the episodes {first} to {first + span.size - 1}, which were played together."
        episode = first + span.env_seeds().index(seed)
        where = f"That was in episode {episode}, which began with reset(seed={seed})."
        if not self.can_be_replayed:
            return where
        seeds = ", seeds=seeds" if self.given_seeds else ""
        command = f"mcdist.rollouts(env, target=policy, seed={self.seed}{seeds}, only=[{episode}])"
        return f"{where} With this run's env and policies, this plays it again:\n  {command}"
