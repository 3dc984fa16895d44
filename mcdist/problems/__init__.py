"""Where episodes come from. Every source yields the same block."""
