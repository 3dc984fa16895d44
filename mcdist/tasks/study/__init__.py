"""Many independent runs, read at checkpoints and judged against the truth."""

from mcdist.tasks.study.task import study

__all__ = ["study"]
