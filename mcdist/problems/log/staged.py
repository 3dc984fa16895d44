"""A log, checked and in order, held in memory up to a budget and in a temporary file past it."""

import bisect
import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mcdist.core.labels import Labels
from mcdist.core.model import Space, check_size, fingerprint
from mcdist.errors import McdistError
from mcdist.kernels.jit import kernel
from mcdist.problems.log import order
from mcdist.problems.log.parse import FURTHER, Parser

MEMORY = 400 << 20  # bytes
Chunk = dict[str, np.ndarray]


class _Spilled(NamedTuple):
    offset: int
    dtype: Any
    shape: tuple[int, ...]


@kernel
def _survey(state: Any, action: np.ndarray, behavior: Any, seen: np.ndarray) -> bool:
    """seen[state, action] is a count, and the first, least and greatest probability.

    Returns whether every probability is its pair's first.
    """
    usual = True
    for i in range(len(action)):
        cell = seen[0 if state is None else np.uint32(state[i]), np.uint32(action[i])]
        if behavior is not None and behavior[i] != cell[1]:
            if cell[0] == 0:
                cell[1] = cell[2] = cell[3] = behavior[i]
            else:
                cell[2], cell[3], usual = min(cell[2], behavior[i]), max(cell[3], behavior[i]), False
        cell[0] += 1
    return usual


class Numbering(NamedTuple):
    """From the order in which labels came to their final order."""

    state_base: np.ndarray  # the state's first pair
    action: np.ndarray


