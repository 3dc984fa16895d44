"""A log as a problem. The policies and estimators say what to read of it, and `ingest` reads that."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mcdist import envs
from mcdist.core import coverage
from mcdist.core.labels import Labels
from mcdist.core.space import Space
from mcdist.errors import McdistError
from mcdist.exact.answers import Exact
from mcdist.ingest.log import CheckedLog
from mcdist.ingest.opening import BLACKJACK, LogTable
from mcdist.ingest.read import read_log
from mcdist.ingest.returns import with_returns
from mcdist.ingest.saving import LogColumns, columns_for_saved
from mcdist.ingest.workers import Workers
from mcdist.io.locations import Location
from mcdist.io.tables.read import TableSource
from mcdist.policies.base import UNIFORM, Policy
from mcdist.policies.column import ActionColumn, ChanceColumn, ChanceColumns, ColumnPolicy
from mcdist.policies.features import FeaturePolicy, FittedBehavior
from mcdist.policies.listed import ListedPolicy
from mcdist.policies.logged import LogPolicy, on_rows
from mcdist.policies.roles import Policies
from mcdist.policies.rows import RowPolicy
from mcdist.problems.sampling import LogUncertainty, Sampling
from mcdist.problems.source import Requirements
from mcdist.problems.stored import evidence, log_checks
from mcdist.problems.stored.evidence import TableEvidence
from mcdist.problems.stored.log_options import STATED, add_needs, add_policies, options_of
from mcdist.problems.stored.log_source import CountedBehavior, by_pair, log_source
from mcdist.problems.stored.problem import StoredProblem, find_place, wants_estimate
from mcdist.problems.stored.repeated import RepeatedLog
from mcdist.problems.stored.source import StoredSource
from mcdist.settings.checked import Settings
from mcdist.settings.groups import plain
from mcdist.store.manifest import LogRecord, Manifest, Origin, open_saved
from mcdist.store.saved import check_masks
from mcdist.store.stored import StoredEpisodes

SPARSE = 16  # a log with under one in so many of all pairs keeps tables of only its own


def _fits_q(settings: Settings) -> bool:
    estimates = settings.estimates
    has_model = "doubly_robust" in estimates.estimators and estimates.q_hat not in ("exact", "zero")
    return has_model and bool(settings.policies.features)


def _check_saving(place: str | None, settings: Settings) -> None:
    if settings.task != "evaluate":
        settings.refuse(["save"], "keeps a log only in task=evaluate, which goes through all of it.")
    if place and settings.output.save and Location.of(place).contains(Location.of(settings.output.save)):
        raise McdistError("save must lie outside the data, or it would be read as more of the log's rows.")


class LogProblem(StoredProblem):
    """A log of episodes.

    Saved episodes are read in this way too, where their behavior is known only from their rows.
    """

    policy_kinds = (ChanceColumn, ActionColumn, ChanceColumns, FeaturePolicy)

    def __init__(self, data: TableSource, settings: Settings, workers: Workers) -> None:
        place = find_place(data)
        manifest, origin = (place and open_saved(Location.of(place))) or (None, Origin())
        super().__init__(origin, manifest, settings)
        _check_saving(place, settings)
        self.workers = workers
        if place and manifest:
            self.table = self._open_saved(Location.of(place), manifest, settings)
        else:
            self.table = LogTable.of_user(data, place, self.settings.columns, self.settings.gamma)
            self.settings = replace(self.settings, columns=dict(self.table.columns))
            origin.space = self._env_space()
        if self.table.columns.get("count"):
            settings.refuse(["episodes", "precision"], "reads only the first rows. Under columns.count they mislead.")
        is_estimated = wants_estimate(settings)
        self.behavior: LogPolicy = CountedBehavior(self.checked) if is_estimated else ColumnPolicy("behavior")
        was_saved_as_fitted = origin.log is not None and origin.log.behavior_estimated
        self.is_fitted_by_user = settings.policies.behavior_estimated or was_saved_as_fitted
        self.modelled = self.is_fitted_by_user and not is_estimated
        if is_estimated and settings.policies.features:
            self.behavior = FittedBehavior(settings.policies.behavior)
            self.modelled = True
        self.options = options_of(settings, self.table, origin, is_saved=manifest is not None)
        if is_estimated or self.modelled:
            settings.refuse(["min_behavior_prob"], "speaks of true probabilities, and this log's are estimated.")
        self.is_cross_fitted = isinstance(self.behavior, FittedBehavior) or _fits_q(settings)
        self._repeated: RepeatedLog | None = None
        self._log: CheckedLog | None = None

    def _open_saved(self, folder: Location, manifest: Manifest, settings: Settings) -> LogTable:
        record, given = self.origin.log, self.settings.columns
        if record is None or plain(self.settings.states_of) != manifest["settings"]["states_of"]:
            settings.refuse(["states_of"], "describes a log. Saved episodes know their own env.")
        if settings.task == "control":
            check_masks(folder, manifest)
        if record is None:
            return LogTable.of_saved(folder, manifest, given)
        with_returns(record.columns, record.headers, self.settings.gamma)  # which refuses to discount whole returns
        self.settings = replace(self.settings, columns={**record.columns, **given})
        return LogTable.of_saved(folder, manifest, columns_for_saved(record, given))

    def _env_space(self) -> Space | None:
        """The labels of the env that the settings name or, if the log has blackjack's columns, of that."""
        if self.settings.states_of is not None:
            space = getattr(envs.as_env(self.settings.states_of), "space", None)
            if space is None:
                raise McdistError("The env beside the data must be one with a list of states. Leave it out.")
            return space
        found = self.table.state_columns
        if "state" in self.settings.columns or "state" in found or not found >= BLACKJACK:
            return None
        return envs.blackjack("win" if "natural" in found else "ignore").space

    @property
    def states(self) -> Labels | None:
        """The states' labels. Without an env, only their columns are known beforehand."""
        return super().states or Labels({name: pa.array([], pa.string()) for name in self.options.state_columns})

    def require(self, needs: Requirements) -> None:
        """Say what to read, before the log is first used: a column that is asked for later makes it be read again."""
        add_needs(self.options, self.table, needs)

    def checked(self, more_actions: Sequence[str] = ()) -> CheckedLog:
        """The log is read once, when first needed. By then any policy that names further actions is known."""
        if self._log is None or self._log.options.further != self.options.further:
            self._log = read_log(self.table.data, self.options, self.workers, more_actions)
        return self._log

    def _stored(self) -> StoredEpisodes:
        """The log's episodes. Where models of its features are fitted, each comes as often as it occurred."""
        log = self.checked()
        if not (self.is_cross_fitted and "count" in self.options.further):
            return log
        if self._repeated is None or self._repeated.log is not log:
            self._repeated = RepeatedLog(log)
        return self._repeated

    @property
    def available(self) -> int:
        return self._stored().episodes

    def fixed_behavior(self) -> Policy:
        return self.behavior

    def usual_target(self) -> tuple[str, Policy]:
        if self.table.has("target_prob"):
            return "target_prob", STATED
        return "the logged behavior", self.behavior

    def taken(self, behavior: Policy | None) -> np.ndarray:
        log = self.checked()
        return np.asarray(by_pair(log, log.counts.rows)[:])

    def sampling(self, policies: Policies, needs: Requirements) -> Sampling:
        self.require(needs)
        add_policies(self.options, self.table, policies, needs, self.modelled)
        log = self.checked([action for part in policies.parts() for action in part.listed("action")])
        log_checks.refuse_outcomes_as_causes(log, self._outcome_headers())
        log_checks.check_policies(log, policies, needs)
        behavior = self.behavior.on_rows(log.space)
        targets = policies.for_source(lambda target: None if target is self.behavior else on_rows(target, log.space))
        source, findings = log_source(log, behavior, targets, self._is_counted, self._stored())
        log_checks.refuse_lacking_states(log, findings)
        if SPARSE * len(log.pairs) < log.space.available.size and not self.process:
            source.numbering.cell_pairs = log.pairs
        if needs.probabilities:
            self._check_coverage(source, findings, needs.cover_everywhere)
        by_name = {name: target or behavior for name, target in zip(policies.targets, targets, strict=False)}
        exact = {name: self._exact(target, needs) for name, target in by_name.items()}
        uncertainty = self._uncertainty(targets, findings, needs)
        notes = [*self._notes(), *self._policy_notes(policies)]
        if uncertainty.rounding:
            notes.append("The log's probabilities may be rounded, and the guaranteed interval allows for that.")
        origin = self._save_with(source) if self.options.saving else self.origin
        sampling = Sampling(source, exact, origin, self.horizon, uncertainty=uncertainty, notes=notes, outputs=None)
        sampling.further_columns = frozenset(self.options.further)
        sampling.segments = log.column_labels.get("by")
        sampling.users_checksum = log.users_checksum()
        sampling.row_policies = tuple(by_name.values())
        is_saved_log = self.origin.log is not None  # which has numbers in place of the log's ids
        if log.has_ids and not is_saved_log and self._stored() is log:
            sampling.episode_ids = log.episode_ids
        return sampling

    def _outcome_headers(self) -> list[str]:
        """What the log called its action and its reward, before it was saved."""
        return self.origin.log.outcomes if self.origin.log else self.checked().outcome_headers

    def _check_coverage(self, source: StoredSource, findings: list[TableEvidence | None], everywhere: bool) -> None:
        """Have the source refuse the gaps that the log proves."""
        log = self.checked()
        source.taken_actions = log.is_taken
        if self.modelled or not self.options.needs_behavior:
            return
        source.checks.append(evidence.proven_gaps(log, findings, everywhere).check)
        if (log.counts.greatest >= 1).any() and not log.has_densities:
            check = functools.partial(
                coverage.check_certain_steps, targets=len(findings), space=log.space, everywhere=everywhere
            )
            source.checks.append(check)

    def _save_with(self, source: StoredSource) -> Origin:
        """Have the source give the log's own columns to save. Returns what is saved beside them."""
        log = self.checked()
        source.saved_columns = columns = LogColumns(log)
        record = LogRecord(
            columns=plain(self.settings.columns),
            headers=self.origin.log.headers if self.origin.log else self.table.headers,
            outcomes=self._outcome_headers(),
            saved_columns=dict(columns.setting),
            renamed=columns.renamed,
            notes=self._reading_notes(),
            behavior_estimated=self.is_fitted_by_user,
        )
        return replace(self.origin, log=record)

    def learning(self, off_policy: bool) -> Sampling:
        log = self.checked()
        log_checks.check_for_control(log)
        source, _ = log_source(log, self.behavior.on_rows(log.space), [on_rows(UNIFORM, log.space)])
        return Sampling(source, {}, notes=self._notes())

    def held_out(self, learned: Policy, needs: Requirements) -> Sampling:
        """For control: the same episodes, with the learned policy as the target."""
        log = self.checked()
        targets = [on_rows(learned, log.space)]
        source, findings = log_source(log, self.behavior.on_rows(log.space), targets, self._is_counted)
        uncertainty = self._uncertainty(targets, findings, needs)
        further = frozenset(self.options.further)
        return Sampling(
            source, {"": Exact()}, uncertainty=uncertainty, further_columns=further, row_policies=tuple(targets)
        )

    @property
    def _is_counted(self) -> bool:
        """Whether the behavior is known only from the log's counts."""
        return not (self.modelled or self.options.needs_behavior)

    def _uncertainty(
        self, targets: Sequence[RowPolicy | None], findings: list[TableEvidence | None], needs: Requirements
    ) -> LogUncertainty:
        estimated = self.modelled or self._is_counted
        unsupported = [finding.never_logged if finding else None for finding in findings]
        rounding = evidence.rounding(self.checked(), targets) if needs.return_range and not estimated else None
        log, further, least = self.checked(), self.options.further, self.options.min_behavior_prob
        read_by_targets = {name: each for name, each in further.items() if each.kind in ("action", "probabilities")}
        return LogUncertainty(
            estimated,
            unsupported,
            rounding,
            self.modelled,
            weight_bound=evidence.weight_bound(log, least, rounding) if least else None,
            is_taken=log.is_taken,
            features=log.features,
            users=further["users"].headers if "users" in further else (),
            policy_columns=read_by_targets,
        )

    def _exact(self, target: RowPolicy, needs: Requirements) -> Exact:
        if self.process is None or target.table is None or target.by_row:
            return Exact()
        return self.solved(self.process, target.table[:], None, needs)

    def _reading_notes(self) -> list[str]:
        return self.origin.log.notes if self.origin.log else self.checked().notes

    def _notes(self) -> list[str]:
        notes = [*self._reading_notes(), *self.gamma_notes]
        if self.modelled:
            notes.append("The behavior's probabilities are fitted, which may hide confounding: nothing is guaranteed.")
        elif isinstance(self.behavior, CountedBehavior):
            by = "state" if self.checked().has_states else "action alone, as the log has no states"
            notes.append(f"The behavior is estimated from counts by {by}, so no interval is guaranteed.")
        return notes

    def _policy_notes(self, policies: Policies) -> Iterator[str]:
        log = self.checked()
        if self.space is None and UNIFORM in policies.parts():
            yield f"Uniform is over the {log.space.available[0].sum():,} actions seen in the log."
        for name, target in policies.targets.items():
            for _, part in target.parts():
                unlisted = part.unlisted(log.space.states) if isinstance(part, ListedPolicy) else None
                if unlisted is not None:
                    rows = int(log.visits[unlisted].sum())
                    yield f"{rows / log.steps:.1%} of the log's rows ({rows:,}) fell to the row * of {name}."
