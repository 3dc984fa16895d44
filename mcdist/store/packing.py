"""Stored data that opens without running any code: JSON, and .npz files of nested plain data and arrays."""

import contextlib
import io
import json
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from mcdist.errors import McdistError
from mcdist.io.locations import Location

FORMAT = 1
Document = dict[str, Any]  # as JSON gives it. In a packed file it may also hold arrays


@contextlib.contextmanager
def stored_json(file: Location, if_damaged: str) -> Iterator[Document]:
    """A stored document. A key that the block finds missing, or of another type, is reported as damage to the file."""
    try:
        document = json.loads(file.read())
        if document["format"] > FORMAT:
            raise McdistError(f"{file} has format {document['format']}, from a newer mcdist. Upgrade to read it.")
        yield document
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError):
        raise McdistError(f"{file} is damaged{if_damaged}") from None


def write_packed(data: Document, stream: BinaryIO) -> None:
    arrays: dict[str, np.ndarray] = {}

    def set_aside(value: np.ndarray | np.generic) -> object:
        if isinstance(value, np.generic):
            return value.item()
        name = f"array{len(arrays)}"
        arrays[name] = value
        return {"$array": name}

    text = json.dumps(data, default=set_aside)
    np.savez(stream, allow_pickle=False, json=np.frombuffer(text.encode(), np.uint8), **arrays)


def pack(data: Document) -> bytes:
    buffer = io.BytesIO()
    write_packed(data, buffer)
    return buffer.getvalue()


def unpack(packed: bytes) -> Document:
    with np.load(io.BytesIO(packed), allow_pickle=False) as arrays:
        return json.loads(arrays["json"].tobytes(), object_hook=lambda d: arrays[d["$array"]] if "$array" in d else d)
