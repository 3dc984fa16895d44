"""The one text of a label, whoever wrote it: 3, 3.0 and "3.00" are "3", and [1,0] is "(1, 0)", but 007 is not 7.

`label_text` gives it for a Python value, and `as_text` for an Arrow column.
"""

import ast
import contextlib
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

INTEGER = r"^(0|-?[1-9]\d{0,17})$"
# An exponent needs its sign, or the hexadecimal id 12e3 would be a number.
NUMBER = r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-][0-9]{1,3})?$"
_MAY_CHANGE = r"(?i)^[(\[]|^(true|false|-0)$|^-?\d+(\.\d*0|[\d.]*e[+-]\d+)$"
_NUMBER = re.compile(NUMBER)
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_TOKEN = re.compile(rf"\s*(?:{_QUOTED.pattern}|[^,()\[\]]+|.)")
_TRUTHS = {"true": True, "false": False}


def label_text(value: object) -> str:
    if isinstance(value, str):
        return _respelt(value.strip())
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float | np.floating | Decimal):
        return _respelt(str(value))  # str gives a float32 the few digits that it was meant to have
    if isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim):
        return f"({', '.join(map(_part_text, value))})"
    if isinstance(value, Mapping):
        return label_text(list(value.values()))
    if isinstance(value, bytes):
        return label_text(value.decode(errors="backslashreplace"))
    if hasattr(value, "tolist"):
        return label_text(value.tolist())
    return label_text(str(value))


def label_value(text: object) -> Any:
    """The tuple that a label spells, if it does."""
    parts = _parts(text) if isinstance(text, str) else None
    return text if parts is None else tuple(map(_part_value, parts))


def _respelt(text: str) -> str:
    if _NUMBER.match(text):
        digits = f"{Decimal(text):f}"
        if "." in digits:
            digits = digits.rstrip("0").removesuffix(".")
        return "0" if digits == "-0" else digits
    if text.lower() in _TRUTHS:
        return text.lower()
    parts = _parts(text)
    return text if parts is None else label_text([_unquoted(part) for part in parts])


def _part_text(value: object) -> str:
    text = label_text(value)
    if text in _TRUTHS:
        return str(int(_TRUTHS[text]))  # as Gymnasium writes blackjack's usable ace
    is_plain = text and not re.search(r"""[,()\[\]]|^['"]""", text)
    return text if is_plain or _parts(text) is not None else repr(text)


def _part_value(part: str) -> object:
    if _NUMBER.match(part):
        return int(part) if part.lstrip("-").isdigit() else float(part)
    if _QUOTED.fullmatch(part):
        return _unquoted(part)
    return _TRUTHS.get(part.lower(), label_value(part))


def _unquoted(part: str) -> str:
    if _QUOTED.fullmatch(part):
        with contextlib.suppress(ValueError, SyntaxError):
            return str(ast.literal_eval(part))
    return part


def _parts(text: str) -> list[str] | None:
    """The parts of (1,0), ["a", 2] or NumPy's [1. 0.]. None for other text, such as (0, 5] or [unknown]."""
    if text[:1] + text[-1:] not in ("()", "[]"):
        return None
    inside = text[1:-1].strip()
    numbers = [re.sub(r"\.$", ".0", word) for word in inside.split()]
    if text[0] == "[" and all(map(_NUMBER.match, numbers)):
        return numbers
    parts = _split(inside)
    if parts is None or "" in parts:
        return None
    is_one_word = len(parts) == 1 and _part_value(inside) == inside
    return None if is_one_word and not inside.endswith(",") else parts


