"""Limits the threads of BLAS and OpenMP. They reorder sums, and on a busy machine they wait for each other."""

import functools
import sys
from contextlib import AbstractContextManager
from typing import Literal

from threadpoolctl import ThreadpoolController


@functools.lru_cache(maxsize=1)
def _pools(modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, so that is done again only once an import may have loaded another."""
    return ThreadpoolController()


def one_thread(only: Literal["blas", "openmp"] | None = None) -> AbstractContextManager[object]:
    """Within this, the libraries that are loaded by now use one thread."""
    pools = _pools(len(sys.modules))
    limited: AbstractContextManager[object] = (pools.select(user_api=only) if only else pools).limit(limits=1)
    return limited
