"""Refuses the policies and settings that a checked log cannot answer."""

from mcdist.core import coverage
from mcdist.errors import McdistError
from mcdist.ingest.labels import check_labels
from mcdist.ingest.log import CheckedLog
from mcdist.ingest.returns import refuse_returns_as_steps
from mcdist.io.tables.wanted import plain_name
from mcdist.policies.roles import Policies
from mcdist.problems.source import Requirements
from mcdist.problems.stored import evidence
from mcdist.problems.stored.evidence import TableEvidence
from mcdist.problems.stored.log_options import any_chooses

NEEDS_STATES = "needs a state column in the log. Name it with columns.state=..."


def check_policies(log: CheckedLog, policies: Policies, needs: Requirements) -> None:
    if any_chooses(policies):
        evidence.refuse_continuous(log)
    refuse_returns_as_steps(log)
    parts = list(policies.parts())
    has_table, has_features = needs.values != "start", "features" in log.options.further
    check_labels(log, parts, by_state=has_table or any(part.needs_state for part in parts))
    if log.has_states:
        return
    observes = any(part.needs_state and part.runs_user_code for part in parts)
    if observes and not has_features:
        raise McdistError(
            "A fitted model or a batched function needs its columns: list them with features=[...]. "
            f"A function of the state {NEEDS_STATES}"
        )
    if has_table or observes or any(part.listed(log.options.state_columns[0]) for part in parts):
        hint = " A function of features must be marked with mcdist.batched." if has_features else ""
        raise McdistError(f"A table of values, or a policy by state, {NEEDS_STATES}{hint}")


def check_for_control(log: CheckedLog) -> None:
    evidence.refuse_continuous(log)
    check_labels(log, [], by_state=True)
    if not log.has_states:
        raise McdistError(f"Control {NEEDS_STATES}")


def refuse_outcomes_as_causes(log: CheckedLog, first_headers: list[str]) -> None:
    """Weights are right only for segments and models that rest on what was known before the action.

    `first_headers` are what the log called its action and its reward, before it was saved.
    """
    options = log.options
    as_first, as_read = set(map(plain_name, first_headers)), set(map(plain_name, log.outcome_headers))
    causes = {"features"} if options.is_on_policy else {"features", "by"}
    for setting in options.further.keys() & causes:
        for header in options.further[setting].headers:
            if plain_name(header) in as_first or plain_name(options.renamed.get(header, header)) in as_read:
                raise McdistError(
                    f"{setting} lists {header}, which was not known before the action. "
                    "That would bias the estimate, so leave it out."
                )


def refuse_lacking_states(log: CheckedLog, findings: list[TableEvidence | None]) -> None:
    for finding in filter(None, findings):
        is_lacking = (log.visits > 0) & (finding.gaps == coverage.UNDEFINED)
        if is_lacking.any():
            state = int(is_lacking.argmax())
            raise log.refuse_state(state, coverage.lacking("target", log.space.states.name(state)))
