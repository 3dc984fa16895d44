"""Where a log ends: its columns are named, its rows checked and its episodes ordered, once. Begin with `read.py`."""
