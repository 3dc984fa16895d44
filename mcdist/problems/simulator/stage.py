"""One compiled function, and the way in which it reports to Python while it runs."""

import ctypes
import functools
from collections.abc import Callable, Collection, Generator

import numpy as np

from mcdist.compiler.backend import lowering
from mcdist.compiler.backend.machine import Machine, is_better_alone, machine
from mcdist.compiler.backend.regions import scratch_size, without_copies
from mcdist.compiler.code import Code, Fault
from mcdist.compiler.instructions import ROW_LANES
from mcdist.core.cancelling import check_cancelled
from mcdist.kernels.scratch import aligned

REPORT_WORK = 1 << 25  # instructions between two reports: some milliseconds
PAYING_PASSES = 1 << 21  # over a routine, in which looking out for its branches costs about what compiling it does
TELLING_WORK = 1 << 20  # instructions, after which the share of idle lanes is known well enough
_Report = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
Listener = Callable[[int, np.ndarray], None]  # takes a lane, and by branch, a bit for each lane from it that took that


class Stage:
    """A compiled function. It travels as instructions, so that each worker runs the checked code, made for its CPU."""

    def __init__(self, code: Code, columns: int) -> None:
        self.routine = without_copies(code.routine(columns))
        self.tables = code.tables
        self.faults = code.faults
        self.scratch = scratch_size(self.routine.instructions)
        self.branches = len(code.branches)
        self.clock = -REPORT_WORK  # as the last call left it, so that short calls report too
        self.work = 0  # the instructions done since it was last compiled
        self.idle = 0  # of those, summed over the lanes that had no use for them
        self.is_alone = False  # whether it is compiled for one lane
        self._watched = self.branches

    def __copy__(self) -> "Stage":
        """A copy that shares the machine code, which pickling leaves behind."""
        other = object.__new__(Stage)
        vars(other).update(vars(self))
        return other

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "machine"}

    @functools.cached_property
    def machine(self) -> Machine:
        return machine(self.routine, self.is_alone)

    def watch_only(self, branches: Collection[int]) -> None:
        """Compile again without the reports of the others, once that would have paid.

        It pays at once where most lanes wait in loops for a few. The code is then for one lane.
        """
        lanes_are_wasted = self.work > TELLING_WORK and is_better_alone(
            1 - self.idle / (self.work * self.machine.lanes)
        )
        has_paid = len(branches) < self._watched and self.work > PAYING_PASSES * len(self.routine.instructions)
        if lanes_are_wasted or has_paid:
            self.is_alone |= lanes_are_wasted
            self.work = 0
            self.idle = 0
            self._watched = len(branches)
            self.machine = machine(self.routine.watching(branches), self.is_alone)

    def fault(self, result: int) -> tuple[Fault, int]:
        """The check that failed and the first lane in which it did, from a positive result."""
        number, lane = divmod(result, 1 << 32)
        return self.faults[number - 1], lane


class Call:
    """What one thread needs to run a stage. Leaving it raises whatever has stopped the stage, such as Ctrl-C.

    `wanted` is positive for the branches that the listener is to hear of. `ended` gets a bit for each lane.
    `tables` stand in for those of the stage.
    """

    def __init__(
        self,
        stage: Stage,
        ended: np.ndarray,
        wanted: np.ndarray,
        listener: Listener | None = None,
        tables: list[np.ndarray] | None = None,
    ) -> None:
        self.stage = stage
        self.ended = ended
        self._wanted = wanted
        self._listener = listener
        self._taken = np.zeros(stage.branches, np.int64)
        self._error: BaseException | None = None
        self._reports = self._receive()
        next(self._reports)
        self._report = _Report(self._reports.send)
        self._machine = stage.machine  # the stage may let go of its own
        addresses = [table.ctypes.data for table in tables or stage.tables]
        self.addresses = np.array([self._machine.address, *[0] * lowering.TABLES, *addresses], np.int64)
        self._context = self.addresses[1:]
        self._context[lowering.REPORT] = ctypes.c_int64.from_buffer(self._report).value
        self._context[lowering.CLOCK] = self._noted = stage.clock
        self._context[lowering.ENDED] = ended.ctypes.data
        self._context[lowering.WANTED] = wanted.ctypes.data
        self._context[lowering.TAKEN] = self._taken.ctypes.data
        self._scratch = aligned(stage.scratch * ROW_LANES, np.uint64)
        self._context[lowering.SCRATCH] = self._scratch.ctypes.data

    def run(self, rows: np.ndarray, lanes: int) -> int:
        result = int(self._machine.run(rows.ctypes.data, lanes, self._context.ctypes.data))
        self._raise_error()
        return result

    def _receive(self) -> Generator[int, int, None]:
        """Receive reports. It is a generator, as a signal's handler may raise before a function could `try`."""
        try:
            while True:
                self._hear((yield 0))
        except GeneratorExit:
            raise
        except BaseException as error:
            self._error = error
        yield 1

    def _hear(self, lane: int) -> None:
        check_cancelled()
        if self._context[lowering.CLOCK] >= 0:
            self._note_work()
            self._context[lowering.CLOCK] = self._noted = -REPORT_WORK
        if self._listener:
            self._listener(lane, self._taken)
        self._taken[:] = 0

    def _note_work(self) -> None:
        self.stage.work += int(self._context[lowering.CLOCK]) - self._noted
        self.stage.idle += int(self._context[lowering.IDLE])
        self._context[lowering.IDLE] = 0

    def _raise_error(self) -> None:
        error, self._error = self._error, None
        if error:
            raise error

    def __enter__(self) -> "Call":
        return self

    def __exit__(self, *_: object) -> None:
        self._note_work()
        self.stage.clock = int(self._context[lowering.CLOCK])
        self._reports.close()
        self._raise_error()
