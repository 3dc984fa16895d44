"""A function's bytecode as blocks and loops, in one form for Python 3.11 to 3.14."""

import dis
import functools
import re
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

RETURNED = -1  # the label that every return leads to
_IGNORED = ("RESUME", "NOP", "PRECALL", "EXTENDED_ARG", "COPY_FREE_VARS", "TO_BOOL", "NOT_TAKEN")
_RENAMED = {
    "LOAD_FAST_AND_CLEAR": "HIDE_FAST",
    "LOAD_CLOSURE": "LOAD_CELL_OR_FAST",
    "LOAD_FAST_CHECK": "LOAD_FAST",
    "RETURN_GENERATOR": "PUSH_NULL",
    "POP_ITER": "POP_TOP",
    "LOAD_SMALL_INT": "LOAD_CONST",
    "DICT_MERGE": "DICT_UPDATE",
    "INTRINSIC_LIST_TO_TUPLE": "LIST_TO_TUPLE",
    "INTRINSIC_UNARY_POSITIVE": "UNARY_POSITIVE",
}
_READS = ("LOAD_FAST", "LOAD_CELL_OR_FAST", "HIDE_FAST")  # of a variable
_WRITES = ("STORE_FAST", "STORE_NEW_LIST", "DELETE_FAST")
_NO_WAY_ON = ("JUMP", "RETURN_VALUE", "RAISE_VARARGS", "RERAISE")


class Operation(NamedTuple):
    name: str
    argument: Any
    line: int
    site: tuple[str, int, int]  # its function's name, its line and its place in the bytecode


@dataclass
class BasicBlock:
    line: int  # its first
    operations: list[Operation] = field(default_factory=list)
    target: int | None = None  # where its last operation may jump to
    following: int | None = None  # where it goes otherwise

    @property
    def successors(self) -> set[int]:
        return {label for label in (self.target, self.following) if label is not None}

    def add(self, operation: Operation) -> None:
        """Two pairs are marked, so that a list can be built with `append` as it is in a comprehension."""
        last = self.operations[-1] if self.operations else operation
        if (last.name, operation.name) == ("BUILD_LIST", "STORE_FAST"):
            operation = operation._replace(name="STORE_NEW_LIST")
        elif (last.name, *operation[:2]) == ("LOAD_FAST", "LOAD_ATTR", "append"):
            operation = self.operations.pop()._replace(name="LOAD_APPEND")
        self.operations.append(operation)

    def has(self, *names: str) -> bool:
        return any(operation.name in names for operation in self.operations)


@dataclass
class Flow:
    blocks: dict[int, BasicBlock]
    order: list[int]  # each block comes after those that lead to it, but for a loop's way back
    loops: dict[int, set[int]]  # the blocks of each loop, by its first
    live: dict[int, list[str]]  # the variables that each block may need
    raising: set[int]  # the blocks from which every way leads to `raise`
    handles_errors: bool

    def has_one_exit(self, header: int) -> bool:
        """Whether this loop is left only from its first block, or by `raise`."""
        body = self.loops[header]
        return all(self.blocks[label].successors <= body | self.raising for label in body - {header})

    def only_appends_to(self, header: int, variable: str) -> bool:
        """Whether this loop neither reads nor assigns the variable in any other way."""
        operations = [operation for label in self.loops[header] for operation in self.blocks[label].operations]
        return not any(each.name in _READS + _WRITES and each.argument == variable for each in operations)

    def first_line(self, labels: list[int]) -> int:
        """Of these blocks. A loop's test may have been moved to its end."""
        blocks = [self.blocks[label] for label in labels]
        return min(line for block in blocks for line in (block.line, *(each.line for each in block.operations)))


def _operations(step: dis.Instruction, code: CodeType) -> list[tuple[str, Any]]:
    name, value = step.opname.replace("_BORROW", ""), step.argval
    if name in _IGNORED:
        return []
    if parts := re.fullmatch(r"(\w+_FAST)_(\w+_FAST)", name):
        return [_variable(part, variable, code) for part, variable in zip(parts.groups(), value, strict=True)]
    if name in ("LOAD_FAST", "LOAD_DEREF", "STORE_DEREF"):
        return [_variable(name, value, code)]
    if test := re.fullmatch(r"POP_JUMP_\w*IF_(TRUE|FALSE|NONE|NOT_NONE)", name):
        compare = [("LOAD_CONST", None), ("IS_OP", False)] if "NONE" in name else []
        return [*compare, ("JUMP_IF", test[1] in ("TRUE", "NONE"))]
    if name.endswith("_OR_POP"):
        return [("JUMP_OR_POP_IF", "TRUE" in name)]
    if name.startswith("JUMP"):
        return [("JUMP", None)]
    return _reshaped(name, step, code) or [(_RENAMED.get(name, name), value)]


