"""A routine as an LLVM function: its loop over the lanes, its checks, its skips and its own loops.

`run(rows, count, context)` takes as many lanes at a time as its forms have, so the lanes up to the end of the last row
must all be sound. It returns 0, STOPPED, or a fault's number from 1 and, in the low half, the lane at fault.
"""

from typing import Any, NamedTuple

from mcdist.compiler.backend.access import Access
from mcdist.compiler.backend.forms import Portable, Single
from mcdist.compiler.backend.lockstep import common_registers
from mcdist.compiler.instructions import ROW_LANES, Constant, Instruction, Operand, Register, Routine

# The words of the context. The addresses of the tables follow them.
REPORT = 0  # the address of a function of a lane's number, which gives 0 to go on
CLOCK = 1  # counts the instructions done, from below 0. At 0 there is a report, which may set it back
ENDED = 2  # the address of a bit for each lane, which is set where the episode has ended
WANTED = 3  # the address of a word for each branch, which is positive while lanes that take it are to be reported
TAKEN = 4  # the address of a word for each branch, with a bit for each such lane, counted from the one reported
SCRATCH = 5  # the address of the regions that are not in the row
IDLE = 6  # counts the instructions of loops, once for each lane that had no use for them
TABLES = 7

STOPPED = -1
LOOP_WORK = 10**10  # the instructions after which one loop counts as endless: some seconds
LONGEST_BLOCK = 600  # lines with no branch. The time that LLVM takes over a block grows faster than its length
_RARELY = ', !prof !{!"branch_weights", i32 1, i32 100000}'

_FUNCTION = """
{declarations}
define i64 @run(ptr noalias %rows, i64 %count, ptr %context) #0 {{
entry:
%clock = alloca i64
%rewound = alloca i64
%noted = alloca i64
%idle = alloca i64
store i64 0, ptr %idle
%saved = getelementptr i64, ptr %context, i64 {clock}
%resumed = load i64, ptr %saved
store i64 %resumed, ptr %clock
store i64 0, ptr %rewound
{preamble}
br label %begin
begin:
%first = phi i64 [0, %entry], [%next, %end]
%within = and i64 %first, {last_lane}
%whole = sub i64 %first, %within
%before = mul i64 %whole, {columns}
%offset = add i64 %before, %within
%row = getelementptr i64, ptr %rows, i64 %offset
store i64 0, ptr %noted
{body}
br label %end
end:
%next = add i64 %first, {lanes}
%more = icmp slt i64 %next, %count
br i1 %more, label %begin, label %done
done:
%time = load i64, ptr %clock
store i64 %time, ptr %saved
%counter = getelementptr i64, ptr %context, i64 {idle}
%earlier = load i64, ptr %counter
%lately = load i64, ptr %idle
%all = add i64 %earlier, %lately
store i64 %all, ptr %counter
ret i64 0
stopped:
ret i64 {stopped}
}}
attributes #0 = {{ nounwind alignstack=64 "prefer-vector-width"="512" "min-legal-vector-width"="512" }}
"""


class _Loop(NamedTuple):
    test: str
    done: str
    began: str  # the time of its first round
    fault: int | None
    first_instruction: int


class _Skip(NamedTuple):
    skipped: str
    joined: str


