"""Checksums by which a run knows its inputs again."""

import numpy as np
import xxhash


def fingerprint(*parts: object) -> str:
    """A checksum of nested lists of arrays, bytes and plain values."""
    digest = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, list | tuple):
            part = fingerprint(*part)
        data = np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else part
        digest.update(data if isinstance(data, bytes | memoryview) else repr(data).encode())
        digest.update(b"\0")
    return digest.hexdigest()
