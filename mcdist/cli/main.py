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

import yaml
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mcdist import __version__
from mcdist.cli.arguments import CONF, Arguments, quoted
from mcdist.cli.help import help_text, task_help
from mcdist.cli.hydra_private import run_hydra
from mcdist.cli.job import TASKS, Runner, explain
from mcdist.cli.secrets import discreet_output
from mcdist.cli.sweep import Sweep
from mcdist.errors import McdistError
from mcdist.io.locations import Location, is_uri
from mcdist.secrets import without_secrets
from mcdist.settings.groups import DEFAULTS
from mcdist.store.places import permanent

CHECK_FAILED = 3  # the exit status under `fail_if`
MARKER = "marker"  # a file by which a launcher's node can tell that it sees the sweep's folder


@contextlib.contextmanager
def _default_out(arguments: Arguments) -> Iterator[str]:
    """A dated folder, as Hydra names it, but never another run's, and gone again if left empty."""
    hydras_key = "hydra.sweep.dir" if arguments.sweeping else "hydra.run.dir"
    given = arguments.typed.get("out") or arguments.typed.get(hydras_key, "null")
    if given != "null":
        yield given.strip("'\"")
        return
    top = "multirun" if arguments.sweeping else "outputs"
    stem = f"{top}/{datetime.datetime.now():%Y-%m-%d/%H-%M-%S}"
    for attempt in itertools.count(1):
        folder = Path(permanent(stem if attempt == 1 else f"{stem}-{attempt}"))
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    try:
        yield str(folder)
    finally:
        for empty in (folder, *folder.parents[:2]):
            with contextlib.suppress(OSError):
                empty.rmdir()


@contextlib.contextmanager
def _scratch(arguments: Arguments, out: str) -> Iterator[Path]:
    """A folder for Hydra's own files, as `out` may be a URI, or hold another run. A launcher's nodes must see it."""
    parent = None
    if arguments.launching:
        parent = Location.of("." if is_uri(out) else permanent(out))
        parent.make_folder()
    with tempfile.TemporaryDirectory(prefix=".hydra-", dir=parent.path if parent else None) as folder:
        Path(folder, MARKER).touch()
        yield Path(folder)


def _shared_reading(arguments: Arguments) -> contextlib.AbstractContextManager[None]:
    """The jobs of a sweep share the log that the first of them reads."""
    if not arguments.sweeping:
        return contextlib.nullcontext()
    from mcdist.ingest.reuse import reusing_logs  # which is slow to import

    return reusing_logs()


def _run(arguments: Arguments, out: str) -> int:
    sweep = Sweep(out, arguments)
    if arguments.sweeping:
        sweep.check_room()
    ConfigStore.instance().store("settings", {"task": "evaluate", "data": None, **DEFAULTS, "progress": True})
    OmegaConf.register_new_resolver("secret", arguments.vault.reveal, replace=True)
    own_ray = any(key.startswith("hydra.launcher.ray.init") for key in arguments.typed)
    if arguments.typed.get("hydra/launcher") == "ray" and not own_ray:
        from mcdist.run.ray.cluster import connect

        connect(arguments.typed.get("address"))  # else the launcher would start a Ray that reaches out
    with _scratch(arguments, out) as scratch, _shared_reading(arguments):
        marker = scratch / MARKER if arguments.launching else None
        runner = Runner(out, arguments.typed.get("task", ""), str(Path.cwd()), marker)
        folders = [f"hydra.{kind}.dir={quoted(str(scratch))}" for kind in ("run", "sweep")]
        try:
            run_hydra([*arguments.overrides, *folders, *arguments.flags], str(CONF), runner, sweep.keep)
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            lines = [line.strip() for line in str(error).splitlines() if line.strip() and not line.startswith("See ")]
            raise McdistError(f"The settings cannot be read: {' '.join(lines[:4]) or error.__cause__}") from None
        except ValueError:  # Optuna's, if every trial failed
            if not sweep.outcomes or any(outcome.objective is not None for outcome in sweep.outcomes):
                raise
            print("mcdist: no job gave a value, so there is no best one.", file=sys.stderr)
        if sweep.outcomes:
            sweep.finish(scratch)
    if runner.error:
        raise runner.error
    if any(outcome.error for outcome in sweep.outcomes):
        return 1
    return CHECK_FAILED if runner.failed_check or sweep.failed_checks else 0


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
        arguments = Arguments(argv)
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
    gc.set_threshold(1_000_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
