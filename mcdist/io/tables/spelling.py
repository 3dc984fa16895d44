"""What only the whole of a table shows: whether 1.500 is one and a half, and whether 1.10 is the label 1.1."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from mcdist.errors import McdistError

T = TypeVar("T")


class FileColumn(NamedTuple):
    file: str
    name: str


class AmbiguousNumber(NamedTuple):
    """A number whose mark was read as a decimal one, though it may separate thousands."""

    usual_mark: str  # in files with this one's separator
    error: McdistError


def _agree(ours: dict[str, T], theirs: dict[str, T]) -> None:
    for key, value in theirs.items():
        if ours.setdefault(key, value) != value:
            raise McdistError("The parts of the table are spelt differently.")


@dataclass
class Spelling:
    """How a table spells its numbers and labels. All its batches and files share one."""

    decimal_marks: dict[FileColumn, set[str]] = field(default_factory=lambda: defaultdict(set))  # shown beyond doubt
    ambiguous: dict[tuple[FileColumn, str], AmbiguousNumber] = field(default_factory=dict)  # by column and mark
    # How each label that is a number is spelt:
    labels: dict[FileColumn, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))
    widths: dict[str, int] = field(default_factory=dict)  # of the columns of lists

    def merge(self, later: "Spelling") -> None:
        """Take in what a later part of the table showed."""
        for column, marks in later.decimal_marks.items():
            self.decimal_marks[column] |= marks
        self.ambiguous = later.ambiguous | self.ambiguous
        _agree(self.widths, later.widths)
        for column, known in later.labels.items():
            _agree(self.labels[column], known)

    def refuse_ambiguous(self) -> None:
        """Refuse a number whose mark may separate thousands.

        The nearest evidence decides: the column, else the rest of its file, else the separator.
        """
        shown = self.decimal_marks
        in_file: dict[str, set[str]] = defaultdict(set)
        for column, marks in shown.items():
            in_file[column.file] |= marks
        for (column, mark), number in self.ambiguous.items():
            if shown[column] == {mark}:
                continue
            if (in_file[column.file] or {number.usual_mark}) != {mark}:
                raise number.error
