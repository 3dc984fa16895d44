"""As LLVM text: what may have to go a lane at a time. That is reading tables, reading and writing regions, and calls.

A region has its first item for all lanes, then its second, and so on. So an index that the lanes have in common takes
one vector instruction, and a loop over an array is as fast as arithmetic on single numbers.
"""

from collections.abc import Iterator

from mcdist.compiler.backend.forms import Portable
from mcdist.compiler.backend.regions import scratch_places
from mcdist.compiler.instructions import ROW_LANES, Constant, Instruction, Operand, Region


class Access:
    """Writes such instructions. `single` has the values that are common to all lanes, and `scratch` is an address."""

    def __init__(self, forms: Portable, single: Portable, scratch: str, instructions: list[Instruction]) -> None:
        self.forms, self.single, self.scratch = forms, single, scratch
        self.text, self.emit = forms.text, forms.emit
        self.places = scratch_places(instructions)

    def _is_common(self, index: Operand) -> bool:
        return isinstance(index, Constant) or index.number in self.single.values

    def _start(self, region: Region) -> tuple[str, int]:
        """The address of the first lane's first item, and the words from one item to the next."""
        if region.column is None:
            return self.text.word(self.scratch, self.places[region] * self.forms.lanes), self.forms.lanes
        return self.text.word("%row", region.column * ROW_LANES), ROW_LANES

    def _item(self, region: Region, index: str) -> str:
        """The address of the first lane's."""
        start, stride = self._start(region)
        return self.text.word(start, self.emit(f"mul i64 {index}, {stride}"))

    def _lanes_of(self, vector: str, kind: type) -> Iterator[str]:
        """Each lane's number. `volatile` keeps LLVM from extracting them, which is slower than memory."""
        buffer = self.text.once(f"alloca {self.forms.vector(kind)}")
        self.text.write(f"store volatile {self.forms.vector(kind)} {vector}, ptr {buffer}")
        for lane in range(self.forms.lanes):
            yield self.emit(f"load volatile {self.forms.element(kind)}, ptr {self.text.word(buffer, lane)}")

    def _gather(self, start: str, offsets: str, kind: type) -> str:
        """A lane at a time, which beats the gather instruction."""
        vector, element, result = self.forms.vector(kind), self.forms.element(kind), "poison"
        for lane, offset in enumerate(self._lanes_of(offsets, int)):
            entry = self.emit(f"load {element}, ptr {self.text.word(start, offset)}")
            result = self.emit(f"insertelement {vector} {result}, {element} {entry}, i32 {lane}")
        return result

    def _offsets(self, index: Operand, stride: int) -> str:
        """Of each lane's own item, from a region's start."""
        lanes = ", ".join(f"i64 {lane}" for lane in range(self.forms.lanes))
        items = self.emit(f"shl {self.forms.typed(index)}, splat (i64 {stride.bit_length() - 1})")
        return self.emit(f"add {self.forms.vector(int)} {items}, <{lanes}>")

    def fetch(self, table: str, index: Operand, kind: type) -> str:
        if self._is_common(index):
            return self.emit(f"load {self.single.vector(kind)}, ptr {self.text.word(table, self.single.value(index))}")
        return self._gather(table, self.forms.value(index), kind)

    def get(self, region: Region, index: Operand) -> str:
        if self._is_common(index):
            address = self._item(region, self.single.value(index))
            return self.emit(f"load {self.forms.vector(region.kind)}, ptr {address}, align 8")
        start, stride = self._start(region)
        return self._gather(start, self._offsets(index, stride), region.kind)

    def put(self, region: Region, lanes: Operand, index: Operand, value: Operand) -> None:
        if not self._is_common(index):
            self._scatter(region, lanes, index, value)
            return
        forms, address = self.forms, self._item(region, self.single.value(index))
        vector, stored = forms.vector(region.kind), forms.value(value)
        if lanes != Constant(bool, 1):
            old = self.emit(f"load {vector}, ptr {address}, align 8")
            stored = forms.blend(lanes, vector, stored, old)
        self.text.write(f"store {vector} {stored}, ptr {address}, align 8")

    def _scatter(self, region: Region, lanes: Operand, index: Operand, value: Operand) -> None:
        """The other lanes write to a spare word, so that there is no branch to mispredict."""
        forms, words = self.forms, self.forms.vector(int)
        start, stride = self._start(region)
        first = self._in_every_lane(start)
        spare = self._in_every_lane(self.text.once("alloca i64"))
        offsets = self.emit(f"shl {words} {self._offsets(index, stride)}, splat (i64 3)")
        addresses = forms.blend(lanes, words, self.emit(f"add {words} {first}, {offsets}"), spare)
        numbers = self._lanes_of(forms.value(value), region.kind)
        for address, number in zip(self._lanes_of(addresses, int), numbers, strict=True):
            pointer = self.emit(f"inttoptr i64 {address} to ptr")
            self.text.write(f"store {forms.element(region.kind)} {number}, ptr {pointer}")

    def _in_every_lane(self, address: str) -> str:
        return self.forms.spread(int, self.emit(f"ptrtoint ptr {address} to i64"))

    def copy(self, source: Region, target: Region) -> None:
        text, words = self.text, self.forms.vector(int)
        counter, again = text.once("alloca i64"), text.name()
        text.write(f"store i64 0, ptr {counter}")
        text.go_on(again)
        index = self.emit(f"load i64, ptr {counter}")
        item = self.emit(f"load {words}, ptr {self._item(source, index)}, align 8")
        text.write(f"store {words} {item}, ptr {self._item(target, index)}, align 8")
        more = self.emit(f"icmp slt i64 {text.update(counter, 'add', 1)}, {source.size}")
        done = text.name()
        text.write(f"br i1 {more}, label {again}, label {done}")
        text.label(done)

    def call_by_lane(self, function: str, lanes: Operand, *arguments: Operand) -> str:
        """A function of the C library. It has no vector form, so idle lanes are skipped."""
        forms, text = self.forms, self.text
        buffers = [text.once(f"alloca {forms.vector(float)}") for _ in arguments]
        for argument, buffer in zip(arguments, buffers, strict=True):
            text.write(f"store {forms.typed(argument)}, ptr {buffer}")
        waiting, test = text.once("alloca i64"), text.name()
        text.write(f"store i64 {forms.lane_bits(lanes)}, ptr {waiting}")
        text.go_on(test)
        bits = self.emit(f"load i64, ptr {waiting}")
        done = text.begin_if(self.emit(f"icmp ne i64 {bits}, 0"))
        lane = text.lowest_bit(bits)
        places = [text.word(buffer, lane) for buffer in buffers]
        result = text.call("double", function, *[("double", self.emit(f"load double, ptr {at}")) for at in places])
        text.write(f"store double {result}, ptr {places[0]}")
        text.update(waiting, "and", self.emit(f"sub i64 {bits}, 1"))
        text.write(f"br label {test}")
        text.label(done)
        return self.emit(f"load {forms.vector(float)}, ptr {buffers[0]}")
