import subprocess
import sys
from pathlib import Path

import pytest

from mcdist.kernels import cache
from mcdist.kernels.jit import inline, kernel


def double(x):
    return 2 * x


def compilations():
    """By a kernel that starts with nothing in memory, as in a new process."""
    compiled = kernel(double)
    assert (compiled(3), compiled(0.25)) == (6, 0.5)
    return sum(compiled.stats.cache_misses.values())


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "cache_folder", lambda: tmp_path)
    return tmp_path


HARMS = {
    "empty": lambda own, other: b"",
    "truncated": lambda own, other: own[:-100],
    "garbage": lambda own, other: bytes(range(256)),
    "one bit": lambda own, other: own[:500] + bytes([own[500] ^ 1]) + own[501:],
    "another signature's": lambda own, other: other,
}


@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_file_is_compiled_again_once(folder, harm):
    assert (compilations(), compilations()) == (2, 0)
    first, second = folder.iterdir()
    first.write_bytes(HARMS[harm](first.read_bytes(), second.read_bytes()))
    assert (compilations(), compilations()) == (1, 0)


def test_a_folder_that_cannot_be_written_costs_only_time(monkeypatch):
    monkeypatch.setattr(cache, "cache_folder", lambda: Path("/dev/null/kernels"))
    assert (compilations(), compilations()) == (2, 2)


@pytest.mark.parametrize(
    "name", ["kernels/forms.py", "kernels/cpu.py", "kernels/philox.py", "problems/table/forward.py"]
)
def test_an_edit_to_any_source_of_machine_code_changes_the_folder(name, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    before, read = cache.cache_folder.__wrapped__(), Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read(path) + b"#" * path.match(name))
    assert cache.cache_folder.__wrapped__() != before


@inline
def halve(x):
    return x / 2


def test_a_part_has_machine_code_only_in_its_kernel(folder):
    for misses in (1, 0):
        quarter = kernel(lambda x: halve(halve(x)))
        assert (quarter(3.0), len(quarter.stats.cache_misses)) == (0.75, misses)
    (part,) = halve.overloads.values()
    assert part.library.get_pointer_to_function(part.fndesc.llvm_func_name) == 0


def test_closures_do_not_share_code(folder):
    def times(factor):
        return kernel(lambda x: factor * x)

    assert [times(factor)(1) for factor in (2, 3, 2)] == [2, 3, 2]


@pytest.mark.slow
def test_processes_that_compile_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    code = (
        "import sys, numpy; from mcdist.kernels.jit import kernel; double = kernel(lambda x: x + x);"
        "assert all(double(numpy.dtype(kind).type(3)) == 6 for kind in sys.argv[1:]);"
        "print(len(double.stats.cache_misses))"
    )
    kinds = ["int8", "float32", "int64", "float64"]
    racing = [subprocess.Popen([sys.executable, "-c", code, kind]) for kind in kinds]
    assert [process.wait() for process in racing] == [0] * 4
    assert subprocess.check_output([sys.executable, "-c", code, *kinds], text=True) == "0\n"
