"""task=select: the best of many policies, by a race on common random numbers."""

from mcdist.tasks.select.task import select

__all__ = ["select"]
