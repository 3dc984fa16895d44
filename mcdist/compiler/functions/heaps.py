"""The functions of `heapq`, in plain Python that is traced with the user's.

They leave the items where `heapq` does, also among equals.
"""

import heapq
from collections.abc import Callable
from typing import Any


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
    _rise(heap, top, gap, item)


def _rise(heap: list[Any], top: int, gap: int, item: Any) -> None:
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


def _push(heap: list[Any], item: Any, /) -> None:
    _checked(heap)
    heap.append(item)
    _rise(heap, 0, len(heap) - 1, item)


def _pop(heap: list[Any], /) -> Any:
    _checked(heap)
    last = heap.pop()
    return _replace(heap, last) if heap else last


def _push_and_pop(heap: list[Any], item: Any, /) -> Any:
    _checked(heap)
    return _replace(heap, item) if len(heap) and heap[0] < item else item


def _arrange(heap: list[Any], /) -> None:
    _checked(heap)
    for top in range(len(heap) // 2 - 1, -1, -1):
        _settle(heap, top, heap[top])


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    heapq.heappush: _push,
    heapq.heappop: _pop,
    heapq.heapreplace: _replace,
    heapq.heappushpop: _push_and_pop,
    heapq.heapify: _arrange,
}
