"""Opens the folders of earlier versions. 0.1 kept no checksums, so its files are known by their contents and times."""

import base64
import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from mcdist.io.locations import Location, is_uri
from mcdist.settings.groups import DEFAULTS, UNLESS_SAVED, usual_lookahead


def as_now(stored: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    """Stored settings, as a run with the settings `now` records them."""
    settings = _of_one_task(stored, now) if {"truth", "method"} <= stored.keys() else stored
    if stored["task"] == now["task"] == "control" and "lookahead" not in stored:
        settings = {**settings, "lookahead": usual_lookahead(settings)}
    settings = {name: DEFAULTS[name] for name in now if name in DEFAULTS} | settings  # those that are new since
    return {name: settings[name] for name in now if name in settings} | settings  # a checksum heeds the order


def lacks_metrics(learner: dict[str, Any] | None) -> bool:
    """Whether an evaluation was stopped by 0.2 or before, which tallied no metrics. It goes on without them."""
    return learner is not None and "episode_rows" not in learner


def result_as_now(document: dict[str, Any]) -> dict[str, Any]:
    """Up to 0.2, only its text told what an estimate of `model_based` or of the user's rests on."""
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


def _of_one_task(stored: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    """0.1 recorded the settings of every task."""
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


def data_is_older(settings: dict[str, Any], inputs: Sequence[Location], record: Location) -> bool:
    """0.1's checksum of a log cannot be made again, so only the times of its files can show that it is the same."""
    data = settings.get("data")
    if not data or is_uri(data) or data.startswith("<"):  # a frame has no time
        return False
    places = [Location.of(data), *inputs]
    files = [place for place in places if place.is_file()]
    files += [place / name for place in places if place.is_folder() for name in place.files(recursive=True)]
    return all(file.modified() <= record.modified() for file in files)


def run_files(place: Location, possible: list[str]) -> list[str]:
    """`possible` is the run's own list of the names that it might write."""
    present = [name for name in possible if "/" not in name and (place / name).is_file()]
    return [*_result_files(place, present), *_report_files(place, present)]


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
    """Each names its estimator or method. Pandas, Polars and Arrow's own defaults add metadata, and 0.1 did not."""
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


def wrote_summary(summary: Location, mark: Location) -> bool:
    """A sweep wrote its empty mark, and its summary straight after."""
    return summary.read().startswith(b'"job",') and summary.modified() < mark.modified() + 2
