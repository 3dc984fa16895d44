"""Reads a log in the quickest way that serves: in parts before whole, as it comes before sorted, sums before rows."""

import contextlib
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from mcdist.errors import McdistError
from mcdist.ingest import passes, reuse, sort
from mcdist.ingest.chunks import ChunkReader, ChunkStore
from mcdist.ingest.grouping import check_first_ids
from mcdist.ingest.limits import refuse_unnamed_limit
from mcdist.ingest.log import CheckedLog
from mcdist.ingest.options import ReadOptions
from mcdist.ingest.parse import Parser
from mcdist.ingest.passes import GroupedRows, OrderedPart
from mcdist.ingest.retries import NeedsRows, NeedsWhole, ReadAgain, Unordered
from mcdist.ingest.workers import Workers
from mcdist.io.locations import StorageError
from mcdist.io.tables.parts import split
from mcdist.io.tables.read import TableSource


def read_log(data: TableSource, options: ReadOptions, workers: Workers, more_actions: Sequence[str] = ()) -> CheckedLog:
    """The log, checked and in order. Its actions include any `more_actions` that a policy names."""
    options = replace(options)
    parts = split(data)
    if earlier := reuse.find(parts, options, more_actions):
        return earlier
    reader = _LogReader(data, options, more_actions, workers)
    try:
        log = reader.read(Parser(data, options), parts)
    except NeedsRows:
        log = reader.read(Parser(data, replace(options, summing=False)), parts)
    refuse_unnamed_limit(data, log.parser)
    reuse.remember(parts, log)
    return log


@dataclass(frozen=True)
class _LogReader:
    data: TableSource
    options: ReadOptions
    more_actions: Sequence[str]
    workers: Workers

    def read(self, parser: Parser, parts: list[TableSource]) -> CheckedLog:
        """Read the log in parts if that serves.

        Whatever is wrong in the parts, or between them, the whole log read in one go names or settles.
        """
        if len(parts) > 1:
            on_nodes = isinstance(parts[0], list) and self.workers.nodes_see([parts[0][0], parts[-1][-1]])
            try:
                return self._in_order(parser.for_parts(parts), parts, on_nodes)
            except StorageError:
                raise  # which may pass, and must not decide how the log is cut
            except (McdistError, NeedsWhole):
                pass
        return self._in_order(parser, [self.data], on_nodes=False)

    def _in_order(self, parser: Parser, parts: list[TableSource], on_nodes: bool) -> CheckedLog:
        with contextlib.suppress(Unordered):
            return self._as_they_come(parser, parts, on_nodes)
        return self._sorted(parser, parts, as_text=False)

    def _new_log(self, parser: Parser, is_sorted: bool) -> CheckedLog:
        return CheckedLog(self.data, self.options, parser.for_part(None), is_sorted)

    def _as_they_come(self, parser: Parser, sources: list[TableSource], on_nodes: bool) -> CheckedLog:
        if not parser.is_whole:
            check_first_ids(sources[0], parser.options)
        log = self._new_log(parser, is_sorted=False)
        store = ChunkStore()
        parts = [OrderedPart(parser, source, is_first=source is sources[0]) for source in sources]
        if on_nodes:
            answers = self._surveyed(parts, store)
        else:
            answers = self.workers.call_here([partial(part.keep, store) for part in parts])
        numberings = []
        with contextlib.closing(answers):
            for grouping, readers in answers:
                numberings.append(log.parser.merge(grouping.parser))
                log.add(grouping, readers, numberings[-1])
        log.settle_labels(numberings, self.more_actions)
        log.finish()
        return log

    def _surveyed(self, parts: list[OrderedPart], store: ChunkStore) -> Generator[GroupedRows, None, None]:
        """Nodes check the parts. Those that are too large to send are read again by whoever needs their rows."""
        with contextlib.closing(self.workers.call_on_nodes([part.survey for part in parts])) as surveys:
            for part, survey in zip(parts, surveys, strict=True):
                if isinstance(survey, ReadAgain):
                    raise survey
                if survey.chunks is None:
                    yield GroupedRows(survey.grouping, [part.read_again])
                else:
                    yield GroupedRows(survey.grouping, list(map(store.put, survey.chunks)))

    def _sorted(self, parser: Parser, parts: list[TableSource], as_text: bool) -> CheckedLog:
        """On this machine, the rows are dealt to piles by their ids, and each pile is sorted."""
        log = self._new_log(parser, is_sorted=True)
        unsorted = ChunkStore(read_once=True)
        calls = [partial(passes.with_keys, parser, part, as_text, unsorted) for part in parts]
        readers, numberings, sampled_keys, are_text = [], [], [], set[bool]()
        with contextlib.closing(self.workers.call_here(calls)) as answers:
            for rows in answers:
                numberings.append(log.parser.merge(rows.parser))
                readers.append(rows.readers)
                sampled_keys += rows.sampled_keys
                are_text |= rows.are_text
        if len(are_text) > 1:  # only some ids are integers
            readers.clear()
            return self._sorted(parser, parts, as_text=True)
        log.settle_labels(numberings, self.more_actions)

        lowest = sort.bounds(sampled_keys)
        dealt = ChunkStore(read_once=True)
        piles: list[list[ChunkReader]] = [[] for _ in lowest]
        deals = [partial(passes.dealt, *part, lowest, dealt) for part in zip(readers, numberings, strict=True)]
        for chunks in self.workers.call_here(deals):
            for pile, reader in chunks:
                piles[pile].append(reader)

        log.is_sorted_as_text = True in are_text
        self._add_sorted(log, piles)
        log.finish()
        return log

    def _add_sorted(self, log: CheckedLog, piles: list[list[ChunkReader]]) -> None:
        as_text = log.is_sorted_as_text
        checker, store = log.parser.without_labels(), ChunkStore()
        groups = [piles] if checker.is_whole else [[pile] for pile in piles]
        calls = [partial(passes.sorted_piles, checker, group, as_text, group is groups[0], store) for group in groups]
        with contextlib.closing(self.workers.call_here(calls)) as answers:
            for grouping, readers in answers:
                log.add(grouping, readers, {})
