"""What to read of a log, from the settings and from what the run's policies and estimators need."""

from mcdist.core.columns import Column
from mcdist.core.metrics import Reduction, aggregates_of, outputs_of
from mcdist.errors import McdistError
from mcdist.ingest.opening import LogTable
from mcdist.ingest.options import OUTPUT, ReadOptions
from mcdist.ingest.users import user_headers
from mcdist.policies.base import Policy
from mcdist.policies.column import ChanceColumn, ColumnPolicy
from mcdist.policies.logged import columns_of
from mcdist.policies.roles import Policies
from mcdist.problems.source import Requirements
from mcdist.problems.stored.problem import wants_estimate
from mcdist.settings.checked import Settings
from mcdist.store.manifest import Origin
from mcdist.store.shards import OUTPUT_MARK

STATED = ColumnPolicy("stated")  # the log's own target


def options_of(settings: Settings, table: LogTable, origin: Origin, is_saved: bool) -> ReadOptions:
    """All that the settings alone decide. `is_saved` says that mcdist wrote the table."""
    is_estimated = wants_estimate(settings)
    saving = settings.output.save is not None
    is_played = is_saved and origin.log is None  # by mcdist, so that the episodes are independent
    return ReadOptions(
        table.columns,
        origin.space,
        _named_columns(table, settings, is_played),
        needs_behavior=not is_estimated,
        needs_states=is_estimated or saving or settings.task == "control" or settings.estimates.by_visit,
        order_matters=_order_matters(settings),
        digesting=bool(settings.output.out or saving),
        is_saved=is_played,
        saving=saving,
        renamed=origin.log.renamed if origin.log else {},
        min_behavior_prob=settings.policies.min_behavior_prob,
    )


def _named_columns(table: LogTable, settings: Settings, is_played: bool) -> dict[str, Column]:
    """The further columns that the settings name, and those that may show clusters where they name none."""
    cluster, count = table.columns.get("cluster"), table.columns.get("count")
    watches_users = settings.task == "evaluate" and "cluster" not in table.columns and not is_played
    others = [header for name, header in table.columns.items() if name != "state" and isinstance(header, str)]
    further = {
        "cluster": Column((cluster,) if cluster else (), "labels"),
        "count": Column((count,) if count else (), "numbers"),
        "by": Column(tuple(settings.estimates.by or ()), "labels"),
        "features": Column(tuple(settings.policies.features or ()), "features"),
        "users": Column(user_headers(table.headers, others) if watches_users else (), "users"),
    }
    return {name: column for name, column in further.items() if column.headers}


def _order_matters(settings: Settings) -> bool:
    """Whether the order of an episode's rows matters.

    A product and a sum need no order. Later runs on a saved log may.
    """
    estimates = settings.estimates
    are_plain = all(isinstance(name, str) and name in ("ordinary", "weighted") for name in estimates.estimators)
    is_start_value = settings.task == "evaluate" and not (estimates.by_visit or estimates.by)
    return settings.problem.gamma < 1 or settings.output.save is not None or not (are_plain and is_start_value)


def add_needs(options: ReadOptions, table: LogTable, needs: Requirements) -> None:
    columns = dict(needs.columns)
    header = options.columns.get("next_state")
    if header and (needs.next_states or options.saving):
        if header == options.columns.get("state") and not options.renamed:  # a saved log was checked for that
            raise McdistError(f"columns.next_state cannot be the state's own column. Minari's is next_{header}.")
        columns["next_state"] = Column((header,) if isinstance(header, str) else tuple(header), "state")
    for name in outputs_of(needs.metrics.values()):
        is_marked = options.is_saved and OUTPUT_MARK + name in table.headers  # another column has its name
        columns[OUTPUT + name] = Column((OUTPUT_MARK + name if is_marked else name,), "output")
    options.further = {**options.further, **columns}
    options.needs_states |= needs.states
    reductions = {aggregate.reduction for aggregate in aggregates_of(needs.metrics.values())}
    options.order_matters |= needs.warmup > 0 or Reduction.LAST in reductions
    if not (needs.probabilities or table.has("behavior_prob", "behavior_logp")):
        options.needs_behavior = False


def add_policies(
    options: ReadOptions, table: LogTable, policies: Policies, needs: Requirements, modelled: bool
) -> None:
    """Read what these policies need, and no more. `modelled` says that the behavior's probabilities are fitted."""
    parts, behavior = list(policies.parts()), policies.behavior
    for part in parts:
        add_needs(options, table, Requirements(states=part.needs_state, columns=columns_of(part, table.headers)))
    options.needs_stated = STATED in parts
    options.is_on_policy = all(part is behavior for part in parts) and not modelled
    by_action = needs.values == "actions" or not options.needs_behavior or not table.has("reward")
    options.needs_actions = by_action or any_chooses(policies)
    needs_rows = options.order_matters or options.needs_states or options.further or needs.return_range or needs.metrics
    options.summing = not needs_rows and all(target in (behavior, STATED) for target in policies.targets.values())


def any_chooses(policies: Policies) -> bool:
    """Whether any policy chooses among the actions. The others speak of the logged action alone, whatever that is."""

    def is_one_chance(part: Policy) -> bool:
        return part is policies.behavior or part is STATED or isinstance(part, ChanceColumn)

    return not all(map(is_one_chance, policies.parts()))
