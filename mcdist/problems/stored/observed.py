"""Saved episodes that hold their observations, so that any policy can be asked about them again."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from mcdist.core.coverage import COVERED, Coverage, gaps_between
from mcdist.core.episodes import Episodes
from mcdist.core.generators import Generators, borrowed, global_generators, seed_each
from mcdist.core.labels import Labels
from mcdist.core.observations import from_arrow
from mcdist.core.space import Space
from mcdist.core.thread_pools import one_thread
from mcdist.io.locations import Location
from mcdist.policies.base import ANY_STATE, Policy, Seen
from mcdist.policies.column import ColumnPolicy
from mcdist.policies.group import GroupAsker, PolicyGroup
from mcdist.policies.rows import RowPolicy
from mcdist.problems.stored.source import StoredPolicies
from mcdist.store.manifest import Manifest
from mcdist.store.saved import FileStretch, SavedFiles
from mcdist.store.stored import StoredRows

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


class ObservedFiles(SavedFiles):
    """Asks the targets about the rows as they are read. A target is None where it is the behavior."""

    runs_user_code = True

    def __init__(
        self,
        folder: Location,
        manifest: Manifest,
        outputs: Mapping[str, str],
        actions: range,
        targets: Sequence[Policy | None],
    ) -> None:
        super().__init__(folder, manifest, outputs)
        self.first_action = actions.start
        self.actions = Labels({"action": actions})
        self.space = Space(Labels({"state": [ANY_STATE]}), self.actions, np.ones((1, len(actions)), bool))
        self.targets = targets

    def policies(self) -> StoredPolicies:
        """The policies, each of which finds its probabilities in the rows that `read` gives."""
        by_column = [
            RowPolicy(shares={f"target {i}": 1.0}) if target else None for i, target in enumerate(self.targets)
        ]
        return StoredPolicies(RowPolicy(shares={"behavior": 1.0}), by_column)

    def read(self, stretch: FileStretch) -> Iterator[StoredRows]:
        for batch, lengths, cut in self.whole_episodes(stretch, []):
            action, behavior = np.zeros(len(batch), np.uint32), np.ones(len(batch))
            if "behavior_prob" in batch.schema.names:
                action = (from_arrow(batch["action"]).astype(np.int64) - self.first_action).astype(np.uint32)
                behavior = from_arrow(batch["behavior_prob"]).copy()
            chances, gaps = {"behavior": behavior}, {}
            for number, target in enumerate(self.targets):
                if target:
                    chances[f"target {number}"], gaps[f"gaps {number}"] = self._ask(target, batch, action)
            reward = from_arrow(batch["reward"]).copy()
            yield StoredRows(lengths, cut, action, reward, chances, gaps, self.outputs_in(batch))

    def check_coverage(self, block: Episodes) -> None:
        coverage = Coverage(self.actions, everywhere=False)
        for number, target in enumerate(self.targets):
            if target:
                coverage.check(block, number, block.outcomes.policy_columns[f"gaps {number}"])

    def _ask(self, target: Policy, batch: pa.RecordBatch, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By row: the probability of its action, and any action that the target takes and the behavior does not."""
        taken, gaps = np.zeros(len(batch)), np.full(len(batch), COVERED)
        for share, part in target.parts():
            if isinstance(part, ColumnPolicy):  # its cover was checked when it was saved
                taken += share * from_arrow(batch[part.column])
                continue
            group = PolicyGroup([part])
            with one_thread(), borrowed(_generators(group).values()):
                chances = np.concatenate(list(self._chances(group, batch)))[:, 0]
            taken += share * chances[np.arange(len(batch)), action]
            gaps = np.maximum(gaps, gaps_between(chances, from_arrow(batch["behavior_support"])))
        return taken, gaps

    def _chances(self, group: PolicyGroup, batch: pa.RecordBatch) -> Iterator[np.ndarray]:
        """A policy's answers for the rows.

        A policy that remembers follows each episode from its start, a step at a time.
        """
        ask = GroupAsker(group, self.actions).batch
        if group.remembers and not group.resets:  # an agent's first answer shows whether it does
            group.start_episode()
            ask(_seen(batch.slice(0, 1)))
        if not group.remembers:
            yield from (ask(_seen(batch.slice(row, ASKED))) for row in range(0, len(batch), ASKED))
            return
        generators = _generators(group)
        episodes = batch["episode"].to_pylist()
        for row, step in enumerate(batch["step"].to_pylist()):
            if step == 0:
                seed_each(generators, episodes[row])
                group.start_episode()
            yield ask(_seen(batch.slice(row, 1)))