def _split(text: str) -> list[str] | None:
    """Split at the commas outside brackets and quotes. None if the brackets do not pair up."""
    parts, depth = [""], 0
    for token in _TOKEN.findall(text):
        mark = token.strip()
        if mark == "," and depth == 0:
            parts.append("")
            continue
        parts[-1] += token
        depth += (mark in ("(", "[")) - (mark in (")", "]"))
        if not 0 <= depth < 20:
            return None
    if not parts[-1]:
        parts.pop()
    return None if depth else [part.strip() for part in parts]


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def plain(values: pa.Array) -> pa.Array:
    """The same values without the encodings, views and extensions that Arrow's kernels lack."""
    kind = values.type
    if pa.types.is_primitive(kind):
        return values
    if pa.types.is_dictionary(kind):
        return plain(values.dictionary).take(values.indices)
    if pa.types.is_run_end_encoded(kind):
        return plain(pc.run_end_decode(values))
    if pa.types.is_string_view(kind) or pa.types.is_large_string(kind):
        return values.cast(pa.string())
    if pa.types.is_binary_view(kind):
        return values.cast(pa.binary())
    if is_list(kind):
        lengths = np.asarray(pc.list_value_length(values).fill_null(0))
        offsets = pa.array(np.append(0, lengths.cumsum()), pa.int32())
        return pa.ListArray.from_arrays(offsets, plain(values.flatten()), mask=values.is_null())
    if pa.types.is_struct(kind):
        return pa.StructArray.from_arrays(list(map(plain, values.flatten())), kind.names, mask=values.is_null())
    if isinstance(kind, pa.JsonType | pa.FixedShapeTensorType):
        return plain(values.storage)
    return values


def as_text(values: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        return as_text(values.dictionary).take(values.indices)
    values = plain(values)
    kind = values.type
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return values.cast(pa.string())
    if pa.types.is_float16(kind):
        return as_text(pa.array(values.to_numpy(zero_copy_only=False).astype(str)))
    if pa.types.is_string(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        coded = values.dictionary_encode()
        return _respelt_all(coded.dictionary.cast(pa.string())).take(coded.indices)
    if kind == pa.time64("ns"):  # Python's times have no nanoseconds
        return pc.replace_substring_regex(values.cast(pa.string()), r"(\.0{6})?000$", "")
    if is_list(kind):
        parts = pa.ListArray.from_arrays(values.offsets, _as_parts(values.values))
        return _in_brackets(pc.binary_join(parts, ", "))
    if pa.types.is_struct(kind):
        return _in_brackets(pc.binary_join_element_wise(*map(_as_parts, values.flatten()), ", "))
    return _each(label_text, values)


def _each(function: Callable[[str], str], values: pa.Array) -> pa.Array:
    return pa.array([None if value is None else function(value) for value in values.to_pylist()], pa.string())


def _respelt_all(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    changing = pc.match_substring_regex(text, _MAY_CHANGE)
    return pc.replace_with_mask(text, changing, _each(_respelt, text.filter(changing)))


def _as_parts(values: pa.Array) -> pa.Array:
    text = as_text(values).fill_null(label_text(None))
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        return text
    coded = text.dictionary_encode()
    return _each(_part_text, coded.dictionary).take(coded.indices)


def _in_brackets(text: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise("(", text, ")", "")


def all_match(text: pa.Array, pattern: str) -> bool:
    """Whether there are cells, and all match.

    The first cell mostly shows that not all match, for much less than Arrow takes.
    """
    if not len(text) or (text[0].is_valid and not re.search(pattern, text[0].as_py())):
        return False
    return all(pc.all(pc.match_substring_regex(part, pattern), min_count=0).as_py() for part in (text[:16], text))


def as_integers(text: pa.Array) -> pa.Array:
    """The labels as integers, if that is how every label is spelt."""
    return text.cast(pa.int64()) if all_match(text, INTEGER) else text


def typed(text: pa.Array) -> pa.Array:
    """The labels as integers, booleans or floats, if all are of one such kind and lose nothing by it."""
    if all_match(text, "^(true|false)$"):
        return text.cast(pa.bool_())
    if not all_match(text, NUMBER) or all_match(text, r"^-?\d+$"):
        return as_integers(text)
    floats = text.cast(pa.float64())
    return floats if as_text(floats).equals(text) else text
