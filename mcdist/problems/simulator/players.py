"""Plays a game's episodes, as plain Python or compiled."""

import copy
import gc
import math
import pickle
import random

import numpy as np

from mcdist.compiler.frontend.calls import GENERATORS
from mcdist.envs.simulator.generator import FullRandom
from mcdist.errors import McdistError
from mcdist.kernels.scratch import Scratch
from mcdist.problems.played import endless
from mcdist.problems.simulator import wave
from mcdist.problems.simulator.game import Game, LiveEpisode, Step
from mcdist.problems.simulator.plain import in_python, lane_of, seeded, streams
from mcdist.problems.simulator.program import Program
from mcdist.problems.simulator.wave import LANES, PROGRESS, Block, EpisodeTotals, StepRecord
from mcdist.problems.simulator.witness import FIRST_EPISODES, FIRST_STEPS, Witness

REPEATED_EPISODES, REPEATED_STEPS = 16, 128
WAVE_BYTES = 32_000  # the live rows stay in the first cache


def _other_generators(game: Game) -> list[object]:
    """The states of the global generators, and of those beside the simulator's functions."""
    nearby: list[object] = []
    for function in (game.simulator.reset, game.simulator.step):
        nearby += getattr(getattr(function, "__self__", function), "__dict__", {}).values()
        if hasattr(function, "__globals__"):
            nearby += [*function.__globals__.values(), *gc.get_referents(*function.__closure__ or ())]
    own = [each for each in nearby if type(each) in GENERATORS]
    return [random.getstate(), pickle.dumps([np.random.get_state(), own])]


class PlainPlayer:
    """Plays one episode after another, in plain Python."""

    def __init__(self, game: Game) -> None:
        self.game = game

    def _episode(self, lane: np.ndarray, most: float = math.inf) -> tuple[LiveEpisode, list[Step]]:
        def play() -> tuple[LiveEpisode, list[Step]]:
            rng, policy_rng = streams(lane, FullRandom)
            now = self.game.begin(rng)
            steps = []
            going = True
            while going and now.length < most:
                now, step = self.game.advance(now, rng, policy_rng)
                steps.append(step)
                going = step.going
            return now, steps

        return in_python(self.game, play)

    def play(self, block: Block, totals: EpisodeTotals, record: StepRecord, scratch: Scratch) -> int | None:
        """Fill in `totals` and `record`. Returns the steps taken, or None if the record has no room for them."""
        generators = _other_generators(self.game)
        count = len(totals.cut)
        taken = 0
        rows = seeded(block, count, PROGRESS)
        for episode in range(count):
            now, steps = self._episode(lane_of(rows, episode))
            totals.cut[episode] = not steps[-1].terminated
            totals.sums[:, episode] = now.length, now.gain, *now.weights, *now.figures
            if totals.cut[episode] and self.game.max_steps is None:
                raise endless(self.game.limit)
            own = slice(taken, taken + len(steps))
            taken = taken + len(steps)
            if 0 < record.room < taken:
                return None
            if record.room:
                _, _, record.pair[own], record.reward[own], chances = zip(*steps, strict=True)
                record.episode[own] = episode
                record.chances[:, own] = np.transpose(chances)
        if _other_generators(self.game) != generators:  # which another thread may have used
            self.check(block, count, math.inf)
        return taken

    def check(self, block: Block, episodes: int = REPEATED_EPISODES, steps: float = REPEATED_STEPS) -> None:
        """Play the first episodes twice, and refuse a simulator that does not repeat them."""
        rows = seeded(block, episodes, PROGRESS)
        for episode in range(episodes):
            end, first = self._episode(lane_of(rows, episode), steps)
            other_end, second = self._episode(lane_of(rows, episode), steps)
            if first != second or end.figures != other_end.figures:
                raise McdistError(
                    f"{self.game.simulator.title} played episode {(block.first + episode) % block.run_length} in two "
                    "ways from one seed, so no run could be repeated. It must draw only from rng, not from random or "
                    "np.random, and remember only the state."
                )
            steps -= len(first)


class CompiledPlayer:
    """Plays a wave of episodes by the game's program, which its witness holds to Python."""

    def __init__(self, game: Game) -> None:
        self.game = game
        self.program = Program(game)
        self.witness = Witness(game, self.program)

    def beside(self, game: Game) -> "CompiledPlayer":
        """A player with the same program, for a game that differs from this one's only in its acting's inputs."""
        other = copy.copy(self)
        other.game = game
        other.witness = self.witness.beside(game)
        game.outputs.met.update(self.game.outputs.met)
        return other

    def afresh(self) -> "CompiledPlayer":
        """A player with the same code, whose witness has seen nothing. This one must not have played."""
        other = copy.copy(self)
        other.program = copy.copy(self.program)
        other.program.begin = copy.copy(self.program.begin)
        other.program.advance = copy.copy(self.program.advance)
        other.witness = Witness(self.game, other.program)
        return other

    def play(self, block: Block, totals: EpisodeTotals, record: StepRecord, scratch: Scratch) -> int | None:
        """Fill in `totals` and `record`. Returns the steps taken, or None if the record has no room for them."""
        program = self.program
        columns = self.program.columns
        width = max(WAVE_BYTES // (8 * columns * LANES), 2) * LANES
        live, fresh = (scratch(name, width * columns, np.uint64) for name in ("live lanes", "fresh lanes"))
        rows = wave.LaneRows(live, fresh, scratch("ended lanes", width // 64 + 1, np.uint64), columns, program.carried)
        live, fresh = live.reshape(-1, columns, LANES), fresh.reshape(-1, columns, LANES)
        with (
            self.witness.watching(program.begin, fresh, rows.ended, block) as begin,
            self.witness.watching(program.advance, live, rows.ended, block) as advance,
        ):
            outcome, result = wave.play(begin.addresses, advance.addresses, block, rows, totals, record)
        if outcome == wave.FAULT_AT_START:
            self.witness.explain(program.begin, result, fresh, block)
        if outcome == wave.FAULT_AT_STEP:
            self.witness.explain(program.advance, result, live, block)
        if outcome == wave.NO_ROOM:
            return None
        if self.game.max_steps is None and totals.cut.any():
            raise endless(self.game.limit)
        return result

    def check(self, block: Block, episodes: int = FIRST_EPISODES, steps: int = FIRST_STEPS) -> None:
        """Make the machine code, and hold its first steps to Python. A game that will not be played needs neither."""
        if self.game.outputs.suffice:
            self.program.make_machine_code()
            self.witness.check_first_steps(block, episodes, steps)
