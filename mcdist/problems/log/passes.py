"""What a worker does with a part of a log. Each pass yields chunks of rows, and returns what the learner needs."""

from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from mcdist.core.episodes import look_up
from mcdist.problems.log import shuffle, sums
from mcdist.problems.log.chunks import Chunk, Stored
from mcdist.problems.log.keys import keys_of
from mcdist.problems.log.order import Grouping, glance
from mcdist.problems.log.parse import Parser

Numbering = dict[str, np.ndarray]  # by column: the log's number for each of a part's own, and a last -1 for -1


def renumbered(chunk: Chunk, numbering: Numbering) -> Chunk:
    return chunk | {name: look_up(numbers, chunk[name]) for name, numbers in numbering.items() if name in chunk}


def as_they_come(parser: Parser, part: Any, is_first: bool) -> Generator[Chunk, None, tuple[Parser, Grouping]]:
    if is_first and not parser.is_whole:
        glance(part, parser.reading)
    reader = parser.for_part(part)
    grouping = Grouping(reader, is_sorted=False, is_first=is_first)
    yield from map(grouping.chunk, reader.batches())
    return reader, grouping


def with_keys(parser: Parser, part: Any, as_text: bool) -> Generator[Chunk, None, tuple[Parser, list[Any], set[bool]]]:
    """The rows as they are to be dealt. Returns some of their keys, and whether those stand for text."""
    reader, samples, are_text = parser.for_part(part), [], set()

    def keys(ids: Any) -> np.ndarray:
        words, is_text = keys_of(ids, as_text)
        are_text.add(is_text)
        return words

    def to_deal(batch: dict[str, Any]) -> Chunk:
        return sums.marked(batch) if _needs_no_sorting(reader) else _to_sort(batch, reader)

    for chunk in sums.shortened(map(to_deal, reader.batches(keys))):
        samples.append(chunk["key"][:: shuffle.SAMPLED].copy())
        yield chunk
    return reader, samples, are_text


def _needs_no_sorting(reader: Parser) -> bool:
    """Whether sums can make all the checks. They cannot name a wrong row, which reading the log whole is for."""
    if not reader.reading.summing or reader.is_whole or reader.unnamed.watched:
        return False
    shows_order = len(reader.origins) > 1 or reader.headers.keys() & {"time", "terminated", "truncated"}
    return "step" in reader.headers or not shows_order


def _to_sort(batch: dict[str, Any], reader: Parser) -> Chunk:
    if "step" in batch and batch["step"].max() < 1 << 14:  # fewer bytes to move
        batch["step"] = batch["step"].astype(np.int16)
    place = batch.pop("place")
    if reader.is_whole or (len(reader.origins) > 1 and not {"step", "time"} & batch.keys()):
        batch["place"] = np.arange(place.start, place.stop) if isinstance(place, range) else place
    return batch


def _chunks(stored: list[Stored]) -> Iterator[Chunk]:
    return (chunk for chunks in stored for chunk in chunks())


def dealing(stored: list[Stored], numbering: Numbering, lowest: np.ndarray) -> Generator[Any, None, None]:
    yield from shuffle.dealt((renumbered(chunk, numbering) for chunk in _chunks(stored)), lowest)


def sorting(
    parser: Parser, piles: list[list[Stored]], as_text: bool, is_first: bool
) -> Generator[Chunk, None, Grouping]:
    grouping = Grouping(parser, is_sorted=True, is_first=is_first)
    for pile in piles:
        chunks = list(_chunks(pile))
        if chunks and "marks" in chunks[0]:
            yield grouping.chunk(sums.of_marked(chunks, parser.headers))
        elif chunks:
            yield grouping.chunk(shuffle.in_order(chunks, as_text, with_ids=parser.is_whole))
    return grouping
