"""Holds compiled code to plain Python, by taking some of a run's steps again in both ways.

These are the first steps, the first few that take each branch of the user's code, and a thin sample of the rest.
They are taken on copies, so which ones they are never changes an answer.
"""

import contextlib
import copy
import functools
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

import numpy as np

from mcdist.compiler.code import CompilerFault, Mistake, Places, show
from mcdist.errors import McdistError, UserCodeError
from mcdist.problems.simulator.game import Game, Step
from mcdist.problems.simulator.plain import in_python, lane_of, last_return, seeded, streams
from mcdist.problems.simulator.program import Program, compiler_failed
from mcdist.problems.simulator.stage import Call, Stage
from mcdist.problems.simulator.states import State, filled, leaves, rebuilt, shown
from mcdist.problems.simulator.wave import (
    EPISODE,
    FIRST_WEIGHT,
    LANES,
    PAIR,
    PROGRESS,
    REWARD,
    TERMINATED,
    Block,
    repeat,
)

FIRST_EPISODES, FIRST_STEPS = 8, 64
STEPS_OF_A_BRANCH = 16
PATIENCE = 2.0  # seconds, for the first steps and again for the branches. After that, one step of each new branch
SAMPLED_SHARE = 0.01  # of the time
CLOSE, CLOSE_IN_FLOAT32 = 1e-6, 1e-3  # each step is compared from the same state, but a sum may cancel


class Move(NamedTuple):
    """What a start or a step led to."""

    step: Step | None
    state: State
    figures: tuple[float, ...]
    words: list[int]  # of the random streams

    @property
    def going(self) -> bool:
        return self.step is None or self.step.going

    def parts(self) -> dict[str, object]:
        """Its parts, by the words that a message has for each."""
        state = {"the next state": self.state if self.going else None}
        if self.step is None:
            return state
        return {
            "the number of the state and action": self.step.pair,
            "the action's probabilities": self.step.chances,
            "the reward": self.step.reward,
            "terminated": self.step.terminated,
            "what the episode keeps of its outputs": self.figures,
        } | state


@dataclass
class _Spent:
    seconds: float = 0.0  # on the steps of branches
    next_sample: float = 0.0  # its time


