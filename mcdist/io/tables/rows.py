"""A batch of a user's rows, and the checks that turn its columns into numbers, flags and labels."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.errors import McdistError

TRUE = ("true", "t", "yes", "y", "1", "1.0")
FALSE = ("false", "f", "no", "n", "0", "0.0")
FORMULA = r"'*[=+\-@\t\r]"  # how text starts that a spreadsheet would run
_GROUPED = r"^[+-]?[1-9]\d{0,2},\d{3}$"


def plain_name(name: object) -> str:
    """A column's name without regard to case, spaces or quotes."""
    return re.sub(r"[\s\-_]+", "_", str(name).strip(" \t\r\n\ufeff\"'").lower())


def as_text(values: Any) -> Any:
    """Labels match by their text, so 36 equals "36", and "007" is not 7."""
    return pc.utf8_trim_whitespace(pc.cast(values, pa.string()))


def as_flags(values: Any) -> Any:
    """Booleans, with null for whatever is neither yes nor no."""
    if pa.types.is_boolean(values.type):
        return values
    place = pc.index_in(pc.utf8_lower(as_text(values)), pa.array(TRUE + FALSE))
    return pc.less(place, len(TRUE))


@dataclass
class Rows:
    origin: str  # the file, for messages
    columns: dict[str, Any]  # by our name
    headers: dict[str, str]  # what the file calls them
    numbering: range | np.ndarray  # each row's number, as an editor or spreadsheet shows it
    separator: str | None = None  # of a CSV file

    def __len__(self) -> int:
        return len(self.numbering)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def where(self, keep: np.ndarray) -> "Rows":
        columns = {name: values.filter(keep) for name, values in self.columns.items()}
        return replace(self, columns=columns, numbering=self.row_numbers()[keep])

    def row_numbers(self) -> np.ndarray:
        numbering = self.numbering
        return np.arange(numbering.start, numbering.stop) if isinstance(numbering, range) else numbering

    def error(self, index: int, name: str, why: str) -> McdistError:
        return McdistError(f"{self.origin}, row {self.numbering[index]}, column {self.headers[name]}: {why}")

    def refuse(self, wrong: Any, name: str, why: str) -> None:
        """Raise for the first row that is `wrong`. {} in `why` stands for its value."""
        if np.any(wrong := np.asarray(wrong)):
            index = int(wrong.argmax())
            raise self.error(index, name, why.replace("{}", repr(self.columns[name][index].as_py())))

    def _present(self, name: str) -> Any:
        values = self.columns[name]
        if pa.types.is_nested(values.type):
            raise self.error(0, name, "it holds lists or records, where one value a row is needed.")
        if values.null_count:
            self.refuse(values.is_null(), name, "the value is missing.")
        return values

    def labels(self, name: str) -> Any:
        """Integers as they are, and anything else as text."""
        values = self._present(name)
        if pa.types.is_integer(values.type):
            return values
        if pa.types.is_floating(values.type):
            self.refuse(pc.is_nan(values), name, "the value is missing.")
        text = as_text(values)
        self.refuse(pc.equal(text, ""), name, "the value is missing.")
        if self.separator and pc.any(pc.starts_with(text, "'")).as_py():
            text = pc.replace_substring_regex(text, f"^'({FORMULA})", r"\1")
        return text

    def flags(self, name: str) -> np.ndarray:
        flags = as_flags(self._present(name))
        self.refuse(flags.is_null(), name, "{} is neither true nor false.")
        return np.asarray(flags)

    def floats(self, name: str) -> np.ndarray:
        """Unchecked, for a caller with a narrower check of its own."""
        values = self._present(name)
        kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
        if any(is_kind(values.type) for is_kind in kinds):
            return np.asarray(values if values.type == pa.float64() else values.cast(pa.float64(), safe=False))
        return self._parse(name, values.cast(pa.string()))

    def numbers(self, name: str, largest: float = np.finfo(float).max) -> np.ndarray:
        numbers = self.floats(name)
        if len(numbers) and not -largest <= numbers.min() <= numbers.max() <= largest:
            self.refuse(~np.isfinite(numbers), name, "{} is not a finite number.")
            self.refuse(np.abs(numbers) > largest, name, f"{{}} is beyond the limit of ±{largest:g}.")
        return numbers

    def _parse(self, name: str, text: Any) -> np.ndarray:
        try:
            return np.asarray(pc.cast(text, pa.float64()))
        except pa.ArrowInvalid:
            text = as_text(text)
        self.refuse(pc.equal(text, ""), name, "the value is missing.")
        text = pc.replace_substring(text, "\u2212", "-")
        if pc.any(commas := pc.match_substring(text, ",")).as_py():
            # 1,234 is a decimal only where the file shows that it writes decimals with a comma.
            grouped = pc.match_substring_regex(text, _GROUPED)
            shown = self.separator == ";" or pc.any(pc.and_not(commas, grouped)).as_py()
            if not shown or pc.any(pc.match_substring(text, ".")).as_py():
                advice = "{} is ambiguous. Write one kind of decimal mark, and no thousands separators."
                self.refuse(commas, name, advice)
            text = pc.replace_substring(text, ",", ".")
        text = pc.replace_substring_regex(text, r"^([^eE]*\d)\s*%$", r"\1e-2")
        valid = pc.match_substring_regex(text, r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$")
        self.refuse(pc.invert(valid), name, "{} is not a finite number.")
        return np.asarray(pc.cast(text, pa.float64()))
