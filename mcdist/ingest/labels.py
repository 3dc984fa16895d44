"""Labels of a log that may not be what they seem. A policy that lists one says that it is meant."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from mcdist.core.labels import look_alikes, missing_label
from mcdist.errors import McdistError
from mcdist.ingest.log import CheckedLog
from mcdist.ingest.options import FURTHER
from mcdist.io.tables.rows import NO_VALUE, NULLS
from mcdist.policies.base import Policy

NO_ACTION = tuple(text for text in NO_VALUE if text != "None")  # which often means to do nothing


def check_labels(log: CheckedLog, policies: list[Policy], by_state: bool) -> None:
    if log.space.closed or log.options.is_saved:
        return
    _refuse_look_alikes(log, policies, by_state)
    _refuse_missing(log, policies)


def _listed(policies: list[Policy], column: str) -> list[str]:
    return [text for policy in policies for text in policy.listed(column)]


def _refuse_look_alikes(log: CheckedLog, policies: list[Policy], by_state: bool) -> None:
    """Refuse labels that differ only in their case or form. Mild and mild may be one state or two."""
    for column, labels in (log.space.actions.columns | (log.space.states.columns if by_state else {})).items():
        if not pa.types.is_string(labels.type):
            continue
        if pair := look_alikes(labels, pa.array(_listed(policies, column), pa.string())):
            raise McdistError(
                f"The log's {column} {pair[0]!r} differs from {pair[1]!r} only in letter case, Unicode form "
                f"or a final period. Spell them alike. If they are two {column}s, rename one, or list both in the "
                "policy file."
            )


def _refuse_missing(log: CheckedLog, policies: list[Policy]) -> None:
    """Refuse the markers of a missing value: NULL is no action, state or cluster."""
    for name, column, labels, markers in _columns_of_text(log):
        if label := missing_label(labels, markers, set(_listed(policies, column))):
            why = f"{label!r} stands for a missing value. If it is a real label, rename it or list it in the policy."
            raise log.refuse_label(name, label, why)
    for label in set(_listed(policies, "action")).intersection(NULLS):
        if log.space.actions.find(label, "action") not in log.counts.action:
            raise McdistError(f"A policy lists the action {label!r}, which stands for a missing value.")


def _columns_of_text(log: CheckedLog) -> Iterator[tuple[str, str, pa.Array, Sequence[str]]]:
    """For each column of text: our name, a policy's name, the labels that rows have, and what marks a missing one."""
    options, actions = log.options, log.space.actions.columns["action"]
    if pa.types.is_string(actions.type):
        yield "action", "action", actions.take(np.unique(log.counts.action)), NO_ACTION
    if options.needs_states and log.has_states:
        for name, (column, labels) in zip(options.state_names, log.space.states.columns.items(), strict=True):
            if pa.types.is_string(labels.type):
                yield name, column, labels.filter(log.visits > 0), NULLS
    if "cluster" in log.column_labels:
        for header, labels in log.column_labels["cluster"].columns.items():
            if pa.types.is_string(labels.type):
                yield FURTHER + header, header, labels, NO_VALUE
