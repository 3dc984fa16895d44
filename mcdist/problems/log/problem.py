"""A log as a problem: a file, a folder or a data frame."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist import envs
from mcdist.core import coverage
from mcdist.core.columns import Column, LogRows
from mcdist.core.labels import Labels
from mcdist.core.model import Space
from mcdist.errors import McdistError
from mcdist.exact.answers import Exact
from mcdist.io.locations import Location
from mcdist.io.tables.arrays import open_minari
from mcdist.io.tables.read import is_table, named, peek, rereadable
from mcdist.io.tables.wanted import plain_name
from mcdist.policies.base import UNIFORM, Policy, RowPolicy, States
from mcdist.policies.column import ActionColumn, ChanceColumn, ChanceColumns, ColumnPolicy
from mcdist.policies.features import FittedBehavior, OnFeatures
from mcdist.policies.listed import ListedPolicy
from mcdist.policies.logged import LogPolicy, columns_of, on_rows
from mcdist.policies.roles import Policies
from mcdist.problems.base import Doubts, Problem, Sampling
from mcdist.problems.log import evidence
from mcdist.problems.log.labels import check_labels
from mcdist.problems.log.reading import Reading
from mcdist.problems.log.returns import MONITOR, RETURNS, refuse_returns_as_steps, with_returns
from mcdist.problems.log.source import LogSource, by_pair, head, shares
from mcdist.problems.log.staged import StagedLog
from mcdist.problems.source import Needs
from mcdist.problems.stored import StoredProblem, find_place, wants_estimate
from mcdist.settings.groups import Settings
from mcdist.store.manifest import Origin, open_saved
from mcdist.store.shards import verified

NEEDS_STATES = "needs a state column in the log. Name it with columns.state=..."
SPARSE = 16  # a log with under one in so many of all pairs keeps tables of only its own
BLACKJACK = {"sum", "dealer", "usable_ace"}
STATED = ColumnPolicy("stated")


def named_columns(settings: Settings) -> dict[str, Column]:
    """The further columns that the settings name."""
    cluster, count = (settings.problem.columns.get(name) for name in ("cluster", "count"))
    columns = {
        "cluster": Column((cluster,) if cluster else (), "labels"),
        "count": Column((count,) if count else (), "numbers"),
        "by": Column(tuple(settings.estimates.by or ()), "labels"),
        "features": Column(tuple(settings.policies.features or ()), "matrix"),
    }
    return {name: column for name, column in columns.items() if column.headers}


def _order_matters(settings: Settings) -> bool:
    """A product and a sum need no order."""
    estimates = settings.estimates
    are_plain = all(isinstance(name, str) and name in ("ordinary", "weighted") for name in estimates.estimators)
    is_start_value = settings.task == "evaluate" and not (estimates.by_visit or estimates.by)
    return settings.problem.gamma < 1 or not (are_plain and is_start_value)


def _saved_files(folder: Location, manifest: dict[str, Any]) -> list[Location]:
    for entry in manifest["shards"]:
        verified(folder, entry)
    return [folder / entry["file"] for entry in manifest["shards"]]


def _rereadable(data: Any, place: str | None) -> Any:
    """A stream can be read only once, and a log may need several passes."""
    if place:
        return open_minari(Location.of(place)) or place
    return rereadable(data)


def _refuse_outcomes_as_causes(log: StagedLog) -> None:
    """Weights are right only for segments and models that rest on what was known before the action."""
    headers, reading = log.parser.headers, log.parser.reading
    outcomes = {plain_name(headers[name]) for name in ("action", "reward") if name in headers}
    for setting in reading.further.keys() & ({"features"} if reading.is_on_policy else {"features", "by"}):
        for header in reading.further[setting].headers:
            if plain_name(header) in outcomes:
                raise McdistError(
                    f"{setting} lists {header}, which was not known before the action. "
                    "That would bias the estimate, so leave it out."
                )


class _Counted(LogPolicy):
    """The behavior, fitted from the log's counts."""

    needs_state = True

    def __init__(self, problem: "LogProblem") -> None:
        self.problem = problem

    def on_rows(self, space: Space) -> RowPolicy:
        log = self.problem.staged()
        if not self.problem.settings.columns.get("count"):
            return RowPolicy(by_pair(log, shares(log)))
        rows, actions = self.problem.head(log.steps), len(space.actions)
        pair = np.unique(rows.state * actions + rows.action, return_inverse=True)[1]
        count, state = np.bincount(pair, rows.columns["count"]), log.counts.state
        return RowPolicy(by_pair(log, count / np.maximum(np.bincount(state, count), 1)[state]))

    def tabulate(self, space: Space, states: States) -> np.ndarray:
        return np.asarray(self.on_rows(space).table[states])


