"""Each arithmetic operation as LLVM text, in its forms for the kinds of CPU. All forms give the same bits.

They use no CPU's own intrinsics, so that a machine with AVX2 can test every form against the portable one.
"""

import struct

from mcdist.compiler.backend.text import Text
from mcdist.compiler.bounds import INT32, around_zero
from mcdist.compiler.instructions import Constant, Operand, Register

_OPCODES = {"add", "sub", "mul", "div", "udiv", "and", "or", "xor", "shl", "lshr", "ashr"}
_PREDICATES = {"<": ("slt", "olt"), "<=": ("sle", "ole"), "==": ("eq", "oeq"), "!=": ("ne", "une")}

# Added to a float of up to 2^51, this leaves that float's integer in the low bits. The next does so for the high half.
_SHIFT, _HIGH_SHIFT = 1.5 * 2.0**52, 1.5 * 2.0**84
_CHAIN = 4  # floating-point operations
_SHIFTABLE = around_zero(2**51 - 1)


def _bits(number: float) -> int:
    return int.from_bytes(struct.pack(">d", number))


class Portable:
    """LLVM's own instructions, with a bit for each lane's flag. That is just what AVX-512 has."""

    flag = "i1"
    may_combine = True  # whether LLVM may rewrite these forms as it likes

    def __init__(self, lanes: int, text: Text | None = None) -> None:
        self.lanes, self.text = lanes, text or Text()
        self.emit, self.call = self.text.emit, self.text.call
        self.values: dict[int, str] = {}  # of each register

    def element(self, kind: type) -> str:
        return self.flag if kind is bool else "double" if kind is float else "i64"

    def vector(self, kind: type) -> str:
        return self.several(self.element(kind))

    def several(self, element: str) -> str:
        """The type with one of these for each lane."""
        return f"<{self.lanes} x {element}>"

    def suffix(self, kind: type) -> str:
        """Of an intrinsic's name."""
        return f"v{self.lanes}{'f64' if kind is float else 'i64'}"

    def literal(self, element: str, text: str) -> str:
        return f"splat ({element} {text})"

    def spread(self, kind: type, single: str) -> str:
        """A value of `Single`'s, in every lane."""
        vector, element = self.vector(kind), self.element(kind)
        first = self.emit(f"insertelement {vector} poison, {element} {single}, i32 0")
        return self.emit(f"shufflevector {vector} {first}, {vector} poison, {self.several('i32')} zeroinitializer")

    def value(self, operand: Operand) -> str:
        if isinstance(operand, Register):
            return self.values[operand.number]
        if operand.kind is float:
            return self.literal("double", f"0x{_bits(operand.value):016x}")
        return self.literal(self.element(operand.kind), str(-operand.value if operand.kind is bool else operand.value))

    def typed(self, operand: Operand) -> str:
        return f"{self.vector(operand.kind)} {self.value(operand)}"

    def compute(self, operation: str, operands: tuple[Operand, ...], result: Register) -> str:
        if operation in _PREDICATES:
            return self.compare(operation, *operands)
        if operation in _OPCODES:
            return self.arithmetic(operation, *operands)
        match operation:
            case "select":
                return self.select(*operands[:3])  # a fourth is only for `skips`
            case "smin" | "smax":
                return self.extreme(operation, *operands)
            case "clamp":
                return self.clamp(*operands)
            case "rotate":
                return self.intrinsic("fshl", operands[0], *operands)
            case "single":
                rounded = self.emit(f"fptrunc {self.typed(*operands)} to {self.several('float')}")
                return self.emit(f"fpext {self.several('float')} {rounded} to {self.vector(float)}")
            case "bitcast":
                return self.emit(f"bitcast {self.typed(*operands)} to {self.vector(result.kind)}")
            case "to_float":
                return self.to_float(*operands)
            case "to_integer":
                return self.to_integer(*operands)
        return self.intrinsic(operation, *operands)

    def intrinsic(self, name: str, *operands: Operand) -> str:
        vector, suffix = self.vector(operands[0].kind), self.suffix(operands[0].kind)
        return self.call(vector, f"llvm.{name}.{suffix}", *[(vector, self.value(x)) for x in operands])

    def arithmetic(self, opcode: str, a: Operand, b: Operand) -> str:
        result = self.emit(f"{'f' if a.kind is float else ''}{opcode} {self.typed(a)}, {self.value(b)}")
        is_varying_shift = opcode in ("shl", "lshr", "ashr") and isinstance(b, Register)
        return self._frozen(result) if is_varying_shift else result

    def compare(self, comparison: str, a: Operand, b: Operand) -> str:
        for_integers, for_floats = _PREDICATES[comparison]
        opcode = f"fcmp {for_floats}" if a.kind is float else f"icmp {for_integers}"
        return self.emit(f"{opcode} {self.typed(a)}, {self.value(b)}")

    def condition(self, flag: Operand) -> str:
        """The flag, as LLVM's `select` takes it."""
        return self.value(flag)

    def select(self, flag: Operand, yes: Operand, no: Operand) -> str:
        return self.blend(flag, self.vector(yes.kind), self.value(yes), self.value(no))

    def blend(self, flag: Operand, vector: str, yes: str, no: str) -> str:
        return self.emit(f"select {self.several('i1')} {self.condition(flag)}, {vector} {yes}, {vector} {no}")

    def lane_bits(self, flag: Operand) -> str:
        """An i64 with a bit for each lane."""
        bits = self.emit(f"bitcast <{self.lanes} x i1> {self.condition(flag)} to i{self.lanes}")
        return self.emit(f"zext i{self.lanes} {bits} to i64")

    def any(self, flag: Operand, is_set: bool = True) -> str:
        """Whether the flag is set in some lane, or else whether it is not in some lane."""
        return self.emit(f"icmp ne i64 {self.lane_bits(flag)}, {0 if is_set else 2**self.lanes - 1}")

    def extreme(self, name: str, a: Operand, b: Operand) -> str:
        return self.intrinsic(name, a, b)

    def clamp(self, index: Operand, last: Operand) -> str:
        """The index if it lies from 0 to `last`, and else some number that does. It relies on no bounds."""
        return self.intrinsic("umin", index, last)

    def to_float(self, integer: Operand) -> str:
        return self.emit(f"sitofp {self.typed(integer)} to {self.vector(float)}")

    def to_integer(self, number: Operand) -> str:
        """Towards zero, for a float within ±2^53."""
        return self._frozen(self.emit(f"fptosi {self.typed(number)} to {self.vector(int)}"))

    def _frozen(self, integer: str) -> str:
        """Idle lanes hold junk, from which LLVM must conclude nothing."""
        return self.emit(f"freeze {self.vector(int)} {integer}")


