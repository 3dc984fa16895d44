"""A sweep's own files: summary.csv, with a row for each job and estimator, and a page."""

import functools
import json
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from mcdist.cli.arguments import Arguments
from mcdist.errors import McdistError, listing
from mcdist.io.locations import Location, is_uri
from mcdist.secrets import without_secrets
from mcdist.settings.describe import spelt
from mcdist.settings.groups import plain
from mcdist.store.packing import Document
from mcdist.store.places import permanent
from mcdist.store.sweeps import SUMMARY, SweepFolder

PAGE = "report.html"
BEST = "optimization_results.yaml"  # by Hydra's optimising sweepers


@dataclass
class Outcome:
    """How one job ended."""

    number: int
    overrides: Document  # each key on its command line, with its value
    text: str  # its heading and summary
    rows: list[Document] = field(default_factory=list)
    leads: list[Document] = field(default_factory=list)  # of those, the one to go by for each target
    metrics: list[str] = field(default_factory=list)  # their columns in the rows
    error: str | None = None
    failed_check: bool = False  # under `fail_if`

    def show(self) -> None:
        print(self.text, flush=True)
        if self.error:
            print(f"mcdist: job {self.number} failed: {self.error}", file=sys.stderr)

    @property
    def objective(self) -> float | None:
        """What a sweeper optimises. None fails the trial."""
        return self.leads[0]["value"] if self.leads else None


def _cell(value: object) -> str | None:
    return None if value is None else without_secrets(value if isinstance(value, str) else json.dumps(value))


class Sweep:
    def __init__(self, out: str, arguments: Arguments) -> None:
        self.out, self.arguments, self.typed = out, arguments, arguments.typed
        self.reporting = self.typed.get("report", "true").lower() != "false"
        self.plot_format = self.typed.get("plot_format", "png")
        self.outcomes: list[Outcome] = []

    @functools.cached_property
    def place(self) -> Location:
        return Location.of(permanent(self.out))

    @property
    def folder(self) -> SweepFolder:
        return SweepFolder(self.place)

    def check_room(self) -> None:
        """Refuse, before any job, if the sweep would replace a file of the user's, or an input of a later job."""
        drawn = [PAGE, f"sweep.{self.plot_format}"] if self.reporting else []
        self.folder.check_room([SUMMARY, *drawn, *([BEST] if self.arguments.uses("sweeper") else [])])
        if self.typed.get("overwrite", "").lower() != "true":
            return
        swept = [self.typed[key] for key in ("target", "targets", "behavior") if "," in self.typed.get(key, "")]
        for path in re.split(r"""[,()\[\]'"]+""", ",".join(swept)):
            is_inside = "/" in path and not is_uri(path) and self.place.contains(Location.of(path))
            if is_inside and (Path(path).parent / ".mcdist").is_dir():
                raise McdistError(f"This sweep reads {path}, which one of its jobs may replace. Choose another out.")

    def keep(self, outcome: Outcome) -> float | None:
        self.outcomes.append(outcome)
        if self.arguments.launching:
            outcome.show()
        return outcome.objective

    @property
    def failed_checks(self) -> list[int]:
        """The jobs in which `fail_if` failed."""
        return [outcome.number for outcome in self.outcomes if outcome.failed_check]

    def finish(self, scratch: Path) -> None:
        """An earlier summary stays if no job has finished."""
        finished = sum(not outcome.error for outcome in self.outcomes)
        if finished or not (self.place / SUMMARY).is_file():
            keys = dict.fromkeys(key for outcome in self.outcomes for key in outcome.overrides)
            swept = list(filter(self._is_swept, keys))
            self._write_summary(swept)
            if finished and self.reporting:
                self._write_page(swept)
            print(f"\n{finished} of {len(self.outcomes)} jobs finished. The summary is {self.place / SUMMARY}")
        if self.failed_checks:
            print(f"The check fail_if fails in these jobs: {listing(self.failed_checks)}.")
        if (scratch / BEST).is_file():
            text = without_secrets((scratch / BEST).read_text())
            self.folder.write(BEST, text.encode())
            print(text, end="")

    def _is_swept(self, key: str) -> bool:
        typed = self.typed.get(key, "")
        return ("," in typed and typed[0] != "[") or len({repr(job.overrides.get(key)) for job in self.outcomes}) > 1

    def _write_summary(self, swept: list[str]) -> None:
        from mcdist.io.tables.write import csv_bytes  # which imports Numba, and --help must not wait for that

        rows = []
        for outcome in self.outcomes:
            settings = {key: _cell(outcome.overrides.get(key)) for key in swept}
            error = outcome.error and outcome.error.splitlines()[0]
            one_target = len({row["target"] for row in outcome.rows}) == 1
            for own in outcome.rows or [dict.fromkeys(("estimator", "value", "stderr", "exact"))]:
                row = {name: value for name, value in own.items() if name != "target" or not one_target}
                # The settings come first, and win over a column of the same name.
                rows.append({"job": outcome.number, **settings, **row, **settings, "error": error})
        names = sorted(dict.fromkeys(name for row in rows for name in row), key=lambda name: name == "error")
        self.folder.write(SUMMARY, csv_bytes(pa.table({name: [row.get(name) for row in rows] for name in names})))

    def _write_page(self, swept: list[str]) -> None:
        from mcdist.report import canvas, curves, page
        from mcdist.report.sweeps import cells_of, table_of

        others = [key for key in swept if key != "target"]
        leads, rows, errors = [], [], []
        for outcome in self.outcomes:
            settings = {key: plain(outcome.overrides.get(key)) for key in swept}
            job = [("job", str(outcome.number)), *((key, spelt(settings[key])) for key in others)]
            for lead in outcome.leads:
                leads.append({**lead, "job": outcome.number, **settings})
                rows.append([*job, *cells_of(lead, outcome.metrics)])
            if outcome.error:
                rows.append([*job, ("value", "failed")])
                errors.append(f"Job {outcome.number} failed: {outcome.error.splitlines()[0]}")
        figure = canvas.styled(curves.sweep(leads, swept))
        parts = [page.image("sweep", canvas.encoded(figure, "png")), page.as_html(table_of(rows))]
        parts += map(page.as_html, errors)
        self.folder.write(f"sweep.{self.plot_format}", canvas.encoded(figure, self.plot_format))
        self.folder.write(PAGE, page.document(f"mcdist sweep over {', '.join(swept) or 'one job'}", parts).encode())
