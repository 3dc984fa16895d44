"""What every task does around its own work: the folders, the session, and the files it leaves."""

import contextlib
import functools
import importlib.metadata
import platform
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import TracebackType
from typing import Generic, Self, TypeVar

from mcdist.core.fingerprint import fingerprint
from mcdist.errors import McdistError
from mcdist.io.locations import Location
from mcdist.problems.base import Problem
from mcdist.problems.gym.problem import doubts_of_table
from mcdist.problems.sampling import Sampling
from mcdist.problems.source import Source
from mcdist.problems.together import number_states
from mcdist.report import files
from mcdist.report.presenter import ReportPresenter
from mcdist.results.base import Result
from mcdist.results.record import strict
from mcdist.run.executor import Executor
from mcdist.run.plan import Plan
from mcdist.run.progress import Progress
from mcdist.run.session import Session
from mcdist.run.tallying import Tallying
from mcdist.run.totals import Request, Totals
from mcdist.run.worker import Job, Reducer
from mcdist.settings.checked import Settings
from mcdist.settings.groups import MAY_DIFFER
from mcdist.store.folder import FORMAT, STATE, RunFolder, locked
from mcdist.store.manifest import SaveFolder
from mcdist.store.ownership import named_files, recorded_files
from mcdist.store.packing import Document
from mcdist.store.places import permanent
from mcdist.store.shards import Saver
from mcdist.store.spool import Spool, TableMaker, Tables
from mcdist.tasks.subsets import Subset

R = TypeVar("R", bound=Result)
NAMED_BY_A_LOG = {"segments", "per_episode"}  # tables that show labels or ids which a run's identity does not hold


@functools.cache
def _version(package: str) -> str:
    return str(getattr(sys.modules.get(package), "__version__", None) or importlib.metadata.version(package))


def _folder(name: str, place: str | None) -> Location | None:
    folder = None if place is None else Location.of(permanent(place))
    if folder and folder.is_file():
        raise McdistError(f"{name}={folder} is a file. Name a folder.")
    return folder


