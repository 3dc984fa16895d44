"""Single numbers that differ from lane to lane: their types, their operators, and the C library's functions."""
