"""The lines of an LLVM function, as they are written."""

import itertools


class Text:
    """Each method that writes an instruction with a result gives the name of that result."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.latest_label = 0  # its place among the lines
        self.preamble: list[str] = []  # run once, before the first lanes
        self.declarations: dict[str, str] = {}
        self._numbers = itertools.count()

    def name(self) -> str:
        return f"%v{next(self._numbers)}"

    def write(self, line: str) -> None:
        self.lines.append(line)

    def emit(self, instruction: str) -> str:
        name = self.name()
        self.write(f"{name} = {instruction}")
        return name

    def once(self, instruction: str) -> str:
        name = self.name()
        self.preamble.append(f"{name} = {instruction}")
        return name

    def call(self, result: str, function: str, *arguments: tuple[str, str]) -> str:
        """Each argument is a type and a value."""
        self.declarations[function] = f"declare {result} @{function}({', '.join(kind for kind, _ in arguments)})"
        return self.emit(f"call {result} @{function}({', '.join(map(' '.join, arguments))})")

    def label(self, name: str) -> None:
        self.latest_label = len(self.lines)
        self.write(f"{name[1:]}:")

    def go_on(self, label: str) -> None:
        self.write(f"br label {label}")
        self.label(label)

    def begin_if(self, condition: str, hint: str = "") -> str:
        """Begin a block that runs if the condition holds. Gives the label of what follows it."""
        block, rest = self.name(), self.name()
        self.write(f"br i1 {condition}, label {block}, label {rest}{hint}")
        self.label(block)
        return rest

    def word(self, start: str, index: int | str) -> str:
        return self.emit(f"getelementptr i64, ptr {start}, i64 {index}")

    def update(self, address: str, opcode: str, value: int | str) -> str:
        result = self.emit(f"{opcode} i64 {self.emit(f'load i64, ptr {address}')}, {value}")
        self.write(f"store i64 {result}, ptr {address}")
        return result

    def lowest_bit(self, bits: str) -> str:
        return self.call("i64", "llvm.cttz.i64", ("i64", bits), ("i1", "true"))
