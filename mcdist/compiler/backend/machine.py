"""A routine's machine code, for the CPU that this process compiles for."""

import ctypes
import functools
import threading
import weakref
from collections import Counter
from typing import Any

import llvmlite.binding as llvm

from mcdist.compiler.backend.forms import Avx2, Portable, Single, WideFlags
from mcdist.compiler.backend.lowering import Lowering
from mcdist.compiler.backend.skips import with_skips
from mcdist.compiler.instructions import ROW_LANES, Routine
from mcdist.kernels.cpu import InstructionSet, instruction_set, target_machine

_SLOW_OPERATIONS = ("div", "sqrt", "call")
_INSTRUCTIONS_OF_A_WAIT = 128  # so many others for each slow operation keep the CPU busy meanwhile
SKIPPED_COST = {1: 12, 4: 24, 8: 40, 16: 40}  # by lanes: the least that is worth a branch, which may be mispredicted
_LANES_OF_A_REGISTER = dict.fromkeys(InstructionSet, 2) | {InstructionSet.AVX2: 4, InstructionSet.AVX512: 8}
_COST_OF_ONE = 0.9  # the registers' worth of useful lanes that it takes to match code for one, which can branch
_compiling = threading.Lock()


def forms_for(routine: Routine) -> Portable:
    """The fewer lanes at a time, the more stays in the CPU's registers. More hide the waits for slow operations."""
    if instruction_set() is InstructionSet.AVX512:
        return Portable(ROW_LANES)
    operations = Counter(instruction.operation for instruction in routine.instructions)
    slow = sum(operations[name] for name in _SLOW_OPERATIONS)
    if slow * _INSTRUCTIONS_OF_A_WAIT > len(routine.instructions):
        lanes = ROW_LANES
    elif slow or operations["loop"] or instruction_set() is not InstructionSet.AVX2:
        lanes = ROW_LANES // 2
    else:
        lanes = ROW_LANES // 4
    return Avx2(lanes) if instruction_set() is InstructionSet.AVX2 else WideFlags(lanes)


class Machine:
    """Machine code, which is freed with this object."""

    def __init__(self, text: str, may_combine: bool, lanes: int) -> None:
        self.lanes = lanes
        target, context = target_machine(), llvm.create_context()
        module = llvm.parse_assembly(text, context)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        if may_combine:
            passes.add_instruction_combine_pass()
        passes.add_new_gvn_pass()
        passes.add_simplify_cfg_pass()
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


def is_better_alone(busy_share: float) -> bool:
    """Whether to play one episode at a time, where only this share of the lanes' work is of use."""
    return busy_share * _LANES_OF_A_REGISTER[instruction_set()] < _COST_OF_ONE


def machine(routine: Routine, is_alone: bool = False) -> Machine:
    """The text is all that the code depends on, so equal texts can share it."""
    forms = Single() if is_alone else forms_for(routine)
    text = Lowering(with_skips(routine, SKIPPED_COST[forms.lanes]), forms).function()
    with _compiling:
        return _recent(text, forms.may_combine, forms.lanes)
