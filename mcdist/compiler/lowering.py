"""A routine as an LLVM function: its loop over the lanes, its memory, its checks and its own loops.

`run(rows, count, context)` takes as many lanes at a time as its forms have, so the lanes up to the end of the last row
must all be sound. It returns 0, STOPPED, or a fault's number from 1 and, in the low half, the lane at fault.
"""

from typing import NamedTuple

from mcdist.compiler.forms import Portable
from mcdist.compiler.instructions import ROW_LANES, Instruction, Operand, Register, Routine

# The words of the context. The addresses of the tables follow them.
REPORT = 0  # the address of a function of a lane's number, which gives 0 to go on
CLOCK = 1  # counts the instructions done, from below 0. At 0 there is a report, which may set it back
ENDED = 2  # the address of a bit for each lane, which is set where the episode has ended
WANTED = 3  # the address of a word for each branch, which is positive while lanes that take it are to be reported
TAKEN = 4  # the address of a word for each branch, with a bit for each such lane, counted from the one reported
TABLES = 5

STOPPED = -1
LOOP_WORK = 10**10  # the instructions after which one loop counts as endless: some seconds
_RARELY = '!prof !{!"branch_weights", i32 1, i32 100000}'

_FUNCTION = """
{declarations}
define i64 @run(ptr noalias %rows, i64 %count, ptr %context) #0 {{
entry:
%clock = alloca i64
%rewound = alloca i64
%noted = alloca i64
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
ret i64 0
stopped:
ret i64 {stopped}
}}
attributes #0 = {{ nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512" }}
"""


class _Loop(NamedTuple):
    test: str
    done: str
    began: str  # the time of its first round
    fault: int
    first_instruction: int


