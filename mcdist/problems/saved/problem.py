"""Saved episodes as a problem. Those without one behavior table, and all for control, are read as a log is."""

from typing import Any

from mcdist.core.model import Space
from mcdist.exact.answers import Exact
from mcdist.io.locations import Location
from mcdist.policies.array import KnownPolicy
from mcdist.policies.base import Policy
from mcdist.policies.roles import Policies
from mcdist.problems.base import Problem, Sampling
from mcdist.problems.saved.source import SavedSource
from mcdist.problems.source import Needs
from mcdist.problems.stored import StoredProblem, find_place, wants_estimate
from mcdist.settings.groups import Settings
from mcdist.store.manifest import Origin, open_saved


class SavedProblem(StoredProblem):
    def __init__(self, folder: Location, manifest: dict[str, Any], origin: Origin, settings: Settings) -> None:
        super().__init__(origin, manifest, settings)
        settings.refuse(["columns", "states_of"], "describes a log. Saved episodes know their own columns and env.")
        settings.refuse(["shard_size"], "does not apply to saved episodes, where each file is a shard.")
        self.folder, self.manifest = folder, manifest

    @classmethod
    def recognise(cls, given: Any, settings: Settings) -> Problem | None:
        place = find_place(given)
        if place is None or wants_estimate(settings) or settings.task == "control":
            return None
        manifest, origin = open_saved(Location.of(place)) or ({}, Origin())
        if origin.behavior is None:
            return None
        return cls(Location.of(place), manifest, origin, settings)

    @property
    def space(self) -> Space:
        assert self.origin.space is not None
        return self.origin.space

    @property
    def available(self) -> int:
        return int(self.manifest["episodes"])

    def fixed_behavior(self) -> Policy:
        assert self.origin.behavior is not None
        return KnownPolicy(self.origin.behavior)

    def usual_target(self) -> tuple[str, Policy]:
        assert self.origin.target is not None
        return "the saved target", KnownPolicy(self.origin.target)

    def sampling(self, policies: Policies, needs: Needs) -> Sampling:
        exact = dict.fromkeys(policies.targets, Exact())
        if self.process:
            for name, target in policies.targets.items():
                exact[name] = self.solved(self.process, target.table(self.space), self.origin.behavior, needs)
        source = SavedSource(self.folder, self.manifest, self.origin, policies.tables(self.space), needs)
        return Sampling(source, exact, self.origin, self.horizon, shared=[(self.folder, self.manifest["token"])])
