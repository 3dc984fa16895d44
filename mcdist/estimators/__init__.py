"""Estimators, the tallies that they are read from, and their intervals."""