class Single(Portable):
    """One lane, in the CPU's ordinary registers. It also computes what all lanes of a vector have in common."""

    def __init__(self, lanes: int = 1, text: Text | None = None) -> None:
        super().__init__(lanes, text)

    def several(self, element: str) -> str:
        return element

    def suffix(self, kind: type) -> str:
        return "f64" if kind is float else "i64"

    def literal(self, element: str, text: str) -> str:
        return text

    def lane_bits(self, flag: Operand) -> str:
        return self.emit(f"zext {self.typed(flag)} to i64")

    def any(self, flag: Operand, is_set: bool = True) -> str:
        return self.value(flag) if is_set else self.emit(f"xor {self.typed(flag)}, true")


class WideFlags(Portable):
    """For CPUs with no registers of flags: a flag fills its lane's 64 bits, as their comparisons leave it.

    Left to itself, LLVM packs such flags into bytes between any two blocks, and unpacks them for each use.
    """

    flag = "i64"
    may_combine = False

    def __init__(self, lanes: int) -> None:
        super().__init__(lanes)
        self._comparisons: dict[str, str] = {}

    def spread(self, kind: type, single: str) -> str:
        return super().spread(kind, self.emit(f"sext i1 {single} to i64") if kind is bool else single)

    def compare(self, comparison: str, a: Operand, b: Operand) -> str:
        bits = super().compare(comparison, a, b)
        flag = self.emit(f"sext <{self.lanes} x i1> {bits} to {self.vector(bool)}")
        if a.kind is float:  # so that LLVM finds a minimum or a maximum
            self._comparisons[flag] = bits
        return flag

    def condition(self, flag: Operand) -> str:
        return self._comparisons.get(self.value(flag)) or self.emit(f"icmp slt {self.typed(flag)}, zeroinitializer")

    def lanes_from(self, vector: str, value: str, first: int, count: int, following: str = "poison") -> str:
        order = ", ".join(f"i32 {lane}" for lane in range(first, first + count))
        return self.emit(f"shufflevector {vector} {value}, {vector} {following}, <{count} x i32> <{order}>")

    def any(self, flag: Operand, is_set: bool = True) -> str:
        """Halves are folded together first, as it takes many instructions to pack each lane into a bit."""
        lanes, folded = self.lanes, self.value(flag)
        while lanes > 4:
            whole, lanes = f"<{lanes} x i64>", lanes // 2
            low, high = (self.lanes_from(whole, folded, first, lanes) for first in (0, lanes))
            folded = self.emit(f"{'or' if is_set else 'and'} <{lanes} x i64> {low}, {high}")
        signs = self.emit(f"icmp slt <{lanes} x i64> {folded}, zeroinitializer")
        bits = self.emit(f"bitcast <{lanes} x i1> {signs} to i{lanes}")
        return self.emit(f"icmp ne i{lanes} {bits}, {0 if is_set else -1}")

    def select(self, flag: Operand, yes: Operand, no: Operand) -> str:
        if no == Constant(no.kind, 0) and _bits(no.bounds.low) == 0:
            return self._kept(self.value(flag), yes)
        if yes == Constant(yes.kind, 0) and _bits(yes.bounds.low) == 0:
            return self._kept(self.emit(f"xor {self.typed(flag)}, splat (i64 -1)"), no)
        return super().select(flag, yes, no)

    def _kept(self, flag: str, number: Operand) -> str:
        """The number where the flag is set, and 0 elsewhere."""
        words = self.vector(int)
        if number == Constant(int, 1):
            return self.emit(f"sub {words} zeroinitializer, {flag}")  # a sum with this becomes one subtraction
        bits = self.emit(f"and {words} {self.emit(f'bitcast {self.typed(number)} to {words}')}, {flag}")
        return self.emit(f"bitcast {words} {bits} to {self.vector(number.kind)}")


