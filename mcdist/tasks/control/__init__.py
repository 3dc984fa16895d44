"""Learning a policy from sampled episodes."""
