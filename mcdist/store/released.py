"""Opens the folders of earlier versions. 0.1 kept no checksums, so its files are known by their contents and times."""

import base64
import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from mcdist.io.locations import Location, is_uri
from mcdist.settings.groups import DEFAULTS, UNLESS_SAVED, usual_lookahead
from mcdist.store.ownership import Ledger
from mcdist.store.packing import Document
from mcdist.store.receipts import leave_receipt

# Columns of the records of tallies, as checkpoints of format 1 have them.
_MOMENTS_WIDTH = 16
_SUM_OF_WEIGHTS, _WITH_WEIGHT, _COUNT = 2, 7, 8
_VALUE, _KEPT = 0, 1  # of an average with a step size
_COVARIANCE_WIDTH = 9
_OWN_SUMS, _REFERENCE_SUMS = [0, 1], [6, 8]  # of 1 and of D; of the reference's weight E and of D E


def as_now(stored: Document, now: Document) -> Document:
    """Stored settings, as a run with the settings `now` records them."""
    settings = _of_one_task(stored, now) if {"truth", "method"} <= stored.keys() else stored
    if stored["task"] == now["task"] == "control" and "lookahead" not in stored:
        settings = {**settings, "lookahead": usual_lookahead(settings)}
    settings = {name: DEFAULTS[name] for name in now if name in DEFAULTS} | settings  # those that are new since
    return {name: settings[name] for name in now if name in settings} | settings  # a checksum heeds the order


def lacks_metrics(learner: Document | None) -> bool:
    """Whether an evaluation was stopped by 0.2 or before, which tallied no metrics. It goes on without them."""
    return learner is not None and "episode_rows" not in learner


def result_as_now(document: Document) -> Document:
    """A stored result in today's form.

    Up to 0.2, only its text told what an estimate of `model_based` or of the user's rests on.
    """
    if "contenders" in document or document["task"] != "evaluate":
        return document
    has_no_limit = document.get("horizon") or not document["max_steps"]
    importance_sampling = set(document["settings"].get("estimators", ["weighted"])) - {"model_based"}
    for policy in (document, *(document.get("targets") or {}).values()):
        for name, estimate in (*policy.get("estimates", {}).items(), *policy.get("difference", {}).items()):
            if name not in importance_sampling:
                estimate.setdefault("rests_on", estimate.get("assumes"))
            if name == "model_based":
                estimate.setdefault("passes_cuts", bool(document["truncated"] and has_no_limit))
    return document


def _of_one_task(stored: Document, now: Document) -> Document:
    """The settings of the one task that ran, where 0.1 recorded those of every task."""
    known = DEFAULTS | UNLESS_SAVED | stored
    settings = {name: known.get(name) for name in now}
    for name in ("env", "states_of"):
        if isinstance(env := settings.get(name), dict) and "state_of" in env and "vector" in (now[name] or ()):
            settings[name] = env | {"vector": "auto", "num_envs": None, "mask": False}
    for name, default in (("visits", "first"), ("epsilon", 0.1)):  # which control now chooses
        if settings.get(name) == default and now[name] is None:
            settings[name] = None
    unused = {"control": "runs", "solve": "epsilon"}.get(stored["task"])  # 0.1 ignored it there
    if unused in settings:
        settings[unused] = None
    if stored["targets"] and stored["behavior"] is None and now.get("behavior") == "average":  # the default then
        settings["behavior"] = "average"
    return settings


def is_same_run_on_a_log(record: Location, stored: Document, now: Document, inputs: Sequence[Location]) -> bool:
    """Whether a run of 0.1 differs from this one only in a checksum of its log, which cannot be made again."""
    is_alike = {**stored, "inputs": now["inputs"]} == now
    return is_alike and "files" in json.loads(record.read()) and _data_is_older(now["settings"], inputs, record)


def _data_is_older(settings: Document, inputs: Sequence[Location], record: Location) -> bool:
    """Whether the log's files are older than the record. Only that can show that the log is the same."""
    data = settings.get("data")
    if not data or is_uri(data) or data.startswith("<"):  # a frame has no time
        return False
    places = [Location.of(data), *inputs]
    files = [place for place in places if place.is_file()]
    files += [place / name for place in places if place.is_folder() for name in place.files(recursive=True)]
    return all(file.modified() <= record.modified() for file in files)


def run_record_as_now(record: Document, place: Location) -> Document:
    """0.1's run.json has no checksums, only a list of the names that the run might write."""
    if "written" in record:
        return record
    present = [name for name in record["files"] if "/" not in name and (place / name).is_file()]
    names = [*_result_files(place, present), *_report_files(place, present)]
    return {**record, "result": record["identity"], "written": {name: [(place / name).checksum()] for name in names}}


