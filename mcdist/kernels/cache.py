"""Keeps compiled kernels on disk. All use of Numba's private cache interface is here.

Numba's own cache has an index with no lock and data with no checksum. This one has a file for each signature,
which is either whole and right or compiled again.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
import uuid
from pathlib import Path
from typing import Any

import numba
import xxhash
from numba.core import caching, compiler, serialize
from numba.core.runtime import rtsys
from numba.misc import appdirs

_CHECKSUM_BYTES = 16
_IMPORTS_A_COMPILER = re.compile(rb"(?:from|import) (?:numba|llvmlite|mcdist\.kernels\.jit)")


@functools.cache
def cache_folder() -> Path | None:
    """A writable folder keyed on all kernel sources, since a kernel holds the code of its callees."""
    package = Path(__file__).parents[1]
    sources = (path.read_bytes() for path in sorted(package.rglob("*.py")))
    digest = hashlib.sha256(b"".join(source for source in sources if _IMPORTS_A_COMPILER.search(source)))
    roots = (
        os.environ.get("NUMBA_CACHE_DIR"),
        str(package / "__pycache__"),
        appdirs.user_cache_dir("mcdist"),
    )
    for root in filter(None, roots):
        folder = Path(root, f"kernels-{digest.hexdigest()[:16]}")
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError:
            continue
        if os.access(folder, os.W_OK):
            return folder
    return None


def _checksum(file: Path, code: bytes) -> bytes:
    """It covers the name, so that one signature's code cannot pass for another's."""
    return xxhash.xxh3_128_digest(file.name.encode() + code)


class _KernelCache(caching.NullCache):
    def __init__(self, function: Any, folder: Path) -> None:
        self.function, self.folder = function, folder

    def _file(self, signature: Any, codegen: Any) -> Path:
        function = self.function
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        source = (
            function.__module__,
            function.__qualname__,
            function.__code__.co_firstlineno,
            serialize.dumps(closure),
        )
        machine = (codegen.magic_tuple(), numba.__version__, sys.implementation.cache_tag)
        key = xxhash.xxh3_128_hexdigest(repr((source, str(signature), machine)).encode())
        return self.folder / f"{function.__name__}-{key}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # all that machine code needs; a full refresh imports Numba's whole library
        file = self._file(signature, context.codegen())
        try:
            stored = file.read_bytes()
        except OSError:
            return None
        checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum != _checksum(file, code):
            return None
        return compiler.CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # addresses that hold only in this process
            return
        file = self._file(signature, compiled.codegen)
        code = serialize.dumps(compiled._reduce())
        partial = self.folder / f"{uuid.uuid4().hex}.partial"
        with contextlib.suppress(OSError):  # a full disk costs only a later compilation
            try:
                partial.write_bytes(_checksum(file, code) + code)
                partial.replace(file)
            finally:
                partial.unlink(missing_ok=True)


def keep_on_disk(dispatcher: Any) -> None:
    folder = cache_folder()
    if folder and numba.extending.is_jitted(dispatcher):  # it is not, under NUMBA_DISABLE_JIT
        dispatcher._cache = _KernelCache(dispatcher.py_func, folder)
