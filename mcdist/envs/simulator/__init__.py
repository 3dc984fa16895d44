"""A simulator as its author sees it: its rules, and the `rng` that they draw from."""
