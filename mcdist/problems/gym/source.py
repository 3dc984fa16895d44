"""Episodes from a Gymnasium env's own step()."""

import bisect
import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.core import coverage
from mcdist.core.episodes import Episodes, Outcomes, in_order
from mcdist.core.labels import Interner, Labels, sorted_labels
from mcdist.core.model import Space, check_size, fingerprint
from mcdist.core.observations import join
from mcdist.errors import McdistError, listing
from mcdist.io.usercode import user_code
from mcdist.kernels.lanes import Scratch
from mcdist.policies.base import Policy
from mcdist.problems.gym import stream
from mcdist.problems.gym.choices import Choice, Choices, LearnedPolicy
from mcdist.problems.gym.env import Game
from mcdist.problems.source import Needs, Shard, Snapshot, Source, check_rewards, endless

MAX_STEPS = 1_000_000  # in one episode
WITNESS_STEPS, WITNESS_EPISODES = 500, 32  # at most, to show that an actor's env is the learner's
PATIENCE = 32  # shards, after which a policy that has matched no state is refused


@dataclass
class Played:
    """Steps, one episode's after another's."""

    choices: list[Choice] = field(default_factory=list)
    actions: list[int] = field(default_factory=list)
    rewards: list[Any] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    cuts: list[bool] = field(default_factory=list)
    observations: list[Any] = field(default_factory=list)  # if they are saved


