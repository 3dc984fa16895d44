"""Plays a simulator's episodes again, and keeps what its own source drops: whole states, outputs, and any action.

An episode follows from its index, so only a run that saves or shows episodes pays for this.
"""

import copy
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mcdist.core.episodes import Episodes, Outcomes, counting, in_order
from mcdist.core.metrics import Aggregate, Reduction
from mcdist.envs.simulator.draws import Random
from mcdist.envs.simulator.generator import FullRandom
from mcdist.errors import McdistError
from mcdist.kernels.lanes import WORD_LANES
from mcdist.kernels.scratch import Scratch
from mcdist.problems.numbering import Numbering
from mcdist.problems.played import PlayedSource, endless
from mcdist.problems.simulator.acting import Acting, Choice, NoActing
from mcdist.problems.simulator.game import Game, LiveEpisode, Step
from mcdist.problems.simulator.layout import Items
from mcdist.problems.simulator.outputs import Outputs
from mcdist.problems.simulator.plain import in_python, lane_of, seeded, streams
from mcdist.problems.simulator.sharing import recalled_or_compiled
from mcdist.problems.simulator.source import SimulatorSource, TabularSimulatorSource
from mcdist.problems.simulator.state_columns import LaneReader, PlainColumn, column_names, named_parts, plain_data
from mcdist.problems.simulator.states import State
from mcdist.problems.simulator.wave import FIRST_WEIGHT, PROGRESS, Block, EpisodeTotals, StepRecord
from mcdist.problems.source import BLOCK_STEPS, Source

BLOCK_WORDS, MOST_WORDS = 1 << 22, 1 << 26  # of lanes, that a block keeps as a rule and at the most
COST = 8  # of a step, beside one that is not kept
FIRST_EPISODES, FIRST_STEPS = 16, 256  # which show the types of a state in plain Python

Keep = Callable[[State], dict[str | None, object]]  # what is kept of a state


class RecordingGame(Game):
    """A game whose figures are the outputs of the latest step. It also carries an action that has no number."""

    first_action: State = ()  # stands for that before the first step, and so has the form of a real one

    def __init__(self, game: Game, acting: Acting) -> None:
        vars(self).update(vars(game))
        self.acting = acting
        self.outputs = Outputs([Aggregate(name, Reduction.LAST) for name in game.outputs.met], are_all=True)
        self.keeps_actions = self.simulator.actions is None and not isinstance(acting, NoActing)

    def constants(self) -> list[object]:
        return [*super().constants(), self.first_action]

    def begin(self, rng: Random) -> LiveEpisode:
        return Game.begin(self, rng)._replace(action=self.first_action)

    def advance(self, now: LiveEpisode, rng: Random, policy_rng: Random) -> tuple[LiveEpisode, Step]:
        later, step = Game.advance(self, now, rng, policy_rng)
        return later._replace(action=step.chances[-1]), step._replace(chances=step.chances[:-1])

    def _choose(self, now: LiveEpisode, number: int, rng: Random) -> Choice:
        """The action travels to `advance` after the chances."""
        choice = Game._choose(self, now, number, rng)
        action: State = choice.action if self.keeps_actions else ()
        return choice._replace(chances=(*choice.chances, action))


class PlainStep(NamedTuple):
    parts: dict[str | None, object]  # of the state before it, as plain data. The key None is for all of it
    action: object
    outputs: tuple[float, ...]
    step: Step


class _WithoutLabels(Numbering):
    """The numbering of a simulator that declares no `states`, whose one label would only hide its parts."""

    def labels(self) -> None:
        return None


