"""A column of numbers, timestamps or dates, as numbers in the same order.

Whole numbers stay whole, and timestamps become nanoseconds, since a float cannot tell those apart.
"""

import bisect
import contextlib
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.errors import McdistError
from mcdist.io.tables.layout import DATE
from mcdist.io.tables.rows import MISSING, Rows, may_be_marked

DAY = 86_400 * 10**9
EXAMPLE = "2024-01-31 09:30:00"
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()
# Hours ahead of UTC. Where two places share a name, rows of one place still come in the right order.
_ZONES = {"CET": 1, "CEST": 2, "BST": 1, "EET": 2, "EEST": 3, "JST": 9}
_ZONES |= {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?"
_YEAR_LAST = r"(\d\d?)[-/](\d\d?)[-/](\d{4}|\d\d)\b"  # where the day or the month may come first
_REAL_DAY = r"^(1[7-9]|2[01])\d\d-(0?[1-9]|1[0-2])-(0?[1-9]|[12]\d|3[01])([ T]|$)"  # unlike 0000-00-00 or 9999-12-31
_ZONED = r":.*[-+Z]"
# Each turns one habit into ISO 8601.
_TO_ISO = [
    (r"^(\d\d?)\.(\d\d?)\.(\d{4})", r"\3-\2-\1"),
    (r"^(\d{4})[/.](\d\d?)[/.]", r"\1-\2-"),
    (r"^(\d{4})(\d\d)(\d\d)[-T_ ](\d\d):?(\d\d):?(\d\d)", r"\1-\2-\3 \4:\5:\6"),
    (r"^(\d\d?:\d\d:)", r"1970-01-01 \1"),
    (r"^(\d{4}-\d\d?-\d\d?), ", r"\1 "),
    (r"\[[\w/+-]+\]$", ""),
    (r"([-+]\d\d:?\d\d) [A-Z]{3,5}$", r"\1"),
    (r" ?(?:UTC|GMT)$", "Z"),
    (r"(:\d\d(?:[.,]\d+)?) ?(?:UTC|GMT| )([-+]\d\d)", r"\1\2"),
    (r"(:\d\d),(\d)", r"\1.\2"),
]
_PADDED = [(r"^(\d{4})-(\d)-", r"\1-0\2-"), (r"^(\d{4}-\d\d)-(\d)\b", r"\1-0\2"), (r"[ T](\d):", r" 0\1:")]


def times(rows: Rows, name: str, day_first: bool | None = None) -> np.ndarray:
    """The column's times. Dates such as 01/02/2024 are read only if it is said whether the day comes first."""
    values = rows.columns[name]
    rows.refuse(values.is_null() if values.null_count else False, name, MISSING)
    if pa.types.is_string(values.type):
        values = _from_text(rows, name, day_first)
    if pa.types.is_integer(values.type):
        with contextlib.suppress(pa.ArrowInvalid):
            return np.asarray(values.cast(pa.int64()))
    if pa.types.is_temporal(values.type) and not pa.types.is_interval(values.type):
        return _nanoseconds(values)
    return replace(rows, advice={name: _advice(rows, name)}).numbers(name)


def checked_times(rows: Rows, name: str) -> np.ndarray:
    """The column's times. Dates are read all at once, so an error takes a search for the first row that has it."""

    def fail_by(row: int) -> bool:
        with contextlib.suppress(McdistError):
            times(rows.head(row + 1), name)
            return False
        return True

    with contextlib.suppress(McdistError):
        return times(rows, name)
    first_wrong = bisect.bisect_left(range(len(rows)), True, key=fail_by)
    return times(rows.head(first_wrong + 1), name)  # which raises the error


def legible_dates(text: pa.Array) -> np.ndarray:
    """The dates as numbers, with NaN for each cell that is no clear, real date.

    One without a zone is taken as UTC, which is only a guess.
    """
    text, moments = _as_iso(pc.utf8_trim_whitespace(text), None, is_mixed=True), np.full(len(text), np.nan)
    is_real, is_zoned = (np.asarray(pc.match_substring_regex(text, pattern)) for pattern in (_REAL_DAY, _ZONED))
    for alike in (is_real & is_zoned, is_real & ~is_zoned):
        if alike.any() and (stamps := _timestamps(text.filter(alike))) is not None:
            moments[alike] = _nanoseconds(stamps)
    return moments


def holds_dates(values: pa.Array) -> bool:
    if pa.types.is_string(values.type):
        return any(re.match(DATE, cell or "") for cell in values[:100].to_pylist())
    return bool(pa.types.is_timestamp(values.type) or pa.types.is_date(values.type))


def has_year_last(values: pa.Array) -> bool:
    return pa.types.is_string(values.type) and re.match(rf"\s*{_YEAR_LAST}", values[0].as_py() or "") is not None


def _advice(rows: Rows, name: str) -> str:
    return f"Write times as numbers, or as ISO dates like {EXAMPLE}. {rows.advice.get(name, '')}"


def _nanoseconds(values: pa.Array) -> np.ndarray:
    """Timestamps, dates or durations as nanoseconds.

    The files of one log may differ in their unit. Dates beyond the years 1678 to 2261 give floats.
    """
    if pa.types.is_date(values.type):
        unit = DAY if values.type == pa.date32() else 10**6
    else:
        unit = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}[values.type.unit]
    ticks = np.asarray(values.view(f"int{values.type.bit_width}")).astype(np.int64, copy=False)
    fits = max(int(ticks.max()), -int(ticks.min())) * unit < 1 << 63
    return ticks * (unit if fits else float(unit))


