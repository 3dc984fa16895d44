"""A sweep's summary.csv: one row per job and estimator, with the swept settings as columns."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import xxhash

from mcdist.errors import McdistError
from mcdist.io.locations import Location, is_uri
from mcdist.io.secrets import without_secrets
from mcdist.io.tables.write import csv_bytes
from mcdist.store import released
from mcdist.store.ownership import refuse_foreign

SUMMARY = "summary.csv"
BEST = "optimization_results.yaml"  # by Hydra's optimising sweepers
MARK = ".mcdist-sweep"  # the checksums of those two, as they were written


@dataclass
class Outcome:
    """How one job ended."""

    number: int
    overrides: dict[str, Any]  # each key on its command line, with its value
    document: dict[str, Any] | None
    error: str | None

    @property
    def objective(self) -> float | None:
        """What a sweeper optimises: the weighted estimate, else the first. None fails the trial."""
        rows = list(_rows(self.document)) if self.document else []
        weighted = [row for row in rows if row["estimator"] == "weighted"]
        value = (weighted or rows)[0]["value"] if rows else None
        return None if value is None else float(value)


def _written(out: Location) -> list[str | None]:
    mark, summary = out / MARK, out / SUMMARY
    if not mark.is_file():
        return []
    if not mark.size() and summary.is_file() and released.wrote_summary(summary, mark):
        return [summary.checksum()]
    return [*mark.read().decode(errors="replace").split()]


def check_room(out: Location, names: list[str]) -> None:
    ours = [None, *_written(out)]
    refuse_foreign(out, [name for name in names if (out / name).checksum() not in ours], "out")


def refuse_swept_inputs(out: Location, typed: dict[str, str]) -> None:
    """A job keeps its own inputs, but does not know those of the jobs after it."""
    swept = [typed[key] for key in ("target", "targets", "behavior") if "," in typed.get(key, "")]
    for path in re.split(r"""[,()\[\]'"]+""", ",".join(swept)):
        if "/" in path and not is_uri(path) and out.contains(Location.of(path)):
            if (Path(path).parent / ".mcdist").is_dir():
                raise McdistError(f"This sweep reads {path}, which one of its jobs may replace. Choose another out.")


def write_file(out: Location, name: str, content: bytes) -> None:
    check_room(out, [name])
    out.make_folder()
    checksums = [*filter(None, _written(out)), xxhash.xxh3_128_hexdigest(content)]
    (out / MARK).write("\n".join(dict.fromkeys(checksums)).encode())
    (out / name).write(content)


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


def _cell(value: Any) -> str | None:
    if value is None:
        return None
    return without_secrets(value if isinstance(value, str) else json.dumps(value))


def write_summary(out: Location, outcomes: list[Outcome], swept: list[str]) -> None:
    keys = dict.fromkeys(key for outcome in outcomes for key in outcome.overrides)
    swept = [key for key in keys if key in swept or len({repr(o.overrides.get(key)) for o in outcomes}) > 1]
    blank = dict.fromkeys(("estimator", "value", "stderr", "exact"))
    rows = []
    for outcome in outcomes:
        settings = {key: _cell(outcome.overrides.get(key)) for key in swept}
        error = outcome.error and outcome.error.splitlines()[0]
        for row in _rows(outcome.document) if outcome.document else [blank]:
            # The settings come first, and win over a column of the same name.
            rows.append({"job": outcome.number, **settings, **row, **settings, "error": error})
    names = sorted(dict.fromkeys(name for row in rows for name in row), key=lambda name: name == "error")
    table = pa.table({name: [row.get(name) for row in rows] for name in names})
    write_file(out, SUMMARY, csv_bytes(table))
