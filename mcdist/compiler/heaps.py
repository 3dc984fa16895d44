"""The functions of `heapq` that keep a list's length, in plain Python that is traced with the user's.

They leave the items where `heapq` does, also among equals.
"""

import heapq
from collections.abc import Callable
from typing import Any

from mcdist.compiler.code import Unsupported


def _settle(heap: list[Any], top: int, item: Any) -> None:
    """Put the item in the gap at `top`. The gap sinks by the smaller children, and the item then rises from there."""
    gap = top
    while 2 * gap + 2 < len(heap):
        left, right = heap[2 * gap + 1], heap[2 * gap + 2]
        goes_left = left < right
        heap[gap] = left if goes_left else right
        gap = 2 * gap + (1 if goes_left else 2)
    if 2 * gap + 1 < len(heap):
        heap[gap] = heap[-1]
        gap = len(heap) - 1
    while gap > top:
        parent = heap[(gap - 1) >> 1]
        if not item < parent:
            break
        heap[gap] = parent
        gap = (gap - 1) >> 1
    heap[gap] = item


def _checked(heap: Any) -> None:
    if not isinstance(heap, list):
        raise TypeError("a heap must be a list")


def _replace(heap: list[Any], item: Any, /) -> Any:
    _checked(heap)
    smallest = heap[0]
    _settle(heap, 0, item)
    return smallest


def _push_and_pop(heap: list[Any], item: Any, /) -> Any:
    _checked(heap)
    return _replace(heap, item) if len(heap) and heap[0] < item else item


def _arrange(heap: list[Any], /) -> None:
    _checked(heap)
    for top in range(len(heap) // 2 - 1, -1, -1):
        _settle(heap, top, heap[top])


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    heapq.heapreplace: _replace,
    heapq.heappushpop: _push_and_pop,
    heapq.heapify: _arrange,
}


def refuse_growth(function: Any) -> None:
    if function is heapq.heappush or function is heapq.heappop:
        raise Unsupported(
            f"calls {function.__name__}(), which changes the length of a list",
            "Where each event brings on the next, heapq.heapreplace(events, later) compiles. Otherwise keep the times "
            "in np.full(100, np.inf): np.argmin(times) is the next event, and np.argmax(times) a free place.",
        )
