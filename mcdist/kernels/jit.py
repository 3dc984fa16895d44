"""How kernels are compiled and cached."""

import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
import platformdirs

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels work in arrays that the caller owns, so they need no reference counting (`_nrt`).
OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}


# In kernels, keeps an index signed: Numba turns a mix of signed and unsigned into a float.
signed = cast(Callable[[Any], int], np.int64)


@functools.cache
def cache_folder() -> str | None:
    """A writable folder keyed on all kernel sources: Numba misses edits to a callee's file."""
    package = Path(__file__).parents[1]
    sources = (path.read_bytes() for path in sorted(package.rglob("*.py")))
    digest = hashlib.sha256(b"".join(s for s in sources if b"mcdist.kernels.jit" in s or b"numba" in s))
    roots = (
        os.environ.get("NUMBA_CACHE_DIR"),
        str(package / "__pycache__"),
        platformdirs.user_cache_dir("mcdist"),
    )
    for root in filter(None, roots):
        folder = Path(root, f"kernels-{digest.hexdigest()[:16]}")
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError:
            continue
        if os.access(folder, os.W_OK):
            return str(folder)
    return None


def kernel(function: Function) -> Function:
    """Compile on first call, and keep the machine code on disk.

    An argument that is None is a type of its own, so `if x is None` costs nothing at run time.
    """
    config: Any = numba.config
    folder, previous = cache_folder(), config.CACHE_DIR
    config.CACHE_DIR = folder or previous
    try:
        compiled = numba.njit(cache=folder is not None, no_cfunc_wrapper=True, **OPTIONS)(function)
    finally:
        config.CACHE_DIR = previous
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """A part of a kernel: compiled into its callers, and never called from Python."""
    hidden = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**hidden, **OPTIONS)(function))
