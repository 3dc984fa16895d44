"""What to read of a log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mcdist.core.columns import Column
from mcdist.core.space import Space
from mcdist.errors import McdistError
from mcdist.io.tables.read import Wanted, named
from mcdist.io.tables.wanted import ColumnPattern

FURTHER = "+"  # starts the name of a column that an estimator or a policy asked for
CONTINUOUS_ACTION = FURTHER + "action"  # its numbers, which only saving needs
OUTPUT = "output "  # starts the name of a further column that a metric is made from
STATE = "@"  # and that of a column that is part of the state
READ = (
    *("episode", "step", "time", "state", "action", "reward"),
    *("behavior_prob", "behavior_logp", "target_prob", "terminated", "truncated"),
)
# As RLlib, D4RL, d3rlpy, Minari and LeRobot write them. An observation is taken for the state only where one is needed.
ALIASES = {
    "episode": ("eps_id", "episode_id", "episode_index"),
    "state": ("obs", "observations", "observation"),
    "action": ("actions",),
    "reward": ("rewards",),
    "behavior_prob": ("action_prob",),
    "behavior_logp": ("action_logp", "action_log_probs"),
}
ADVICE = "Name it with columns.NAME=..."
ColumnNames = Mapping[str, Any]  # the setting `columns`: by our name a header, a list of them, or None


@dataclass
class ReadOptions:
    """What to read of a log.

    Any column in `further` is checked, put in order with its row, and carried to the block and to saved files.
    """

    columns: ColumnNames
    space: Space | None = None  # an env's own labels, where the log uses them
    further: Mapping[str, Column] = field(default_factory=dict)
    needs_behavior: bool = True
    needs_actions: bool = True  # or else they may be absent or continuous
    is_on_policy: bool = False  # every target is the logged behavior, so its probabilities may be absent
    needs_states: bool = True
    needs_stated: bool = True  # or else target_prob is only checked
    order_matters: bool = True  # whether the answer depends on the order of an episode's rows
    summing: bool = False  # each episode's return, and its weight under the log's own target, are all that is needed
    digesting: bool = True  # a checksum of the rows is
    is_saved: bool = False  # by mcdist, from an env
    saving: bool = False  # so actions and probabilities are kept even where this run needs none
    renamed: Mapping[str, str] = field(default_factory=dict)  # where a saved log has another name for a header
    min_behavior_prob: float | None = None  # a row below it is refused
    batch_scale: int = 1

    @property
    def state_columns(self) -> list[str]:
        """What a policy file calls the parts of the state."""
        if self.space:
            return list(self.space.states.columns)
        given = self.columns.get("state")
        return list(map(str, given)) if isinstance(given, list | tuple) and given else ["state"]

    @property
    def has_episodes(self) -> bool:
        """Whether rows belong to episodes. Otherwise each row is one."""
        return self.columns.get("episode", "episode") is not None

    @property
    def state_names(self) -> list[str]:
        return ["state"] if self.state_columns == ["state"] else [STATE + header for header in self.state_columns]

    def _headers(self, given: ColumnNames) -> dict[str, str]:
        """The header of each usual column that may be read, by our name."""
        names = {ours: theirs for ours, theirs in {**named(*READ), "time": None, **given}.items() if theirs is not None}
        if given.get("behavior_logp"):
            names.pop("behavior_prob", None)
        if self.state_columns != ["state"]:
            names.pop("state", None)
        if "episode" not in names:
            names.pop("step", None)
        for ours, theirs in names.items():
            if isinstance(theirs, list | tuple):
                raise McdistError(f"columns.{ours} names one column, not a list.")
        return names

    def wanted(self, candidates: Sequence[ColumnPattern] = ()) -> Wanted:
        given = {name: header for name, header in self.columns.items() if name in READ}
        needed = ("action", "reward") if self.needs_actions else ("reward",)
        names = self._headers(given)
        if missing := set(needed) - names.keys():
            raise McdistError(f"A log needs columns.{missing.pop()}.")
        required = {ours: theirs for ours, theirs in names.items() if ours in (*needed, *given)}
        if self.state_columns != ["state"]:
            required |= {STATE + header: self.renamed.get(header, header) for header in self.state_columns}
        elif self.space:
            required["state"] = names.get("state", "state")
        # A column that the user gave one meaning does not also keep its usual one.
        optional = {k: v for k, v in names.items() if k not in required and v not in required.values()}
        headers = [header for column in self.further.values() if column.kind != "users" for header in column.headers]
        further = {FURTHER + header: self.renamed.get(header, header) for header in headers}
        aliases = {
            name: ALIASES[name] for name in ALIASES.keys() - given.keys() if name != "state" or self.needs_states
        }
        wanted = Wanted(required | further, optional, ADVICE, candidates, aliases=aliases, batch_scale=self.batch_scale)
        return replace(wanted, before_action=[*self.state_names, *self._further_of("features", "labels", "action")])

    def _further_of(self, *kinds: str) -> list[str]:
        return [FURTHER + name for column in self.further.values() if column.kind in kinds for name in column.headers]

    @property
    def seen_names(self) -> list[str]:
        """The columns that tell what the agent saw, of those that the answer depends on."""
        return [*(self.state_names if self.needs_states else ()), *self._further_of("features", "state")]
