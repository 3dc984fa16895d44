"""How kernels are compiled."""

import gc
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from mcdist.kernels.cache import keep_on_disk

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels work in arrays that the caller owns, so they need no reference counting (`_nrt`).
OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}


# In kernels, keeps an index signed: Numba turns a mix of signed and unsigned into a float.
signed = cast(Callable[[Any], int], np.int64)


def _uncollected(compile: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Compiling makes millions of objects, which the garbage collector would search through again and again."""

    def compile_without_collecting(signature: Any) -> Any:
        if not gc.isenabled():
            return compile(signature)
        gc.disable()
        try:
            return compile(signature)
        finally:
            gc.enable()

    return compile_without_collecting


def kernel(function: Function) -> Function:
    """Compile on first call, and keep the machine code on disk.

    An argument that is None is a type of its own, so `if x is None` costs nothing at run time.
    """
    compiled = numba.njit(no_cfunc_wrapper=True, **OPTIONS)(function)
    if numba.extending.is_jitted(compiled):  # it is not, under NUMBA_DISABLE_JIT
        keep_on_disk(compiled)
        compiled.compile = _uncollected(compiled.compile)
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """A part of a kernel: compiled into its callers, and never called from Python."""
    hidden = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**hidden, **OPTIONS)(function))
