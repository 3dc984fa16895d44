"""A folder of saved episodes. Its manifest is the record of what was committed."""

import json
import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import xxhash

from mcdist.core.fingerprint import fingerprint
from mcdist.core.labels import Labels
from mcdist.core.model import Model, Process
from mcdist.core.space import Space
from mcdist.errors import McdistError
from mcdist.io.locations import Location, is_partial
from mcdist.store import packing, released
from mcdist.store.ownership import Ledger
from mcdist.store.packing import FORMAT, Document, stored_json
from mcdist.store.receipts import receipts, remove_receipts
from mcdist.store.shards import PREFIX, Entry, verified

MANIFEST, PROBLEM = "_manifest.json", "_problem.npz"  # readers of a folder skip names that start with _
_STAGING = ".mcdist-new"
_SHARD = re.compile(rf"{PREFIX}\d{{15}}\.(arrow|parquet)")
_WAY_OUT = "Choose another folder, or set overwrite=true."
_MODEL_ARRAYS = ("offsets", "next_state", "probability", "reward", "starts", "playable")


Manifest = Document  # as docs/formats.md describes it


@dataclass
class LogRecord:
    """What a saved log keeps of the log that it was made from."""

    columns: Document  # the setting that the log was read with
    headers: list[str]  # all that it had
    outcomes: list[str]  # those of its action and its reward
    saved_columns: Document  # the setting that reads the saved files
    renamed: dict[str, str]  # the saved name of each header that is also a usual one
    notes: list[str]  # on how it was read
    behavior_estimated: bool  # its probabilities were fitted by the user


@dataclass
class Origin:
    """What made the episodes, as plain data. Whatever is unknown is None."""

    space: Space | None = None
    process: Process | None = None
    behavior: np.ndarray | None = None  # where it is one table throughout
    target: np.ndarray | None = None
    exploring: bool = False
    max_steps: int | None = None
    for_discount: bool = False  # the task has no limit, and is cut only where the rest cannot matter
    observed_actions: list[int] | None = None  # if each row has its observation: the start and stop of the actions
    planned: bool = False  # the episodes are independent, and their number was fixed beforehand
    behavior_remembers: bool = False  # so the actions that it might take differ from visit to visit of a state
    seed_doubts: list[str] = field(default_factory=list)  # where the seed did not decide the env's luck, in words
    log: LogRecord | None = None  # if the episodes came from one

    def pack(self) -> bytes:
        data: Document = {**vars(self), "space": None, "process": None, "log": self.log and vars(self.log)}
        if space := self.space:
            labels = {name: getattr(space, name) for name in ("states", "actions")}
            data["space"] = {
                **{name: [{k: v.to_pylist() for k, v in x.columns.items()}, x.defaults] for name, x in labels.items()},
                **{"available": space.available, "policies": dict(space.policies), "layout": space.layout},
            }
        if process := self.process:
            model = {name: getattr(process.model, name) for name in ("name", "max_steps", *_MODEL_ARRAYS)}
            data["process"] = {"model": model, "starts": process.starts}
        return packing.pack(data)

    @classmethod
    def unpack(cls, packed: bytes) -> "Origin":
        data = packing.unpack(packed)
        if space := data["space"]:
            data["space"] = Space(**{**space, "states": Labels(*space["states"]), "actions": Labels(*space["actions"])})
        if process := data["process"]:
            model = Model(space=data["space"], **process["model"])
            data["process"] = Process(model, process["starts"], data["max_steps"], data["exploring"])
        if log := data.get("log"):
            data["log"] = LogRecord(**log)
        return cls(**data)


def _read(folder: Location) -> Manifest | None:
    file = folder / MANIFEST
    if not file.is_file():
        return None
    with stored_json(file, ", or is not a manifest of mcdist.") as manifest:
        position = 0
        for entry in manifest["shards"] if manifest["complete"] else ():
            if entry["first"] != position or not _SHARD.fullmatch(entry["file"]):
                raise KeyError
            position += entry["episodes"]
        if manifest["complete"] and position != manifest["episodes"]:
            raise KeyError
    return manifest


def open_saved(folder: Location) -> tuple[Manifest, Origin] | None:
    """The manifest and origin of saved episodes, or None if this is not such a folder."""
    if not folder.is_folder():
        return None
    manifest = _read(folder)
    if manifest is None:
        if any(map(_SHARD.fullmatch, folder.files())):
            raise McdistError(f"{folder / MANIFEST} is missing, so nothing shows that these episodes are whole.")
        return None
    if not manifest["complete"]:
        raise McdistError(f"The run that saves to {folder} has not finished. Run its command again to finish it.")
    return manifest, Origin.unpack(verified(folder, {**manifest["problem"], "file": PROBLEM}))


def check_shared(folder: Location, token: str) -> str | None:
    """On a worker: why it cannot use the folder, if it cannot."""
    manifest = _read(folder)
    return None if manifest and manifest["token"] == token else f"cannot see {folder.path}"


def _episode_files(folder: Location) -> list[str]:
    return [name for name in folder.files() if _SHARD.fullmatch(name) or name == PROBLEM]


def _checksums(manifest: Manifest) -> dict[str, str]:
    return {entry["file"]: entry["xxh3_128"] for entry in [*manifest["shards"], manifest["problem"]]}


