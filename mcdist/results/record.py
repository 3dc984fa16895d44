"""Dataclasses that are kept as JSON."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import Field, fields, is_dataclass
from types import UnionType
from typing import Any, Self, get_args, get_origin

Row = dict[str, Any]  # a table's row, or a JSON object
LONGEST_NAME = 200  # of a target, in a tracker; MLflow takes keys of up to 250 letters


def strict(value: Any) -> Any:
    """Plain JSON data, with null for whatever is unknown or infinite."""
    if isinstance(value, Record):
        return value.document
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def numbers(row: Row) -> dict[str, float]:
    """Those of a row's entries that are finite numbers, under flat names. False and true become 0 and 1."""
    row = dict(zip(flat_names(row), row.values(), strict=True))
    return {
        name: float(value) for name, value in row.items() if isinstance(value, int | float) and math.isfinite(value)
    }


def flat_names(names: Iterable[str]) -> list[str]:
    """The names with only the signs that trackers allow, and a number after any that would then repeat."""
    flat: dict[str, None] = {}
    for name in names:
        stem = re.sub(r"[^\w .-]+", "_", name.removeprefix("__main__:"))[-LONGEST_NAME:].strip("_. ") or "target"
        candidate, number = stem, 1
        while candidate in flat:
            number += 1
            candidate = f"{stem}_{number}"
        flat[candidate] = None
    return list(flat)


def _restored(kind: Any, value: Any) -> Any:
    """A field of this type, from its JSON. Only records, and dicts of them, differ from it."""
    if isinstance(kind, UnionType) and is_dataclass(get_args(kind)[0]):
        return None if value is None else get_args(kind)[0].from_document(value)
    if get_origin(kind) is not dict or not is_dataclass(get_args(kind)[1]):
        return value
    key, item = get_args(kind)
    return {key(name): item.from_document(entry) for name, entry in value.items()}


class Record:
    """A dataclass that is kept as JSON. A field's `key` is its name there, if that differs."""

    @classmethod
    def _fields(cls: Any) -> dict[str, Field[Any]]:
        return {spec.metadata.get("key", spec.name): spec for spec in fields(cls) if spec.init}

    @property
    def document(self) -> Row:
        return {key: strict(getattr(self, spec.name)) for key, spec in self._fields().items()}

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        """Keys that an earlier version did not write take their defaults."""
        stored = {key: spec for key, spec in cls._fields().items() if key in document}
        return cls(**{spec.name: _restored(spec.type, document[key]) for key, spec in stored.items()})
