"""What a summary is made of. The terminal and the page each lay these out in their own way."""

from collections.abc import Iterator
from typing import NamedTuple

DIGITS = 3  # of an error, in the details


class Heading(str):
    pass


class Remark(NamedTuple):
    """Said once, below all the tables, however many estimates it is about."""

    text: str
    about: str = ""
    opening: str = "No error bar for {}: "


ASSUMED = "The error bars for {} assume this: "  # the opening of a remark that gives an assumption

TextTable = list[list[str]]  # the first row has the headings
HeadedCells = list[tuple[str, str]]  # of one row: each cell's heading and text
Pieces = Iterator[str | TextTable | Remark]
