"""Which lists, arrays and dicts may be written to, and the long ones that are kept in memory."""