def _result_files(place: Location, present: list[str]) -> list[str]:
    result, policy = place / "result.json", place / "policy.csv"
    try:
        tables = json.loads(result.read())["tables"]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return []
    listed = [name for name in present if name.endswith(".parquet") and name.removesuffix(".parquet") in tables]
    names = [name for name in listed if _is_a_results_table(place / name)]
    if policy.name in present and "policy" in tables and policy.modified() <= result.modified():
        names.append(policy.name)
    return [result.name, *names]


def _is_a_results_table(file: Location) -> bool:
    """Whether a file is a table of results.

    Each names its estimator or method. Pandas, Polars and Arrow's own defaults add metadata, and 0.1 did not.
    """
    import pyarrow.parquet as pq

    try:
        metadata = pq.read_metadata(file.open())
    except (pa.ArrowException, OSError):
        return False
    return not metadata.metadata and not {"estimator", "method"}.isdisjoint(metadata.schema.names)


def _report_files(place: Location, present: list[str]) -> list[str]:
    page = (place / "report.html").read() if "report.html" in present else b""
    if b"<title>mcdist " not in page:
        return []
    pictures = [name for name in present if name.endswith(".png")]
    shown = [name for name in pictures if b'base64,%s"' % base64.b64encode((place / name).read()) in page]
    return ["report.html", *shown] if page.endswith(b"</table>\n</html>\n") else shown


def sweep_checksums(summary: Location, mark: Location) -> list[str]:
    """The checksum of a summary that a sweep of 0.1 left. That wrote an empty mark, and its summary straight after."""
    if mark.size() != 0 or not summary.is_file():
        return []
    is_ours = summary.read().startswith(b'"job",') and summary.modified() < mark.modified() + 2
    return [str(summary.checksum())] if is_ours else []


class UnlistedShards:
    """Up to 0.2 workers left no receipts, so of an unfinished run only the checkpoint vouches for any shard.

    The others are probably its own too. They are set aside, and go once the same bytes have been written again.
    """

    def __init__(self, folder: Location, working: Location, begun: Document | None) -> None:
        """`begun` is the manifest in the `working` folder."""
        self.working, self.aside = working, folder / "_unlisted"
        self.lacks_receipts = begun is not None and not (begun["complete"] or begun.get("receipts"))
        self.names: set[str] = set()

    def find(self, ledger: Ledger, names: set[str], listed: Sequence[Document]) -> set[str]:
        """Those of these files that are to be set aside. The shards that the checkpoint has `listed` get receipts."""
        if self.lacks_receipts:
            self.names = set(filter(ledger.is_foreign, names))
            for entry in listed:
                leave_receipt(self.working, entry["xxh3_128"])
        return self.names

    def set_aside(self) -> None:
        for name in self.names:
            self.aside.make_folder()
            file = self.working / name
            file.move_to(self.aside / f"_{file.checksum()}-{name}")
        self.names = set()
        self.lacks_receipts = False

    def drop_copies(self, entries: Sequence[Document]) -> None:
        written = {entry["xxh3_128"] for entry in entries}
        for name in self.aside.files():
            if (self.aside / name).checksum() in written:
                (self.aside / name).remove()
        self.aside.remove_if_empty()

    def notes(self) -> list[str]:
        why = "The unfinished run of an earlier version did not list them. Delete them if they are not yours."
        return [f"Episode files were moved to {self.aside}. {why}"] if self.aside.files() else []


def start_moments_as_now(records: np.ndarray) -> np.ndarray:
    """0.1 did not count the episodes that have any weight, so that count is unknown."""
    if records[0, _SUM_OF_WEIGHTS] and not records[0, _WITH_WEIGHT]:
        records[0, _WITH_WEIGHT] = np.nan
    return records


def covariance_as_now(records: np.ndarray) -> np.ndarray:
    """0.1's record was wider, and its reference had no weights: their sums are those of a weight of 1."""
    now = records[:, :_COVARIANCE_WIDTH].copy()
    if records.shape[1] > _COVARIANCE_WIDTH:
        now[0, _REFERENCE_SUMS] = records[0, _OWN_SUMS]
    return now


def running_average_as_now(records: np.ndarray, width: int) -> np.ndarray:
    """0.1 kept a step size's average in a whole record of moments. 0.2 lacked the last of today's columns."""
    if records.shape[1] == _MOMENTS_WIDTH:
        records = records.take([_VALUE, _KEPT, _COUNT], axis=1)
    return np.pad(records, ((0, 0), (0, width - records.shape[1])))


def action_values_as_now(records: np.ndarray, kept: Sequence[int]) -> np.ndarray:
    """Control kept whole records of moments for each pair, of which it now needs only the `kept` columns."""
    return records.take(kept, axis=1) if records.shape[1] == _MOMENTS_WIDTH else records
