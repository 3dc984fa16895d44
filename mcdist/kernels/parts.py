"""Compiles the parts of kernels no further than their callers need. It uses Numba's private interface.

Numba would optimise each part and make machine code of it, and do so again in each part that it is nested in.
Only the kernel's own machine code is ever run.
"""

from types import SimpleNamespace
from typing import Any

from numba.core import codegen, compiler


class _PartLibrary(codegen.JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """The kernel does this, for all its parts at once."""

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    @property
    def codegen(self) -> Any:
        """Numba uses this only to point machine code to its Python objects, and a part has neither."""
        return SimpleNamespace(set_env=lambda name, objects: None)


class PartCompiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _PartLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
