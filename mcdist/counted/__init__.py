"""Counts of transitions, and the model that they make. `model_based`, `safe` and control's lookahead all use it."""
