"""Every CPU's form of an operation gives what the portable one and Python give, within the bounds that are claimed."""

import math
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_simulators_language import draws, float_arithmetic, for_loops, integer_arithmetic, returns, tables

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.backend import machine
from mcdist.compiler.backend.forms import Avx2, Portable, Single, WideFlags
from mcdist.compiler.bounds import UNKNOWN, Bounds
from mcdist.compiler.code import Code, writing
from mcdist.compiler.containers import values
from mcdist.compiler.frontend.tracer import call
from mcdist.kernels.cpu import InstructionSet, instruction_set
from mcdist.problems.simulator.stage import Call, Stage

pytestmark = pytest.mark.usefixtures("never_recalled")
FORMS = [(Portable, 16), (WideFlags, 8), (Single, 1)]
if instruction_set() in (InstructionSet.AVX2, InstructionSet.AVX512):
    FORMS += [(Avx2, 4), (Avx2, 16)]
TABLE, SMALL_TABLE = np.arange(100) ** 2 - 50, np.array([-3, 0, 4, 1, 1])
EDGES = [sign * 2**power + step for sign in (1, -1) for power in (0, 16, 31, 32, 51, 52, 53, 62) for step in (-1, 0, 1)]
INTEGERS = st.sampled_from(EDGES) | st.integers(-99, 99) | st.integers(-(2**62), 2**62)
FLOATS = st.floats(-(2.0**53), 2.0**53) | st.floats(-9, 9) | INTEGERS.map(float) | st.sampled_from([-0.0, math.nan])


def columns_of(elements):
    """Sixteen numbers, often from a narrow range."""
    pool = st.lists(elements, min_size=1, max_size=5)
    return pool.flatmap(lambda some: st.lists(st.sampled_from(some), min_size=16, max_size=16))


def compiled(function, columns, forms, monkeypatch):
    """The results, or None at a fault. The compiler is told the tightest bounds that the numbers have."""
    code = Code()
    with writing(code):
        loaded = []
        for place, column in enumerate(columns):
            bounds = UNKNOWN if np.isnan(column).any() else Bounds(min(column), max(column))
            loaded.append(numbers.emit("load", type(column[0]), bounds=bounds, detail=place))
        result = call(function, *loaded)
        kind = float if numbers.kind_of(result) is float else int
        code.outputs[0] = numbers.operand(result, kind)
    monkeypatch.setattr(machine, "forms_for", lambda routine: forms[0](forms[1]))
    stage, rows = Stage(code, len(columns)), np.array([np.array(column).view(np.uint64) for column in columns])
    with Call(stage, np.zeros(1, np.uint64), np.zeros(stage.branches, np.int64)) as running:
        if running.run(rows, 16):
            return None
    found, bounds = rows[0].view(kind).tolist(), code.outputs[0].bounds
    assert bounds == UNKNOWN or all(bounds.low <= number <= bounds.high for number in found)
    return found


def check(function, columns, monkeypatch):
    portable, *others = (compiled(function, columns, forms, monkeypatch) for forms in FORMS)
    assert all(repr(other) == repr(portable) for other in others)
    if portable is None:
        assert max(abs(x) for column in columns for x in column) >= 2**31 or not np.all(np.abs(columns) > 1e-9)
    else:
        kind = type(portable[0])
        assert repr(portable) == repr([kind(function(*row)) for row in zip(*columns, strict=True)])


ON_INTEGERS = [
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, min, max),
    *(operator.and_, operator.or_, operator.xor, operator.lt, operator.le, operator.eq, operator.ne),
    lambda a, b: float(a),
    lambda a, b: abs(a) >> b % 70,
    lambda a, b: a >> 3,
    lambda a, b: a % 9 << b % 50,
    lambda a, b: a // 7 + a % 10 + a // 4 + a % 8 + b % 1000 // 3,
    lambda a, b: (a < b) + (a == b or b > 0) + (0 if a > b else b) + (a if a != 0 and b < 0 else 0),
    lambda a, b: TABLE[a % 200 - 100] + SMALL_TABLE[b % 5],
]
ON_FLOATS = [
    *(operator.add, operator.mul, operator.lt, operator.le, operator.eq, operator.ne, min, max),
    lambda a, b: int(a),
    lambda a, b: math.floor(a) - math.ceil(b),
    lambda a, b: -abs(a) if b > 0 else 0.0,
    lambda a, b: -0.0 if b > 0 else a,
    lambda a, b: math.sqrt(abs(a)) / b,
    lambda a, b: math.exp(-abs(a)) + math.log(abs(b)),
]


@pytest.mark.slow
@pytest.mark.parametrize("function", ON_INTEGERS)
@settings(max_examples=6)
@given(columns_of(INTEGERS), columns_of(INTEGERS))
def test_integers(function, monkeypatch, a, b):
    check(function, [a, b], monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("function", ON_FLOATS)
@settings(max_examples=6)
@given(columns_of(FLOATS), columns_of(FLOATS))
def test_floats(function, monkeypatch, a, b):
    check(function, [a, b], monkeypatch)


@pytest.mark.parametrize("size", [2**31 - 1, 2**31, 2**51 - 1, 2**51, 2**53 - 1])
def test_at_the_edges_of_the_narrow_forms(size, monkeypatch):
    column = [size, -size, size - 1, 1 - size, 0, 1, -1, size // 3] * 2
    for function in (
        min,
        max,
        lambda a, b: a * 3 * (b % 100),
        lambda a, b: float(a),
        lambda a, b: int(a - 0.25 * (a % 2)),
    ):
        assert compiled(function, [column, column[::-1]], FORMS[0], monkeypatch) is not None
        check(function, [column, column[::-1]], monkeypatch)


@pytest.mark.parametrize("forms", FORMS)
def test_an_index_in_an_idle_lane_stays_in_its_table(forms, monkeypatch):
    look_up = values.direct(lambda index: values.look_up(TABLE, numbers.narrowed(index, Bounds(0, 99))))
    junk = [5, -1, 100, 2**32, 2**32 + 7, -(2**63), 2**63 - 1, 99] * 2
    found = compiled(look_up, [junk], forms, monkeypatch)
    assert set(found) <= set(TABLE) and (found[0], found[7]) == (TABLE[5], TABLE[99])


@pytest.mark.slow
@pytest.mark.parametrize("function", [for_loops, integer_arithmetic, float_arithmetic, tables, draws])
def test_whole_programs(function, monkeypatch):
    results = []
    for kind, lanes in FORMS[::2]:
        monkeypatch.setattr(machine, "forms_for", lambda routine, kind=kind, lanes=lanes: kind(lanes))
        results.append(returns(function, True).tolist())
    assert all(result == results[0] for result in results)
