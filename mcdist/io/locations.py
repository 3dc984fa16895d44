"""A file or folder, on this machine or behind any pyarrow.fs URI."""

import contextlib
import os
import posixpath
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote, unquote_to_bytes

import pyarrow as pa
import pyarrow.fs as pafs
import xxhash

from mcdist.errors import McdistError
from mcdist.secrets import LOGIN, without_secrets

PARTIAL = ".partial-"  # readers of a folder skip names that start with a dot
S3_ATTEMPTS = 12  # the waits double from 25 ms, so they come to 100 s


class StorageError(McdistError):
    """The trouble is with a file's store, and not with its rows."""


def unreadable(origin: object, error: Exception) -> McdistError:
    reason = str(error).partition("\n")[0][:200]
    kind = StorageError if isinstance(error, OSError) else McdistError
    return kind(f"Cannot read {origin}: {reason}")


def is_partial(name: str) -> bool:
    return re.fullmatch(re.escape(PARTIAL) + "[0-9a-f]{32}", name) is not None


def is_uri(text: object) -> bool:
    return re.match(r"[a-z][a-z0-9+]+://", str(text), re.IGNORECASE) is not None


def _with_escaped_secret(uri: str) -> str:
    """The URI with its key escaped. Keys often hold a /, at which Arrow would end the host's name."""
    login = LOGIN.search(uri)
    if login is None or not uri.startswith(("s3:", "abfs")):
        return uri
    if re.search("@.*/", login["secret"]):
        raise McdistError("A URI has several @, so it is unclear where its key ends. Write the others as %40.")
    escaped = quote(unquote_to_bytes(login["secret"]), safe="")
    return uri[: login.start("secret")] + escaped + uri[login.end("secret") :]


@contextlib.contextmanager
def _hiding_secrets() -> Iterator[None]:
    """Take keys out of a store's errors, which may quote the whole address of a request."""
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        error.args = tuple(without_secrets(part) if isinstance(part, str) else part for part in error.args)
        raise


def _check_reachable(fs: pafs.FileSystem, path: str) -> None:
    """Try the store before the long retries begin, so that a wrong address fails in seconds."""
    try:
        fs.get_file_info(path)
    except OSError as error:
        if "NETWORK_CONNECTION" in str(error):  # S3's code for it, which Arrow gives only inside the text
            raise


def extend(text: str, name: str) -> str:
    """A path or URI one level down. A URI keeps its query."""
    base, mark, query = text.partition("?") if is_uri(text) else (text, "", "")
    return f"{base.rstrip('/')}/{name}{mark}{query}"