def _reshaped(name: str, step: dis.Instruction, code: CodeType) -> list[tuple[str, Any]] | None:
    """The operations of an instruction whose arguments or effects differ between versions of Python."""
    value, flag = step.argval, bool((step.arg or 0) & 1)
    match name:
        case "FOR_ITER":  # how much it leaves on the stack when the loop ends
            return [(name, 1 + dis.stack_effect(step.opcode, step.arg, jump=True))]
        case "END_FOR":
            return [("POP_TOP", None)] * -dis.stack_effect(step.opcode)
        case "RETURN_CONST":
            return [("LOAD_CONST", value), ("RETURN_VALUE", None)]
        case "LOAD_GLOBAL":
            return [("PUSH_NULL", None), (name, value)] if flag else [(name, value)]
        case "LOAD_ATTR" | "LOAD_METHOD":
            is_method = dis.stack_effect(step.opcode, step.arg) == 1
            return [("LOAD_ATTR", value), ("PUSH_NULL", None)] if is_method else [("LOAD_ATTR", value)]
        case "BINARY_SLICE" | "STORE_SLICE":
            return [("BUILD_SLICE", 2), (name.replace("SLICE", "SUBSCR"), None)]
        case "BINARY_OP":
            return [("BINARY_SUBSCR", None) if step.argrepr == "[]" else (name, step.argrepr)]
        case "LOAD_COMMON_CONSTANT":  # for `raise`, or to see if `any` or the like may be a loop. It is told no
            return [("LOAD_CONST", object())]
        case "CALL_FUNCTION_EX":  # whether keywords are on the stack. From Python 3.14 they are, or else NULL
            return [(name, flag or step.arg is None)]
        case "FORMAT_VALUE":
            conversion, has_spec = value
            converting = [("SWAP", 1 + has_spec), ("CONVERT_VALUE", conversion), ("SWAP", 1 + has_spec)]
            return [*(converting if conversion else []), ("FORMAT", has_spec)]
        case "FORMAT_SIMPLE" | "FORMAT_WITH_SPEC":
            return [("FORMAT", name == "FORMAT_WITH_SPEC")]
        case "COMPARE_OP":
            return [("BINARY_OP", value)]
        case "KW_NAMES":
            return [(name, code.co_consts[step.arg or 0])]
        case "CALL_INTRINSIC_1":
            return [(_RENAMED.get(step.argrepr, step.argrepr), value)]
    return None


def _variable(name: str, variable: str, code: CodeType) -> tuple[str, str]:
    """A function's own cells count as plain variables. Python 3.13 loads a cell itself as it does a variable."""
    if name == "LOAD_FAST" and variable in code.co_cellvars + code.co_freevars:
        return "LOAD_CELL_OR_FAST", variable
    is_own_cell = variable in code.co_cellvars and variable not in code.co_freevars
    return name.replace("DEREF", "FAST") if is_own_cell else name, variable


def _blocks(code: CodeType) -> dict[int, BasicBlock]:
    line = code.co_firstlineno
    block = BasicBlock(line)
    blocks = {0: block}
    ended = False
    for step in dis.get_instructions(code):
        line = (step.positions and step.positions.lineno) or line
        if ended or (step.is_jump_target and step.offset):
            if not block.has(*_NO_WAY_ON):
                block.following = step.offset
            block = blocks[step.offset] = BasicBlock(line)
        for name, argument in _operations(step, code):
            block.add(Operation(name, argument, line, (code.co_qualname, line, step.offset)))
        if step.opcode in dis.hasjrel:
            block.target = step.argval
        ended = block.target is not None or block.has(*_NO_WAY_ON)
    return blocks


def _search(blocks: dict[int, BasicBlock]) -> tuple[list[int], list[tuple[int, int]]]:
    """The blocks that can be reached, in order, and each jump that closes a loop."""
    finished: list[int] = []
    ways_back = []
    path = [(0, sorted(blocks[0].successors))]  # each block on it, with the successors that are still to be visited
    while path:
        label, unvisited = path[-1]
        if not unvisited:
            finished.append(path.pop()[0])
        elif (successor := unvisited.pop()) in dict(path):
            ways_back.append((label, successor))
        elif successor not in finished:
            path.append((successor, sorted(blocks[successor].successors)))
    return finished[::-1], ways_back


def _loops(blocks: dict[int, BasicBlock], ways_back: list[tuple[int, int]]) -> dict[int, set[int]]:
    loops: dict[int, set[int]] = {}
    for last, first in ways_back:
        body, found = loops.setdefault(first, {first}), {last}
        while found := found - body:
            body |= found
            found = {label for label, block in blocks.items() if block.successors & found}
    return loops


def _live(blocks: dict[int, BasicBlock], always: tuple[str, ...]) -> dict[int, list[str]]:
    live: dict[int, set[str]] = {label: set() for label in blocks}
    changed = True
    while changed:
        changed = False
        for label, block in reversed(blocks.items()):
            needed = set[str]().union(*(live[successor] for successor in block.successors))
            for name, variable, *_ in reversed(block.operations):
                if name in _WRITES:
                    needed.discard(variable)
                elif name in _READS or name == "LOAD_APPEND":
                    needed.add(variable)
            changed |= needed != live[label]
            live[label] = needed
    return {label: sorted({*needed, *always}) for label, needed in live.items()} | {RETURNED: sorted(always)}


def _raising(blocks: dict[int, BasicBlock]) -> set[int]:
    raising: set[int] = set()
    for label, block in reversed(blocks.items()):
        if block.has("RAISE_VARARGS") or (block.successors and block.successors <= raising):
            raising.add(label)
    return raising


@functools.lru_cache(maxsize=512)
def flow_of(code: CodeType) -> Flow:
    """It holds nothing but what the bytecode says."""
    every_block = _blocks(code)
    order, ways_back = _search(every_block)
    blocks = {label: every_block[label] for label in order}
    handles_errors = any(block.has("PUSH_EXC_INFO") for block in every_block.values())
    return Flow(
        blocks,
        order,
        _loops(blocks, ways_back),
        _live(blocks, code.co_cellvars),
        _raising(blocks),
        handles_errors,
    )
