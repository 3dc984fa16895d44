"""Dataclasses that are kept as JSON."""

import math
from collections.abc import Mapping
from dataclasses import Field, fields, is_dataclass
from typing import Any, Self, get_args, get_origin

Row = dict[str, Any]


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


def _restored(kind: Any, value: Any) -> Any:
    """A field of this type, from its JSON. Only dicts of records differ from it."""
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
    def document(self) -> dict[str, Any]:
        return {key: strict(getattr(self, spec.name)) for key, spec in self._fields().items()}

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        """Keys that an earlier version did not write take their defaults."""
        stored = {key: spec for key, spec in cls._fields().items() if key in document}
        return cls(**{spec.name: _restored(spec.type, document[key]) for key, spec in stored.items()})
