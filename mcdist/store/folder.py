"""A run's folder: whose it is, its checkpoint, and its results."""

import contextlib
import json
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

from mcdist.errors import McdistError, listing
from mcdist.io.locations import PARTIAL, Location
from mcdist.store import packing

FORMAT = 1
RESULT = "result.json"
STATE = ".mcdist"


@contextlib.contextmanager
def locked(folder: Location) -> Iterator[None]:
    """Keep other runs out of a local folder. The lock dies with its process."""
    if not folder.local:
        yield
        return
    import filelock

    folder.make_folder()
    lock = filelock.FileLock(f"{folder.path}/.lock", blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise McdistError(f"Another run is using {str(folder).removesuffix('/' + STATE)} right now.") from None
    try:
        yield
    finally:
        lock.release()


class RunFolder:
    """`identity` has the settings, a checksum of the inputs, and the name of the random stream."""

    def __init__(self, place: Location, identity: dict[str, Any], files: Sequence[str], overwrite: bool) -> None:
        self.place, self.state = place, place / STATE
        self.claim = {"format": FORMAT, "identity": identity, "files": sorted({*files, RESULT})}
        old = self._claim()
        self.old_files = [name for name in old["files"] if "/" not in name] if old else []
        if foreign := [n for n in self.claim["files"] if n not in self.old_files and (place / n).is_file()]:  # type: ignore[attr-defined]
            raise McdistError(
                f"{place} has {listing(foreign)}, which mcdist did not write. Choose another folder for out."
            )
        self.ours = old is not None and old["identity"] == identity and old["format"] == FORMAT
        finished = (place / RESULT).is_file()
        if old and not self.ours and not overwrite and (finished or (self.state / "checkpoint.npz").is_file()):
            raise McdistError(
                f"{place} holds another run: {_difference(old['identity'], identity)}. Choose another out, "
                "or set overwrite=true."
            )
        self.finished = self.ours and finished and not overwrite
        self.resumable = self.ours and not finished

    def _claim(self) -> dict[str, Any] | None:
        file = self.state / "run.json"
        try:
            return dict(json.loads(file.read())) if file.is_file() else None
        except ValueError:
            raise McdistError(f"{file} is damaged. Choose another folder for out.") from None

    def begin(self, resuming: bool) -> None:
        self.state.make_folder()
        if not resuming:
            for name in sorted(self.old_files, key=lambda name: name != RESULT):
                (self.place / name).remove()
            self.clear_state()
        (self.state / "run.json").write(json.dumps(self.claim, indent=1).encode())

    def check_still_ours(self) -> None:
        """Object stores have no locks, so look before each write."""
        if not self.place.local and self._claim() != self.claim:
            raise McdistError(f"Another run has taken over {self.place}.")

    def checkpoint(self) -> dict[str, Any] | None:
        file = self.state / "checkpoint.npz"
        if not self.resumable or not file.is_file():
            return None
        try:
            saved = packing.unpack(file.read())
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError):
            raise McdistError(f"{file} is damaged. Delete it to start the run again.") from None
        if saved["identity"] != self.claim["identity"]:
            raise McdistError(
                f"{file} is another run's: {_difference(saved['identity'], self.claim['identity'])}. "
                "Delete it to start again."
            )
        return dict(saved["state"])

    def save_checkpoint(self, state: dict[str, Any]) -> None:
        self.check_still_ours()
        (self.state / "checkpoint.npz").write(packing.pack({"identity": self.claim["identity"], "state": state}))

    def clear_state(self) -> None:
        for name in self.state.files():
            if name not in ("run.json", ".lock"):
                (self.state / name).remove()
        for name in self.place.files():
            if name.startswith(PARTIAL):
                (self.place / name).remove()


def _difference(old: Any, new: Any) -> str:
    if old["stream"] != new["stream"]:
        return f"it used the random stream {old['stream']}, and this version uses {new['stream']}"
    before, now = old["settings"], new["settings"]
    changed = [f"{name} was {before.get(name)}" for name in {**before, **now} if before.get(name) != now.get(name)]
    return listing(changed, 3) if changed else "its input files or code have changed since"
