"""What every task does around its own work: the folders, the session, and the files it leaves."""

import contextlib
import functools
import importlib.metadata
import platform
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from mcdist.core.episodes import MAX_BLOCK_STEPS
from mcdist.core.model import fingerprint
from mcdist.errors import McdistError
from mcdist.io.locations import Location
from mcdist.kernels.philox import STREAM
from mcdist.problems.source import Source
from mcdist.report import files
from mcdist.results import Result
from mcdist.run.session import Session
from mcdist.run.worker import Job, Reducer
from mcdist.settings import HOW, Settings
from mcdist.store.folder import FORMAT, RunFolder, locked
from mcdist.store.lasting import lasting
from mcdist.store.manifest import SaveFolder
from mcdist.store.ownership import named_files, recorded_files
from mcdist.store.shards import Saver
from mcdist.tasks.problem import Problem

R = TypeVar("R", bound=Result)
Outcome = tuple[dict[str, Any], dict[str, Any]]  # the task's part of result.json, and its tables


@dataclass
class Run:
    session: Session
    folder: RunFolder | None
    saver: Saver | None = None
    shared: list[tuple[Location, str]] = field(default_factory=list)

    def job(self, source: Source, reducer: Callable[[Source], Reducer], saving: bool = True) -> Job:
        return Job(source, reducer, self.saver if saving else None, self.shared)


@functools.cache
def _version(package: str) -> str:
    return str(getattr(sys.modules.get(package), "__version__", None) or importlib.metadata.version(package))


def _versions(on_ray: bool) -> dict[str, str]:
    packages = ("mcdist", "numpy", "numba", "pyarrow", *["ray"] * on_ray)
    return {**{name: _version(name) for name in packages}, "python": platform.python_version(), "stream": STREAM}


def _identity(task: str, problem: Problem, settings: Settings) -> dict[str, Any]:
    record = {"task": task, **problem.about, **{k: v for k, v in settings.record().items() if k not in HOW}}
    return {"settings": record, "inputs": fingerprint(problem.source.identity()), "stream": STREAM}


def _inputs(problem: Problem, settings: Settings) -> list[Location]:
    targets = settings.targets.values() if isinstance(settings.targets, Mapping) else settings.targets or ()
    return [*named_files([settings.target, settings.behavior, *targets]), *recorded_files(problem.about)]


def _saver(task: str, problem: Problem, settings: Settings, episodes: int, folder: Location) -> Saver:
    source, origin = problem.source, problem.origin
    return Saver(
        folder=folder,
        format=settings.save_format,
        actions=source.space.actions,
        episodes=episodes,
        longest=origin.max_steps or (MAX_BLOCK_STEPS if source.recurs else len(source.space.states)),
        run_length=source.run_length if task == "study" else None,
        fixed_states=not source.python,
        fixed_outcomes=origin.process is not None and origin.behavior is not None,
    )


def carry_out(
    kind: type[R],
    problem: Problem,
    settings: Settings,
    episodes: int,
    tables: Sequence[str],
    work: Callable[[Run], Outcome],
) -> R:
    """Resume or begin a run of `episodes` in all, or return the one that `out` already holds."""
    began, source = time.perf_counter(), problem.source
    out, save = (None if place is None else Location.of(lasting(str(place))) for place in (settings.out, settings.save))
    if out and save and out.path == save.path:
        raise McdistError("out and save must be different folders, so that the episodes can be read as one table.")
    if out and out.is_file():
        raise McdistError(f"out={out} is a file. Name a folder.")
    with contextlib.ExitStack() as stack:
        identity = _identity(kind.task, problem, settings) if out or save else {}
        inputs = _inputs(problem, settings) if out or save else []
        folder = saving = None
        if out:
            stack.enter_context(locked(out / ".mcdist"))
            folder = RunFolder(out, identity, settings.overwrite, inputs)
        if save:
            if save.is_file():
                raise McdistError(f"save={save} is a file. Name a folder.")
            stack.enter_context(locked(save))
            saving = SaveFolder(
                save,
                fingerprint(repr({**identity, "settings": {**identity["settings"], "save": None}})),
                settings.overwrite,
                inputs,
            )
        if folder and folder.finished and (saving is None or saving.complete):
            return files.reopen(kind, folder, settings.report)
        if folder:
            folder.check_room(files.names(kind, tables, settings.report))
        if saving:
            saving.check_room()
        checkpoint = folder and folder.checkpoint()
        if checkpoint and saving and not saving.holds(checkpoint["entries"]):
            checkpoint = None  # the episodes that it counts on are gone
        if folder:
            folder.begin(resuming=checkpoint is not None)
        run = Run(Session(settings, source, episodes, folder, checkpoint), folder, shared=list(problem.shared))
        if saving:
            saving.claim(
                {"stream": STREAM, "save_format": settings.save_format, "settings": identity["settings"]},
                problem.origin,
            )
            run.shared.append((saving.working, saving.manifest["token"]))
            run.saver = _saver(kind.task, problem, settings, episodes, saving.working)
        with run.session:
            answer, made = work(run)
        if saving:
            saving.commit(run.session.entries)
        document = {
            "format": FORMAT,
            "task": kind.task,
            **answer,
            "notes": [*problem.notes, *answer.get("notes", ())],
            "layout": source.space.layout,
            "settings": {"task": kind.task, **problem.about, **settings.record()},
            "versions": _versions(run.session.kind == "ray"),
            "seconds": time.perf_counter() - began,
            "executor": run.session.describe(),
            "saved": saving and str(saving.folder),
        }
        result = kind(files.strict(document), made, out)
        if folder:
            files.write(result, folder, settings.report)
        return result
