"""Dataclasses that are kept as JSON."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import field, fields, is_dataclass
from typing import Any, Self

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


def records_of(kind: Any, by: Any = str) -> Any:
    """A field that holds a dict of records of this kind."""
    return field(default_factory=dict, metadata={"of": (by, kind)})


class Record:
    """A dataclass that is kept as JSON. A field's `key` is its name there, if that differs."""

    @classmethod
    def _keys(cls) -> Iterator[tuple[str, Any]]:
        assert is_dataclass(cls)
        return ((spec.metadata.get("key", spec.name), spec) for spec in fields(cls) if spec.init)

    @property
    def document(self) -> dict[str, Any]:
        return {key: strict(getattr(self, spec.name)) for key, spec in self._keys()}

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        """Keys that an earlier version did not write take their defaults."""
        values = {}
        for key, spec in cls._keys():
            if key in document and "of" in spec.metadata:
                by, kind = spec.metadata["of"]
                values[spec.name] = {by(name): kind.from_document(item) for name, item in document[key].items()}
            elif key in document:
                values[spec.name] = document[key]
        return cls(**values)
