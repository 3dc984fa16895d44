"""A file or folder, on this machine or behind any pyarrow.fs URI."""

import contextlib
import os
import posixpath
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.fs as pafs

from mcdist.errors import McdistError

PARTIAL = ".partial-"  # readers of a folder skip names that start with a dot


def is_uri(text: object) -> bool:
    return re.match(r"[a-z][a-z0-9+]+://", str(text)) is not None


def without_secrets(text: str) -> str:
    return re.sub(r"(?<=://)[^/@]*:[^@]*@", "", text)


def extend(text: str, name: str) -> str:
    """A path or URI one level down. A URI keeps its query."""
    base, mark, query = text.partition("?") if is_uri(text) else (text, "", "")
    return f"{base.rstrip('/')}/{name}{mark}{query}"


@dataclass(frozen=True)
class Location:
    fs: Any
    path: str
    shown: str

    @classmethod
    def of(cls, place: str | os.PathLike[str]) -> "Location":
        text = os.fspath(place)
        if not is_uri(text):
            return cls(pafs.LocalFileSystem(), Path(text).expanduser().absolute().as_posix(), text)
        try:
            fs, path = pafs.FileSystem.from_uri(text)
        except (pa.ArrowException, OSError) as error:
            raise McdistError(without_secrets(f"Cannot open {text}: {error}")) from None
        return cls(fs, path.rstrip("/"), without_secrets(text))

    def __str__(self) -> str:
        return self.shown

    def __truediv__(self, name: str) -> "Location":
        return Location(self.fs, f"{self.path}/{name}", extend(self.shown, name))

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def local(self) -> bool:
        return isinstance(self.fs, pafs.LocalFileSystem)

    def size(self) -> int | None:
        """The file's size, or None if there is no such file."""
        info = self.fs.get_file_info(self.path)
        return info.size if info.is_file else None

    def is_file(self) -> bool:
        return self.size() is not None

    def is_folder(self) -> bool:
        return bool(self.fs.get_file_info(self.path).type == pafs.FileType.Directory)

    def files(self, recursive: bool = False) -> list[str]:
        """The names of the files inside, relative to this folder."""
        found = self.fs.get_file_info(pafs.FileSelector(self.path, True, recursive))
        return sorted(info.path[len(self.path) :].lstrip("/") for info in found if info.is_file)

    def make_folder(self) -> None:
        self.fs.create_dir(self.path)

    def open(self) -> Any:
        return self.fs.open_input_file(self.path)

    def read(self) -> bytes:
        with self.open() as file:
            return bytes(file.read())

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.fs.delete_file(self.path)

    @contextlib.contextmanager
    def publish(self) -> Iterator[Any]:
        """A stream whose bytes appear under this name all at once, or not at all."""
        partial = f"{posixpath.dirname(self.path)}/{PARTIAL}{uuid.uuid4().hex}"
        try:
            with (
                Path(partial).open("wb")
                if self.local
                else self.fs.open_output_stream(partial, compression=None) as stream
            ):
                yield stream
                if self.local:
                    stream.flush()
                    os.fsync(stream.fileno())
            self.fs.move(partial, self.path)
        except BaseException:
            with contextlib.suppress(OSError):
                self.fs.delete_file(partial)
            raise

    def write(self, data: bytes) -> None:
        with self.publish() as stream:
            stream.write(data)
