"""A sweep's summary.csv: one row per job and estimator, with the swept settings as columns."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from mcdist.errors import McdistError
from mcdist.io.locations import Location
from mcdist.io.tables.write import csv_bytes

SUMMARY, MARK = "summary.csv", ".mcdist-sweep"


@dataclass
class Outcome:
    """How one job ended."""

    number: int
    overrides: dict[str, Any]  # each key on its command line, with its value
    document: dict[str, Any] | None
    error: str | None


def claim(out: Location) -> None:
    if (out / SUMMARY).is_file() and not (out / MARK).is_file():
        raise McdistError(f"{out} has a {SUMMARY} that mcdist did not write. Choose another folder for out.")


def _rows(document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    task, exact = document["task"], document["exact"]
    if task == "solve":
        variances = document["variance"] or {"exact": None}
        for name, variance in variances.items():
            yield {
                "estimator": name,
                "value": exact,
                "stderr": None,
                "exact": exact,
                "variance": variance,
                "optimal": document["optimal"],
            }
    elif task == "study":
        for row in document["final"]:
            truth = document["truths"][row.get("target", document["target"])]
            mean = None if row["bias"] is None else truth + row["bias"]
            yield {"estimator": row["estimator"], "value": mean, "stderr": row["bias_stderr"], "exact": truth, **row}
    else:
        more: dict[str, Any] = {key: document[key] for key in ("optimal", "suboptimal_states") if key in document}
        for target, part in (document.get("targets") or {None: document}).items():
            low, high = part["guaranteed"] or (None, None)
            for name, estimate in part["estimates"].items():
                yield {
                    **({"target": target} if target else {}),
                    "estimator": name,
                    "value": estimate["value"],
                    "stderr": estimate["stderr"],
                    "exact": part["exact"],
                    "guaranteed_low": low,
                    "guaranteed_high": high,
                    **more,
                }


def _cell(value: Any) -> Any:
    return value if value is None or isinstance(value, str) else json.dumps(value)


def write_summary(out: Location, outcomes: list[Outcome], swept: list[str]) -> None:
    keys = dict.fromkeys(key for outcome in outcomes for key in outcome.overrides)
    swept = [key for key in keys if key in swept or len({repr(o.overrides.get(key)) for o in outcomes}) > 1]
    blank = dict.fromkeys(("estimator", "value", "stderr", "exact"))
    rows = [
        {"job": outcome.number, **settings, **row, **settings, "error": outcome.error and outcome.error.splitlines()[0]}
        for outcome in outcomes
        for settings in [{key: _cell(outcome.overrides.get(key)) for key in swept}]
        for row in (_rows(outcome.document) if outcome.document else [blank])
    ]
    names = sorted(dict.fromkeys(name for row in rows for name in row), key=lambda name: name == "error")
    out.make_folder()
    (out / MARK).write(b"")
    (out / SUMMARY).write(csv_bytes(pa.table({name: [row.get(name) for row in rows] for name in names})))