class Witness:
    """Checks a program's steps. Threads share one, and what a race between them can do is to take a step more."""

    def __init__(self, game: Game, program: Program) -> None:
        self.game, self.program = game, program
        self.wanted = {stage: np.full(stage.branches, STEPS_OF_A_BRANCH) for stage in (program.begin, program.advance)}
        self._seen: set[tuple[int, int]] = set()  # the position of an episode, and the number of its step
        operations = {each.operation for stage in self.wanted for each in stage.routine.instructions}
        self._tolerance = CLOSE_IN_FLOAT32 if "single" in operations else CLOSE
        self._spent = _Spent()
        self._tables = {stage: stage.tables for stage in self.wanted}

    def beside(self, game: Game) -> "Witness":
        """A witness for another game with the same program. What either has seen counts for both."""
        other = copy.copy(self)
        inputs = dict(zip(map(id, self.game.acting.inputs), game.acting.inputs, strict=True))
        other.game = game
        other._tables = {
            stage: [inputs.get(id(each), each) for each in tables] for stage, tables in self._tables.items()
        }
        return other

    def check_first_steps(self, block: Block, episodes: int, steps: int) -> None:
        """Take the first steps in both ways. Python keeps its own state, but for rounding, which must not build up."""
        left = steps
        deadline = time.perf_counter() + PATIENCE
        rows = seeded(block, episodes, self.program.columns)
        with self._alone(self.program.begin) as begin, self._alone(self.program.advance) as advance:
            for episode in range(episodes):
                lane, move = self._check(begin, lane_of(rows, episode), block)
                while left > 0 and move.going:
                    lane, move = self._check(advance, lane, block, move.state)
                    if time.perf_counter() > deadline:
                        return
                    left -= 1

    def watching(self, stage: Stage, rows: np.ndarray, ended: np.ndarray, block: Block) -> Call:
        """A call that has steps of these rows checked as it runs."""
        stage.watch_only(set(np.flatnonzero(self.wanted[stage] > 0).tolist()))
        listener = functools.partial(self._hear, stage, rows, block)
        return Call(stage, ended, self.wanted[stage], listener, self._tables[stage])

    def _hear(self, stage: Stage, rows: np.ndarray, block: Block, first: int, taken: np.ndarray) -> None:
        if taken.any():
            self._check_branches(stage, rows, block, first, taken)
        elif (began := time.time()) > self._spent.next_sample:  # it reports only because time has passed
            self._spent.next_sample = began + PATIENCE  # for the other threads
            with self._alone(stage) as call:
                self._check(call, self._before(stage, lane_of(rows, first), block), block)
            self._spent.next_sample = began + (time.time() - began) / SAMPLED_SHARE

    def _check_branches(self, stage: Stage, rows: np.ndarray, block: Block, first: int, taken: np.ndarray) -> None:
        wanted = self.wanted[stage]
        with self._alone(stage) as call:
            for offset in range(int(taken.max()).bit_length()):
                branches = ((taken >> offset) & 1 == 1) & (wanted > 0)
                lane = lane_of(rows, first + offset)
                if branches.any() and (step := self._step_of(stage, lane, block)) not in self._seen:
                    began = time.perf_counter()
                    self._check(call, self._before(stage, lane, block), block)
                    self._seen.add(step)
                    self._spent.seconds += time.perf_counter() - began
                    wanted[branches] -= 1 if self._spent.seconds < PATIENCE else STEPS_OF_A_BRANCH

    def _step_of(self, stage: Stage, lane: np.ndarray, block: Block) -> tuple[int, int]:
        """A key for the lane's step. The first episodes are played more than once, and spare lanes hold copies."""
        return block.first + int(lane[EPISODE]), -1 if stage is self.program.begin else int(lane[PROGRESS])

    def _before(self, stage: Stage, lane: np.ndarray, block: Block) -> np.ndarray:
        """A lane in mid-step, as it was before. Long arrays are changed in place, so their episode is played again."""
        if stage is self.program.begin or not self.program.layout.has_items:
            return lane
        start = lane_of(seeded(block._replace(first=block.first + int(lane[EPISODE])), 1, len(lane)), 0)
        start[EPISODE] = lane[EPISODE]
        row = np.repeat(start[:, None], LANES, axis=1)
        with self._alone(self.program.begin) as begin, self._alone(stage) as advance:
            begin.run(row, 1)
            repeat(advance.addresses, row.ravel(), int(lane.view(np.float64)[PROGRESS]))
        return row[:, 0]

    @contextlib.contextmanager
    def _alone(self, stage: Stage) -> Iterator[Call]:
        """A call for single lanes, which reports nothing."""
        ended = np.zeros(1, np.uint64)
        unwanted = np.zeros(stage.branches, np.int64)
        with Call(stage, ended, unwanted, tables=self._tables[stage]) as call, np.errstate(all="ignore"):
            yield call

    def _check(self, call: Call, lane: np.ndarray, block: Block, own: State = None) -> tuple[np.ndarray, Move]:
        """The lane after its move, and that move in Python. `own` is the state that Python's last move gave."""
        stage = call.stage
        row = np.repeat(lane[:, None], LANES, axis=1)
        call.ended[0] = 0
        if result := call.run(row, 1):  # before Python, which nothing would stop in an endless loop
            self.explain(stage, result, row[None], block)
        move = functools.partial(self._plain_move, stage, lane, own)
        plain = in_python(self.game, move)
        compiled = self._compiled_move(stage, row[:, 0], not call.ended[0])
        if difference := _difference(plain, compiled, self._tolerance):
            raise self._refusal(difference, stage, lane, block, last_return(move))
        return row[:, 0], plain

    def _plain_move(self, stage: Stage, lane: np.ndarray, own: State = None) -> Move:
        rng, policy_rng = generators = streams(lane) if stage is self.program.begin else self.program.streams(lane)
        if stage is self.program.begin:
            now, step = self.game.begin(rng), None
        else:
            now = self.program.progress(lane)
            if own is not None:
                now = now._replace(state=filled(own, map(_rounded_alike, leaves(own), leaves(now.state)), rebuilt))
            now, step = self.game.advance(now, rng, policy_rng)
        named = [word for whose, name in self.program.named for word in generators[whose].stream(name).words]
        return Move(step, now.state, now.figures, rng.words + policy_rng.words + named)

    def _compiled_move(self, stage: Stage, lane: np.ndarray, going: bool) -> Move:
        floats = lane.view(np.float64).tolist()
        chances = tuple(floats[self.program.carried :][: self.program.chances])
        step = Step(going, bool(lane[TERMINATED]), int(lane[PAIR]), floats[REWARD], chances)
        state = self.program.progress(lane).state if going else None
        figures = tuple(floats[PROGRESS + FIRST_WEIGHT + self.game.acting.weights :][: len(self.game.outputs.carried)])
        return Move(None if stage is self.program.begin else step, state, figures, self.program.words(lane))

    def explain(self, stage: Stage, result: int, rows: np.ndarray, block: Block) -> NoReturn:
        """Raise the error for a fault of compiled code."""
        fault, number = stage.fault(result)
        lane = self._before(stage, lane_of(rows, number), block)
        if isinstance(fault, Mistake):
            when = self._when(stage, lane, block)
            raise UserCodeError(f"{self.game.simulator.title} {fault.reason}, {when}.{show(fault.places)}")
        move = functools.partial(self._plain_move, stage, lane)
        with np.errstate(all="ignore"):
            in_python(self.game, move)  # which shows Python's own error, if it has one
        if isinstance(fault, CompilerFault):
            where = f", {self._when(stage, lane, block)}.{show(fault.places)}"
            raise compiler_failed(self.game.simulator.title, fault.reason, where)
        raise self._refusal(f"it {fault.reason}", stage, lane, block, fault.places or last_return(move))

    def _when(self, stage: Stage, lane: np.ndarray, block: Block) -> str:
        episode = (block.first + int(lane[EPISODE])) % block.run_length
        if stage is self.program.begin:
            return f"at the start of episode {episode}"
        now = self.program.progress(lane)
        return f"at step {now.length:.0f} of episode {episode}, in state {shown(now.state)}"

    def _refusal(self, what: str, stage: Stage, lane: np.ndarray, block: Block, places: Places) -> McdistError:
        return UserCodeError(
            f"{self.game.simulator.title} does not do the same compiled as in Python: {what}, "
            f"{self._when(stage, lane, block)}.{show(places)}\n"
            "Change that, or give the Simulator compile=False to run it as plain Python."
        )


def _rounded_alike(own: State, compiled: State) -> State:
    return type(own)(compiled) if isinstance(own, float | np.floating) else own


def _difference(plain: Move, compiled: Move, tolerance: float) -> str | None:
    has_same_state = not plain.going or leaves(plain.state) == leaves(compiled.state)
    if has_same_state and plain._replace(state=None) == compiled._replace(state=None):
        return None
    for (name, theirs), ours in zip(plain.parts().items(), compiled.parts().values(), strict=True):
        a, b = leaves(theirs), leaves(ours)
        if a != b and (len(a) != len(b) or not all(map(_close, a, b, [tolerance] * len(a)))):
            return f"{name} is {shown(ours)} compiled and {shown(theirs)} in Python"
    return None if plain.words == compiled.words else "it makes other draws, as a generator may that is read in parts"


def _close(plain: State, compiled: State, tolerance: float) -> bool:
    if isinstance(compiled, float | np.floating) and isinstance(plain, int | float | np.number):
        return bool(np.isclose(plain, compiled, tolerance, tolerance, equal_nan=True))
    return bool(plain == compiled)
