"""Runs shards on Ray actors."""
