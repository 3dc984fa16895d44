"""One composed config, run through the public API."""

import functools
import os
import re
import socket
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

import mcdist
from mcdist.api import KEYWORDS, check_settings
from mcdist.cli.sweep import Outcome
from mcdist.errors import CheckFailed, McdistError, printable, unknown
from mcdist.io.locations import Location, extend, is_uri
from mcdist.secrets import without_secrets
from mcdist.settings.groups import DEFAULTS, SETTINGS
from mcdist.store.packing import Document
from mcdist.store.places import permanent

TASKS = ("evaluate", "select", "study", "control", "solve")


@functools.cache
def _announce_compiling() -> None:
    from numba.core import event

    @functools.cache
    def say_once() -> None:
        print("Compiling kernels. They are kept, so that takes a few seconds only once.", file=sys.stderr)

    class Announcer(event.Listener):
        def on_start(self, started: event.Event) -> None:
            say_once()

        def on_end(self, ended: event.Event) -> None:
            pass

    event.register("numba:compile", Announcer())


def _plain(node: object) -> Any:
    return OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node


def explain(error: Exception) -> str:
    if isinstance(error, McdistError):
        text = printable(str(error))
    elif isinstance(error, OSError):
        text = f"A file could not be read or written: {error}"
    elif isinstance(error, MemoryError):
        text = "Out of memory."
    else:
        text = "".join(traceback.format_exception(error))
    return without_secrets(text)


def _has_failed(result: "mcdist.Result") -> bool:
    return isinstance(result, mcdist.Evaluation) and bool(result.failed)


def _anchored(value: object) -> object:
    """A setting with each path in it made absolute."""
    if isinstance(value, dict):
        return {key: _anchored(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_anchored(item) for item in value]
    if isinstance(value, str) and ("." in value or "/" in value) and Path(value).exists():
        return str(Path(value).absolute())
    return value


def _enter_out(options: Document, launched_in: str) -> None:
    """For hydra.job.chdir=true: work in `out`, while paths and modules still mean what they meant as typed."""
    os.chdir(launched_in)  # Hydra has entered a temporary folder, and will itself come back here
    sys.path.append(launched_in)
    for name in ("out", "save", "data"):
        if options[name] and not is_uri(options[name]):
            options[name] = Location.of(permanent(str(options[name]))).path
    for name in ("env", "target", "targets", "behavior", "target_kwargs", "behavior_kwargs", "grid", "scenarios"):
        options[name] = _anchored(options[name])
    out = Location.of(options["out"])
    if not out.local:
        raise McdistError(f"hydra.job.chdir=true cannot enter {out}. Leave it out.")
    out.make_folder()
    os.chdir(out.path)


@dataclass
class Runner:
    """`out` is used where the config has none. A launcher may take this to another process, on another node."""

    out: str
    tasks: str  # as typed: in a sweep, there may be several
    launched_in: str
    marker: Path | None  # under a launcher: a file in the sweep's folder, which a node must see
    error: Exception | None = None
    failed_check: bool = False  # of a single run, under `fail_if`

    def __call__(self, config: DictConfig) -> Outcome | None:
        hydra = HydraConfig.get()
        if hydra.mode != RunMode.MULTIRUN:
            try:
                result = self._run(config, None)
                print(f"{result}\nResults are in {result.out}")
                self.failed_check = _has_failed(result)
            except Exception as error:  # raised again outside Hydra, which would add lines of its own
                self.error = error
            return None
        words = [text.lstrip("+") for text in hydra.overrides.task]
        keys = [word.partition("=")[0].lstrip("~") for word in words]
        choices = hydra.runtime.choices
        values = {key: choices[key] if key in choices else _plain(OmegaConf.select(config, key)) for key in keys}
        outcome = Outcome(hydra.job.num, values, f"\nJob {hydra.job.num}: {' '.join(map(without_secrets, words))}")
        try:
            self._go_home()
            result = self._run(config, hydra.job.num)
            outcome.rows = result.rows()
            outcome.leads = result.leads()
            outcome.failed_check = _has_failed(result)
            if isinstance(result, mcdist.Evaluation | mcdist.Selection):
                outcome.metrics = list(result.metric_columns.values())
            outcome.text += f"\n{result}\nResults are in {result.out}"
        except Exception as error:  # a failing job must not lose the others
            outcome.error = explain(error)
        if self.marker is None:  # else the driver shows it, as a launcher keeps a job's output to itself
            outcome.show()
        return outcome

    def _go_home(self) -> None:
        """So that paths and modules mean on a launcher's node what they meant as typed."""
        if self.marker is None:
            return
        if not (is_uri(self.out) or self.marker.is_file()):
            way_out = "Give out a folder that all nodes share, or a URI such as s3://."
            raise McdistError(f"Node {socket.gethostname()} cannot see {self.marker.parents[1]}. {way_out}")
        if Path(self.launched_in).is_dir():
            os.chdir(self.launched_in)
        elif not (is_uri(self.out) or Path(self.out).expanduser().is_absolute()):
            raise McdistError(f"Node {socket.gethostname()} cannot see {self.launched_in}. Give out as a full path.")

    def _run(self, config: DictConfig, number: int | None) -> "mcdist.Result":
        options = _plain(config)
        options["out"] = options["out"] or self.out
        for name in ("out", "save"):
            if options[name] and number is not None:
                options[name] = extend(str(options[name]), str(number))
        if HydraConfig.get().job.chdir:
            _enter_out(options, self.launched_in)
        task = options.pop("task")
        env = options.pop("env")
        data = options.pop("data")
        if task not in TASKS:
            raise unknown("task", task, TASKS)
        if data is not None and env != {"name": "blackjack", "naturals": "ignore"}:
            options["states_of"] = env
        if strangers := options.keys() - SETTINGS.keys():
            raise unknown("setting", min(strangers), SETTINGS)
        keywords = self._keywords(task, options)
        check_settings(task, keywords)  # a mistake shows here, before the slow imports
        if options["progress"]:
            _announce_compiling()
        try:
            result: mcdist.Result = getattr(mcdist, task)(env if data is None else str(data), **keywords)
        except CheckFailed as failure:  # the run is whole, so it is shown as any other is
            result = failure.result
        return result

    def _keywords(self, task: str, options: Document) -> Document:
        """Another task's setting is passed on, to be refused, only if it was typed and no task of the sweep uses it."""
        typed = {re.split(r"[.=]", text.lstrip("+"))[0] for text in HydraConfig.get().overrides.task}
        swept = {name for other in re.findall(r"\w+", self.tasks) for name in KEYWORDS.get(other, ())}
        own = {name: options[name] for name in KEYWORDS[task] if options[name] != DEFAULTS[name]}
        return own | {name: options[name] for name in typed & options.keys() - swept - set(KEYWORDS[task])}
