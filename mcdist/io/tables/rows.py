"""A batch of a user's rows, and the checks that turn its columns into numbers, flags and labels."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.errors import McdistError
from mcdist.io.tables.memory import as_numpy
from mcdist.io.tables.spelling import AmbiguousNumber, FileColumn, Spelling
from mcdist.io.tables.text import NUMBER, as_text, is_list
from mcdist.kernels.jit import kernel

TRUE = ("true", "t", "yes", "y", "1")
FALSE = ("false", "f", "no", "n", "0")
# As exports and spreadsheets write a missing value. The last few may also be meant as labels.
NULLS = (
    *("", "NULL", "Null", "null", "(null)", "(NULL)", "[NULL]", "[null]", "<null>"),
    *("\\N", "<NA>", "NaN", "nan", "NaT", "undefined"),
    *("#N/A", "#NULL!", "#REF!", "#VALUE!", "#NAME?", "#NUM!", "#DIV/0!"),
)
NO_VALUE = (*NULLS, "NA", "N/A", "n/a", "None")
FORMULA = r"'*[=+\-@\t\r]"  # how text starts that a spreadsheet would run
PROBABILITIES = ("probability", "behavior_prob", "target_prob")  # which never run into thousands
MISSING = "the value is missing."
AMBIGUOUS = "{} is ambiguous. Write one kind of decimal mark, and no thousands separators."
_CURRENCY = "{} has a currency sign. Save the column as plain numbers, all in one currency."
_MERGED_IDS = "so different ids may have become one. Save ids as integers or text."
_ROUNDED = f"{{}} is too large to be exact as a float, {_MERGED_IDS}"
_WITH_EXPONENT = f"{{}} has an exponent and may be rounded, {_MERGED_IDS}"


@kernel
def all_within(numbers: np.ndarray, low: float, high: float) -> bool:
    """Whether all the numbers lie from low to high, which NaN does not."""
    outside = 0
    for i in range(len(numbers)):
        outside += not (low <= numbers[i]) & (numbers[i] <= high)
    return outside == 0


def as_flags(values: pa.Array) -> pa.Array:
    """Booleans, with null for whatever is neither yes nor no."""
    if pa.types.is_boolean(values.type):
        return values
    if pa.types.is_integer(values.type):
        flags = values.cast(pa.bool_())
        return pc.if_else(pc.equal(flags.cast(values.type), values), flags, None)
    place = pc.index_in(pc.utf8_lower(as_text(values)), pa.array(TRUE + FALSE))
    return pc.less(place, len(TRUE))


def is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


@kernel
def _has_byte(text: np.ndarray, byte: np.uint8) -> bool:
    found = np.uint8(0)
    for i in range(len(text)):
        found = np.uint8(found | (text[i] == byte))
    return bool(found)


def may_hold(text: pa.Array, character: str) -> bool:
    """Whether a column's bytes have this character. That is many times as fast as a search of its cells."""
    data = text.buffers()[2]
    return data is not None and _has_byte(np.frombuffer(data, np.uint8), np.uint8(ord(character)))


def _is_graphic(text: pa.Array) -> bool:
    """Whether it is all ASCII, with no spaces."""
    data = text.buffers()[2]
    return data is not None and bool(np.frombuffer(data, np.int8).min(initial=127) > 32)


def may_be_marked(text: pa.Array) -> bool:
    """Whether any cell is padded, or is short and ends in no digit, as the words for a missing value are."""
    offsets = np.frombuffer(text.buffers()[1], np.int32)[text.offset :][: len(text) + 1]
    return _has_short_word(offsets, np.frombuffer(text.buffers()[2] or b"", np.uint8))


@kernel
def _has_short_word(offsets: np.ndarray, text: np.ndarray) -> bool:
    for i in range(len(offsets) - 1):
        start, stop = np.uint64(offsets[i]), np.uint64(offsets[i + 1])
        if start == stop:
            return True
        first, last = text[start], text[stop - np.uint64(1)]
        is_short_word = (stop - start <= 9) & ((last < 48) | (last > 57))
        if (first <= 32) | (last <= 32) | is_short_word:
            return True
    return False