def _from_text(rows: Rows, name: str, day_first: bool | None) -> pa.Array:
    """The column as integers or timestamps. Other numbers stay text. An error blames the last row."""
    text = rows.columns[name]
    text = pc.utf8_trim_whitespace(text) if may_be_marked(text) else text
    first = text[0].as_py()
    if re.fullmatch(r"-?\d+", first):
        with contextlib.suppress(pa.ArrowInvalid):
            return text.cast(pa.int64())
    if re.fullmatch(r"[-+\d]?[\d.,]*([eE][-+]?\d+)?", first) and first.count(".") < 2:
        return text
    if re.match(r"\d+ days? ", first) and (durations := _durations(text)) is not None:
        return durations
    for is_mixed in (False, True):  # at first, only the habits of the first cell are looked for
        if (stamps := _timestamps(_as_iso(text, day_first, is_mixed))) is not None:
            return stamps
    rows.refuse(~rows.filled(name), name, MISSING)
    why = f"{text[-1].as_py()!r} is no clear date, or not in the form of those above it. {_advice(rows, name)}"
    raise rows.error(len(rows) - 1, name, why)


def _durations(text: pa.Array) -> pa.Array | None:
    """Durations as pandas writes them: 0 days 00:01:30."""
    parts = pc.extract_regex(text, r"^(?P<days>\d{1,4}) days? (?P<clock>\d\d:[\d:.]+)$")
    if parts.null_count or (clock := _timestamps(_as_iso(parts.field("clock"), None, False))) is None:
        return None
    return pa.array(np.asarray(parts.field("days").cast(pa.int64())) * DAY + _nanoseconds(clock), pa.duration("ns"))


def _as_iso(text: pa.Array, day_first: bool | None, is_mixed: bool) -> pa.Array:
    if day_first is not None and has_year_last(text):
        text = pc.replace_substring_regex(text, f"^{_YEAR_LAST}", r"\3-\2-\1" if day_first else r"\3-\1-\2")
        text = pc.replace_substring_regex(text, r"^(\d\d-)", r"20\1")
    if re.search("(?i)" + "|".join(_MONTHS), text[0].as_py().partition("[")[0]):
        text = pc.replace_substring_regex(text, r"^(Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? ", "")
        text = pc.replace_substring_regex(text, r"^(\w+) +(\d\d?) (\d\d:.*) (\d{4})$", r"\1 \2 \4 \3")  # C's ctime
        text = pc.replace_substring_regex(text, r"^(\d\d)/(\w+)/(\d{4}):", r"\1 \2 \3 ")  # a web server's
        for number, month in enumerate(_MONTHS, 1):
            text = pc.replace_substring_regex(text, rf"(?i)^(\d\d?)[- ]{month}[a-z]*[- ](\d{{4}})", rf"\2-{number}-\1")
            text = pc.replace_substring_regex(text, rf"(?i)^{month}[a-z]* (\d\d?),? (\d{{4}})", rf"\2-{number}-\1")
    for pattern, replacement in _TO_ISO:
        if is_mixed or re.search(pattern, text[0].as_py()):
            text = pc.replace_substring_regex(text, pattern, replacement)
    if text[0].as_py().rpartition(" ")[2] in _ZONES:
        for zone, hours in _ZONES.items():
            text = pc.replace_substring(text, f" {zone}", f"{hours:+03}:00")
    return text


def _timestamps(text: pa.Array) -> pa.Array | None:
    """The texts as timestamps. None unless all are dates, and either all or none have a zone."""
    if not re.match(_YEAR_FIRST, first := text[0].as_py()):
        return None
    if re.search(r"(?i)[ap]m$", first):
        return _on_a_clock_of_twelve(text)
    kind = pa.timestamp("ns", "UTC" if re.search(_ZONED, first) else None)
    with contextlib.suppress(pa.ArrowInvalid):
        return text.cast(kind)
    for pattern, replacement in _PADDED:
        text = pc.replace_substring_regex(text, pattern, replacement)
    with contextlib.suppress(pa.ArrowInvalid):
        return text.cast(kind)
    return None


def _on_a_clock_of_twelve(text: pa.Array) -> pa.Array | None:
    is_late = np.asarray(pc.ends_with(text, "pm", ignore_case=True))
    early = pc.replace_substring_regex(pc.replace_substring_regex(text, r"(?i)[\s\pZ]*[ap]m$", ""), " 12:", " 00:")
    stamps = _timestamps(early)
    return None if stamps is None else pc.add(stamps, pa.array(is_late * (DAY // 2), pa.duration("ns")))
