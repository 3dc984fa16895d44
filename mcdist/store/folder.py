"""A run's folder: whose it is, its checkpoint, and its results."""

import contextlib
import json
import re
import zipfile
from collections.abc import Iterator, Sequence

from mcdist.errors import McdistError, listing
from mcdist.io.locations import Location, is_partial
from mcdist.store import packing, released
from mcdist.store.ownership import Ledger
from mcdist.store.packing import FORMAT, Document, stored_json

RESULT = "result.json"
STATE = ".mcdist"
_STAGED = "new-"
_PASSING = re.compile(rf"checkpoint\.npz|rows-\d+-\d+\.arrow|{_STAGED}\w+\.(json|csv|parquet|png|pdf|svg|html)")


@contextlib.contextmanager
def locked(folder: Location) -> Iterator[None]:
    """Keep other runs out of a local folder. The lock dies with its process."""
    if not folder.local:
        yield
        return
    import filelock

    folder.make_folder()
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(f"{folder.path}/.mcdist.lock", blocking=False))
        except filelock.Timeout:
            raise McdistError(f"Another run is using {str(folder).removesuffix('/' + STATE)} right now.") from None
        yield


class RunFolder:
    """A run's folder. Its `identity` has the settings, checksums of the inputs and of a log's users, and the stream.

    run.json holds the `identity` of the run begun last, that of the `result` that stands, and the checksums of each
    file `written`. A picture that was drawn twice has two.
    """

    def __init__(
        self, place: Location, identity: Document, overwrite: bool, inputs: Sequence[Location], user_code: bool
    ) -> None:
        """Nothing shows that the `user_code` of two runs is the same, so a finished run with any is computed again."""
        self.place, self.state = place, place / STATE
        self.identity = identity = {"users": "", **identity}
        record = self._record()
        self.ledger = Ledger(place, "out", inputs, record.get("written", {}))
        self.standing = self._as_now(record.get("result")) if (place / RESULT).is_file() else None
        has_untested_users = identity["users"] and "users" not in (record.get("result") or {})
        self.finished = self.standing == identity and not (overwrite or user_code or has_untested_users)
        self.begun = record.get("identity")
        unfinished = self._as_now(self.begun) if (self.state / "checkpoint.npz").is_file() else None
        self.resumable = unfinished == identity and not (overwrite and user_code)
        other = unfinished or self.standing
        if not other or other == identity or overwrite or self.finished:
            return
        if not released.is_same_run_on_a_log(self.state / "run.json", other, identity, inputs):
            why = _difference(other, identity)
            raise McdistError(f"{place} holds another run: {why}. Choose another out, or set overwrite=true.")

    def _as_now(self, stored: Document | None) -> Document | None:
        """An identity of 0.2 or before says nothing of the users, so it matches any."""
        if not stored:
            return stored
        settings = released.as_now(stored["settings"], self.identity["settings"])
        return {"users": self.identity["users"], **stored, "settings": settings}

    def _record(self) -> Document:
        file = self.state / "run.json"
        if not file.is_file():
            return {}
        with stored_json(file, ". Choose another folder for out.") as record:
            return released.run_record_as_now(record, self.place)

    def _save_record(self) -> None:
        record = {"format": FORMAT, "identity": self.begun, "result": self.standing, "written": self.ledger.by_name}
        (self.state / "run.json").write(json.dumps(record, indent=1).encode())

    def check_room(self, names: Sequence[str]) -> None:
        """Refuse, before any work, if these files could not be written."""
        self.ledger.check_room(names)

    def begin(self, resuming: bool) -> None:
        """Take the folder for this run. An earlier result stays until `replace_result`."""
        self.state.make_folder()
        if not resuming:
            self.clear_state()
        self.begun = self.identity
        self._save_record()

    def check_still_ours(self) -> None:
        """Object stores have no locks, so look before each write."""
        if not self.place.local and self._record().get("identity") != self.begun:
            raise McdistError(f"Another run has taken over {self.place}.")

    def staged(self, name: str) -> Location:
        """Where to write a file, before `add` or `replace_result` moves it into place."""
        return self.state / f"{_STAGED}{name}"

    def add(self, names: Sequence[str]) -> None:
        """Move staged files into place, in this order. They are on record first, in case that is cut short."""
        self.check_still_ours()
        for name in names:
            self.ledger.enter(name, self.staged(name).checksum())
        self._save_record()
        for name in names:
            self.staged(name).move_to(self.place / name)

    def replace_result(self, tables: Sequence[str]) -> None:
        """Put the staged tables and result.json in place of the earlier result, if any."""
        self.check_still_ours()
        self.check_room([*tables, RESULT])
        (self.place / RESULT).remove()  # first, so that it never stands beside another run's tables
        for name in filter(self.ledger.may_remove, self.place.files()):
            (self.place / name).remove()
        self.ledger.by_name.clear()
        self.standing = self.identity
        self.add([*tables, RESULT])
        self.clear_state()

    def checkpoint(self) -> Document | None:
        file = self.state / "checkpoint.npz"
        if not self.resumable or not file.is_file():
            return None
        try:
            saved = packing.unpack(file.read())
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError):
            raise McdistError(f"{file} is damaged. Delete it to start the run again.") from None
        if self._as_now(saved["identity"]) != self.identity:
            why = _difference(saved["identity"], self.identity)
            raise McdistError(f"{file} is another run's: {why}. Delete it to start again.")
        return dict(saved["state"])

    def save_checkpoint(self, state: Document) -> None:
        self.check_still_ours()
        with (self.state / "checkpoint.npz").publish() as stream:
            packing.write_packed({"identity": self.identity, "state": state}, stream)

    def clear_state(self) -> None:
        for name in self.state.files():
            if _PASSING.fullmatch(name) or is_partial(name):
                (self.state / name).remove()
        for name in filter(is_partial, self.place.files()):
            (self.place / name).remove()


def _difference(old: Document, new: Document) -> str:
    if old["stream"] != new["stream"]:
        return f"it used the random stream {old['stream']}, and this version uses {new['stream']}"
    before, now = old["settings"], new["settings"]
    changed = [f"{name} was {before.get(name)}" for name in {**before, **now} if before.get(name) != now.get(name)]
    return listing(changed, 3) if changed else "its input files or code have changed since"
