"""Saved episodes as a problem. Those that no kind here serves, and all for control, are read as a log is."""

import numpy as np

from mcdist.core.coverage import TableCoverage
from mcdist.core.metrics import check_outputs, outputs_of
from mcdist.core.space import Space
from mcdist.errors import McdistError
from mcdist.exact.answers import Exact
from mcdist.io.locations import Location
from mcdist.policies.agents import is_agent
from mcdist.policies.array import KnownPolicy
from mcdist.policies.base import Context, Policy
from mcdist.policies.column import ColumnPolicy
from mcdist.policies.function import loaded
from mcdist.policies.memory import has_reset
from mcdist.policies.models import recognise_batched
from mcdist.policies.roles import Policies
from mcdist.policies.rows import RowPolicy
from mcdist.problems.base import Problem
from mcdist.problems.pairs import off_policy
from mcdist.problems.sampling import Sampling
from mcdist.problems.source import Requirements, Source, only_state
from mcdist.problems.stored.observed import ObservedFiles
from mcdist.problems.stored.problem import StoredProblem, find_place, wants_estimate
from mcdist.problems.stored.source import StoredPolicies, StoredSource
from mcdist.settings.checked import Settings
from mcdist.settings.groups import OF_A_LOG
from mcdist.store.manifest import Manifest, Origin, open_saved
from mcdist.store.saved import LabelledFiles, output_columns, saved_schema


class SavedFolder(StoredProblem):
    def __init__(self, folder: Location, manifest: Manifest, origin: Origin, settings: Settings) -> None:
        super().__init__(origin, manifest, settings)
        settings.refuse(["columns", *OF_A_LOG], "describes a log. Saved episodes know their own columns and env.")
        self.folder, self.manifest = folder, manifest

    @property
    def available(self) -> int:
        return int(self.manifest["episodes"])

    def _outputs(self, needs: Requirements) -> dict[str, str]:
        """The column of each output that the metrics are made from."""
        wanted = outputs_of(needs.metrics.values())
        columns = output_columns(saved_schema(self.folder, self.manifest)) if wanted else {}
        check_outputs(needs.metrics, columns)
        return {name: columns[name] for name in wanted}

    def _sampling(self, source: Source, exact: dict[str, Exact]) -> Sampling:
        shared = [(self.folder, self.manifest["token"])]
        return Sampling(source, exact, self.origin, self.horizon, shared=shared, notes=self.gamma_notes, outputs=None)


class SavedProblem(SavedFolder):
    """Episodes of one behavior table."""

    @classmethod
    def recognise(cls, given: object, settings: Settings) -> Problem | None:
        place = find_place(given)
        if place is None or wants_estimate(settings) or settings.task == "control":
            return None
        folder = Location.of(place)
        manifest, origin = open_saved(folder) or ({}, Origin())
        if origin.behavior is not None:
            names_columns = settings.estimates.by or settings.policies.features
            return None if names_columns else cls(folder, manifest, origin, settings)
        if origin.observed_actions is None:
            return None
        columns = saved_schema(folder, manifest).names
        needs_support = origin.behavior_remembers and not settings.estimates.by_visit
        if not (needs_support or _reads_observations(columns, settings)):
            return None
        return ObservedProblem(folder, manifest, origin, settings, columns)

    @property
    def space(self) -> Space:
        assert self.origin.space is not None
        return self.origin.space

    def fixed_behavior(self) -> Policy:
        assert self.origin.behavior is not None
        return KnownPolicy(self.origin.behavior)

    def usual_target(self) -> tuple[str, Policy]:
        assert self.origin.target is not None
        return "the saved target", KnownPolicy(self.origin.target)

    def sampling(self, policies: Policies, needs: Requirements) -> Sampling:
        exact = dict.fromkeys(policies.targets, Exact())
        if self.process:
            for name, target in policies.targets.items():
                exact[name] = self.solved(self.process, target.table(self.space), self.origin.behavior, needs)
        return self._sampling(self._source(policies.tables(self.space), needs), exact)

    def _source(self, targets: list[np.ndarray | None], needs: Requirements) -> StoredSource:
        behavior, exploring = self.origin.behavior, self.origin.exploring
        assert behavior is not None
        files = LabelledFiles(self.folder, self.manifest, self._outputs(needs), self.space, reads_behavior=exploring)
        if self.process:
            files.recurs = self.process.model.recurs
            files.start_state = only_state(self.process.starts)
        differing = targets if exploring else off_policy(targets, behavior)
        on_rows = [None if table is None else RowPolicy(table) for table in differing]
        policies = StoredPolicies(RowPolicy(behavior), on_rows, behavior, is_steady=not exploring)
        source = StoredSource(files, policies, lambda: [files.identity(), targets])
        if not self.process:  # a table has already shown what the targets reach
            coverage = TableCoverage.of(self.space, behavior, differing, needs.cover_everywhere, exploring)
            source.checks.append(coverage.check)
        return source


def _reads_observations(columns: list[str], settings: Settings) -> bool:
    """Whether the run needs the observations.

    Otherwise the states say all that is needed, and a log's reader also gives tables of values.
    """
    given = settings.policies.given()
    needs_them = any(
        is_agent(policy) or recognise_batched(policy, Context()) or has_reset(loaded(policy)) for policy in given
    )
    return needs_them or "action_mask" in columns or not {"state", "behavior_prob"}.issubset(columns)


class ObservedProblem(SavedFolder):
    """Episodes of a Gymnasium env, with their observations."""

    behavior = ColumnPolicy("behavior_prob")
    runs_user_code = True  # nothing but asking them tells whether the policies are those of an earlier run

    def __init__(
        self, folder: Location, manifest: Manifest, origin: Origin, settings: Settings, columns: list[str]
    ) -> None:
        super().__init__(folder, manifest, origin, settings)
        self.columns = columns

    def fixed_behavior(self) -> Policy:
        return self.behavior

    def usual_target(self) -> tuple[str, Policy]:
        if "target_prob" in self.columns:
            return "target_prob", ColumnPolicy("target_prob")
        return "the logged behavior", self.behavior

    def sampling(self, policies: Policies, needs: Requirements) -> Sampling:
        if needs.states:
            raise McdistError("These episodes are read by their observations, so nothing can be estimated by state.")
        targets = policies.for_source(lambda target: None if target is self.behavior else target)
        if any(targets) and ("behavior_prob" not in self.columns or not policies.have_chances):
            raise McdistError(
                "Another target needs probabilities, its own and the behavior's. "
                "There are none for a policy that takes rng, or for actions that are not Discrete."
            )
        if "state" not in self.columns and any(part.listed("state") for part in policies.parts()):
            raise McdistError("The policy lists states, and these episodes have none. Give it as a function.")
        actions = range(*self.origin.observed_actions or ())
        files = ObservedFiles(self.folder, self.manifest, self._outputs(needs), actions, targets)
        source = StoredSource(files, files.policies(), files.identity)
        source.checks.append(files.check_coverage)
        return self._sampling(source, dict.fromkeys(policies.targets, Exact()))