class Run(Generic[R]):
    """Entering it resumes or begins a run of `episodes` in all, unless `out` holds it already as `finished`."""

    def __init__(
        self,
        kind: type[R],
        problem: Problem,
        sampling: Sampling,
        settings: Settings,
        episodes: int,
        tables: Sequence[str],
        user_code: bool = False,
    ) -> None:
        """`tables` are those that it may write. `user_code` says that its policies or estimators are the user's."""
        self.kind, self.problem, self.sampling, self.settings = kind, problem, sampling, settings
        self.episodes, self.tables = episodes, tables
        self.user_code = user_code or problem.runs_user_code
        self.record = {"task": kind.task, **problem.about, **settings.record}
        self.finished: R | None = None
        self.folder: RunFolder | None = None
        self.saving: SaveFolder | None = None
        self.saver: Saver | None = None
        self.shared = list(sampling.shared)

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._open_folders(stack)
            if self.folder and self.folder.finished and not self._must_run_again():
                self.finished = files.reopen(self.kind, self.folder, self.settings.output)
            else:
                self._sampling = stack.enter_context(contextlib.ExitStack())
                self.session = self._sampling.enter_context(self._begin())
            self._open = stack.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._open.__exit__(kind, error, traceback)

    def _must_run_again(self) -> bool:
        """Whether a finished run's episodes are not all saved, or its tables may have names that the log had before."""
        if self.saving and not self.saving.complete:
            return True
        return bool(self.problem.stored and NAMED_BY_A_LOG.intersection(self.tables))

    def _open_folders(self, stack: contextlib.ExitStack) -> None:
        output, source = self.settings.output, self.sampling.source
        out, save = _folder("out", output.out), _folder("save", output.save)
        if not (out or save):
            return
        if out and save and out.path == save.path:
            raise McdistError("out and save must be different folders, so that the episodes can be read as one table.")
        settings = {name: value for name, value in self.record.items() if name not in MAY_DIFFER}
        identity = {"settings": settings, "inputs": fingerprint(source.identity()), "stream": source.stream}
        if self.sampling.users_checksum:
            identity["users"] = self.sampling.users_checksum
        keywords = [self.record.get(name) for name in ("target_kwargs", "behavior_kwargs")]
        inputs = [*named_files(self.settings.policies.given()), *recorded_files([self.problem.about, *keywords])]
        if out:
            stack.enter_context(locked(out / STATE))
            self.folder = RunFolder(out, identity, output.overwrite, inputs, self.user_code)
        if save:
            stack.enter_context(locked(save))
            self.saving = SaveFolder(save, identity, output.overwrite, inputs)

    def _begin(self) -> Session:
        folder, saving = self.folder, self.saving
        source = self.sampling.source
        execution, output = self.settings.execution, self.settings.output
        checkpoint: Document = {}
        if folder:
            folder.check_room(files.names(self.kind, self.tables, output))
            checkpoint = folder.checkpoint() or {}
            if checkpoint and saving and not saving.holds(checkpoint["entries"]):
                checkpoint = {}  # the episodes that it counts on are gone
        if saving:
            saving.check_room(checkpoint.get("entries", []))
        if folder:
            folder.begin(resuming=bool(checkpoint))
        if saving:
            may_have_stopped = self.problem.stored or self.settings.estimates.precision is not None
            planned = self.kind.task != "control" and not may_have_stopped
            saving.claim(output.save_format, replace(self.sampling.origin, planned=planned))
            self.shared.append((saving.working, saving.manifest["token"]))
            run_length = source.run_length if self.kind.task == "study" else None
            self.saver = Saver(saving.working, output.save_format, self.sampling.columns(self.episodes, run_length))
        progress = Progress(self.episodes, checkpoint.get("done", 0), execution.progress, source.reached)
        executor = Executor(execution, source, self.episodes)
        return Session(executor, progress, folder, saving, checkpoint, self.user_code)

    def job(self, source: Source, reducer: Callable[[Source], Reducer], saving: bool = True) -> Job:
        return Job(source, reducer, self.saver if saving else None, self.shared)

    def spool(self) -> Spool:
        """Room for a table that may be too long for memory: beside the checkpoint, if there is one."""
        return Spool(self.folder.state if self.folder else None)

    def tally_aside(self, source: Source, request: Request, subset: Subset) -> Totals:
        """A short pass beside the main one, which is neither saved nor checkpointed."""
        totals = Totals(request)
        job = self.job(source, subset.reducer(Tallying(request)), saving=False)
        for result in self.session.aside(job, Plan.of(source, subset.begin, subset.end, None)):
            totals.merge(result, number_states(source, result.notes))
        return totals

    def first_pass(self, request: Request, most: int) -> Totals:
        """What models are fitted on: at most so many of the first episodes."""
        return self.tally_aside(self.sampling.source, request, Subset(0, min(self.episodes, most)))

    def _versions(self) -> dict[str, str]:
        packages = ["mcdist", "numpy", "numba", "pyarrow"]
        if self.session.executor.kind == "ray":
            packages.append("ray")
        versions = {name: _version(name) for name in packages}
        return versions | {"python": platform.python_version(), "stream": self.sampling.source.stream}

    def finish(self, answer: R, tables: Mapping[str, TableMaker]) -> R:
        """The task's answer, with what every result says of its run, and written to `out`."""
        source = self.sampling.source
        source.numbering.check_finished()
        self._sampling.close()
        if self.saving:
            self.saving.commit(self.session.entries)
        about_the_run = {
            "format": FORMAT,
            "notes": [*self.sampling.notes, *answer.notes, *(self.saving.notes() if self.saving else ())],
            "seed_doubts": [*self.sampling.origin.seed_doubts, *doubts_of_table(self.problem)],
            "caveats": self.sampling.caveats,
            "layout": source.space.layout,
            "settings": self.record,
            "saved_with": self.problem.saved_with,
            "versions": self._versions(),
            "seconds": time.perf_counter() - self.problem.began,
            "executor": self.session.describe(),
            "saved": self.saving and str(self.saving.folder),
        }
        result = self.kind.from_document(answer.document | strict(about_the_run))
        result.tables = Tables(tables)
        result.presenter = ReportPresenter()
        if self.folder:
            result.out = self.folder.place
            files.write(result, self.folder, self.settings.output)
        return result
