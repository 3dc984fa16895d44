"""A problem with a table of its transitions."""
