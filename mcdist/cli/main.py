"""The entry point: Hydra composes the settings, and a mistake becomes one short message."""

import contextlib
import datetime
import gc
import itertools
import os
import shlex
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import hydra
import yaml
from hydra._internal.hydra import Hydra
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

from mcdist.cli import sweep
from mcdist.cli.arguments import CONF, Arguments, quoted
from mcdist.cli.help import help_text
from mcdist.cli.job import Runner, explain
from mcdist.errors import McdistError
from mcdist.io.locations import Location
from mcdist.settings import Settings
from mcdist.store.lasting import lasting


@contextlib.contextmanager
def _default_out(arguments: Arguments) -> Iterator[str]:
    """A dated folder, as Hydra names it, but never another run's, and gone again if left empty."""
    given = arguments.typed.get("out") or arguments.typed.get(
        "hydra.sweep.dir" if arguments.sweeping else "hydra.run.dir"
    )
    if given not in (None, "null"):
        yield str(given).strip("'\"")
        return
    stem = f"{'multirun' if arguments.sweeping else 'outputs'}/{datetime.datetime.now():%Y-%m-%d/%H-%M-%S}"
    for attempt in itertools.count(1):
        folder = Path(lasting(stem + f"-{attempt}" * (attempt > 1)))
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    try:
        yield str(folder)
    finally:
        for empty in (folder, *folder.parents[:2]):
            with contextlib.suppress(OSError):
                empty.rmdir()


def _launch(arguments: Arguments, out: str) -> list[sweep.Outcome]:
    """Run Hydra. Its own folders are temporary: `out` may be a URI, or hold another run."""
    defaults = {"task": "evaluate", "data": None, **Settings().record(), "progress": True}
    ConfigStore.instance().store("settings", defaults)
    outcomes: list[sweep.Outcome] = []
    multirun, runner = Hydra.multirun, Runner(out)

    def keeping_returns(*args: Any, **kwargs: Any) -> None:  # hydra.main drops them
        outcomes.extend(job.return_value for batch in multirun(*args, **kwargs) for job in batch)

    def job(config: Any) -> Any:
        return runner(config)

    if arguments.typed.get("hydra/launcher") == "ray" and not any(
        k.startswith("hydra.launcher.ray.init") for k in arguments.typed
    ):
        from mcdist.run.ray.cluster import connect

        connect(arguments.typed.get("address"))  # else the launcher would start a Ray that reaches out
    with (
        tempfile.TemporaryDirectory(prefix="mcdist-") as scratch,
        mock.patch.object(Hydra, "multirun", keeping_returns),
    ):
        argv = [
            "mcdist",
            *arguments.overrides,
            *(f"hydra.{kind}.dir={quoted(scratch)}" for kind in ("run", "sweep")),
            *arguments.flags,
        ]
        with mock.patch.object(sys, "argv", argv), mock.patch.dict(os.environ, HYDRA_FULL_ERROR="1"):
            hydra.main(str(CONF), "config", version_base="1.3")(job)()
    if runner.error:
        raise runner.error
    return outcomes


def _run(arguments: Arguments, out: str) -> int:
    place = Location.of(lasting(out)) if arguments.sweeping else None
    if place:
        sweep.claim(place)
    try:
        outcomes = _launch(arguments, out)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip() and not line.startswith("See ")]
        raise McdistError(f"The settings cannot be read: {' '.join(lines[:4]) or error.__cause__}") from None
    failed = [outcome.number for outcome in outcomes if outcome.error]
    if outcomes:
        place = place or Location.of(lasting(out))
        if len(failed) < len(outcomes) or not (place / sweep.SUMMARY).is_file():
            sweep.write_summary(
                place, outcomes, [key for key, value in arguments.typed.items() if "," in value and value[0] != "["]
            )
            print(
                f"\n{len(outcomes) - len(failed)} of {len(outcomes)} jobs finished. "
                f"The summary is {place / sweep.SUMMARY}"
            )
    return int(bool(failed))


def run(argv: list[str]) -> int:
    """The exit status."""
    if {"-h", "--help", "help"} & set(argv):
        print(help_text())
        return 0
    again = argv
    try:
        arguments = Arguments.parse(argv)
        with _default_out(arguments) as out:
            again = argv if "out" in arguments.typed else [*argv, f"out={out}"]
            return _run(arguments, out)
    except KeyboardInterrupt:
        print(f"\nInterrupted. This continues the run:\n  {shlex.join(['mcdist', *again])}", file=sys.stderr)
        return 130
    except (McdistError, OSError, MemoryError) as error:
        print(f"mcdist: {explain(error)}", file=sys.stderr)
        if isinstance(error, OSError) and again is not argv:
            print(f"Once that is mended, this continues the run:\n  {shlex.join(['mcdist', *again])}", file=sys.stderr)
        return 1


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    # Imports make a few hundred thousand objects that live for ever; collecting them is wasted time.
    gc.set_threshold(200_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
