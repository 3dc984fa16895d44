"""Saved episodes that hold their observations, so that any policy can be asked about them again."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from mcdist.core.coverage import COVERED, Coverage, gaps_between
from mcdist.core.episodes import Episodes, Outcomes, in_order
from mcdist.core.generators import Generators, borrowed, global_generators, seed_each
from mcdist.core.labels import Labels
from mcdist.core.model import Space
from mcdist.core.observations import from_arrow
from mcdist.io.locations import Location
from mcdist.kernels.lanes import Scratch
from mcdist.policies.base import ANY_STATE, Policy, Seen
from mcdist.policies.column import ColumnPolicy
from mcdist.policies.group import GroupAsker, PolicyGroup
from mcdist.problems.saved.source import whole_episodes
from mcdist.problems.source import Shard, Source

ASKED = 1024  # rows in one call of a policy


def _seen(rows: pa.RecordBatch) -> Seen:
    legal = from_arrow(rows["action_mask"]) if "action_mask" in rows.schema.names else None
    seen = Seen(from_arrow(rows["observation"]), len(rows), legal)
    if "state" in rows.schema.names:
        seen.labels = rows["state"].to_pylist()
    return seen


def _generators(group: PolicyGroup) -> Generators:
    held = {name: generator for function in group.functions for name, generator in function.generators().items()}
    return {**global_generators(), **held}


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
            for index, (_, gaps) in enumerate(asked):
                if gaps is not None:
                    Coverage(self.actions, everywhere=False).check(block, index, gaps)
            yield block

    def _ask(self, target: Policy, batch: pa.RecordBatch, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By row: the probability of its action, and any action that the target takes and the behavior does not."""
        taken, gaps = np.zeros(len(batch)), np.full(len(batch), COVERED)
        for share, part in target.parts():
            if isinstance(part, ColumnPolicy):  # its cover was checked when it was saved
                taken += share * from_arrow(batch[part.column])
                continue
            group = PolicyGroup([part])
            with threadpool_limits(1), borrowed(_generators(group).values()):
                chances = np.concatenate(list(self._chances(group, batch)))[:, 0]
            taken += share * chances[np.arange(len(batch)), action]
            gaps = np.maximum(gaps, gaps_between(chances, from_arrow(batch["behavior_support"])))
        return taken, gaps

    def _chances(self, group: PolicyGroup, batch: pa.RecordBatch) -> Iterator[np.ndarray]:
        """A policy that remembers follows each episode from its start, a step at a time."""
        ask = GroupAsker(group, self.actions).batch
        if not group.remembers:
            yield from (ask(_seen(batch.slice(row, ASKED))) for row in range(0, len(batch), ASKED))
            return
        generators = _generators(group)
        for row, (episode, step) in enumerate(
            zip(batch["episode"].to_pylist(), batch["step"].to_pylist(), strict=True)
        ):
            if step == 0:
                seed_each(generators, episode)
                group.start_episode()
            yield ask(_seen(batch.slice(row, 1)))

    def identity(self) -> list[Any]:
        return [entry["xxh3_128"] for entry in self.entries.values()]