class Avx2(WideFlags):
    """It has no minimum, product or conversion for 64-bit integers. Bounds often show that 32 bits will do."""

    def __init__(self, lanes: int) -> None:
        super().__init__(lanes)
        self._latest, self._chain = -1, 0  # a register, and how many in a row have waited for the one before

    def compute(self, operation: str, operands: tuple[Operand, ...], result: Register) -> str:
        value = super().compute(operation, operands, result)
        uses_latest = any(isinstance(each, Register) and each.number == self._latest for each in operands)
        self._chain = self._chain + 1 if result.kind is float and uses_latest else 0
        self._latest = result.number
        is_long_chain = self._chain > _CHAIN and self._chain % _CHAIN == 0
        return self._abreast(value) if self.lanes > 4 and is_long_chain else value

    def _abreast(self, floats: str) -> str:
        """The same, through an empty instruction that needs all of its CPU registers at once.

        LLVM would take a long chain, such as a series, to its end for one register before it began on the next.
        """
        count, quad = self.lanes // 4, "<4 x double>"
        parts = [f"{quad} {self.lanes_from(self.vector(float), floats, 4 * k, 4)}" for k in range(count)]
        constraints = ",".join(["=x"] * count + [*map(str, range(count))])
        results = f"{{{', '.join([quad] * count)}}}"
        tied = self.emit(f'call {results} asm "", "{constraints}"({", ".join(parts)}) nounwind memory(none)')
        parts = [self.emit(f"extractvalue {results} {tied}, {k}") for k in range(count)]
        lanes = 4
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [self.lanes_from(f"<{lanes} x double>", low, 0, 2 * lanes, high) for low, high in pairs]
            lanes *= 2
        return parts[0]

    def _by_halves(self, name: str, a: Operand, b: Operand) -> str:
        halves = f"<{2 * self.lanes} x i32>"
        arguments = [(halves, self.emit(f"bitcast {self.typed(each)} to {halves}")) for each in (a, b)]
        result = self.call(halves, f"llvm.{name}.v{2 * self.lanes}i32", *arguments)
        return self.emit(f"bitcast {halves} {result} to {self.vector(int)}")

    def extreme(self, name: str, a: Operand, b: Operand) -> str:
        # The high halves are signs, and the extreme of two signs is the sign of the extreme.
        is_narrow = a.bounds.inside(INT32) and b.bounds.inside(INT32)
        return self._by_halves(name, a, b) if is_narrow else super().extreme(name, a, b)

    def clamp(self, index: Operand, last: Operand) -> str:
        return self._by_halves("umin", index, last) if last.bounds.inside(INT32) else super().clamp(index, last)

    def arithmetic(self, opcode: str, a: Operand, b: Operand) -> str:
        if opcode != "mul" or a.kind is not int or not a.bounds.union(b.bounds).inside(INT32):
            return super().arithmetic(opcode, a, b)
        if any(isinstance(each, Constant) and each.value.bit_count() <= 1 for each in (a, b)):  # a shift
            return super().arithmetic(opcode, a, b)
        words = self.vector(int)
        raised = [self.emit(f"shl {self.typed(each)}, splat (i64 32)") for each in (a, b)]
        left, right = (self.emit(f"ashr {words} {each}, splat (i64 32)") for each in raised)
        return self.emit(f"mul {words} {left}, {right}")  # which LLVM knows as one product of 32-bit numbers

    def _shifted_to_float(self, integer: str, shift: float) -> str:
        words, floats = self.vector(int), self.vector(float)
        bits = self.emit(f"add {words} {integer}, splat (i64 {_bits(shift)})")
        return self.emit(f"bitcast {words} {bits} to {floats}")

    def _plus(self, number: str, constant: float) -> str:
        return self.emit(f"fadd {self.vector(float)} {number}, {self.value(Constant(float, constant))}")

    def to_float(self, integer: Operand) -> str:
        words, floats = self.vector(int), self.vector(float)
        if integer.bounds.inside(_SHIFTABLE):
            return self._plus(self._shifted_to_float(self.value(integer), _SHIFT), -_SHIFT)
        # Each half becomes a float exactly, the high one with an offset of 2^63. Only their sum rounds.
        low = self.emit(f"and {self.typed(integer)}, splat (i64 {2**32 - 1})")
        high = self.emit(f"lshr {self.typed(integer)}, splat (i64 32)")
        high = self.emit(f"xor {words} {high}, splat (i64 {_bits(2.0**84 + 2.0**63)})")
        high = self._plus(self.emit(f"bitcast {words} {high} to {floats}"), -(2.0**84 + 2.0**63 + 2.0**52))
        return self.emit(f"fadd {floats} {high}, {self._shifted_to_float(low, 2.0**52)}")

    def _low_bits(self, number: str) -> str:
        """Of a whole float within ±2^51."""
        words = self.vector(int)
        bits = self.emit(f"bitcast {self.vector(float)} {self._plus(number, _SHIFT)} to {words}")
        return self.emit(f"sub {words} {bits}, splat (i64 {_bits(_SHIFT)})")

    def to_integer(self, number: Operand) -> str:
        words, floats = self.vector(int), self.vector(float)
        whole = self.intrinsic("trunc", number)
        if number.bounds.inside(_SHIFTABLE):
            return self._low_bits(whole)
        shifted = self._plus(whole, _HIGH_SHIFT)
        high = self.emit(f"shl {words} {self.emit(f'bitcast {floats} {shifted} to {words}')}, splat (i64 32)")
        low = self.emit(f"fsub {floats} {whole}, {self._plus(shifted, -_HIGH_SHIFT)}")
        return self.emit(f"add {words} {high}, {self._low_bits(low)}")