class Lowering:
    """Writes a routine as LLVM text, one instruction after another."""

    def __init__(self, routine: Routine, forms: Portable) -> None:
        self.routine, self.forms = routine, forms
        self.text, self.emit = forms.text, forms.emit
        self.single = forms if forms.lanes == 1 else Single(text=forms.text)
        self.common = common_registers(routine.instructions)
        self.columns: dict[int, int] = {}  # of the registers that stand for the row's own numbers
        self.slots: dict[int, str] = {}
        self.loops: list[_Loop] = []  # those that are open, outermost first
        self.skips: list[_Skip] = []  # the same
        self.position = 0
        self.wanted, self.taken = self._address(WANTED), self._address(TAKEN)
        self.access = Access(forms, self.single, self._address(SCRATCH), routine.instructions)

    def function(self) -> str:
        self._report_if(self._is_due(len(self.routine.instructions)))
        for instruction in self.routine.instructions:
            self.position += 1
            self._load(instruction.operands)
            self._lower(instruction)
            if len(self.text.lines) - self.text.latest_label > LONGEST_BLOCK:
                self._report_if(self._is_due(1))  # a branch that LLVM cannot take away
        self._finish()
        return _FUNCTION.format(
            declarations="\n".join(self.text.declarations.values()),
            preamble="\n".join(self.text.preamble),
            body="\n".join(self.text.lines),
            columns=self.routine.columns,
            lanes=self.forms.lanes,
            last_lane=ROW_LANES - 1,
            clock=CLOCK,
            idle=IDLE,
            stopped=STOPPED,
        )

    def _lower(self, instruction: Instruction) -> None:
        operation, operands, result, detail = instruction
        if result and operation == "load":
            self.columns[result.number] = detail
        elif result:
            self._define(result, self._value(instruction, result))
        else:
            self._do(operation, operands, detail)

    def _do(self, operation: str, operands: tuple[Operand, ...], detail: Any) -> None:
        match operation:
            case "write":
                forms = self.single if detail in self.common else self.forms
                self.text.write(f"store {forms.typed(*operands)}, ptr {self._slot(detail, forms, operands[0].kind)}")
            case "put":
                self.access.put(detail, *operands)
            case "copy":
                rest = self.text.begin_if(self._any(*operands))
                self.access.copy(*detail)
                self.text.go_on(rest)
            case "fail":
                self._fail_if(operands[0], detail)
            case "watch":
                self._watch(operands[0], detail)
            case "if":
                self._open_skip(operands[0], detail)
            case "join":
                self._close_skip(detail, operands)
            case "loop":
                self._open_loop(detail)
            case "while":
                body = self.text.name()
                self.text.write(f"br i1 {self._any(*operands)}, label {body}, label {self.loops[-1].done}")
                self.text.label(body)
            case _:
                assert operation == "repeat"
                self._close_loop(*operands)

    def _value(self, instruction: Instruction, result: Register) -> str:
        operation, operands, _, detail = instruction
        forms = self._forms_of(result)
        match operation:
            case "read":
                return self.emit(f"load {forms.vector(result.kind)}, ptr {self._slot(detail, forms, result.kind)}")
            case "any":
                return self._any(*operands)
            case "fetch":
                return self.access.fetch(self._address(TABLES + detail), operands[0], result.kind)
            case "get":
                return self.access.get(detail, *operands)
            case "call":
                return self.access.call_by_lane(detail, *operands)
        return forms.compute(operation, operands, result)

    def _forms_of(self, operand: Operand) -> Portable:
        return self.single if isinstance(operand, Constant) or operand.number in self.common else self.forms

    def _define(self, register: Register, value: str) -> None:
        forms = self._forms_of(register)
        forms.values[register.number] = value
        if forms is not self.forms:
            self.forms.values[register.number] = self.forms.spread(register.kind, value)

    def _any(self, flag: Operand) -> str:
        return self._forms_of(flag).any(flag)

    def _address(self, word: int) -> str:
        return self.text.once(f"load ptr, ptr {self.text.once(f'getelementptr i64, ptr %context, i64 {word}')}")

    def _slot(self, number: int, forms: Portable, kind: type) -> str:
        if number not in self.slots:
            self.slots[number] = self.text.once(f"alloca {forms.vector(kind)}")
        return self.slots[number]

    def _load(self, operands: tuple[Operand, ...]) -> None:
        """A column is loaded where it is used, so that it takes no register before."""
        for operand in operands:
            if isinstance(operand, Register) and operand.number in self.columns:
                address = self.text.word("%row", self.columns[operand.number] * ROW_LANES)
                load = f"load {self.forms.vector(operand.kind)}, ptr {address}, align 8"
                self.forms.values[operand.number] = self.emit(load)

    def _rarely(self, condition: str) -> str:
        return self.text.begin_if(condition, _RARELY)

    def _open_skip(self, flag: Operand, wanted: bool) -> None:
        """What follows runs only if the flag is as wanted in some lane."""
        skipped = self.text.begin_if(self._forms_of(flag).any(flag, wanted))
        self.skips.append(_Skip(skipped, self.text.name()))

    def _close_skip(self, results: tuple[Register, ...], substitutes: tuple[Operand, ...]) -> None:
        skip, ran = self.skips.pop(), self.text.name()
        self.text.go_on(ran)
        self.text.write(f"br label {skip.joined}")
        self.text.label(skip.skipped)
        self._load(substitutes)
        self.text.go_on(skip.joined)
        joined = []
        for result, substitute in zip(results, substitutes, strict=True):
            forms = self._forms_of(result)
            ways = f"[{forms.value(result)}, {ran}], [{forms.value(substitute)}, {skip.skipped}]"
            joined.append(self.emit(f"phi {forms.vector(result.kind)} {ways}"))
        for result, value in zip(results, joined, strict=True):
            self._define(result, value)

    def _return_fault(self, fault: int, lanes: Operand) -> None:
        lane = self.emit(f"add i64 %first, {self.text.lowest_bit(self.forms.lane_bits(lanes))}")
        self.text.write(f"ret i64 {self.emit(f'or i64 {lane}, {(fault + 1) << 32}')}")

    def _fail_if(self, failing: Operand, fault: int) -> None:
        usual = self._rarely(self._any(failing))
        self._return_fault(fault, failing)
        self.text.label(usual)

    def _watch(self, lanes: Operand, branch: int) -> None:
        wanted = self.emit(f"load i64, ptr {self.text.word(self.wanted, branch)}")
        usual = self._rarely(self.emit(f"icmp sgt i64 {wanted}, 0"))
        bits = self.forms.lane_bits(lanes)
        self.text.update(self.text.word(self.taken, branch), "or", bits)
        self.text.update("%noted", "or", bits)
        self.text.go_on(usual)

    def _report_if(self, condition: str) -> None:
        usual = self._rarely(condition)
        self._report()
        self.text.go_on(usual)

    def _report(self) -> None:
        """Python may run signal handlers meanwhile, and read the row, whose outputs are not yet written."""
        before = self.emit("load i64, ptr %clock")
        self.text.write(f"store i64 {before}, ptr %saved")
        report = self.emit(f"load ptr, ptr {self.text.word('%context', REPORT)}")
        must_stop = self.emit(f"icmp ne i64 {self.emit(f'call i64 {report}(i64 %first)')}, 0")
        going = self.text.name()
        self.text.write(f"br i1 {must_stop}, label %stopped, label {going}")
        self.text.label(going)
        after = self.emit("load i64, ptr %saved")
        self.text.write(f"store i64 {after}, ptr %clock")
        self.text.update("%rewound", "add", self.emit(f"sub i64 {before}, {after}"))

    def _time(self) -> str:
        """The clock, as if it had never been set back."""
        return self.emit(f"add i64 {self.emit('load i64, ptr %clock')}, {self.emit('load i64, ptr %rewound')}")

    def _is_due(self, instructions: int) -> str:
        return self.emit(f"icmp sge i64 {self.text.update('%clock', 'add', instructions)}, 0")

    def _open_loop(self, fault: int | None) -> None:
        loop = _Loop(self.text.name(), self.text.name(), self._time(), fault, self.position)
        self.loops.append(loop)
        self.text.go_on(loop.test)

    def _close_loop(self, lanes: Operand) -> None:
        """`lanes` are those that took this round."""
        work = self.position - self.loops[-1].first_instruction
        if self.routine.counts_idle and self._forms_of(lanes) is not self.single:
            busy = self.text.call("i64", "llvm.ctpop.i64", ("i64", self.forms.lane_bits(lanes)))
            idle = self.emit(f"sub i64 {self.forms.lanes}, {busy}")
            self.text.update("%idle", "add", self.emit(f"mul i64 {idle}, {work}"))
        if self.loops[-1].fault is None:
            self.text.update("%clock", "add", work)
        else:
            self._check_time(self._is_due(work), lanes)
        loop = self.loops.pop()
        self.text.write(f"br label {loop.test}")
        self.text.label(loop.done)

    def _check_time(self, is_due: str, lanes: Operand) -> None:
        usual = self._rarely(is_due)
        time = self._time()
        for loop in reversed(self.loops):  # the innermost that has lasted so long is the one that does not end
            if loop.fault is not None:
                lasted = self.emit(f"sub i64 {time}, {loop.began}")
                is_sound = self._rarely(self.emit(f"icmp sgt i64 {lasted}, {LOOP_WORK}"))
                self._return_fault(loop.fault, lanes)
                self.text.label(is_sound)
        self._report()
        self.text.go_on(usual)

    def _finish(self) -> None:
        outputs, ended = self.routine.outputs, self.routine.ended
        self._load((*outputs.values(), ended))
        bits = self.emit(f"shl i64 {self.forms.lane_bits(ended)}, {self.emit('and i64 %first, 63')}")
        self._report_if(self.emit(f"icmp ne i64 {self.emit('load i64, ptr %noted')}, 0"))
        for column, value in outputs.items():
            address = self.text.word("%row", column * ROW_LANES)
            self.text.write(f"store {self.forms.typed(value)}, ptr {address}, align 8")
        self.text.update(self.text.word(self._address(ENDED), self.emit("lshr i64 %first, 6")), "or", bits)
