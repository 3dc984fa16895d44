"""The loop that plays an env one episode at a time. That of `vector_player.py` gives the same `StepArrays`."""

import bisect
import copy
import itertools
from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np

from mcdist.core.observations import Observation, join
from mcdist.envs.gym_env import GymEnv
from mcdist.problems.gym.acting import GymActing, NumberedActing, StateChances, StepArrays
from mcdist.problems.gym.copies import Copies
from mcdist.problems.gym.forms import Sync, VectorForm
from mcdist.problems.gym.masks import mask_of
from mcdist.problems.gym.outputs import InfoReader
from mcdist.problems.gym.seeding import SeededEnvs
from mcdist.problems.gym.stream import STREAM, EpisodeSpan
from mcdist.problems.played import endless

MAX_STEPS = 1_000_000  # in one episode


class StepsWanted(NamedTuple):
    """What to keep of the steps, beside their `episode`, `number`, `reward` and `ended`."""

    columns: Set[str]
    reader: InfoReader | None = None  # of the column `outputs`
    episodes: Sequence[int] | None = None  # the steps of any others may be left out


class _TakenSteps:
    """The steps of episodes that were played in turn, as lists. Those of what is not wanted stay empty."""

    def __init__(self) -> None:
        self.states: list[StateChances] = []
        self.numbers: list[int] = []
        self.rewards: list[float] = []
        self.observations: list[Observation] = []
        self.masks: list[np.ndarray] = []
        self.outputs: list[list[float]] = []
        self.stops: list[int] = []  # by episode: the steps up to its end
        self.ends: list[bool] = []  # by episode: whether it terminated

    def as_arrays(self, acting: NumberedActing) -> StepArrays:
        actions = acting.actions.values
        chosen = np.array(self.numbers, np.uint32)
        is_end = np.zeros(len(chosen), bool)
        is_end[np.array(self.stops) - 1] = self.ends
        lengths = np.diff(self.stops, prepend=0)
        chances = np.frombuffer(bytearray().join([state.packed for state in self.states]))
        return {
            "episode": np.repeat(np.arange(len(lengths), dtype=np.uint32), lengths),
            "number": chosen,
            "action": actions.take(chosen, axis=0),
            "reward": np.array(self.rewards),
            "ended": is_end,
            "chances": chances.reshape(len(chosen), -1, len(actions)),
            "label": np.array([state.label for state in self.states], object) if acting.names_states else None,
            "legal": np.array(self.masks) if self.masks else None,
            "seen": join(np.array, self.observations) if self.observations else None,
            "outputs": np.array(self.outputs) if self.outputs else None,
        }


class Player:
    """Plays one episode at a time, in plain Python. NumPy's cost for each step would exceed most envs' own."""

    stream = STREAM
    slots = 1
    cost = 2048.0  # of a step, as it sizes shards
    pilot = 4  # episodes that are played first, to measure
    form: type[VectorForm] = Sync
    expects_no_cuts = False  # from a vector form, but for those at the run's limit
    interleaves = has_copies = in_waves = False
    ended = 0  # episodes of the block that it is playing, to show progress

    def __init__(self, env: GymEnv, copies: Copies, max_steps: int | None) -> None:
        self.env, self.copies = env, copies
        self.max_steps = max_steps
        self.limit = max_steps or MAX_STEPS

    def ordinary_envs(self, episodes: int) -> int:
        """The number of ordinary envs that it needs for so many episodes."""
        return 1

    def play(self, ordinary: SeededEnvs, acting: GymActing, span: EpisodeSpan, wanted: StepsWanted) -> StepArrays:
        """The steps of the episodes, with at least what is wanted."""
        assert isinstance(acting, NumberedActing)
        env = ordinary.envs[0]
        actions = acting.actions
        value_of = actions.value_of()
        has_mask = self.env.options.mask
        keeps_seen = "seen" in wanted.columns
        reader = wanted.reader
        taken = _TakenSteps()
        legal = None
        for episode, (seed, draws) in enumerate(zip(span.env_seeds(), span.draws(), strict=True)):
            ordinary.playing = seed
            self.ended = episode
            observation, info = env.reset(seed=seed)
            acting.group.start_episode()
            rng = span.generator(episode) if acting.draws else None
            for draw in itertools.islice(draws, self.limit):
                if keeps_seen:
                    taken.observations.append(copy.deepcopy(observation))
                if has_mask:
                    legal = actions.legal(self.env.mask_layout.flags([mask_of(env, observation, info)]))[0]
                    taken.masks.append(legal)
                state = acting.at(observation, legal, rng)
                number = bisect.bisect_right(state.cumulative, draw)
                observation, reward, ended, stopped, info = env.step(value_of(number))
                taken.states.append(state)
                taken.numbers.append(number)
                taken.rewards.append(reward if type(reward) is float else np.asarray(reward, float).item())
                if reader:
                    taken.outputs.append(reader.of_one(info))
                if ended or stopped:
                    break
            else:
                self._check_limit()
            taken.stops.append(len(taken.numbers))
            taken.ends.append(bool(ended))
        return taken.as_arrays(acting)

    def identity(self) -> list[object]:
        return []

    def give_up_copies(self) -> None:
        """Play only on the first env from now on."""

    def _check_limit(self) -> None:
        """Refuse an episode that has reached the limit, unless the run cuts episodes there."""
        if self.max_steps is None:
            raise endless(MAX_STEPS)
