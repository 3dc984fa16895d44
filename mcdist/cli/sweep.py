"""A sweep's summary.csv: one row per job and estimator, with the swept settings as columns."""

import json
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import xxhash

from mcdist.errors import McdistError
from mcdist.io.locations import Location, is_uri
from mcdist.io.secrets import without_secrets
from mcdist.io.tables.write import csv_bytes
from mcdist.settings.describe import spelt
from mcdist.settings.groups import plain
from mcdist.store import released
from mcdist.store.ownership import refuse_foreign

SUMMARY, PAGE = "summary.csv", "report.html"
BEST = "optimization_results.yaml"  # by Hydra's optimising sweepers
MARK = ".mcdist-sweep"  # the checksums of those, as they were written


@dataclass
class Outcome:
    """How one job ended."""

    number: int
    overrides: dict[str, Any]  # each key on its command line, with its value
    text: str  # its heading and summary
    rows: list[dict[str, Any]] = field(default_factory=list)
    leads: list[dict[str, Any]] = field(default_factory=list)  # of those, the one to go by for each target
    error: str | None = None

    def show(self) -> None:
        print(self.text, flush=True)
        if self.error:
            print(f"mcdist: job {self.number} failed: {self.error}", file=sys.stderr)

    @property
    def objective(self) -> float | None:
        """What a sweeper optimises. None fails the trial."""
        return self.leads[0]["value"] if self.leads else None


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


def _cell(value: Any) -> str | None:
    if value is None:
        return None
    return without_secrets(value if isinstance(value, str) else json.dumps(value))


def swept_keys(outcomes: list[Outcome], typed_with_commas: list[str]) -> list[str]:
    keys = dict.fromkeys(key for outcome in outcomes for key in outcome.overrides)
    return [key for key in keys if key in typed_with_commas or len({repr(o.overrides.get(key)) for o in outcomes}) > 1]


def write_page(out: Location, outcomes: list[Outcome], swept: list[str], plot_format: str) -> None:
    """The value against what was swept."""
    from mcdist.report import canvas, comparison, page
    from mcdist.report.summary import Table
    from mcdist.report.words import interval, rounded

    others = [key for key in swept if key != "target"]
    rows, cells = [], [["job", *others, "target", "value", "interval"]]
    for outcome in outcomes:
        settings = {key: plain(outcome.overrides.get(key)) for key in swept}
        first = [str(outcome.number), *(spelt(settings[key]) for key in others)]
        for lead in outcome.leads:
            rows.append({**lead, "job": outcome.number, **settings})
            bounds = None if lead["low"] is None else [lead["low"], lead["high"]]
            value = rounded(lead["value"], 0 if bounds and bounds[0] == bounds[1] else lead["stderr"])
            cells.append([*first, lead["target"], value, interval(bounds)])
        if outcome.error:
            cells.append([*first, "", "failed", outcome.error.splitlines()[0][:100]])
    figure = canvas.styled(comparison.sweep(rows, swept))
    parts = [page.image("sweep", canvas.encoded(figure, "png")), page.as_html(Table(cells))]
    write_file(out, f"sweep.{plot_format}", canvas.encoded(figure, plot_format))
    write_file(out, PAGE, page.document(f"mcdist sweep over {', '.join(swept) or 'one job'}", parts).encode())


def write_summary(out: Location, outcomes: list[Outcome], swept: list[str]) -> None:
    blank = dict.fromkeys(("estimator", "value", "stderr", "exact"))
    rows = []
    for outcome in outcomes:
        settings = {key: _cell(outcome.overrides.get(key)) for key in swept}
        error = outcome.error and outcome.error.splitlines()[0]
        one_target = len({row["target"] for row in outcome.rows}) == 1
        for own in outcome.rows or [blank]:
            row = {name: value for name, value in own.items() if name != "target" or not one_target}
            # The settings come first, and win over a column of the same name.
            rows.append({"job": outcome.number, **settings, **row, **settings, "error": error})
    names = sorted(dict.fromkeys(name for row in rows for name in row), key=lambda name: name == "error")
    table = pa.table({name: [row.get(name) for row in rows] for name in names})
    write_file(out, SUMMARY, csv_bytes(table))
