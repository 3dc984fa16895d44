"""Runs a Python function for all lanes at once: block by block, each under the mask of the lanes that reach it."""

import contextlib
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.arithmetic.numbers import Varying, both, either, negate
from mcdist.compiler.code import PACKAGE, Unreachable, Unsupported, current
from mcdist.compiler.containers import appending, loops, values
from mcdist.compiler.containers.comparing import truth
from mcdist.compiler.containers.iterators import TracedGenerator, TracedIterator
from mcdist.compiler.containers.values import NOTHING, Picked, each_case, select
from mcdist.compiler.frontend.calls import Caller
from mcdist.compiler.frontend.cursor import Cursor
from mcdist.compiler.frontend.flow import RETURNED, BasicBlock, Operation, flow_of
from mcdist.compiler.frontend.list_loops import ListLoop
from mcdist.compiler.frontend.stack import Stack, Variable
from mcdist.compiler.frontend.waiting import WaitingLanes
from mcdist.compiler.storage.aliases import guarding_snapshots

UNROLLED_ROUNDS, UNROLLED_INSTRUCTIONS = 64, 600  # a loop of known length is unrolled until it passes either
MAX_DEPTH = 40

_STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def _enter(function: FunctionType, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if vars(function).get("takes_cases") and isinstance(cases := values.settle(arguments[-1]), Picked):
        return each_case(lambda case: _enter(function, (*arguments[:-1], case), keywords), cases)
    code = function.__code__
    if code.co_flags & _ASYNCHRONOUS:
        raise Unsupported("calls a function that is `async`")
    given = dict(zip(code.co_varnames, arguments, strict=False))
    if keywords or len(arguments) != code.co_argcount or code.co_kwonlyargcount or code.co_flags & _STARRED:
        bare = FunctionType(code, {}, None, function.__defaults__, function.__closure__)  # no borrowed signature
        bare.__kwdefaults__ = function.__kwdefaults__
        bound = inspect.signature(bare).bind(*arguments, **keywords)
        bound.apply_defaults()
        given = bound.arguments
    if not code.co_flags & inspect.CO_GENERATOR:
        return CallFrame(function, given).run()

    def run(consume: Callable[[Any], Any], unrolled: bool) -> None:
        """Each branch that reads the generator reads it from the start."""
        fresh = {name: value.restarted() for name, value in given.items() if isinstance(value, Cursor)}
        CallFrame(function, given | fresh, consume, unrolled).run()

    inputs = function, *given.values()
    return TracedIterator(lambda: TracedGenerator(run), inputs, frozen=inputs)


_CALLER = Caller(_enter)
call = _CALLER.call


class CallFrame:
    """One call of a function. `consume` takes what a generator yields, and `unrolled` has its loops written out."""

    def __init__(
        self,
        function: FunctionType,
        arguments: dict[str, Any],
        consume: Callable[[Any], Any] | None = None,
        unrolled: bool = False,
    ) -> None:
        self.file = function.__code__.co_filename
        self.flow = flow_of(function.__code__)
        self.stack = Stack(function, arguments, _CALLER)
        self.consume, self.unrolled = consume, unrolled
        self.code = current()
        self.outer_mask, self.outer_places, self.outer_site = self.code.mask, self.code.places, self.code.site
        self.waiting: dict[int, WaitingLanes] = {}  # by block
        self.rolling = 0  # how many of its compiled loops are open

    def run(self) -> Any:
        if len(self.outer_places) > MAX_DEPTH:
            self.code.places = self.outer_places[-1:]
            raise Unsupported("calls itself with no constant limit", "Write a `while` loop in its place.")
        self.code.frames.append(None if self.file.startswith(PACKAGE) else self.stack)
        try:
            if self.flow.handles_errors:
                self._locate(self.stack.function.__code__.co_firstlineno)
                raise Unsupported(
                    "uses `try` or `with`", "Test with an `if` beforehand, or give the Simulator compile=False."
                )
            self._branch(0, self.outer_mask)
            self._run_blocks(self.flow.order)
        finally:
            self.code.frames.pop()
            self.code.mask, self.code.places, self.code.site = self.outer_mask, self.outer_places, self.outer_site
        if RETURNED not in self.waiting:
            raise Unreachable
        returned = self.waiting[RETURNED]
        self.stack.resume(dict(zip(self.flow.live[RETURNED], returned.variables, strict=True)), [])  # for its closures
        return returned.stack[0]

    def _locate(self, line: int) -> None:
        is_generated = self.file == "<string>" and self.stack.function.__name__ == "__init__"  # by `dataclass`
        if not (self.file.startswith(PACKAGE) or is_generated):
            self.code.places = (*self.outer_places, (self.file, line))

    def _branch(self, label: Any, mask: Any, stack: list[Any] | None = None) -> None:
        """Send lanes one of several ways. Compiled code reports the first that take each way of the user's code."""
        if isinstance(mask, Varying) and not self.file.startswith(PACKAGE) and label not in self.flow.raising:
            self.code.watch(mask.register, (self.stack.function.__code__, label))
        self._send(label, mask, stack)

    def _send(self, label: Any, mask: Any, stack: list[Any] | None = None) -> None:
        """Let some lanes wait at a block, beside those that are there."""
        if mask is False:
            return
        if label in self.flow.raising:
            self._locate(self.flow.blocks[label].line)
            numbers.fail_if(mask, "raises an exception")
            return
        variables = tuple(map(self.stack.variable, self.flow.live[label]))
        lanes = WaitingLanes(mask, variables, tuple(self.stack.items if stack is None else stack))
        if earlier := self.waiting.get(label):
            with self.code.merging(mask, earlier.mask):
                merged = select(mask, lanes[1:], earlier[1:])
            lanes = WaitingLanes(either(mask, earlier.mask), *merged)
        self.waiting[label] = lanes

    def _run_blocks(self, labels: list[int], header: int | None = None) -> None:
        for label in labels:
            if label in self.waiting and label in self.flow.loops and label != header:
                self._run_loop(label)
            elif label in self.waiting:
                self._run_block(label)

    def _run_block(self, label: int) -> None:
        block = self.flow.blocks[label]
        lanes = self.waiting.pop(label)
        paths_have_met = not self.waiting and not self.rolling
        self.code.mask = self.outer_mask if paths_have_met else lanes.mask
        self.stack.resume(dict(zip(self.flow.live[label], lanes.variables, strict=True)), list(lanes.stack))
        self.code.check_size()
        with contextlib.suppress(Unreachable):
            for operation in block.operations:
                self._locate(operation.line)
                self.code.site = (*self.outer_site, operation.site)
                with guarding_snapshots(self.stack.items):
                    values.attempt(self._execute, operation, block)
            if block.target is None and block.following is not None:
                self._send(block.following, self.code.mask)

    def _execute(self, operation: Operation, block: BasicBlock) -> None:
        items, mask = self.stack.items, self.code.mask
        match operation.name:
            case "JUMP":
                self._send(block.target, mask)
            case "JUMP_IF" | "JUMP_OR_POP_IF":
                flag = truth(items[-1]) if operation.argument else negate(truth(items[-1]))
                self._branch(block.target, both(mask, flag), items[:-1] if operation.name == "JUMP_IF" else items)
                self._branch(block.following, both(mask, negate(flag)), items[:-1])
            case "FOR_ITER":
                value, more = items[-1].advance()
                left = [items[-1], None][: operation.argument]
                self._send(block.target, both(mask, negate(more)), [*items[:-1], *left])
                self._branch(block.following, both(mask, more), [*items, value])
            case "RETURN_VALUE":
                self._send(RETURNED, mask, items[-1:])
            case "YIELD_VALUE" if self.consume:
                enough = truth(self.consume(items[-1]))
                items[-1] = None
                self._send(RETURNED, both(mask, enough), [None])
                self.code.mask = both(mask, negate(enough))
                if self.code.mask is False:
                    raise Unreachable
            case _:
                owned = len(self.code.owned)
                self.stack.execute(operation.name, operation.argument)
                self.code.site = (*self.outer_site, operation.site)
                self.stack.note_birth(len(self.code.owned) - owned)

    def _run_loop(self, header: int) -> None:
        labels = [label for label in self.flow.order if label in self.flow.loops[header]]
        cursor = self.waiting[header].stack[-1] if self.flow.blocks[header].has("FOR_ITER") else None
        if cursor is not None:
            self._unroll(header, labels, cursor)
        if header in self.waiting:
            self._roll(header, labels, cursor)

    def _unroll(self, header: int, labels: list[int], cursor: Cursor) -> None:
        """Write out the rounds of a `for` loop of known length, while they are few or build a container."""
        builds = any(self.flow.blocks[label].has("LIST_APPEND", "LOAD_APPEND", "MAP_ADD") for label in labels)
        needs_all = self.unrolled or builds or (cursor.reads_names and cursor.length <= UNROLLED_ROUNDS)
        first = len(self.code.instructions)
        while header in self.waiting and not isinstance(cursor.length, Varying):
            is_short = cursor.length <= UNROLLED_ROUNDS and len(self.code.instructions) - first <= UNROLLED_INSTRUCTIONS
            if not (is_short or needs_all) and cursor.has_more():
                return
            if builds:
                self._run_building_round(header, labels, cursor)
            else:
                self._run_blocks(labels, header)

    def _run_building_round(self, header: int, labels: list[int], cursor: Cursor) -> None:
        """Write out a round that may append to new lists. If it is costly, the others become a loop."""
        site = (*self.outer_site, self.flow.blocks[header].operations[0].site)
        loop = ListLoop(site, self.waiting[header])
        self._run_blocks(labels, header)
        if not (lanes := self.waiting.get(header)):
            return
        self.code.mask = lanes.mask
        lanes = lanes.with_lists({place: appending.as_prefixes(items) for place, items in lanes.new_lists().items()})
        self.waiting[header] = lanes
        if loop.pays(lanes) and self._hides_its_lists(header, lanes):
            with loop.filling(lanes):
                self._roll(header, labels, cursor, loop)

    def _hides_its_lists(self, header: int, lanes: WaitingLanes) -> bool:
        """Whether nothing sees them before the last round is over: no statement, no `break` and no `return`."""
        names = [name for place, name in enumerate(self.flow.live[header]) if place in lanes.new_lists()]
        return self.flow.has_one_exit(header) and all(self.flow.only_appends_to(header, name) for name in names)

    def _roll(self, header: int, labels: list[int], cursor: Cursor | None, lists: ListLoop | None = None) -> None:
        """Compile the remaining rounds as a loop, which carries the lanes that wait at its header and its exits."""
        exits = {successor for label in labels for successor in self.flow.blocks[label].successors} - set(labels)
        line = self.flow.first_line(labels)
        ends = [header, *sorted(exits), RETURNED]
        at_header = dict(zip(self.flow.live[header], self.waiting[header].variables, strict=True))

        def take(label: int) -> WaitingLanes:
            variables = tuple(at_header.get(name, Variable()) for name in self.flow.live[label])
            return self.waiting.pop(label, WaitingLanes(False, variables, NOTHING))

        def put_back(carried: tuple[WaitingLanes, ...]) -> None:
            for label, lanes in zip(ends, carried, strict=True):
                if lanes.mask is not False:
                    self.waiting[label] = lanes

        def going(carried: tuple[WaitingLanes, ...]) -> Any:
            return both(carried[0].mask, cursor is None or cursor.has_more())

        def body(carried: tuple[WaitingLanes, ...]) -> tuple[WaitingLanes, ...]:
            put_back(carried)
            if lists:
                self.waiting[header] = lists.entering(self.waiting[header])
            self._run_blocks(labels, header)
            if lists:
                self.waiting[header] = lists.leaving(self.waiting.get(header))
            self._locate(line)
            return tuple(map(take, ends))

        self.rolling += 1
        if cursor is not None:
            cursor.is_within = not isinstance(cursor.length, Varying)
        self.code.mask = self.waiting[header].mask
        self._locate(line)
        put_back(loops.roll(tuple(map(take, ends)), going, body))
        self.rolling -= 1
        if cursor is not None and header in self.waiting:
            cursor.finish()
            self._run_block(header)
        self.waiting.pop(header, None)
