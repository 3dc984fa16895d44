"""Every form of a vector operation that this machine can run gives what NumPy does, as the portable one must."""

import ctypes
import os
import platform
import subprocess
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest
from llvmlite import ir

from mcdist.kernels import cpu, forms
from mcdist.kernels.cpu import InstructionSet

RUNNABLE = {
    InstructionSet.AVX512: [InstructionSet.AVX512, InstructionSet.AVX2],
    InstructionSet.AVX2: [InstructionSet.AVX2],
    InstructionSet.NEON: [InstructionSet.NEON],
    InstructionSet.PORTABLE: [],
}[cpu.instruction_set()]


@pytest.fixture(params=[*RUNNABLE, InstructionSet.PORTABLE], ids=lambda form: form.value)
def form(request, monkeypatch):
    monkeypatch.setattr(forms, "instruction_set", lambda: request.param)


def compiled(emit, arrays):
    """A function of so many arrays, whose code is emit(builder, *their addresses as words)."""
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [forms.I32.as_pointer()] * arrays), "tested")
    builder = ir.IRBuilder(function.append_basic_block())
    emit(builder, *function.args)
    builder.ret_void()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(module)), cpu.target_machine())
    kind = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arrays)
    return lambda *given: kind(engine.get_function_address("tested"))(*(array.ctypes.data for array in given))


def load(builder, address, lanes, element=forms.I32):
    return builder.load(builder.bitcast(address, ir.VectorType(element, lanes).as_pointer()), align=4)


def store(builder, address, vectors):
    whole = forms.joined(builder, list(vectors))
    builder.store(whole, builder.bitcast(address, whole.type.as_pointer()), align=4)


def load_flags(builder, address, lanes):
    words = load(builder, address, lanes)
    return builder.icmp_unsigned("!=", words, words.type(0))


@pytest.mark.parametrize("lanes", [8, 16])
def test_compressing_keeps_the_flagged_words_and_writes_no_further_than_a_vector(form, lanes):
    def emit(builder, out, words, flags):
        forms.store_compressed(builder, out, load(builder, words, lanes), load_flags(builder, flags, lanes))

    store_compressed, rng = compiled(emit, 3), np.random.default_rng(0)
    for mask in [*range(256), *range(0, 1 << 16, 256), *rng.integers(1 << 16, size=200), (1 << 16) - 1]:
        flags = (mask >> np.arange(lanes) & 1).astype(np.uint32)
        words, out = rng.integers(1 << 32, size=lanes, dtype=np.uint32), np.zeros(2 * lanes, np.uint32)
        store_compressed(out, words, flags)
        assert out[: flags.sum()].tolist() == words[flags == 1].tolist() and not out[lanes:].any()


@pytest.mark.parametrize("lanes", [8, 16])
def test_flags_are_counted(form, lanes):
    def emit(builder, out, flags):
        builder.store(builder.trunc(forms.count(builder, load_flags(builder, flags, lanes)), forms.I32), out)

    count, out = compiled(emit, 2), np.zeros(1, np.uint32)
    for mask in [0, *np.random.default_rng(0).integers(1 << 16, size=200), (1 << 16) - 1]:
        flags = (mask >> np.arange(lanes) & 1).astype(np.uint32)
        count(out, flags)
        assert out[0] == flags.sum()


@pytest.mark.parametrize(("dtype", "element", "lanes"), [(np.uint32, forms.I32, 16), (float, ir.DoubleType(), 8)])
def test_pairs_are_looked_up_in_order(form, dtype, element, lanes):
    def emit(builder, out, table, places):
        store(builder, out, forms.look_up_pairs(builder, table, places, ir.VectorType(element, lanes)))

    rng = np.random.default_rng(0)
    table, places = rng.integers(1 << 32, size=(50, 2)).astype(dtype), rng.integers(50, size=lanes, dtype=np.uint32)
    table.view(np.uint64)[places[0], 0] = 0x7FF0000000000001  # two words, or a NaN that arithmetic would change
    out = np.zeros((2, lanes), dtype)
    compiled(emit, 3)(out, table, places)
    assert out.tobytes() == table[places].T.tobytes()


def test_four_rows_are_transposed(form):
    def emit(builder, out, rows):
        rows = forms.pieces(builder, load(builder, rows, 16, ir.DoubleType()), 4)
        store(builder, out, forms.transposed(builder, *rows))

    rows, out = np.arange(16.0).reshape(4, 4), np.zeros((4, 4))
    compiled(emit, 2)(out, rows)
    assert out.tolist() == rows.T.tolist()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 features")
@pytest.mark.parametrize(
    ("name", "features", "expected"),
    [
        ("znver3", "", "AVX2"),
        ("skylake-avx512", "", "AVX-512"),
        ("skylake-avx512", "-avx512f", "AVX2"),
        ("x86-64", "+avx2", "AVX2"),
        ("sandybridge", "", "portable"),
    ],
)
def test_the_instruction_set_is_the_one_that_numba_targets(name, features, expected):
    code = "from mcdist.kernels.cpu import instruction_set; print(instruction_set().value)"
    settings = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    assert (
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | settings, text=True).strip() == expected
    )