class RecordingSource(PlayedSource):
    """The episodes of `source`. Its game acts by `acting`, which takes the same actions and may know more chances."""

    def __init__(self, source: SimulatorSource, acting: Acting) -> None:
        self.source = source
        self.space = source.space
        self.on_policy = source.on_policy
        self.stream, self.python, self.length = source.stream, source.python, source.length
        self.cost = COST * source.cost
        self.game = RecordingGame(source.game, acting)
        if not self.game.names:
            self.numbering = _WithoutLabels(self.space)

    def block_size(self, steps: int) -> int:
        return 1 << int(np.log2(max(steps / self.length, 1)))

    def _block(self, first: int) -> Block:
        return Block(self.source.seed, first, self.source.run_length)

    def _outcomes(
        self,
        pair: np.ndarray,
        reward: np.ndarray,
        chances: np.ndarray,
        outputs: Sequence[np.ndarray],
        actions: Callable[[], pa.Array],
    ) -> Outcomes:
        source, game = self.source, self.game
        saved_columns: dict[str, pa.Array | None] = {}
        if len(chances) or isinstance(source, TabularSimulatorSource):
            outcomes = source.outcomes(pair, reward, chances)
        else:
            outcomes = Outcomes(pair, source.space.shape, reward, np.ones(len(pair)), [None])
            saved_columns["behavior_prob"] = None
        if game.simulator.actions is None:
            saved_columns["action"] = actions() if game.keeps_actions else None
        outcomes.saved_columns = saved_columns
        outcomes.outputs = dict(zip(game.outputs.names, outputs, strict=True))
        return outcomes


