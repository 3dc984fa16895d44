"""Signals that the quick way of reading a log does not serve. `read.py` then takes a slower one."""


class ReadAgain(Exception):
    """The log must be read in another way. No user sees this."""


class Unordered(ReadAgain):
    """The rows must be sorted."""


class NeedsRows(ReadAgain):
    """Sums by episode do not serve, so the rows must be kept."""


class NeedsWhole(ReadAgain):
    """Something is wrong that only reading the log in one go can name by its row, or settle."""
