"""Compiled code as a list of operations on whole vectors, which names no CPU and no number of lanes."""

from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np

from mcdist.compiler.bounds import Bounds, exactly

ROW_LANES = 16  # a row of memory has a column of this many words for each number
Word = np.uint64  # the kind of the random generator's bits, which no user sees


class Register(NamedTuple):
    kind: type
    number: int
    bounds: Bounds


class Constant(NamedTuple):
    kind: type
    value: Any

    @property
    def bounds(self) -> Bounds:
        return exactly(self.value)


Operand = Register | Constant


class Region(NamedTuple):
    """Memory in which each lane has the items of a long array. It is columns of the row, or else scratch."""

    kind: type
    number: int
    size: int
    column: int | None = None


class Instruction(NamedTuple):
    """`detail` is what an operation needs beside numbers: a column, a table, a region, a function's name or a fault.

    A loop is `loop`, its `read`s, `while`, its body with its `write`s, and `repeat`. One with no fault is sure to end.
    """

    operation: str
    operands: tuple[Operand, ...] = ()
    result: Register | None = None
    detail: Any = None


class Routine(NamedTuple):
    """What is done to each lane of a row. The outputs are written last, so a lane at fault has changed only regions."""

    instructions: list[Instruction]
    outputs: dict[int, Operand]  # by column
    ended: Operand
    columns: int
    counts_idle: bool = True  # whether its loops count the lanes that wait for others

    def watching(self, branches: Container[int]) -> "Routine":
        """With no reports of the other branches, and no count of idle lanes."""
        kept = [each for each in self.instructions if each.operation != "watch" or each.detail in branches]
        return self._replace(instructions=kept, counts_idle=False).pruned()

    def pruned(self) -> "Routine":
        """Without the instructions that nothing needs. A loop may need what comes later in it, hence the rounds."""
        needed = {each.number for each in (*self.outputs.values(), self.ended) if isinstance(each, Register)}
        loops, kept = enclosing_loops(self.instructions), set[int]()
        while True:
            count = len(kept)
            for place in reversed(range(len(self.instructions))):
                instruction = self.instructions[place]
                if place not in kept and _is_needed(instruction, needed, loops[place][-1:], kept):
                    kept.update((place, *loops[place]))
                    needed.update(_sources(instruction))
            if len(kept) == count:
                return self._replace(instructions=[self.instructions[place] for place in sorted(kept)])


def enclosing_loops(instructions: list[Instruction]) -> list[tuple[int, ...]]:
    """For each instruction, the places at which its loops begin, outermost first."""
    found: list[tuple[int, ...]] = []
    loops: tuple[int, ...] = ()
    for place, instruction in enumerate(instructions):
        if instruction.operation == "loop":
            loops = (*loops, place)
        found.append(loops)
        if instruction.operation == "repeat":
            loops = loops[:-1]
    return found


def _is_needed(instruction: Instruction, needed: set[int], innermost: tuple[int, ...], kept: set[int]) -> bool:
    """`needed` has the numbers of the registers and regions that are read, and `kept` the places of instructions."""
    operation, _, result, detail = instruction
    if result:
        return result.number in needed
    if operation == "write":
        return detail in needed
    if operation in ("put", "copy"):
        target = regions_of(instruction)[-1]
        return target.column is not None or target.number in needed
    if operation in ("while", "repeat"):
        return kept.issuperset(innermost)
    return operation != "loop" or detail is not None


def _sources(instruction: Instruction) -> list[int]:
    registers = [each.number for each in instruction.operands if isinstance(each, Register)]
    return [*registers, regions_of(instruction)[0].number] if instruction.operation in ("get", "copy") else registers


def regions_of(instruction: Instruction) -> tuple[Region, ...]:
    """A copy has its source and its target."""
    if instruction.operation in ("get", "put"):
        return (instruction.detail,)
    return tuple(instruction.detail) if instruction.operation == "copy" else ()
