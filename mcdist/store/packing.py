"""Nested plain data and arrays in one .npz file, which opens without running any code."""

import io
import json
from typing import Any

import numpy as np


def pack(data: Any) -> bytes:
    arrays: dict[str, Any] = {}

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        arrays[name := f"array{len(arrays)}"] = value
        return {"$array": name}

    text, buffer = json.dumps(data, default=set_aside), io.BytesIO()
    np.savez(buffer, allow_pickle=False, json=np.frombuffer(text.encode(), np.uint8), **arrays)
    return buffer.getvalue()


def unpack(packed: bytes) -> Any:
    with np.load(io.BytesIO(packed), allow_pickle=False) as arrays:
        return json.loads(arrays["json"].tobytes(), object_hook=lambda d: arrays[d["$array"]] if "$array" in d else d)
