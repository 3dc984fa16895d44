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


class Instruction(NamedTuple):
    """`detail` is what an operation needs beside numbers: a column, a table, a function's name or a fault."""

    operation: str
    operands: tuple[Operand, ...] = ()
    result: Register | None = None
    detail: Any = None


class Routine(NamedTuple):
    """What is done to each lane of a row. The row is written last, so a lane at fault is left as it was."""

    instructions: list[Instruction]
    outputs: dict[int, Operand]  # by column
    ended: Operand
    columns: int

    def watching(self, branches: Container[int]) -> "Routine":
        """With no reports of the other branches."""
        kept = [each for each in self.instructions if each.operation != "watch" or each.detail in branches]
        return self._replace(instructions=kept).pruned()

    def pruned(self) -> "Routine":
        """Without the instructions whose results nothing needs."""
        needed = {each.number for each in (*self.outputs.values(), self.ended) if isinstance(each, Register)}
        kept = []
        for instruction in reversed(self.instructions):
            if instruction.result is None or instruction.result.number in needed:
                needed.update(each.number for each in instruction.operands if isinstance(each, Register))
                kept.append(instruction)
        return self._replace(instructions=kept[::-1])
