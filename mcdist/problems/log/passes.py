"""What a worker does with a part of a log. Each pass yields chunks of rows, and returns what the learner needs."""

from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from mcdist.core.episodes import look_up
from mcdist.problems.log import shuffle
from mcdist.problems.log.crew import Chunk, Stored
from mcdist.problems.log.order import Grouping
from mcdist.problems.log.parse import Parser

Numbering = dict[str, np.ndarray]  # by column: the log's number for each of a part's own, and a last -1 for -1


def renumbered(chunk: Chunk, numbering: Numbering) -> Chunk:
    return chunk | {name: look_up(numbers, chunk[name]) for name, numbers in numbering.items() if name in chunk}


def as_they_come(parser: Parser, part: Any, is_first: bool) -> Generator[Chunk, None, tuple[Parser, Grouping]]:
    reader = parser.for_part(part)
    grouping = Grouping(reader, is_sorted=False, is_first=is_first)
    yield from map(grouping.chunk, reader.batches())
    return reader, grouping


def with_keys(parser: Parser, part: Any, as_text: bool) -> Generator[Chunk, None, tuple[Parser, list[Any]]]:
    """The rows as they are to be dealt. Returns for each batch some keys, and whether they stand for text."""
    reader, samples = parser.for_part(part), []
    for batch in reader.batches():
        batch["key"], is_text = shuffle.keys_of(batch.pop("episode"), as_text)
        samples.append((batch["key"][:: shuffle.SAMPLED].copy(), is_text))
        if "step" in batch and batch["step"].max() < 1 << 14:  # fewer bytes to move
            batch["step"] = batch["step"].astype(np.int16)
        place = batch.pop("place")
        if reader.is_whole or (len(reader.origins) > 1 and not {"step", "time"} & batch.keys()):
            batch["place"] = np.arange(place.start, place.stop) if isinstance(place, range) else place
        yield batch
    return reader, samples


def _chunks(stored: list[Stored]) -> Iterator[Chunk]:
    return (chunk for chunks in stored for chunk in chunks())


def dealing(stored: list[Stored], numbering: Numbering, lowest: np.ndarray) -> Generator[Any, None, None]:
    yield from shuffle.dealt((renumbered(chunk, numbering) for chunk in _chunks(stored)), lowest)


def sorting(
    parser: Parser, piles: list[list[Stored]], as_text: bool, is_first: bool
) -> Generator[Chunk, None, Grouping]:
    grouping = Grouping(parser, is_sorted=True, is_first=is_first)
    for pile in piles:
        if chunks := list(_chunks(pile)):
            yield grouping.chunk(shuffle.in_order(shuffle.joined(chunks), as_text, with_ids=parser.is_whole))
    return grouping
