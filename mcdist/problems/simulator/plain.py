"""Runs parts of a game as plain Python, on the lanes that compiled code would have."""

import contextlib
import sys
from collections.abc import Callable
from types import FrameType
from typing import TypeVar

import numpy as np

from mcdist.compiler.code import LIBRARIES, PACKAGE, Places, show
from mcdist.envs.simulator.draws import Random
from mcdist.errors import UserCodeError
from mcdist.io.usercode import user_code
from mcdist.policies.reader import BrokenRule
from mcdist.problems.simulator import wave
from mcdist.problems.simulator.acting import NoActing
from mcdist.problems.simulator.game import Game
from mcdist.problems.simulator.wave import LANES, PROGRESS, STREAMS, Block

T = TypeVar("T")


def seeded(block: Block, count: int, columns: int) -> np.ndarray:
    """Lanes for the block's first episodes, with their random streams, by [row, column, lane]."""
    rows = np.zeros((-(-count // LANES), columns, LANES), np.uint64)
    wave.seed_rows(rows.ravel(), columns, block, 0, count)
    return rows


def lane_of(rows: np.ndarray, lane: int) -> np.ndarray:
    return rows[lane // LANES, :, lane % LANES]


def streams(lane: np.ndarray, generator: type[Random] = Random) -> tuple[Random, Random]:
    """The lane's random streams: the env's and the policy's."""
    words = lane[STREAMS:PROGRESS].tolist()
    return generator(words[:2]), generator(words[2:])


def last_return(part: Callable[[], object]) -> Places:
    """Run part of the game again, slowly, to find the line from which the user's code last returned."""
    places: Places = ()

    def note(frame: FrameType, event: str, _: object) -> None:
        nonlocal places
        file = frame.f_code.co_filename
        is_called_by_us = frame.f_back is not None and frame.f_back.f_code.co_filename.startswith(PACKAGE)
        if event == "return" and is_called_by_us and not file.startswith(PACKAGE):
            library = str(frame.f_globals.get("__name__")).split(".")[0]
            if library not in LIBRARIES and not library.startswith("namedtuple_"):
                places = ((file, frame.f_lineno),)

    previous = sys.getprofile()
    with contextlib.suppress(Exception), np.errstate(all="ignore"):
        sys.setprofile(note)
        part()
    sys.setprofile(previous)
    return places


def in_python(game: Game, part: Callable[[], T]) -> T:
    """Run part of the game, which can be repeated. An error gets the user's line."""
    with user_code(game.simulator.title):
        try:
            return game.simulator.probe.run(part)
        except BrokenRule as error:
            raise UserCodeError(f"{error}{show(last_return(part))}") from None
        except (TypeError, LookupError) as error:
            if isinstance(game.acting, NoActing) and game.simulator.takes_action:
                error.add_note("The action is None, as the simulator declares no `actions` and no target was given.")
            raise
