"""How much work to send to the actors at once, going by what the job has taken so far. It changes no result."""

from dataclasses import dataclass

DEPTH = 2  # calls sent to an actor at once, so that it never waits for the learner
# A call costs the learner a few ms, so each holds this many seconds of work, for every actor that there is.
BATCH_PER_ACTOR, SHORTEST_BATCH, LONGEST_BATCH = 0.008, 0.04, 8.0
IN_FLIGHT = 1 << 32  # bytes of tallies on their way, unless the learner merges more in the time that one takes


@dataclass
class Pace:
    episode_seconds: float | None = None
    fitting: int = 32  # tallies within IN_FLIGHT, as guessed until one shows its size
    quickly_merged: int = 0  # tallies that the learner can merge in the time that an actor takes for one

    def note_answer(self, seconds: float, episodes: int, tally_bytes: int) -> None:
        self.episode_seconds = seconds / episodes
        self.fitting = max(IN_FLIGHT // tally_bytes, 2 * DEPTH)

    def note_merge(self, actor_seconds: float, learner_seconds: float) -> None:
        self.quickly_merged = int(actor_seconds / max(learner_seconds, 1e-9))

    def most_flying(self, actors: int) -> int:
        """The shards that may have been sent and not yet merged."""
        return max(self.fitting, min(self.quickly_merged, DEPTH * actors))

    def batch_limits(self, actors: int, elapsed: float) -> tuple[int, float]:
        """The most shards and episodes for one call. It takes one shard whatever these are."""
        shards = self.most_flying(actors) // (DEPTH * actors)
        episodes = batch_seconds(actors, elapsed) / self.episode_seconds if self.episode_seconds else 0
        return shards, episodes


def batch_seconds(actors: int, elapsed: float) -> float:
    """The work in one call. It is never much of the time so far, so that a short run is still shared out evenly."""
    wanted = min(BATCH_PER_ACTOR * actors, elapsed / 8)
    return min(max(wanted, SHORTEST_BATCH), LONGEST_BATCH)
