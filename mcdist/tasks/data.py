"""Turns saved episodes or a log, and the settings, into a source of episodes."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.core.labels import Labels, look_alikes
from mcdist.core.model import Model, Space
from mcdist.core.policy import PolicyTable, is_function, is_policy_table, tabulate
from mcdist.envs import Simulator, blackjack
from mcdist.errors import McdistError
from mcdist.exact.answers import Facts, optimal_policy
from mcdist.io.locations import Location, is_uri
from mcdist.io.tables.read import columns_of, is_table, named
from mcdist.problems import gaps
from mcdist.problems.log.parse import Parser
from mcdist.problems.log.source import LogSource, RowPolicy
from mcdist.problems.log.staged import StagedLog
from mcdist.problems.saved import SavedSource
from mcdist.settings import Settings
from mcdist.store.lasting import lasting
from mcdist.store.manifest import Origin, open_saved
from mcdist.store.shards import verified
from mcdist.tasks import policies
from mcdist.tasks.problem import Problem, exact_answers, find_env, table_lookup

LOGGED, STATED, SAVED = "the logged behavior", "target_prob", "the saved target"


def _refuse_look_alikes(column: str, labels: Labels, tables: Sequence[PolicyTable]) -> None:
    """Mild and mild may be one state or two. Only a policy that lists both says which."""
    if pa.types.is_string(labels.columns[column].type):
        listed = pa.array([name for table in tables for name in table.names(column)], pa.string())
        if pair := look_alikes(labels.keys, listed):
            raise McdistError(
                f"The log's {column} {pair[0]!r} differs from {pair[1]!r} only in letter case or Unicode form. "
                f"Spell them alike. If they are two {column}s, rename one, or list both in the policy file."
            )


class Data:
    """`manifest` is None for a log of the user's own."""

    def __init__(self, given: Any, settings: Settings) -> None:
        if not (is_table(given) or isinstance(given, str | os.PathLike)):
            raise McdistError(f"Expected an env, a path, or a table of episodes, not {type(given).__name__}.")
        self.estimated = isinstance(settings.behavior, str) and settings.behavior == "estimate"
        misplaced = {
            "behavior": settings.behavior is not None and not self.estimated,
            "behavior_epsilon": settings.behavior_epsilon,
            "start": settings.start is not None,
            "save": settings.save,
        }
        for name in (name for name, is_set in misplaced.items() if is_set):
            hint = " It may only be estimate." if name == "behavior" else ""
            raise McdistError(f"{name} does not apply to data, whose episodes are already made.{hint}")
        self.given, self.settings, self.origin = given, settings, Origin()
        self.manifest: dict[str, Any] | None = None
        if hasattr(given, "read_next_batch"):
            self.given = given.read_all()  # a stream can be read only once, and a log may need two passes
        if not is_table(given):
            place = Location.of(given)
            if not is_uri(given) and not (place.is_file() or place.is_folder()):
                self.given = lasting(os.fspath(given))  # where an earlier Ray job put it
            self.folder = Location.of(self.given)
            self.manifest, self.origin = open_saved(self.folder) or (None, self.origin)
        if settings.max_steps not in ("auto", self.origin.max_steps):
            raise McdistError("max_steps cannot be changed for data, whose episodes are already made.")
        if self.manifest is None:
            self.origin.space = self._env_labels()
        elif self.manifest["settings"]["max_steps"] != "auto":  # the limit was chosen, with its cuts
            self.settings = replace(settings, max_steps=self.origin.max_steps)

    def _env_labels(self) -> Space | None:
        """The labels of the env that the settings name or, if the log has blackjack's columns, of that."""
        if self.settings.states_of is not None:
            env = find_env(self.settings.states_of)[0]
            return env.space if isinstance(env, Model | Simulator) else None
        found = columns_of(self.given, named("state", "action", "reward", "sum", "dealer", "usable_ace", "natural"))
        if "state" in self.settings.columns or "state" in found or not found >= {"sum", "dealer", "usable_ace"}:
            return None
        return blackjack("win" if "natural" in found else "ignore").space

    def stage(self, tables: Sequence[PolicyTable] = (), by_state: bool = True) -> StagedLog:
        """`by_state` says whether the answer depends on which states are the same."""
        files, space = self.given, self.origin.space
        if self.manifest:
            for entry in self.manifest["shards"]:
                verified(self.folder, entry)
            files = [self.folder / entry["file"] for entry in self.manifest["shards"]]
        parser = Parser(files, self.settings.columns, not self.estimated, space)
        log = StagedLog(parser, [name for table in tables for name in table.names("action")])
        if space is None and not self.manifest:
            _refuse_look_alikes("action", log.space.actions, tables)
            if by_state:
                _refuse_look_alikes("state", log.space.states, tables)
        return log

    def behavior(self, log: StagedLog) -> RowPolicy:
        if not self.estimated:
            return RowPolicy(behavior=1.0)
        return RowPolicy(log.count / np.maximum(log.count.sum(axis=1, keepdims=True), 1))

    def episodes(self, available: int) -> int:
        if (wanted := self.settings.episodes_or(available)) > available:
            raise McdistError(f"episodes={wanted:,} is more than the {available:,} in the data.")
        return wanted

    def notes(self, log: StagedLog) -> list[str]:
        notes = []
        if self.estimated:
            by = "state" if log.has_states else "action alone, as the log has no states"
            notes.append(
                f"The behavior is estimated from counts by {by}. That hides any confounding, "
                "so no interval is guaranteed."
            )
        if not {"terminated", "truncated"} & log.parser.headers.keys():
            notes.append("The log has no end flags, so its episodes are taken as complete.")
        return notes

    def problem(self, about: dict[str, Any], with_baseline: bool) -> Problem:
        if self.manifest and self.origin.behavior is not None and not self.estimated:
            return self._saved(self.manifest, about, with_baseline)
        return self._logged(about, with_baseline)

    def _facts(self, target: np.ndarray | None) -> Facts:
        process = self.origin.process
        if process is None or target is None:
            return Facts()
        return exact_answers(process, target, None if self.estimated else self.origin.behavior, self.settings)

    def _saved(self, manifest: dict[str, Any], about: dict[str, Any], with_baseline: bool) -> Problem:
        origin, settings = self.origin, self.settings
        assert origin.space is not None
        model = origin.process.model if origin.process else None
        by_name = table_lookup(origin.space, origin.process, settings.gamma)
        _, targets = policies.resolve(
            settings, lambda spec, b: origin.target if spec is SAVED else by_name(spec, b), SAVED, origin.behavior
        )
        facts = {name: self._facts(target) for name, target in targets.items()}
        source = SavedSource(
            self.folder, manifest, origin, [*targets.values(), *[None] * with_baseline], settings.values != "start"
        )
        episodes, shared = self.episodes(manifest["episodes"]), [(self.folder, manifest["token"])]
        return Problem(
            source, about, facts, origin.max_steps, origin, model.playable if model else None, episodes, shared=shared
        )

    def _logged(self, about: dict[str, Any], with_baseline: bool) -> Problem:
        settings, origin = self.settings, self.origin
        own_states = origin.space.states if origin.space else None
        specs = policies.target_specs(settings, None).values()
        files = {id(spec): PolicyTable.read(spec, own_states) for spec in specs if is_policy_table(spec)}
        by_state = bool(files) or any(map(is_function, specs)) or self.estimated or settings.values != "start"
        log = self.stage(list(files.values()), by_state)
        behavior, notes = self.behavior(log), self.notes(log)
        if settings.values != "start" and not log.has_states:
            raise McdistError(
                f"values={settings.values} needs a state column in the log. Name it with columns.state=..."
            )

        def lookup(spec: Any, _: Any) -> RowPolicy:
            if spec is LOGGED or spec is STATED:
                return behavior if spec is LOGGED else RowPolicy(stated=1.0)
            if is_function(spec) and not log.has_states:
                raise log.refuse_state(0, "")
            process = origin.process
            optimal = (lambda: optimal_policy(process, settings.gamma, log.count)) if process else None
            table = tabulate(files.get(id(spec), spec), log.space, optimal, closed=origin.space is not None)
            if (lacking := log.count.any(axis=1) & ~table.any(axis=1)).any():
                raise log.refuse_state(
                    state := int(lacking.argmax()), gaps.lacking("target", log.space.states.name(state))
                )
            if isinstance(spec, str) and spec == "uniform" and origin.space is None:
                notes.append(f"Uniform is over the {log.space.available[0].sum():,} actions seen in the log.")
            return RowPolicy(table)

        _, targets = policies.resolve(
            settings, lookup, STATED if "target_prob" in log.parser.headers else LOGGED, behavior
        )
        source = LogSource(log, behavior, [*targets.values(), *[behavior] * with_baseline], settings.values != "start")
        facts = {name: self._facts(None if t.behavior or t.stated else t.table) for name, t in targets.items()}
        return Problem(
            source, about, facts, origin.max_steps, origin, episodes=self.episodes(log.episodes),
            estimated=self.estimated, unsupported=source.unsupported, notes=list(dict.fromkeys(notes)),
        )  # fmt: skip
