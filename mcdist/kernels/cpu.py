"""Which CPU kernels are compiled for: this machine's, unless NUMBA_CPU_NAME or NUMBA_CPU_FEATURES names another."""

import enum
import functools

import llvmlite.binding as llvm
from numba.core.registry import cpu_target

_SUM_OF_16_WORDS = (
    "define <16 x i32> @sum(<16 x i32> %a, <16 x i32> %b) { %c = add <16 x i32> %a, %b ret <16 x i32> %c }"
)


class InstructionSet(enum.Enum):
    AVX512 = "AVX-512"
    AVX2 = "AVX2"
    NEON = "NEON"
    PORTABLE = "portable"


def target_machine() -> llvm.TargetMachine:
    """A new LLVM target for the CPU and features that Numba compiles for."""
    triple, cpu, features = cpu_target.target_context.codegen().magic_tuple()
    return llvm.Target.from_triple(triple).create_target_machine(cpu=cpu, features=features, jit=True)


@functools.cache
def instruction_set() -> InstructionSet:
    """The widest vectors that kernels may use.

    A CPU's name implies features that only LLVM knows, so this asks it to add 16 words, and reads how it did.
    """
    assembly = target_machine().emit_assembly(llvm.parse_assembly(_SUM_OF_16_WORDS, llvm.create_context()))
    if "vpaddd\t%zmm" in assembly:
        return InstructionSet.AVX512
    if "vpaddd\t%ymm" in assembly:
        return InstructionSet.AVX2
    if ".4s" in assembly:
        return InstructionSet.NEON
    return InstructionSet.PORTABLE