class LogProblem(StoredProblem):
    policy_kinds = (ChanceColumn, ActionColumn, ChanceColumns, OnFeatures)

    def __init__(self, data: Any, settings: Settings) -> None:
        place = find_place(data)
        manifest, origin = (place and open_saved(Location.of(place))) or (None, Origin())
        super().__init__(origin, manifest, settings)
        is_estimated, policies, estimates = wants_estimate(settings), settings.policies, settings.estimates
        self.behavior: LogPolicy = _Counted(self) if is_estimated else ColumnPolicy("behavior")
        self.modelled = policies.behavior_estimated
        if is_estimated and policies.features:
            self.behavior, self.modelled = FittedBehavior(policies.behavior), True
        if manifest:
            settings.refuse(["states_of"], "describes a log. Saved episodes know their own env.")
            self.data = _saved_files(Location.of(place or data), manifest)
        else:
            self.data = _rereadable(data, place)
            names = named("state", "action", "reward", *BLACKJACK, "natural")
            found, headers = peek(self.data, names, {"returns": [*MONITOR, *RETURNS]})  # which help to find the header
            self.settings = replace(
                self.settings, columns=with_returns(self.settings.columns, headers, self.settings.gamma)
            )
            self.origin.space = self._env_space(found)
        self.reading = Reading(
            self.settings.columns,
            self.space,
            named_columns(settings),
            needs_behavior=not is_estimated,
            needs_states=is_estimated or settings.task == "control" or estimates.by_visit,
            order_matters=_order_matters(settings),
            digesting=bool(settings.output.out),
            is_saved=manifest is not None,
        )
        self._log: StagedLog | None = None

    @classmethod
    def recognise(cls, given: Any, settings: Settings) -> Problem | None:
        return cls(given, settings) if is_table(given) or find_place(given) else None

    def _env_space(self, found: set[str]) -> Space | None:
        """The labels of the env that the settings name or, if the log has blackjack's columns, of that."""
        if self.settings.states_of is not None:
            space = getattr(envs.as_env(self.settings.states_of), "space", None)
            if space is None:
                raise McdistError("The env beside the data must be one with a list of states. Leave it out.")
            return space
        if "state" in self.settings.columns or "state" in found or not found >= BLACKJACK:
            return None
        return envs.blackjack("win" if "natural" in found else "ignore").space

    @property
    def states(self) -> Labels | None:
        """Without an env, only their columns are known beforehand."""
        return super().states or Labels({name: pa.array([], pa.string()) for name in self.reading.state_columns})

    @functools.cached_property
    def _found(self) -> tuple[set[str], list[str]]:
        wanted = Reading(self.settings.columns, needs_actions=False).wanted()
        return peek(self.data, {**wanted.required, **wanted.optional}, wanted.aliases)

    def _has(self, *columns: str) -> bool:
        return not self._found[0].isdisjoint(columns)

    def headers(self) -> list[str]:
        return self._found[1]

    def require(self, needs: Needs) -> None:
        """Say what to read, before the log is first used: whatever is asked for later makes it be read again."""
        columns = dict(needs.columns)
        if needs.next_states and (header := self.settings.columns.get("next_state")):
            if header == self.settings.columns.get("state"):
                raise McdistError(f"columns.next_state cannot be the state's own column. Minari's is next_{header}.")
            columns["next_state"] = Column((header,) if isinstance(header, str) else tuple(header), "state")
        if not columns.items() <= self.reading.further.items():
            self.reading.further, self._log = {**self.reading.further, **columns}, None
        self.reading.needs_states |= needs.states
        if not (needs.probabilities or self._has("behavior_prob", "behavior_logp")):
            self.reading.needs_behavior = False

    def head(self, most_rows: int) -> LogRows:
        """The first episodes, to fit models on."""
        return head(self.staged(), most_rows)

    def staged(self, more_actions: Sequence[str] = ()) -> StagedLog:
        """The log is read once, when first needed. By then any policy that names further actions is known."""
        if self._log is None:
            self._log = StagedLog(self.data, self.reading, more_actions, self.crew)
        return self._log

    @property
    def available(self) -> int:
        return self.staged().episodes

    def fixed_behavior(self) -> Policy:
        return self.behavior

    def usual_target(self) -> tuple[str, Policy]:
        if self._has("target_prob"):
            return "target_prob", STATED
        return "the logged behavior", self.behavior

    def taken(self, behavior: Policy | None) -> np.ndarray:
        return np.asarray(by_pair(log := self.staged(), log.counts.rows)[:])

    def sampling(self, policies: Policies, needs: Needs) -> Sampling:
        log = self._staged_for(policies, needs)
        self._check_policies(log, list(policies.parts()), needs)
        behavior = self.behavior.on_rows(log.space)
        targets = policies.for_source(lambda target: None if target is self.behavior else on_rows(target, log.space))
        source = LogSource(log, behavior, targets, self._is_counted)
        self._refuse_lacking_states(source)
        is_sparse = SPARSE * len(source.logged) < log.space.available.size
        if is_sparse and not self.process:
            source.cell_pairs = source.logged
        source.refuses_never_taken = needs.probabilities and not source.is_taken.all()
        if self.reading.needs_behavior and needs.probabilities and not self.modelled:
            source.proven_gaps = evidence.proven_gaps(log, source.judged, needs.cover_everywhere)
        by_name = {name: target or behavior for name, target in zip(policies.targets, targets, strict=False)}
        exact = {name: self._exact(target, needs) for name, target in by_name.items()}
        doubts, notes = self._doubts(source, needs), [*self._notes(), *self._policy_notes(policies)]
        if doubts.rounding:
            notes.append("The log's probabilities may be rounded, and the guaranteed interval allows for that.")
        sampling = Sampling(source, exact, self.origin, self.horizon, doubts=doubts, notes=notes)
        sampling.further_columns, sampling.row_policies = frozenset(self.reading.further), tuple(by_name.values())
        return sampling

    def _staged_for(self, policies: Policies, needs: Needs) -> StagedLog:
        parts, reading = list(policies.parts()), self.reading
        self.require(needs)
        for part in parts:
            self.require(Needs(states=part.needs_state, columns=columns_of(part, self.headers())))
        needs_rows = reading.order_matters or reading.needs_states or reading.further or needs.return_range
        reading.needs_stated = STATED in parts
        reading.is_on_policy = all(part is self.behavior for part in parts) and not self.modelled
        by_action = needs.values == "actions" or not reading.needs_behavior or not self._has("reward")
        reading.needs_actions = by_action or not all(map(self._is_one_chance, parts))
        reading.summing = not needs_rows and all(x in (self.behavior, STATED) for x in policies.targets.values())
        return self.staged([action for part in parts for action in part.listed("action")])

    def _is_one_chance(self, part: Policy) -> bool:
        """Whether it speaks of the logged action alone, whatever that is."""
        return part is self.behavior or part is STATED or isinstance(part, ChanceColumn)

    def _check_policies(self, log: StagedLog, parts: list[Policy], needs: Needs) -> None:
        if not all(map(self._is_one_chance, parts)):
            evidence.refuse_continuous(log)
        refuse_returns_as_steps(log)
        _refuse_outcomes_as_causes(log)
        has_table, has_features = needs.values != "start", "features" in self.reading.further
        check_labels(log, parts, by_state=has_table or any(part.needs_state for part in parts))
        if log.has_states:
            return
        observes = any(part.needs_state and part.runs_user_code for part in parts)
        if observes and not has_features:
            raise McdistError(
                "A fitted model or a batched function needs its columns: list them with features=[...]. "
                f"A function of the state {NEEDS_STATES}"
            )
        if has_table or observes or any(part.listed(self.reading.state_columns[0]) for part in parts):
            hint = " A function of features must be marked with mcdist.batched." if has_features else ""
            raise McdistError(f"A table of values, or a policy by state, {NEEDS_STATES}{hint}")

    def learning(self, off_policy: bool) -> Sampling:
        log = self.staged()
        evidence.refuse_continuous(log)
        check_labels(log, [], by_state=True)
        if not log.has_states:
            raise McdistError(f"Control {NEEDS_STATES}")
        source = LogSource(log, self.behavior.on_rows(log.space), [on_rows(UNIFORM, log.space)])
        return Sampling(source, {}, notes=self._notes())

    def held_out(self, learned: Policy, needs: Needs) -> Sampling:
        log = self.staged()
        source = LogSource(log, self.behavior.on_rows(log.space), [on_rows(learned, log.space)], self._is_counted)
        return Sampling(source, {"": Exact()}, doubts=self._doubts(source, needs))

    @property
    def _is_counted(self) -> bool:
        """Whether the behavior is known only from the log's counts."""
        return not (self.modelled or self.reading.needs_behavior)

    def _doubts(self, source: LogSource, needs: Needs) -> Doubts:
        log = self.staged()
        estimated = self.modelled or self._is_counted
        unsupported = [judged and judged.never_logged for judged in source.judged]
        rounding = evidence.rounding(log, source.targets) if needs.return_range and not estimated else None
        return Doubts(estimated, unsupported, rounding, self.modelled)

    def _refuse_lacking_states(self, source: LogSource) -> None:
        log = self.staged()
        for judged in filter(None, source.judged):
            for state in np.flatnonzero((log.visits > 0) & (judged.gaps == coverage.UNDEFINED)).tolist():
                raise log.refuse_state(state, coverage.lacking("target", log.space.states.name(state)))

    def _exact(self, target: RowPolicy, needs: Needs) -> Exact:
        if self.process is None or target.table is None or target.by_row:
            return Exact()
        return self.solved(self.process, target.table[:], None, needs)

    def _notes(self) -> list[str]:
        log = self.staged()
        notes = [*log.parser.notes, *self.gamma_notes]
        if self.modelled:
            notes.append("The behavior's probabilities are fitted, which may hide confounding: nothing is guaranteed.")
        elif isinstance(self.behavior, _Counted):
            by = "state" if log.has_states else "action alone, as the log has no states"
            notes.append(f"The behavior is estimated from counts by {by}, so no interval is guaranteed.")
        if not {"terminated", "truncated"} & log.parser.headers.keys():
            notes.append("The log has no end flags, so its episodes are taken as complete.")
        return notes

    def _policy_notes(self, policies: Policies) -> list[str]:
        log, notes = self.staged(), []
        if self.space is None and UNIFORM in policies.parts():
            notes.append(f"Uniform is over the {log.space.available[0].sum():,} actions seen in the log.")
        for name, target in policies.targets.items():
            for _, part in target.parts():
                unlisted = part.unlisted(log.space.states) if isinstance(part, ListedPolicy) else None
                if unlisted is not None:
                    rows = int(log.visits[unlisted].sum())
                    notes.append(f"{rows / log.steps:.1%} of the log's rows ({rows:,}) fell to the row * of {name}.")
        return notes