@dataclass(frozen=True)
class Location:
    fs: pafs.FileSystem = field(hash=False)
    path: str
    shown: str

    @classmethod
    def of(cls, place: str | os.PathLike[str]) -> "Location":
        text = os.fspath(place)
        shown = without_secrets(text)
        if re.match(r"(s3|gs|gcs|abfss?):/[^/]", text):
            raise McdistError(f"{shown} lacks a /. Give a URI as text, not as a Path.")
        if not is_uri(text):
            path = os.path.expanduser(text)  # noqa: PTH111 (Path's own fails on a name such as ~draft.csv)
            return cls(pafs.LocalFileSystem(), Path(path).absolute().as_posix(), shown)
        try:
            with _hiding_secrets():
                fs, path = pafs.FileSystem.from_uri(_with_escaped_secret(text))
                if fs.type_name == "s3":
                    _check_reachable(fs, path)
        except (pa.ArrowException, OSError) as error:
            raise McdistError(f"Cannot open {shown}: {error}") from None
        return cls._patient(fs, path.rstrip("/"), shown)

    @classmethod
    def _patient(cls, fs: pafs.FileSystem, path: str, shown: str) -> "Location":
        """A location that retries for longer.

        Arrow's own retries end after 6 s, and neither a URI nor a pickle can carry others.
        """
        if fs.type_name == "s3":
            _, (options,) = fs.__reduce__()
            fs = pafs.S3FileSystem(**options, retry_strategy=pafs.AwsDefaultS3RetryStrategy(S3_ATTEMPTS))
        return cls(fs, path, shown)

    def __reduce__(self) -> tuple[object, ...]:
        return self._patient, (self.fs, self.path, self.shown)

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

    def contains(self, other: "Location") -> bool:
        """Whether `other` is this or lies inside it, by whatever links either is reached."""
        if self.fs.type_name != other.fs.type_name:
            return False
        if self.local:
            return Path(other.path).resolve().is_relative_to(Path(self.path).resolve())
        return Path(other.path).is_relative_to(self.path)

    @_hiding_secrets()
    def _info(self) -> pafs.FileInfo:
        return self.fs.get_file_info(self.path)

    def size(self) -> int | None:
        """The file's size, or None if there is no such file."""
        info = self._info()
        return info.size if info.is_file else None

    def stamp(self) -> tuple[int, int | None]:
        """The file's size and time of change."""
        info = self._info()
        return info.size or 0, info.mtime_ns

    def modified(self) -> float:
        return float(self._info().mtime_ns / 1e9)

    def checksum(self) -> str | None:
        """The checksum of the file's bytes, or None if there is no such file."""
        if not self.is_file():
            return None
        digest = xxhash.xxh3_128()
        with _hiding_secrets(), self.open() as file:
            while block := file.read(1 << 23):
                digest.update(block)
        return digest.hexdigest()

    def is_file(self) -> bool:
        return self.size() is not None

    def is_folder(self) -> bool:
        return bool(self._info().type == pafs.FileType.Directory)

    @_hiding_secrets()
    def files(self, recursive: bool = False) -> list[str]:
        """The names of the files inside, relative to this folder."""
        found = self.fs.get_file_info(pafs.FileSelector(self.path, True, recursive))
        return sorted(info.path[len(self.path) :].lstrip("/") for info in found if info.is_file)

    @_hiding_secrets()
    def make_folder(self) -> None:
        try:
            self.fs.create_dir(self.path)
        except OSError:
            if self.fs.type_name != "s3":  # which needs no folders, and lets only the whole bucket's keys make one
                raise

    @_hiding_secrets()
    def open(self) -> pa.NativeFile:
        return self.fs.open_input_file(self.path)

    @_hiding_secrets()
    def stream(self) -> pa.NativeFile:
        """The file's bytes in order, decompressed as its name says."""
        return self.fs.open_input_stream(self.path)

    @_hiding_secrets()
    def read(self) -> bytes:
        with self.open() as file:
            return bytes(file.read())

    @_hiding_secrets()
    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.fs.delete_file(self.path)

    @_hiding_secrets()
    def remove_if_empty(self) -> None:
        if self.is_folder() and not self.files(recursive=True):
            self.fs.delete_dir(self.path)

    @_hiding_secrets()
    def move_to(self, other: "Location") -> None:
        try:
            self.fs.move(self.path, other.path)
        except NotImplementedError:  # a store of plain blobs, where a copy too appears all at once
            self.fs.copy_file(self.path, other.path)
            self.fs.delete_file(self.path)

    def _open_to_write(self) -> BinaryIO:
        return Path(self.path).open("wb") if self.local else self.fs.open_output_stream(self.path, compression=None)

    @contextlib.contextmanager
    def publish(self) -> Iterator[BinaryIO]:
        """A stream whose bytes appear under this name all at once, or not at all."""
        partial = Location(self.fs, f"{posixpath.dirname(self.path)}/{PARTIAL}{uuid.uuid4().hex}", self.shown)
        try:
            with _hiding_secrets(), partial._open_to_write() as stream:
                yield stream
                if self.local:
                    stream.flush()
                    os.fsync(stream.fileno())
            partial.move_to(self)
        except BaseException:
            with contextlib.suppress(OSError):
                partial.remove()
            raise

    def write(self, data: bytes) -> None:
        with self.publish() as stream:
            stream.write(data)