class Lowering:
    def __init__(self, routine: Routine, forms: Portable) -> None:
        self.routine, self.forms, self.emit = routine, forms, forms.emit
        self.preamble: list[str] = []  # run once, before the first lanes
        self.columns: dict[int, int] = {}  # of the registers that stand for the row's own numbers
        self.slots: dict[int, str] = {}
        self.loops: list[_Loop] = []  # those that are open, outermost first
        self.position = 0
        self.wanted, self.taken = self._address(WANTED), self._address(TAKEN)

    def text(self) -> str:
        self._report_if(self._is_due(len(self.routine.instructions)))
        for instruction in self.routine.instructions:
            self.position += 1
            self._load(instruction.operands)
            self._lower(instruction)
        self._finish()
        return _FUNCTION.format(
            declarations="\n".join(self.forms.declarations.values()),
            preamble="\n".join(self.preamble),
            body="\n".join(self.forms.lines),
            columns=self.routine.columns,
            lanes=self.forms.lanes,
            last_lane=ROW_LANES - 1,
            clock=CLOCK,
            stopped=STOPPED,
        )

    def _lower(self, instruction: Instruction) -> None:
        operation, operands, result, detail = instruction
        if result and operation == "load":
            self.columns[result.number] = detail
        elif result:
            self.forms.values[result.number] = self._value(instruction, result)
        elif operation == "write":
            self._write(f"store {self.forms.typed(*operands)}, ptr {self._slot(detail, operands[0].kind)}")
        elif operation == "fail":
            self._fail_if(operands[0], detail)
        elif operation == "watch":
            self._watch(operands[0], detail)
        elif operation == "loop":
            self._open_loop(detail)
        elif operation == "while":
            body = self.forms.name()
            self._write(f"br i1 {self.forms.any(*operands)}, label {body}, label {self.loops[-1].done}")
            self._label(body)
        else:
            assert operation == "repeat"
            self._close_loop(*operands)

    def _value(self, instruction: Instruction, result: Register) -> str:
        operation, operands, _, detail = instruction
        if operation == "read":
            return self.emit(f"load {self.forms.vector(result.kind)}, ptr {self._slot(detail, result.kind)}")
        if operation == "fetch":
            return self._fetch(operands[0], detail, result.kind)
        if operation == "call":
            return self._call_by_lane(detail, *operands)
        return self.forms.compute(operation, operands, result)

    def _write(self, line: str) -> None:
        self.forms.lines.append(line)

    def _label(self, name: str) -> None:
        self._write(f"{name[1:]}:")

    def _once(self, instruction: str) -> str:
        name = self.forms.name()
        self.preamble.append(f"{name} = {instruction}")
        return name

    def _address(self, word: int) -> str:
        return self._once(f"load ptr, ptr {self._once(f'getelementptr i64, ptr %context, i64 {word}')}")

    def _word(self, start: str, index: int | str) -> str:
        return self.emit(f"getelementptr i64, ptr {start}, i64 {index}")

    def _update(self, address: str, opcode: str, value: int | str) -> str:
        result = self.emit(f"{opcode} i64 {self.emit(f'load i64, ptr {address}')}, {value}")
        self._write(f"store i64 {result}, ptr {address}")
        return result

    def _slot(self, number: int, kind: type) -> str:
        if number not in self.slots:
            self.slots[number] = self._once(f"alloca {self.forms.vector(kind)}")
        return self.slots[number]

    def _load(self, operands: tuple[Operand, ...]) -> None:
        """A column is loaded where it is used, so that it takes no register before."""
        for operand in operands:
            if isinstance(operand, Register) and operand.number in self.columns:
                address = self._word("%row", self.columns[operand.number] * ROW_LANES)
                load = f"load {self.forms.vector(operand.kind)}, ptr {address}, align 8"
                self.forms.values[operand.number] = self.emit(load)

    def _rarely(self, condition: str) -> str:
        """Begin a block that runs if the condition holds. Gives the label of what follows it."""
        rare, usual = self.forms.name(), self.forms.name()
        self._write(f"br i1 {condition}, label {rare}, label {usual}, {_RARELY}")
        self._label(rare)
        return usual

    def _go_on(self, label: str) -> None:
        self._write(f"br label {label}")
        self._label(label)

    def _lowest(self, bits: str) -> str:
        return self.forms.call("i64", "llvm.cttz.i64", ("i64", bits), ("i1", "true"))

    def _return_fault(self, fault: int, lanes: Operand) -> None:
        lane = self.emit(f"add i64 %first, {self._lowest(self.forms.lane_bits(lanes))}")
        self._write(f"ret i64 {self.emit(f'or i64 {lane}, {(fault + 1) << 32}')}")

    def _fail_if(self, failing: Operand, fault: int) -> None:
        usual = self._rarely(self.forms.any(failing))
        self._return_fault(fault, failing)
        self._label(usual)

    def _watch(self, lanes: Operand, branch: int) -> None:
        wanted = self.emit(f"load i64, ptr {self._word(self.wanted, branch)}")
        usual = self._rarely(self.emit(f"icmp sgt i64 {wanted}, 0"))
        bits = self.forms.lane_bits(lanes)
        self._update(self._word(self.taken, branch), "or", bits)
        self._update("%noted", "or", bits)
        self._go_on(usual)

    def _report_if(self, condition: str) -> None:
        usual = self._rarely(condition)
        self._report()
        self._go_on(usual)

    def _report(self) -> None:
        """Python may run signal handlers meanwhile, and read the row, which is not yet changed."""
        before = self.emit("load i64, ptr %clock")
        self._write(f"store i64 {before}, ptr %saved")
        report = self.emit(f"load ptr, ptr {self._word('%context', REPORT)}")
        must_stop = self.emit(f"icmp ne i64 {self.emit(f'call i64 {report}(i64 %first)')}, 0")
        going = self.forms.name()
        self._write(f"br i1 {must_stop}, label %stopped, label {going}")
        self._label(going)
        after = self.emit("load i64, ptr %saved")
        self._write(f"store i64 {after}, ptr %clock")
        self._update("%rewound", "add", self.emit(f"sub i64 {before}, {after}"))

    def _time(self) -> str:
        """The clock, as if it had never been set back."""
        return self.emit(f"add i64 {self.emit('load i64, ptr %clock')}, {self.emit('load i64, ptr %rewound')}")

    def _is_due(self, instructions: int) -> str:
        return self.emit(f"icmp sge i64 {self._update('%clock', 'add', instructions)}, 0")

    def _open_loop(self, fault: int) -> None:
        loop = _Loop(self.forms.name(), self.forms.name(), self._time(), fault, self.position)
        self.loops.append(loop)
        self._go_on(loop.test)

    def _close_loop(self, lanes: Operand) -> None:
        """`lanes` are those that took this round."""
        usual = self._rarely(self._is_due(self.position - self.loops[-1].first_instruction))
        time = self._time()
        for loop in reversed(self.loops):  # the innermost that has lasted so long is the one that does not end
            lasted = self.emit(f"sub i64 {time}, {loop.began}")
            is_sound = self._rarely(self.emit(f"icmp sgt i64 {lasted}, {LOOP_WORK}"))
            self._return_fault(loop.fault, lanes)
            self._label(is_sound)
        self._report()
        self._go_on(usual)
        loop = self.loops.pop()
        self._write(f"br label {loop.test}")
        self._label(loop.done)

    def _fetch(self, index: Operand, table: int, kind: type) -> str:
        """A lane at a time, which beats the gather instruction. `volatile` keeps LLVM from extracting each index."""
        start, indices = self._address(TABLES + table), self._once(f"alloca {self.forms.vector(int)}")
        vector, element, result = self.forms.vector(kind), self.forms.element(kind), "poison"
        self._write(f"store volatile {self.forms.typed(index)}, ptr {indices}")
        for lane in range(self.forms.lanes):
            place = self.emit(f"load volatile i64, ptr {self._word(indices, lane)}")
            entry = self.emit(f"load {element}, ptr {self._word(start, place)}")
            result = self.emit(f"insertelement {vector} {result}, {element} {entry}, i32 {lane}")
        return result

    def _call_by_lane(self, function: str, lanes: Operand, *arguments: Operand) -> str:
        """A function of the C library. It has no vector form, so idle lanes are skipped."""
        forms = self.forms
        buffers = [self._once(f"alloca {forms.vector(float)}") for _ in arguments]
        for argument, buffer in zip(arguments, buffers, strict=True):
            self._write(f"store {forms.typed(argument)}, ptr {buffer}")
        waiting, test, body, done = self._once("alloca i64"), forms.name(), forms.name(), forms.name()
        self._write(f"store i64 {forms.lane_bits(lanes)}, ptr {waiting}")
        self._go_on(test)
        bits = self.emit(f"load i64, ptr {waiting}")
        self._write(f"br i1 {self.emit(f'icmp ne i64 {bits}, 0')}, label {body}, label {done}")
        self._label(body)
        lane = self._lowest(bits)
        places = [self._word(buffer, lane) for buffer in buffers]
        result = forms.call("double", function, *[("double", self.emit(f"load double, ptr {at}")) for at in places])
        self._write(f"store double {result}, ptr {places[0]}")
        self._update(waiting, "and", self.emit(f"sub i64 {bits}, 1"))
        self._write(f"br label {test}")
        self._label(done)
        return self.emit(f"load {forms.vector(float)}, ptr {buffers[0]}")

    def _finish(self) -> None:
        outputs, ended = self.routine.outputs, self.routine.ended
        self._load((*outputs.values(), ended))
        bits = self.emit(f"shl i64 {self.forms.lane_bits(ended)}, {self.emit('and i64 %first, 63')}")
        self._report_if(self.emit(f"icmp ne i64 {self.emit('load i64, ptr %noted')}, 0"))
        for column, value in outputs.items():
            self._write(f"store {self.forms.typed(value)}, ptr {self._word('%row', column * ROW_LANES)}, align 8")
        self._update(self._word(self._address(ENDED), self.emit("lshr i64 %first, 6")), "or", bits)
