"""The entry point: Hydra composes the settings, and a mistake becomes one short message."""

import contextlib
import datetime
import gc
import itertools
import shlex
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mcdist import __version__
from mcdist.cli import sweep
from mcdist.cli.arguments import CONF, Arguments, quoted
from mcdist.cli.help import help_text, task_help
from mcdist.cli.hydra_private import run_hydra
from mcdist.cli.job import TASKS, Runner, explain
from mcdist.cli.secrets import discreet_output
from mcdist.errors import McdistError
from mcdist.io.locations import Location, is_uri
from mcdist.io.secrets import without_secrets
from mcdist.settings.groups import DEFAULTS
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


def _launch(arguments: Arguments, out: str, scratch: str) -> list[sweep.Outcome]:
    """Run Hydra. Its own files go to `scratch`, since `out` may be a URI, or hold another run."""
    defaults = {"task": "evaluate", "data": None, **DEFAULTS, "progress": True}
    ConfigStore.instance().store("settings", defaults)
    OmegaConf.register_new_resolver("secret", arguments.vault.reveal, replace=True)
    outcomes: list[sweep.Outcome] = []
    sign = Path(scratch, "sign") if arguments.launching else None
    if sign:
        sign.touch()
    runner = Runner(out, arguments.typed.get("task", ""), str(Path.cwd()), sign)

    def job(config: Any) -> sweep.Outcome | None:  # Hydra wants a function, to name the job after its module
        return runner(config)

    def keep(outcome: sweep.Outcome) -> float | None:
        outcomes.append(outcome)
        if arguments.launching:
            outcome.show()
        return outcome.objective

    own_ray = any(key.startswith("hydra.launcher.ray.init") for key in arguments.typed)
    if arguments.typed.get("hydra/launcher") == "ray" and not own_ray:
        from mcdist.run.ray.cluster import connect

        connect(arguments.typed.get("address"))  # else the launcher would start a Ray that reaches out
    folders = [f"hydra.{kind}.dir={quoted(scratch)}" for kind in ("run", "sweep")]
    try:
        run_hydra([*arguments.overrides, *folders, *arguments.flags], str(CONF), job, keep)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip() and not line.startswith("See ")]
        raise McdistError(f"The settings cannot be read: {' '.join(lines[:4]) or error.__cause__}") from None
    except ValueError:
        if not outcomes or any(outcome.objective is not None for outcome in outcomes):
            raise
        print("mcdist: no job gave a value, so there is no best one.", file=sys.stderr)
    if runner.error:
        raise runner.error
    return outcomes


def _summarise(place: Location, arguments: Arguments, outcomes: list[sweep.Outcome]) -> None:
    finished = sum(not outcome.error for outcome in outcomes)
    if finished or not (place / sweep.SUMMARY).is_file():
        listed = [key for key, value in arguments.typed.items() if "," in value and value[0] != "["]
        swept = sweep.swept_keys(outcomes, listed)
        sweep.write_summary(place, outcomes, swept)
        if finished and arguments.reporting:
            sweep.write_page(place, outcomes, swept, arguments.typed.get("plot_format", "png"))
        print(f"\n{finished} of {len(outcomes)} jobs finished. The summary is {place / sweep.SUMMARY}")


def _scratch(arguments: Arguments, out: str) -> tempfile.TemporaryDirectory[str]:
    """For Hydra's own files. Those of a launcher, such as submitit, must be where the other nodes see them."""
    if not arguments.launching:
        return tempfile.TemporaryDirectory(prefix="mcdist-")
    shared = Location.of("." if is_uri(out) else lasting(out))
    shared.make_folder()
    return tempfile.TemporaryDirectory(prefix=".hydra-", dir=shared.path)


def _run(arguments: Arguments, out: str) -> int:
    if arguments.sweeping:
        place = Location.of(lasting(out))
        optimising = arguments.typed.get("hydra/sweeper", "basic") != "basic"
        drawn = [sweep.PAGE, f"sweep.{arguments.typed.get('plot_format', 'png')}"] if arguments.reporting else []
        sweep.check_room(place, [sweep.SUMMARY, *drawn, *([sweep.BEST] if optimising else [])])
        if arguments.typed.get("overwrite", "").lower() == "true":
            sweep.refuse_swept_inputs(place, arguments.typed)
    with _scratch(arguments, out) as scratch:
        outcomes = _launch(arguments, out, scratch)
        if outcomes:
            place = Location.of(lasting(out))
            _summarise(place, arguments, outcomes)
            if (best := Path(scratch, sweep.BEST)).is_file():
                text = without_secrets(best.read_text())
                sweep.write_file(place, sweep.BEST, text.encode())
                print(text, end="")
    return int(any(outcome.error for outcome in outcomes))


def _how_to_continue(argv: list[str]) -> str:
    words = [without_secrets(word) for word in argv]
    keys = "" if words == argv else ", with the keys put back in its URIs"
    return f"continues the run{keys}:\n  {shlex.join(['mcdist', *words])}"


@discreet_output()
def run(argv: list[str]) -> int:
    """The exit status."""
    if {"-h", "--help", "help"} & set(argv):
        tasks = [word.removeprefix("task=") for word in argv if word.removeprefix("task=") in TASKS]
        print(task_help(tasks[0]) if tasks else help_text())
        return 0
    if "--version" in argv:
        print(f"mcdist {__version__}")
        return 0
    again = argv
    try:
        arguments = Arguments.parse(argv)
        with _default_out(arguments) as out:
            again = argv if "out" in arguments.typed else [*argv, f"out={out}"]
            return _run(arguments, out)
    except KeyboardInterrupt:
        print(f"\nInterrupted. This {_how_to_continue(again)}", file=sys.stderr)
        return 130
    except Exception as error:  # a traceback too is printed here, where keys are left out
        print(f"mcdist: {explain(error)}", file=sys.stderr)
        if isinstance(error, OSError) and again is not argv:
            print(f"Once that is mended, this {_how_to_continue(again)}", file=sys.stderr)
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
