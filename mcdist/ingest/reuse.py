"""Lets the jobs of a sweep share a log that one of them has read."""

import collections
import contextlib
import copy
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace

from mcdist.core.fingerprint import fingerprint
from mcdist.ingest.log import CheckedLog
from mcdist.ingest.options import ALIASES, ReadOptions
from mcdist.io.tables.read import TableSource
from mcdist.io.tables.wanted import plain_name

KEPT_LOGS = 2  # as when some jobs need the rows of a log, and others only its sums

_Kept = collections.deque[tuple[list[TableSource], CheckedLog]]
_kept: ContextVar[_Kept | None] = ContextVar("kept logs", default=None)


@contextlib.contextmanager
def reusing_logs() -> Iterator[None]:
    token = _kept.set(collections.deque(maxlen=KEPT_LOGS))
    try:
        yield
    finally:
        _kept.reset(token)


def _are_files(parts: list[TableSource]) -> bool:
    """Files have a size and a time, which show a change. Frames have not."""
    return all(isinstance(part, list) for part in parts)


def remember(parts: list[TableSource], log: CheckedLog) -> None:
    kept = _kept.get()
    if kept is not None and _are_files(parts):
        kept.append((parts, log))


def find(parts: list[TableSource], options: ReadOptions, more_actions: Sequence[str]) -> CheckedLog | None:
    """A log that has been read, if reading these parts would give the very same."""
    if not _are_files(parts):
        return None
    for kept_parts, log in _kept.get() or ():
        is_alike = kept_parts == parts and _what_matters(options, log) == _what_matters(log.options, log)
        if is_alike and log.has_just_the_actions(more_actions):
            same = copy.copy(log)
            same.options = options
            return same
    return None


def _what_matters(options: ReadOptions, log: CheckedLog) -> object:
    """The options, without those that make no difference to this log."""
    parser, headers = log.parser, log.parser.headers
    options = replace(options)
    if "time" not in parser.unnamed.stamps.values():
        options.order_matters = False
    if "state" in headers and plain_name(headers["state"]).removeprefix("infos/") not in ALIASES["state"]:
        options.needs_states = False
    if "action" in headers and not parser.actions.fractions:
        options.needs_actions = False
        if headers.keys() & {"behavior_prob", "behavior_logp"}:
            options.is_on_policy = False
    if "target_prob" not in headers:
        options.needs_stated = False
    space = options.space and fingerprint(options.space.identity())
    return replace(options, space=None), list(options.further), space
