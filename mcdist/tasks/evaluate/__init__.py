"""The value of one or more targets: the pass over the episodes, the verdicts, and the tables."""

from mcdist.tasks.evaluate.task import evaluate

__all__ = ["evaluate"]
