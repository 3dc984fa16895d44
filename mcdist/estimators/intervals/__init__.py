"""From the records of a tally to errors and intervals, or to the reason why there are none."""
