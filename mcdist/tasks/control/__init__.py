"""Learning a policy from sampled episodes: the rounds, the improvement and the scoring."""

from mcdist.tasks.control.task import control

__all__ = ["control"]
