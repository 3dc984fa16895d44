"""The LLVM function that is being written, and its machine code."""

import contextlib
import ctypes
import functools
import itertools
import linecache
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

LANES = 16
MAX_LINES = 60_000
PACKAGE = str(Path(__file__).parents[3]) + os.sep
LIBRARIES = {*sys.stdlib_module_names, "numpy", "scipy", "pandas", "pyarrow", "sklearn", "torch"}  # never looked into
Places = tuple[tuple[str, int], ...]  # file and line of each call in the user's code, outermost first

_tracing = threading.local()
_compiling = threading.Lock()


class Unsupported(Exception):
    """Python that has no vector form. The argument completes "it ..."."""

    def __init__(
        self, reason: str, way_out: str = "Give the Simulator compile=False to run it as plain Python."
    ) -> None:
        self.reason, self.way_out, self.places = reason, way_out, current().places


class Dead(Exception):
    """Every lane that gets here has a fault."""


class Fault(NamedTuple):
    """A check in compiled code."""

    reason: str
    places: Places


def show(places: Places) -> str:
    lines = [f'\n  File "{file}", line {line}\n    {linecache.getline(file, line).strip()}' for file, line in places]
    return "".join(line.rstrip() for line in lines)


class Code:
    """A function that is called with rows of 16 lanes, and stops at the first fault."""

    def __init__(self) -> None:
        self.preamble: list[str] = []  # run once, before the first row
        self.lines: list[str] = []
        self.declarations: dict[str, str] = {}
        self.tables: list[np.ndarray] = []
        self.faults: list[Fault] = []
        self.owned: dict[int, tuple[Any, Any]] = {}  # lists and arrays made here, each with the mask of that time
        self.shared: dict[int, Any] = {}  # copies of those that had several names, and their originals
        self.frames: list[Any] = []  # the stack of each call in the user's code
        self.mask: Any = True  # the lanes that the present statement runs in
        self.places: Places = ()
        self._copies: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._numbers = itertools.count()

    def name(self) -> str:
        return f"%v{next(self._numbers)}"

    def emit(self, instruction: str) -> str:
        name = self.name()
        self.lines.append(f"{name} = {instruction}")
        return name

    def branch(self, condition: str, yes: str, no: str) -> None:
        self.lines.append(f"br i1 {condition}, label {yes}, label {no}")

    def label(self, name: str) -> None:
        self.lines.append(f"{name[1:]}:")

    def jump(self, name: str) -> None:
        self.lines.append(f"br label {name}")

    def allocate(self, llvm_type: str) -> str:
        name = self.name()
        self.preamble.append(f"{name} = alloca {llvm_type}")
        return name

    def copy_of(self, table: np.ndarray, dtype: type) -> np.ndarray:
        """One for all the places that read the user's array."""
        memory = repr(table.__array_interface__)
        if memory not in self._copies:
            self._copies[memory] = table, np.array(table, dtype)
        return self._copies[memory][1]

    def address_of(self, table: np.ndarray) -> str:
        entry, name = self.name(), self.name()
        self.preamble.append(f"{entry} = getelementptr ptr, ptr %tables, i64 {len(self.tables)}")
        self.preamble.append(f"{name} = load ptr, ptr {entry}")
        self.tables.append(table)
        return name

    def call(self, result: str, function: str, *arguments: tuple[str, str]) -> str:
        """Each argument is a type and a value."""
        self.declarations[function] = f"declare {result} @{function}({', '.join(kind for kind, _ in arguments)})"
        return self.emit(f"call {result} @{function}({', '.join(map(' '.join, arguments))})")

    def text(self, columns: int) -> str:
        return _FUNCTION.format(
            declarations="\n".join(self.declarations.values()),
            preamble="\n".join(self.preamble),
            body="\n".join(self.lines),
            columns=columns,
            lanes=LANES,
        )


_FUNCTION = """
{declarations}
define i64 @run(ptr noalias %rows, i64 %count, ptr noalias %tables) #0 {{
entry:
{preamble}
br label %begin
begin:
%first = phi i64 [0, %entry], [%next, %end]
%offset = mul i64 %first, {columns}
%row = getelementptr i64, ptr %rows, i64 %offset
%left = sub i64 %count, %first
{body}
br label %end
end:
%next = add i64 %first, {lanes}
%more = icmp slt i64 %next, %count
br i1 %more, label %begin, label %done
done:
ret i64 0
}}
attributes #0 = {{ nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512" }}
"""


def current() -> Code:
    code: Code = _tracing.code
    return code


@contextlib.contextmanager
def writing(code: Code) -> Iterator[None]:
    _tracing.code = code
    try:
        yield
    finally:
        del _tracing.code


class Machine:
    """Machine code, which is freed with this object."""

    def __init__(self, text: str) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        target = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            cpu=os.environ.get("NUMBA_CPU_NAME", llvm.get_host_cpu_name()),
            features=os.environ.get("NUMBA_CPU_FEATURES", llvm.get_host_cpu_features().flatten()),
            jit=True,
        )
        context = llvm.create_context()
        module = llvm.parse_assembly(text, context)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_new_gvn_pass()
        passes.add_aggressive_dce_pass()
        passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))
        engine = llvm.create_mcjit_compiler(module, target)
        engine.finalize_object()
        weakref.finalize(self, _free, engine, context).atexit = False
        self.address = engine.get_function_address("run")
        word = ctypes.c_int64
        self.run = ctypes.CFUNCTYPE(word, word, word, word)(self.address)


def _free(engine: Any, context: Any) -> None:
    """In this order, which the garbage collector would not keep."""
    engine.close()
    context.close()


_recent = functools.lru_cache(maxsize=8)(Machine)


def machine(text: str) -> Machine:
    """The text is all that the code depends on, so equal texts can share it."""
    with _compiling:
        return _recent(text)
