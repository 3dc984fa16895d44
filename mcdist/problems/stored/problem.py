"""What saved episodes and logs share: their episodes are already made."""

import os
from dataclasses import replace

from mcdist.core.model import Process
from mcdist.core.space import Space
from mcdist.errors import McdistError
from mcdist.exact.discount import discount_horizon
from mcdist.problems.base import Problem
from mcdist.settings.checked import Settings
from mcdist.settings.describe import spelt
from mcdist.settings.groups import UNLESS_SAVED
from mcdist.store.manifest import Manifest, Origin
from mcdist.store.places import find_input

ALREADY_MADE = "does not apply to data, whose episodes are already made."


def find_place(given: object) -> str | None:
    return find_input(os.fspath(given)) if isinstance(given, str | os.PathLike) else None


def wants_estimate(settings: Settings) -> bool:
    behavior = settings.policies.behavior
    if settings.policies.features:
        return behavior is not None
    return isinstance(behavior, str) and behavior == "estimate"


def _horizon(origin: Origin, settings: Settings) -> int | None:
    """The discount's horizon, if the episodes were cut only for a discount, and are long enough for this one."""
    horizon = discount_horizon(settings.problem.gamma)
    if not (origin.for_discount and origin.max_steps and horizon):
        return None
    needed = horizon + 1 if settings.estimates.by_visit else horizon
    return horizon if origin.max_steps >= needed else None


def _note(name: str, saved: object, used: object) -> str:
    if used == saved:
        return f"This is with {name}={spelt(used)}, as the episodes were saved."
    return f"This is with {name}={spelt(used)}, but the episodes were saved with {name}={spelt(saved)}."


class StoredProblem(Problem):
    stored, name = True, "data"

    def __init__(self, origin: Origin, manifest: Manifest | None, settings: Settings) -> None:
        saved = manifest["settings"] if manifest else {}
        settings.take_from_saved(saved)
        super().__init__(settings.problem)
        settings.refuse(["behavior_epsilon", "behavior_kwargs", "start", "seed", "paths"], ALREADY_MADE)
        if manifest and origin.log is None:
            settings.refuse(["save"], "does not apply to episodes that are saved already. Copy their folder.")
        if not wants_estimate(settings):
            settings.refuse(["behavior"], f"{ALREADY_MADE} It may be estimate, or a classifier with features.")
        if settings.problem.max_steps not in ("auto", None if origin.for_discount else origin.max_steps):
            raise McdistError("max_steps cannot be changed for data, whose episodes are already made.")
        self.origin, self.horizon = origin, _horizon(origin, settings)
        self.own_limit = None if self.horizon else origin.max_steps
        if saved.get("max_steps", "auto") != "auto":  # the limit was chosen, with its cuts
            self.settings = replace(self.settings, max_steps=self.own_limit)
        self.saved_with = {name: saved[name] for name, usual in UNLESS_SAVED.items() if saved.get(name, usual) != usual}
        self.gamma_notes = [_note(name, value, settings.record[name]) for name, value in self.saved_with.items()]

    @property
    def space(self) -> Space | None:
        return self.origin.space

    @property
    def process(self) -> Process | None:
        return self.origin.process

    @property
    def available(self) -> int:
        raise NotImplementedError

    @property
    def episodes(self) -> int:
        wanted = self.settings.episodes or self.available
        if wanted > self.available:
            raise McdistError(f"episodes={wanted:,} is more than the {self.available:,} in the data.")
        return wanted