def _vouched(folder: Location) -> set[str]:
    """The checksums of what mcdist wrote here: its manifest lists them, or its workers left receipts."""
    manifest = _read(folder) or {}
    listed = [*manifest.get("shards", ()), *([manifest["problem"]] if manifest else ())]
    return {entry["xxh3_128"] for entry in listed} | receipts(folder)


def _clear(folder: Location, keep: Sequence[str] = ()) -> None:
    """Remove half-written files, and episode files, which `check_room` must have passed."""
    unwanted = {*filter(is_partial, folder.files()), *_episode_files(folder)}
    for name in unwanted.difference(keep):
        (folder / name).remove()


def _write(folder: Location, manifest: Manifest) -> None:
    (folder / MANIFEST).write(json.dumps(manifest, indent=1).encode())


class SaveFolder:
    """The learner's side of saving. The manifest claims the folder first, and lists the shards last.

    Workers write to `working`: the folder itself or, while that holds whole episodes, a hidden one inside it.
    """

    def __init__(self, folder: Location, identity: Document, overwrite: bool, inputs: Sequence[Location]) -> None:
        self.folder, self.identity, self.inputs = folder, identity, inputs
        old = _read(folder)
        whole = old if old and old["complete"] else None
        self.complete = whole is not None and self._is_ours(whole)
        # Whole episodes are made again only by the user's code, which must then give the same files.
        self._kept = _checksums(whole) if whole and self.complete and not overwrite else {}
        self.working = folder / _STAGING if whole else folder
        begun = _read(self.working)
        self.resumable = begun is not None and self._is_ours(begun)
        self.unlisted = released.UnlistedShards(folder, self.working, begun)
        has_shards = any(map(_SHARD.fullmatch, folder.files()))
        if has_shards and old is None:
            raise McdistError(f"{folder} holds episode files but no manifest. Move them, or choose another folder.")
        if has_shards and not (self.complete or self.resumable or overwrite):
            raise McdistError(f"{folder} holds the episodes of another run. {_WAY_OUT}")

    def _name(self, settings: Document) -> str:
        return fingerprint(repr({**self.identity, "settings": {**settings, "save": None}}))

    def _is_ours(self, manifest: Manifest) -> bool:
        stored, now = manifest["settings"], self.identity["settings"]
        same_settings = self._name(released.as_now(stored, now)) == self._name(now)
        return same_settings and manifest["identity"] == self._name(stored)

    def check_entry(self, entry: Entry) -> None:
        if self._kept.get(entry["file"], entry["xxh3_128"]) != entry["xxh3_128"]:
            raise McdistError(f"{self.folder} holds other episodes than this code now plays. {_WAY_OUT}")

    def check_room(self, kept: Sequence[Entry]) -> None:
        """Refuse if the files that are there may not be replaced. The run goes on from the `kept` shards."""
        staging = self.folder / _STAGING
        vouched = _vouched(self.folder) | _vouched(staging)
        for place in (self.folder, staging):
            ledger = Ledger(place, "save", self.inputs, under_any_name=vouched)
            names = _episode_files(place)
            trusted = set()
            if place == self.working:
                trusted = {entry["file"] for entry in kept}  # which stay anyway
                trusted |= self.unlisted.find(ledger, set(names) - trusted, kept)
            ledger.check_room(names, trusted)

    def claim(self, save_format: str, origin: Origin) -> None:
        self.working.make_folder()
        packed, settings = origin.pack(), self.identity["settings"]
        self.manifest = {
            "format": FORMAT, "complete": False, "identity": self._name(settings), "token": uuid.uuid4().hex,
            "stream": self.identity["stream"], "save_format": save_format, "settings": settings, "receipts": True,
            "problem": {"file": PROBLEM, "xxh3_128": xxhash.xxh3_128_hexdigest(packed)},
        }  # fmt: skip
        self.unlisted.set_aside()
        if not self.resumable:
            _clear(self.working)
        (self.working / PROBLEM).remove()  # while the old manifest still vouches for it
        _write(self.working, self.manifest)
        (self.working / PROBLEM).write(packed)

    def notes(self) -> list[str]:
        return self.unlisted.notes()

    def holds(self, entries: list[Entry]) -> bool:
        return self.resumable and all((self.working / entry["file"]).size() == entry["bytes"] for entry in entries)

    def commit(self, entries: list[Entry]) -> None:
        if check_shared(self.working, self.manifest["token"]):
            raise McdistError(f"Another run has taken over {self.folder}.")
        self.check_room(entries)
        names = [PROBLEM, *(entry["file"] for entry in entries)]
        if self.working is not self.folder:
            _clear(self.folder)
            _write(self.folder, self.manifest)
            for name in names:
                (self.working / name).move_to(self.folder / name)
        _clear(self.folder, keep=names)  # some shards were made ahead of need
        totals = {name: sum(entry[name] for entry in entries) for name in ("episodes", "rows")}
        _write(self.folder, {**self.manifest, "complete": True, **totals, "shards": entries})
        staging = self.folder / _STAGING
        _clear(staging)
        (staging / MANIFEST).remove()
        for place in (self.folder, staging):
            remove_receipts(place)
        self.unlisted.drop_copies(entries)
        staging.remove_if_empty()