@dataclass
class Rows:
    origin: str  # the file, for messages
    columns: dict[str, pa.Array]  # by our name
    headers: dict[str, str]  # what the file calls them
    numbering: range | np.ndarray  # each row's number, as an editor or spreadsheet shows it
    separator: str | None = None  # of a CSV file
    has_types: bool = True  # or else every cell is text
    spelling: Spelling = field(default_factory=Spelling)
    advice: dict[str, str] = field(default_factory=dict)  # by column, to end its messages with
    dictionaries: dict[str, pa.DictionaryArray] = field(default_factory=dict)  # the columns that came as categories

    def __len__(self) -> int:
        return len(self.numbering)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def where(self, keep: np.ndarray) -> "Rows":
        columns = {name: values.filter(keep) for name, values in self.columns.items()}
        return replace(self, columns=columns, numbering=self.row_numbers()[keep])

    def take(self, places: np.ndarray) -> "Rows":
        columns = {name: values.take(places) for name, values in self.columns.items()}
        return replace(self, columns=columns, numbering=self.row_numbers()[places])

    def head(self, count: int = 1000) -> "Rows":
        columns = {name: values[:count] for name, values in self.columns.items()}
        return replace(self, columns=columns, numbering=self.numbering[:count])

    def only(self, *names: str) -> "Rows":
        """Those of these columns that it has, to look at without a trace in the table's spelling."""
        columns = {name: self.columns[name] for name in names if name in self}
        return replace(self, columns=columns, spelling=Spelling())

    def row_numbers(self) -> np.ndarray:
        numbering = self.numbering
        return np.arange(numbering.start, numbering.stop) if isinstance(numbering, range) else numbering

    def error(self, index: int, name: str, why: str) -> McdistError:
        where = f"{self.origin}, row {self.numbering[index]}, column {self.headers[name]}"
        return McdistError(f"{where}: {why} {self.advice.get(name, '')}".strip())

    def refuse(self, wrong: pa.Array | np.ndarray, name: str, why: str) -> None:
        """Raise for the first row that is `wrong`. {} in `why` stands for its value."""
        wrong = np.asarray(wrong)
        if wrong.any():
            raise self._first_error(wrong, name, why)

    def _first_error(self, wrong: pa.Array | np.ndarray, name: str, why: str) -> McdistError:
        index = int(np.argmax(wrong))
        return self.error(index, name, why.replace("{}", repr(self.columns[name][index].as_py())))

    def _present(self, name: str) -> pa.Array:
        values = self.columns[name]
        if values.null_count:
            self.refuse(values.is_null(), name, MISSING)
        return values

    def _wrong_type(self, name: str, needed: str) -> McdistError:
        return self.error(0, name, f"it holds {self.columns[name].type}, which cannot be read as {needed}.")

    def labels(self, name: str) -> pa.Array:
        """A column of labels: integers as they are, and anything else as text."""
        labels = self.coded_labels(name)
        return labels if pa.types.is_integer(labels.type) else labels.dictionary_decode()

    def coded_labels(self, name: str) -> pa.Array:
        """Like `labels`, with the text in a dictionary, which may list a label twice."""
        values = self._present(name)
        if pa.types.is_integer(values.type):
            return values
        if pa.types.is_floating(values.type):
            self.refuse(np.isnan(np.asarray(values)), name, MISSING)
        is_text = pa.types.is_string(values.type)
        coded = (values if is_text else self._as_text(name)).dictionary_encode()
        texts = coded.dictionary
        if is_text:
            spellings = self.trimmed(texts)
            texts = as_text(spellings)
            self._refuse_two_spellings(name, spellings, texts)
        empty = pc.equal(texts, "")
        if pc.any(empty).as_py():
            self.refuse(empty.take(coded.indices), name, MISSING)
        return pa.DictionaryArray.from_arrays(coded.indices, texts, safe=False)

    def _as_text(self, name: str) -> pa.Array:
        values = self.columns[name]
        if not isinstance(values.type, pa.OpaqueType):
            with contextlib.suppress(pa.ArrowException, ValueError, OverflowError):
                return as_text(values)
        raise self._wrong_type(name, "labels. Convert it to text")

    def trimmed(self, text: pa.Array) -> pa.Array:
        """The text without spaces around, or the mark that kept a spreadsheet from running it."""
        if not _is_graphic(text):
            text = pc.utf8_trim_whitespace(text)
        if self.separator and may_hold(text, "'"):
            return pc.replace_substring_regex(text, f"^'({FORMULA})", r"\1")
        return text

    def _refuse_two_spellings(self, name: str, spellings: pa.Array, texts: pa.Array) -> None:
        """Refuse two spellings of one number.

        One writer spells a number one way, so 1.1 and 1.10 in one column may well be two codes.
        """
        known = self.spelling.labels[FileColumn(self.origin, name)]
        if not known and not may_hold(spellings, "."):
            return
        is_number = pc.match_substring_regex(spellings, NUMBER)
        pairs = zip(spellings.filter(is_number).to_pylist(), texts.filter(is_number).to_pylist(), strict=True)
        for spelling, text in pairs:
            other = known.setdefault(text, spelling)
            if other.removesuffix(".0") != spelling.removesuffix(".0"):
                advice = "Spell them alike, or if they are two labels, add a letter."
                why = f"{{}} is the same number as {other!r}. {advice}"
                self.refuse(pc.equal(self.trimmed(self.columns[name]), spelling), name, why)

    def ids(self, name: str) -> pa.Array:
        """A column of ids, as integers or text. Unlike labels, they are mostly distinct, and 1.1 is not 1.10."""
        values = self._present(name)
        if pa.types.is_integer(values.type):
            return values
        if pa.types.is_floating(values.type):
            numbers = np.asarray(values)
            self.refuse(np.abs(numbers) > 2 / np.finfo(numbers.dtype).eps, name, _ROUNDED)
            if (numbers == np.floor(numbers)).all():
                return pa.array(numbers.astype(np.int64))
        if not pa.types.is_string(values.type):
            return self.labels(name)
        text = self.trimmed(values)
        if may_be_marked(text):
            self.refuse(pc.is_in(text, pa.array(NO_VALUE)), name, MISSING)
        if may_hold(text, "+"):
            self.refuse(pc.match_substring_regex(text, r"^\d(\.\d+)?[eE]\+\d\d$"), name, _WITH_EXPONENT)
        if may_hold(text, "."):
            return pc.replace_substring_regex(text, r"^(-?\d+)\.0$", r"\1")
        return text

    def flags(self, name: str) -> np.ndarray:
        values = self._present(name)
        if pa.types.is_nested(values.type):
            raise self._wrong_type(name, "true or false")
        flags = as_flags(values if pa.types.is_string(values.type) or values.type == pa.bool_() else self.labels(name))
        self.refuse(flags.is_null(), name, "{} is neither true nor false.")
        return np.asarray(flags)

    def floats(self, name: str) -> np.ndarray:
        """A column of numbers that may not be finite, for a caller with a narrower check of its own."""
        values = self._present(name)
        if isinstance(values, pa.DoubleArray):
            return as_numpy(values)
        if is_numeric(values.type) or pa.types.is_boolean(values.type):
            return as_numpy(values.cast(pa.float64(), safe=False))
        if pa.types.is_binary(values.type):
            return self._parse(name, self._as_text(name))
        if not pa.types.is_string(values.type):
            raise self._wrong_type(name, "one number a row")
        return self._parse(name, values)

    def numbers(self, name: str, largest: float = np.finfo(float).max) -> np.ndarray:
        numbers = self.floats(name)
        if not all_within(numbers, -largest, largest):
            self.refuse(~np.isfinite(numbers), name, "{} is not a finite number.")
            self.refuse(np.abs(numbers) > largest, name, f"{{}} is beyond the limit of ±{largest:g}.")
        return numbers

    def matrix(self, name: str) -> np.ndarray:
        """A row of numbers for each cell, which may be a list, or text that spells one."""
        values = self._present(name)
        if pa.types.is_string(values.type) and values[0].as_py().lstrip().startswith(("[", "(")):
            values = pc.split_pattern_regex(pc.utf8_trim(values, "[]() \t\r\n"), r"[\s,\[\]()]+")
        if not is_list(values.type):
            return self.numbers(name)[:, None]
        widths = np.asarray(pc.list_value_length(values))
        width = self.spelling.widths.setdefault(name, int(widths[0]))
        self.refuse((widths != width) | (widths == 0), name, f"{{}} is not a list of {width or 'some'} numbers.")
        entries = replace(self, columns={name: values.flatten()}, numbering=np.repeat(self.row_numbers(), width))
        return replace(entries, spelling=Spelling()).matrix(name).reshape(len(self), -1)

    def filled(self, name: str, markers: Sequence[str] = NULLS) -> np.ndarray:
        """Which cells have a value. `markers` are the texts that stand for a missing one."""
        values = self.columns[name]
        if pa.types.is_string(values.type) and may_be_marked(values):
            return np.asarray(pc.and_not(values.is_valid(), pc.is_in(self.trimmed(values), pa.array(markers))))
        if values.null_count or pa.types.is_floating(values.type):
            return ~np.asarray(values.is_null(nan_is_null=True))
        return np.ones(len(values), bool)

    def read_filled(
        self, name: str, read: Callable[["Rows"], np.ndarray], blank: object, markers: Sequence[str] = NO_VALUE
    ) -> np.ndarray:
        """What `read` makes of the rows in which this column has a value, and `blank` for each of the others."""
        is_filled = self.filled(name, markers)
        if is_filled.all():
            return read(self)
        values = np.full(len(self), blank)
        if is_filled.any():
            values[is_filled] = read(self.where(is_filled))
        return values

    def _parse(self, name: str, text: pa.Array) -> np.ndarray:
        if len(text) and text[0].as_py().strip().lower() in ("true", "false", "yes", "no"):
            return self.flags(name).astype(float)
        self._note_mark(name, text[:100], ".")  # which mostly spares the search of the rest
        self._note_mark(name, text, ".")
        with contextlib.suppress(pa.ArrowInvalid):
            return np.asarray(pc.cast(text, pa.float64()))
        self._note_mark(name, text, ",")
        text = pc.utf8_trim_whitespace(text)
        self.refuse(pc.equal(text, ""), name, MISSING)
        self.refuse(pc.match_substring_regex(text, r"\d[.,'’\s\pZ]\d{3}[.,]\d|\d['’\s\pZ]\d{3}"), name, AMBIGUOUS)
        text = pc.replace_substring(text, "\u2212", "-")
        text = pc.replace_substring(text, ",", ".")
        text = pc.replace_substring_regex(text, r"^([^eE]*\d)[\s\pZ]*%$", r"\1e-2")
        valid = pc.match_substring_regex(text, r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$")
        if not pc.all(valid).as_py() and not (flags := as_flags(text)).null_count:
            return np.asarray(flags).astype(float)
        self.refuse(pc.match_substring_regex(text, r"\p{Sc}"), name, _CURRENCY)
        self.refuse(pc.invert(valid), name, "{} is not a finite number.")
        return np.asarray(pc.cast(text, pa.float64()))

    def _note_mark(self, name: str, text: pa.Array, mark: str) -> None:
        """Record whether the column shows that this is its decimal mark, and where it may separate thousands."""
        column = FileColumn(self.origin, name)
        shown, ambiguous = self.spelling.decimal_marks[column], self.spelling.ambiguous
        if mark in shown or not may_hold(text, mark):
            return
        grouped = pc.match_substring_regex(text, rf"^[^\d.,]*[1-9]\d{{0,2}}[{mark}]\d{{3}}\D*$")
        if pc.any(pc.and_not(pc.match_substring(text, mark), grouped)).as_py():
            shown.add(mark)
        if name not in PROBABILITIES and (column, mark) not in ambiguous and pc.any(grouped).as_py():
            usual_mark = "," if self.separator == ";" else "."
            ambiguous[column, mark] = AmbiguousNumber(usual_mark, self._first_error(grouped, name, AMBIGUOUS))
