"""Lets compiled code jump over a costly stretch of instructions when no lane needs it. For one lane, that is an `if`.

A stretch can be skipped where some flag is false in all lanes, if each of its instructions then either has no effect,
or gives a result that nothing looks at, or gives one that is known: false, or one of its operands.
"""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from mcdist.compiler.instructions import Constant, Instruction, Operand, Register, Routine

_COSTS = {"load": 0, "div": 6, "sqrt": 8, "fetch": 8, "get": 8, "put": 8, "call": 40, "if": 4, "watch": 0}  # or 1
_UNDER_A_MASK = ("fail", "watch", "put", "call")  # their first operand


class Fact(NamedTuple):
    """That a flag is set, or that it is not."""

    number: int  # of its register
    holds: bool


Facts = frozenset[Fact]
_NONE: Facts = frozenset()


class _Analysis:
    def __init__(self, routine: Routine) -> None:
        self.instructions = routine.instructions
        self.defined = {each.result.number: place for place, each in enumerate(self.instructions) if each.result}
        self.left_behind: set[int] = set()  # the registers that are of no use after the skip that they are in
        self.implied: dict[Fact, Facts] = {}
        for instruction in self.instructions:
            if instruction.result and instruction.result.kind is bool:
                self._note_flag(instruction, instruction.result.number)
        outputs = [each.number for each in (*routine.outputs.values(), routine.ended) if isinstance(each, Register)]
        self.needed_where = dict.fromkeys(outputs, _NONE)  # a register matters only in lanes of which these are true
        self.last_use = dict.fromkeys(outputs, len(self.instructions))
        self.ends: list[dict[Fact, int]] = [{} for _ in range(len(self.instructions) + 1)]  # of the longest stretches
        for place in reversed(range(len(self.instructions))):
            self._note_uses(place)
            following = self.ends[place + 1]
            is_free = self.instructions[place].operation == "load"
            facts = following if is_free else self._skippable_without(self.instructions[place])
            self.ends[place] = {fact: following.get(fact, place + 1) for fact in facts}
        self.costs = [0, *accumulate(_COSTS.get(each.operation, 1) for each in self.instructions)]

    def given(self, flag: Operand, holds: bool = True) -> Facts:
        """What is true of each lane in which the flag is set, or is not."""
        return self.implied[Fact(flag.number, holds)] if isinstance(flag, Register) else _NONE

    def _note_flag(self, instruction: Instruction, number: int) -> None:
        operation, operands, _, _ = instruction
        for holds in (True, False):
            facts = frozenset([Fact(number, holds)])
            if operation == "xor" and operands[1] == Constant(bool, 1):
                facts = self.given(operands[0], not holds)
            elif operation in ("and", "or"):
                first, second = (self.given(each, holds) for each in operands)
                facts |= first | second if holds == (operation == "and") else first & second
            self.implied[Fact(number, holds)] = facts

    def _note_uses(self, place: int) -> None:
        operation, operands, result, _ = self.instructions[place]
        wanted = self.needed_where[result.number] if result and result.number in self.needed_where else _NONE
        further = [_NONE] * len(operands)
        if operation == "select":
            also = self.given(operands[3]) if operands[3:] else _NONE
            further[1:3] = self.given(operands[0]), self.given(operands[0], False) | also
        elif operation in _UNDER_A_MASK or (operation == "and" and operands[0].kind is bool):
            further[1:] = [self.given(operands[0])] * len(operands[1:])
        elif operation == "any":
            wanted = _NONE  # one lane's flag counts for all
        for operand, facts in zip(operands, further, strict=True):
            if isinstance(operand, Register):
                facts |= wanted
                self.needed_where[operand.number] = facts & self.needed_where.get(operand.number, facts)
                self.last_use.setdefault(operand.number, place)

    def _known_results(self, instruction: Instruction) -> Iterator[tuple[Facts, Operand]]:
        """Where one of the facts is true of no lane, the instruction gives that operand."""
        operation, operands, result, _ = instruction
        if operation == "select":
            yield self.given(operands[0]), operands[2]
            yield self.given(operands[0], False), operands[1]
        elif result and result.kind is bool:
            yield self.given(result), Constant(bool, 0)
            if operation == "or":
                yield self.given(operands[0]), operands[1]
                yield self.given(operands[1]), operands[0]

    def _skippable_without(self, instruction: Instruction) -> Facts:
        operation, operands, result, _ = instruction
        facts = self.given(operands[0]) if operation in _UNDER_A_MASK else _NONE
        if result is None or operation == "read":
            return facts
        return facts.union(self.needed_where[result.number], *[known for known, _ in self._known_results(instruction)])

    def skipping(self, start: int, stop: int, known: Facts, least_cost: int) -> Iterator[Instruction]:
        """These instructions, with skips. Each of the facts that are `known` is true of some lane here."""
        place, outside_loops = start, []
        while place < stop:
            ends = self.ends[place].items()
            stretches = [(min(end, stop), fact) for fact, end in ends if self._is_at_hand(fact, place)]
            end, fact = max((each for each in stretches if each[1] not in known), default=(place, Fact(0, True)))
            instruction = self.instructions[place]
            if instruction.operation != "load" and self.costs[end] - self.costs[place] >= least_cost:
                flag = self.instructions[self.defined[fact.number]].result
                assert flag is not None
                inner = list(self.skipping(place, end, known | self.implied[fact], least_cost))
                if _cost_outside_skips(inner) < least_cost / 2:
                    yield from inner
                else:
                    yield from (Instruction("if", (flag,), detail=fact.holds), *inner, self._join(place, end, fact))
                place = end
                continue
            if instruction.operation == "while":
                outside_loops.append(known)
                known |= self.given(instruction.operands[0])
            elif instruction.operation == "repeat":
                known = outside_loops.pop()
            yield instruction
            place += 1

    def _is_at_hand(self, fact: Fact, place: int) -> bool:
        return self.defined[fact.number] < place and fact.number not in self.left_behind

    def _join(self, start: int, stop: int, missing: Fact) -> Instruction:
        """It names the stretch's results that are used later, and has what stands for each after a skip."""
        substitutes: dict[int, Operand] = {}
        results = []
        for instruction in self.instructions[start:stop]:
            if (result := instruction.result) and instruction.operation != "load":
                known = [operand for facts, operand in self._known_results(instruction) if missing in facts]
                found = known[0] if known else Constant(result.kind, 0.0 if result.kind is float else 0)
                substitutes[result.number] = substitutes.get(found.number, found) if type(found) is Register else found
                if self.last_use[result.number] >= stop:
                    results.append(result)
                else:
                    self.left_behind.add(result.number)
        return Instruction("join", tuple(substitutes[each.number] for each in results), detail=tuple(results))


def _cost_outside_skips(instructions: list[Instruction]) -> int:
    cost = depth = 0
    for operation, _, _, _ in instructions:
        if not depth:
            cost += _COSTS.get(operation, 1)
        depth += (operation == "if") - (operation == "join")
    return cost


def with_skips(routine: Routine, least_cost: int) -> Routine:
    instructions = _Analysis(routine).skipping(0, len(routine.instructions), _NONE, least_cost)
    return routine._replace(instructions=list(instructions))
