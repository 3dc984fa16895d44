"""Saved episodes that hold their observations, so that any policy can be asked about them again."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from mcdist.core import coverage
from mcdist.core.episodes import Episodes, Outcomes, in_order
from mcdist.core.generators import borrowed, global_generators, seed_each
from mcdist.core.labels import Labels
from mcdist.core.model import Space
from mcdist.core.observations import from_arrow
from mcdist.io.locations import Location
from mcdist.kernels.lanes import Scratch
from mcdist.policies.asking import Seen, chances_of, refuse_gap
from mcdist.policies.base import ANY_STATE, Policy
from mcdist.policies.column import ColumnPolicy
from mcdist.problems.saved.source import whole_episodes
from mcdist.problems.source import Shard, Source

ASKED = 1024  # rows in one call of a policy


def _seen(rows: pa.RecordBatch) -> Seen:
    legal = from_arrow(rows["action_mask"]) if "action_mask" in rows.schema.names else None
    seen = Seen(from_arrow(rows["observation"]), len(rows), legal)
    if "state" in rows.schema.names:
        seen.labels = rows["state"].to_pylist()
    return seen


class ObservedSource(Source):
    """A target is None where it is the behavior."""

    python = True

    def __init__(
        self, folder: Location, manifest: dict[str, Any], actions: range, targets: Sequence[Policy | None]
    ) -> None:
        self.folder, self.first_action, self.targets = folder, actions.start, targets
        self.entries = {entry["first"]: entry for entry in manifest["shards"]}
        self.shard_starts, self.length = list(self.entries), manifest["rows"] / manifest["episodes"]
        self.space = Space(
            Labels({"state": [ANY_STATE]}), Labels({"action": actions}), np.ones((1, len(actions)), bool)
        )
        self.on_policy = tuple(target is None for target in targets)

    def blocks(self, shard: Shard, scratch: Scratch) -> Iterator[Episodes]:
        for first, batch, lengths, cut in whole_episodes(self.folder, self.entries[shard.first], shard, []):
            action, behavior = np.zeros(len(batch), np.uint32), np.ones(len(batch))
            if "behavior_prob" in batch.schema.names:
                action = (from_arrow(batch["action"]).astype(np.int64) - self.first_action).astype(np.uint32)
                behavior = from_arrow(batch["behavior_prob"]).copy()
            asked = [self._ask(target, batch, action) if target else (None, None) for target in self.targets]
            reward, targets = from_arrow(batch["reward"]).copy(), [taken for taken, _ in asked]
            block = in_order(
                first, lengths, cut, Outcomes(action, self.space.shape, reward, behavior, targets), scratch
            )
            for index, (_, left_out) in enumerate(asked):
                if left_out is not None:
                    refuse_gap(block, index, left_out, False, self.actions)
            yield block

    def _ask(self, target: Policy, batch: pa.RecordBatch, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By row: the probability of its action, and any action that the target takes and the behavior does not."""
        taken, left_out = np.zeros(len(batch)), np.full(len(batch), coverage.COVERED)
        for share, part in target.parts():
            if isinstance(part, ColumnPolicy):  # its cover was checked when it was saved
                taken += share * from_arrow(batch[part.column])
                continue
            with threadpool_limits(1), borrowed({**global_generators(), **part.generators()}.values()):
                chances = np.concatenate(list(self._chances(part, batch)))[:, 0]
            taken += share * chances[np.arange(len(batch)), action]
            left_out = np.maximum(left_out, coverage.left_out(chances, from_arrow(batch["behavior_support"])))
        return taken, left_out

    def _chances(self, part: Policy, batch: pa.RecordBatch) -> Iterator[np.ndarray]:
        """A policy that remembers follows each episode from its start, a step at a time."""
        ask = chances_of([part], self.actions)
        if not part.remembers:
            yield from (ask(_seen(batch.slice(row, ASKED))) for row in range(0, len(batch), ASKED))
            return
        generators = {**global_generators(), **part.generators()}
        for row, (episode, step) in enumerate(
            zip(batch["episode"].to_pylist(), batch["step"].to_pylist(), strict=True)
        ):
            if step == 0:
                seed_each(generators, episode)
                part.start_episode()
            yield ask(_seen(batch.slice(row, 1)))

    def identity(self) -> list[Any]:
        return [entry["xxh3_128"] for entry in self.entries.values()]