class CompiledRecording(RecordingSource):
    """Records compiled episodes, in which each step leaves a copy of its lane."""

    def __init__(self, source: SimulatorSource, acting: Acting) -> None:
        super().__init__(source, acting)
        if self.game.keeps_actions:
            (first,) = _play_in_python(self.game, lane_of(seeded(self._block(0), 1, PROGRESS), 0), 1, lambda _: {})
            self.game.first_action = first.action
        self.player = recalled_or_compiled(self.game, self._block(0))
        self.block_steps = min(BLOCK_WORDS // self.player.program.columns, BLOCK_STEPS)

    def sample(self, first: int, count: int, scratch: Scratch, room: int) -> Episodes | None:
        program = self.player.program
        words_a_step = program.carried + program.chances - PROGRESS
        most_steps = MOST_WORDS // words_a_step
        size = min(room, most_steps) + WORD_LANES
        episode, pair = (scratch(name, size, np.uint32) for name in ("episode", "pair"))
        words = np.empty((words_a_step, size))
        record = StepRecord(size - WORD_LANES, episode, pair, scratch("reward", size), words, first_column=PROGRESS)
        totals = EpisodeTotals(np.empty(count, bool), np.empty((FIRST_WEIGHT, count)))
        steps = self.player.play(self._block(first), totals, record, scratch)
        if steps is None and count == 1 and room >= most_steps:
            raise McdistError(
                f"With a state of this size, an episode can be kept for up to {most_steps:,} steps, and episode "
                f"{first:,} is longer. Lower max_steps, or make the state smaller."
            )
        if steps is None:
            return None

        layout = program.layout
        after, chances = np.split(words[:, :steps], [program.carried - PROGRESS])
        numbered = LaneReader.numbered(layout)
        outcomes = self._outcomes(
            pair[:steps],
            record.reward[:steps],
            chances,
            [after[layout.parts[int(place)].column] for place in numbered.figures],
            lambda: LaneReader(layout, after).array(numbered.action),
        )
        block = Episodes(first, episode[:steps], counting(steps), totals.cut, int(totals.lengths.max()), outcomes)
        outcomes.state_parts = self._state_parts(self._before(block, after))
        self.source.check(block)
        return block

    def _state_parts(self, words: np.ndarray) -> dict[str, pa.Array]:
        layout = self.player.program.layout
        state = LaneReader.numbered(layout).state
        parts = named_parts(state) or {}
        is_one_long_sequence = isinstance(layout.forms[0].state, Items)
        names = column_names([] if is_one_long_sequence else state, self.game.names)
        reader = LaneReader(layout, words)
        return {name: reader.array(state if key is None else parts[key]) for key, name in names.items()}

    def _before(self, block: Episodes, after: np.ndarray) -> np.ndarray:
        """The words before each step: those after its episode's last, or of its start."""
        order = block.by_episode()
        earlier = np.empty(len(order), np.int64)
        earlier[order] = np.roll(order, 1)
        lengths = np.bincount(block.episode)
        before = after.take(earlier, axis=1)
        before[:, order[lengths.cumsum() - lengths]] = self._starts(block.first, len(lengths))
        return before

    def _starts(self, first: int, count: int) -> np.ndarray:
        program = self.player.program
        block = self._block(first)
        rows = seeded(block, count, program.columns)
        ended = np.zeros(len(rows) * WORD_LANES // 64 + 1, np.uint64)
        rows[-1, :, (count - 1) % WORD_LANES :] = lane_of(rows, count - 1)[:, None]  # spare lanes hold copies
        with self.player.witness.watching(program.begin, rows, ended, block) as begin:
            begin.run(rows, count)
        by_column = rows[:, PROGRESS : program.carried].transpose(1, 0, 2).reshape(program.carried - PROGRESS, -1)
        return by_column[:, :count].view(np.float64)


class PlainRecording(RecordingSource):
    """Records episodes in plain Python. The first few decide the columns and their types."""

    def __init__(self, source: SimulatorSource, acting: Acting) -> None:
        super().__init__(source, acting)
        self.block_steps = source.block_steps
        seen: list[dict[str | None, str]] = []

        def note_names(state: State) -> dict[str | None, object]:
            seen.append(column_names(state, self.game.names))
            return {}

        self._play(0, FIRST_EPISODES, FIRST_STEPS, note_names)
        is_steady = all(names == seen[0] for names in seen)
        self.names = seen[0] if is_steady else column_names([], self.game.names)
        steps = [step for episode in self._play(0, FIRST_EPISODES, FIRST_STEPS, self._parts) for step in episode]
        self.columns = {key: PlainColumn(name, [step.parts[key] for step in steps]) for key, name in self.names.items()}
        self.action_column = PlainColumn("action", [plain_data(step.action) for step in steps])

    def _parts(self, state: State) -> dict[str | None, object]:
        if None in self.names:
            return {None: plain_data(state)}
        if column_names(state, self.game.names).keys() != self.names.keys():
            raise McdistError(
                f"{self.game.simulator.title} reached a state with other parts than in its first episodes. "
                "To keep the steps, give all states the same parts."
            )
        parts = named_parts(state) or {}
        return {key: plain_data(parts[key]) for key in self.names if key is not None}

    def _play(self, first: int, count: int, most: float, keep: Keep) -> list[list[PlainStep]]:
        rows = seeded(self._block(first), count, PROGRESS)
        return [_play_in_python(self.game, lane_of(rows, episode), most, keep) for episode in range(count)]

    def sample(self, first: int, count: int, scratch: Scratch, room: int) -> Episodes:
        episodes = self._play(first, count, np.inf, self._parts)
        cut = np.array([not episode[-1].step.terminated for episode in episodes])
        if cut.any() and self.game.max_steps is None:
            raise endless(self.game.limit)
        parts, actions, outputs, steps = zip(*(step for episode in episodes for step in episode), strict=True)
        outcomes = self._outcomes(
            np.array([step.pair for step in steps], np.uint32),
            np.array([step.reward for step in steps]),
            np.array([step.chances for step in steps], float).T.copy(),
            list(np.array(outputs, float).T.copy()),
            lambda: self.action_column.array(list(map(plain_data, actions))),
        )
        outcomes.state_parts = {
            column.name: column.array([own[key] for own in parts]) for key, column in self.columns.items()
        }
        block = in_order(first, np.array(list(map(len, episodes))), cut, outcomes, scratch)
        self.source.check(block)
        return block


def _play_in_python(game: RecordingGame, lane: np.ndarray, most: float, keep: Keep) -> list[PlainStep]:
    """An episode, up to `most` steps. `keep` copies what is wanted of a state, before a step can change it."""

    def play() -> list[PlainStep]:
        rng, policy_rng = streams(lane, FullRandom)
        now = game.begin(rng)
        steps: list[PlainStep] = []
        while now.length < most and (not steps or steps[-1].step.going):
            parts = keep(now.state)
            now, step = game.advance(now, rng, policy_rng)
            steps.append(PlainStep(parts, copy.deepcopy(now.action), now.figures, step))
        return steps

    return in_python(game, play)


def recording_of(source: SimulatorSource, acting: Acting) -> Source | None:
    """A source that keeps all of each step, or None if this source's own blocks show everything."""
    game = source.game
    if isinstance(source, TabularSimulatorSource) and not game.outputs.met:
        lane = lane_of(seeded(Block(source.seed, 0, source.run_length), 1, PROGRESS), 0)
        start = in_python(game, lambda: game.begin(streams(lane, FullRandom)[0]))
        if not column_names(start.state, game.names):
            return None
    return CompiledRecording(source, acting) if game.simulator.compile else PlainRecording(source, acting)
