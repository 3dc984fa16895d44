"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from mcdist.kernels.cache import keep_on_disk
from mcdist.kernels.parts import PartCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels work in arrays that the caller owns, so they need no reference counting (`_nrt`).
OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}


# In kernels, keeps an index signed: Numba turns a mix of signed and unsigned into a float.
signed = cast(Callable[[Any], int], np.int64)


def kernel(function: Function) -> Function:
    """Compile on first call, and keep the machine code on disk.

    An argument that is None is a type of its own, so `if x is None` costs nothing at run time.
    """
    compiled = numba.njit(no_cfunc_wrapper=True, **OPTIONS)(function)
    keep_on_disk(compiled)
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """A part of a kernel: compiled into its callers, and never called from Python."""
    hidden = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(pipeline_class=PartCompiler, **hidden, **OPTIONS)(function))