class GymSource(Source):
    """States are numbered as they are met, and only where the run needs them."""

    cost, python, stream = 2048.0, True, stream.STREAM
    fixed_states = False
    notes: Sequence[str] = ()  # for the result
    kept_behavior: Policy | None = None  # in control, in place of the learner's

    def __init__(
        self,
        game: Game,
        behavior: Policy,
        targets: Sequence[Policy | None],
        seed: int,
        max_steps: int | None,
        needs: Needs,
    ) -> None:
        self.game, self.env, self.seed, self.max_steps, self.needs = game, game.env, seed, max_steps, needs
        self.on_policy = tuple(target is None for target in targets)
        self.labelled = needs.states and self.env.has_states
        self.choices = self._first_choices = Choices(self.env, behavior, targets, self.labelled)
        parts = [part for policy in self.choices.policies if policy for _, part in policy.parts()]
        self._listings = [states for part in parts if (states := set(part.listed("state")))]
        if self._listings and not self.env.has_states:
            raise McdistError(
                f"The policy lists states, but the observations of {self.env.name} are not discrete. "
                "Give the policy as a function, or env.state_of=module:function."
            )
        self._unmatched, self._shards = set(range(len(self._listings))), 0
        self._learners = Interner()  # the states that the learner has numbered
        self._met = Interner()  # beyond those, in this shard
        self._witness: str | None = None

    @property
    def actions(self) -> Labels:
        return self.env.actions

    @property
    def state_names(self) -> list[str]:
        return list(self._learners.numbers)

    @property
    def space(self) -> Space:  # type: ignore[override]
        states = Labels({"state": pa.array(self.state_names, pa.string())})
        return Space(states, self.actions, np.ones((len(states), len(self.actions)), bool), layout=self.env.layout)

    def listing(self) -> tuple[Space, np.ndarray]:
        states, number = sorted_labels("state", self.state_names)
        return replace(self.space, states=states), np.argsort(number)

    def _block_states(self) -> list[str]:
        return [*self._learners.numbers, *self._met.numbers]

    def state_labels(self) -> Labels | None:
        return Labels({"state": self._block_states()}) if self.labelled else None

    def policy(self, target: int) -> np.ndarray:
        return self.choices.table(target, self._block_states())

    def shard_notes(self) -> dict[str, Any]:
        matched = [i for i, states in enumerate(self._listings) if not states.isdisjoint(self.choices.latest)]
        return {"known": len(self._learners.numbers), "met": list(self._met.numbers), "matched": matched}

    def number_states(self, notes: dict[str, Any]) -> np.ndarray | None:
        self._unmatched -= set(notes.get("matched", self._unmatched))
        self._shards += 1
        if self._shards == PATIENCE:
            self.check_finished()
        if not notes["met"]:
            return None
        numbers = self._learners.number(notes["met"])
        check_size(len(self._learners.numbers), len(self.actions), "Group observations with env.state_of.")
        return np.append(np.arange(notes["known"]), numbers)

    def check_finished(self) -> None:
        """The row * must not stand in for a whole policy."""
        for place in self._unmatched:
            met = f" It met {listing(list(self.choices.latest), 3)}." if self.choices.latest else ""
            raise McdistError(
                f"No episode came to any state that the policy lists: {listing(sorted(self._listings[place]), 3)}.{met}"
            )

    def block_size(self, steps: int) -> int:
        return 1 << int(np.log2(max(2048 / self.length, 1)))

    def blocks(self, shard: Shard, scratch: Scratch) -> Iterator[Episodes]:
        self._met = Interner()
        return super().blocks(shard, scratch)

    def _play(self, first: int, count: int) -> Played:
        played, game, limit = Played(), self.game.limited_to(self.max_steps), self.max_steps or MAX_STEPS
        choices, actions, rewards = played.choices, played.actions, played.rewards
        step, choose, offset = game.step, self.choices.at, int(game.action_space.start)
        keep = self.needs.observations
        first_draws = stream.uniforms(self.seed, first, count, self.run_length, 0)
        for e, seed in enumerate(stream.env_seeds(self.seed, first, count)):
            observation, draws = game.reset(seed=seed)[0], first_draws[e].tolist()
            length, ended, stopped = 0, False, False
            while not (ended or stopped) and length < limit:
                if length == len(draws):
                    more = stream.uniforms(self.seed, first + e, 1, self.run_length, length // stream.DRAWS)
                    draws += more[0].tolist()
                if keep:
                    played.observations.append(copy.deepcopy(observation))
                choice = choose(observation)
                action = bisect.bisect_right(choice.cumulative, draws[length])
                observation, reward, ended, stopped, _ = step(action + offset)
                choices.append(choice)
                actions.append(action)
                rewards.append(reward if type(reward) is float else np.asarray(reward, float).item())
                length += 1
            if not (ended or stopped) and self.max_steps is None:
                raise endless(MAX_STEPS)
            played.lengths.append(length)
            played.cuts.append(not ended)
        return played

    def sample(self, first: int, count: int, scratch: Scratch, room: int) -> Episodes:
        with user_code(f"The env {self.env.name}"):
            played = self._play(first, count)
        reward, width = np.array(played.rewards), len(self.actions)
        check_rewards(reward, self.env.name)
        taken = [choice.by_action[action] for choice, action in zip(played.choices, played.actions, strict=True)]
        behavior, *targets = np.fromiter(itertools.chain.from_iterable(taken), float).reshape(len(taken), -1).T.copy()
        pair = np.array(played.actions, np.uint32)
        if self.labelled:
            pair += self._numbers([choice.label for choice in played.choices]) * np.uint32(width)
        off_policy = [None if on else column for on, column in zip(self.on_policy, targets, strict=True)]
        outcomes = Outcomes(pair, (self._state_count(), width), reward, behavior, off_policy)
        if played.observations:
            support = np.array([choice.chances[0] for choice in played.choices]) > 0
            with user_code(f"Stacking the observations of {self.env.name}"):
                outcomes.saved_columns = {
                    "observation": join(np.array, played.observations),
                    "behavior_support": support,
                }
        block = in_order(first, np.array(played.lengths), np.array(played.cuts), outcomes, scratch)
        self._refuse_gaps(block, played.choices)
        return block

    def _state_count(self) -> int:
        return max(len(self._learners.numbers) + len(self._met.numbers), 1)

    def _numbers(self, labels: list[str]) -> np.ndarray:
        known = self._learners.numbers
        numbers = np.array([known.get(label, -1) for label in labels])
        numbers[numbers < 0] = len(known) + self._met.number([label for label in labels if label not in known])
        return numbers.astype(np.uint32)

    def _refuse_gaps(self, block: Episodes, choices: list[Choice]) -> None:
        if all(self.on_policy) or not any(0 in choice.chances[0] for choice in choices):
            return
        behavior, *targets = np.array([choice.chances for choice in choices]).transpose(1, 0, 2)
        for index, target in enumerate(targets):
            left_out = coverage.left_out(target, behavior)
            step = coverage.first_gap(block, index, left_out != coverage.COVERED, self.needs.cover_everywhere)
            if step is not None:
                raise coverage.uncovered(choices[step].label, self.actions.name(left_out[step]))

    def _seeded_episodes(self) -> str:
        """A checksum of the first episodes, with what the env showed in them."""
        shown: list[Any] = []
        with user_code(f"The env {self.env.name}"):
            for position in range(WITNESS_EPISODES):
                played, game = self._play(position, 1), self.game.limited_to(self.max_steps)
                shown += [played.rewards, [choice.chances for choice in played.choices]]
                shown.append(fingerprint(game.reset(seed=stream.env_seeds(self.seed, position, 1)[0])[0]))
                shown += [fingerprint(game.step(action + game.action_space.start)[0]) for action in played.actions]
                if len(shown) > WITNESS_STEPS:
                    break
        return fingerprint(repr(shown))

    def prepare_to_travel(self) -> None:
        self.choices = self._first_choices  # a learned policy changes under its cache, and each shard brings its own
        self._witness = self._seeded_episodes()

    def warm_up(self) -> None:
        if self._seeded_episodes() != self._witness:
            raise McdistError(
                f"With the same seeds, {self.env.name} and the policy play other episodes on a Ray actor than here. "
                "The env may draw while it is built, ignore the seed of reset(), or lose attributes when it is "
                "pickled. Mend that, or use executor=local."
            )

    def identity(self) -> list[Any]:
        """Code cannot be compared, so a run that resumes replays its first episodes instead."""
        return [self.env.name, self.max_steps]

    def follow(self, snapshot: Snapshot) -> None:
        self._learners.number(snapshot.state_names)  # the learner's own copy may be ahead of the snapshot
        numbers = self._learners.numbers
        target = None if snapshot.target is None else LearnedPolicy(numbers, snapshot.target)
        behavior = self.kept_behavior or LearnedPolicy(numbers, snapshot.behavior)
        self.choices = Choices(self.env, behavior, [target], labelled=True)
        self.length = snapshot.length

    def close(self) -> None:
        self.game.close()
