"""The kinds of problem, each with its own source of episodes. Every source yields the same block."""
