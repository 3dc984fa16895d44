"""Returns, tallies and intervals."""