class StagedLog:
    """`space` has the states and actions seen, and any `more_actions` that a policy names."""

    def __init__(self, parser: Parser, more_actions: Sequence[str]) -> None:
        self.parser = parser
        if not self._stage_as_it_comes():
            with contextlib.closing(order.sorted_batches(parser.batches())) as batches:
                self._stage(order.episodes(batches, parser, True))
        if not self._chunks:
            raise McdistError("The log has no rows.")
        self.episodes = self._firsts[-1]
        self.has_states = "state" in self._chunks[0]
        self._label(more_actions, parser.space)

    def _stage_as_it_comes(self) -> bool:
        try:
            self._stage(order.episodes(self.parser.batches(), self.parser, False))
        except order.Unordered:
            return False
        return True

    def _stage(self, chunks: Iterator[Chunk]) -> None:
        self._chunks: list[dict[str, Any]] = []
        self._openers: set[int] = set()
        self._file: Any = None
        self._firsts, self._seen, held = [0], np.zeros((0, 0, 4)), 0
        self.steps = 0
        for chunk in chunks:
            self._look_at(chunk)
            self._firsts.append(self._firsts[-1] + len(chunk["lengths"]))
            held += sum(values.nbytes for values in chunk.values())
            self._chunks.append(chunk if held < MEMORY else {name: self._spill(v) for name, v in chunk.items()})

    def _look_at(self, chunk: Chunk) -> None:
        parser, state = self.parser, chunk.get("state")
        needed = (
            len(parser.space.states if parser.space else parser.state_numbers.numbers) or 1,
            len(parser.action_numbers.numbers),
        )
        if any(need > have for need, have in zip(needed, self._seen.shape, strict=False)):
            old = self._seen
            shape = [have if need <= have else need + need // 4 for need, have in zip(needed, old.shape, strict=False)]
            self._seen = np.zeros((*shape, 4))
            self._seen[: old.shape[0], : old.shape[1]] = old
        # Fresh memory is a large part of a log's cost, so keep no more than is needed.
        if _survey(state, chunk["action"], chunk.get("behavior"), self._seen):
            chunk.pop("behavior", None)
        for name, labels in zip(("state", "action"), needed, strict=True):
            if name in chunk and labels <= 256:
                chunk[name] = chunk[name].astype(np.uint8)
        if state is not None and len(self._openers) < 2:
            self._openers |= set(np.unique(state[chunk["lengths"].cumsum() - chunk["lengths"]])[:2].tolist())
        self.steps += len(chunk["action"])

    def _spill(self, values: np.ndarray) -> _Spilled:
        self._file = self._file or tempfile.TemporaryFile(prefix="mcdist-")
        spilled = _Spilled(self._file.tell(), values.dtype, values.shape)
        self._file.write(values.data)
        return spilled

    def _chunk(self, index: int) -> Chunk:
        def read(values: Any) -> np.ndarray:
            if not isinstance(values, _Spilled):
                return values
            self._file.seek(values.offset)
            return np.fromfile(self._file, values.dtype, np.prod(values.shape)).reshape(values.shape)

        return {name: read(values) for name, values in self._chunks[index].items()}

    def _label(self, more_actions: Sequence[str], own: Space | None) -> None:
        numbers = self.parser.action_numbers
        logged = list(numbers.numbers)
        if own:
            actions, action_number = own.actions, np.array(logged, np.uint32)
            states, state_number = own.states, np.arange(len(own.states), dtype=np.uint32)
        else:
            numbers.number(list(more_actions))
            actions, action_number = numbers.finish("action")
            states, state_number = Labels({"state": ["*"]}), np.zeros(1, np.uint32)
            if self.has_states:
                states, state_number = self.parser.state_numbers.finish("state")
        check_size(len(states), len(actions))
        seen = np.zeros((len(states), len(actions), 4))
        seen[np.ix_(state_number, action_number[: len(logged)])] = self._seen[: len(states), : len(logged)]
        self.count, self.usual, self.least, self.greatest = seen.transpose(2, 0, 1).copy()
        if not self.parser.needs_behavior:
            self.usual = self.count / np.maximum(self.count.sum(axis=1, keepdims=True), 1)
        self.space = own or Space(
            states, actions, np.broadcast_to(self.count.any(axis=0), self.count.shape), closed=False
        )
        self.start_state = int(state_number[min(self._openers)]) if len(self._openers) == 1 else None
        self.numbering = Numbering(state_number * np.uint32(len(actions)), action_number)
        del self._seen
        self.column_labels, self.renumbering = {}, {}
        for name, (_, kind) in self.parser.further.items():
            if kind == "labels":
                self.column_labels[name], order = self.parser.label_numbers[name].finish(name)
                self.renumbering[FURTHER + name] = order.astype(np.int32)
            elif kind in ("state", "action"):
                self.renumbering[FURTHER + name] = np.append(state_number if kind == "state" else action_number, -1)

    def pieces(self, first: int, stop: int) -> list[Chunk]:
        """Episodes first to stop - 1, in a few chunks.

        A chunk without `behavior` has each pair's `usual` probability.
        """
        pieces = []
        for index in range(bisect.bisect_right(self._firsts, first) - 1, bisect.bisect_left(self._firsts, stop)):
            chunk = self._chunk(index)
            begin, end = max(first - self._firsts[index], 0), stop - self._firsts[index]
            lengths, cut = chunk.pop("lengths"), chunk.pop("cut")
            steps = slice(int(lengths[:begin].sum()), int(lengths[:end].sum()))
            piece = {name: values[steps] for name, values in chunk.items()}
            piece |= {name: numbers[piece[name]] for name, numbers in self.renumbering.items()}
            pieces.append({**piece, "lengths": lengths[begin:end], "cut": cut[begin:end]})
        return pieces

    def digest(self) -> str:
        chunks = (fingerprint(*self._chunk(index).values()) for index in range(len(self._chunks)))
        return fingerprint(self.space.identity(), self.numbering, self.usual, *self.renumbering.values(), *chunks)

    def refuse_state(self, state: int, why: str) -> McdistError:
        """An error that names the first row in this state."""
        states, names = self.space.states, self.parser.state_names
        for rows in self.parser.rows() if self.has_states else ():
            found = states.locate(dict(zip(states.columns, map(rows.coded_labels, names), strict=True))) == state
            if found.any():
                return rows.error(int(found.argmax()), names[0], why)
        return McdistError("A policy by state needs a state column in the log. Name it with columns.state=...")
