"""Episodes from a Gymnasium env's own step()."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.core.coverage import Coverage, gaps_between
from mcdist.core.episodes import Episodes, Outcomes, counting, in_order, look_up
from mcdist.core.labels import Interner, Labels, sorted_labels
from mcdist.core.model import MAX_REWARD, TOLERANCE, Space, check_size
from mcdist.core.observations import to_arrow
from mcdist.envs.gym_env import GymEnv
from mcdist.errors import McdistError, UserCodeError, listing
from mcdist.kernels.lanes import Scratch
from mcdist.policies.audit import DrawsGlobally
from mcdist.policies.base import Policy
from mcdist.policies.group import PolicyGroup
from mcdist.problems.gym.acting import LearnedPolicy, Steps, acting_of
from mcdist.problems.gym.checks import OUTSIDE, SeedChecks, copy_replays, heeds_actions_outside
from mcdist.problems.gym.forms import Native, Sync, is_known_twin
from mcdist.problems.gym.players import Player, checksum
from mcdist.problems.gym.replay import RecordedEpisode, recording
from mcdist.problems.gym.seeding import SeededEnvs
from mcdist.problems.gym.stream import EpisodeSpan, env_seeds
from mcdist.problems.source import SHARD_WORK, Needs, Shard, Snapshot, Source

WITNESS_STEPS, WITNESS_EPISODES = 500, 32  # at most, to show that an actor's env is the learner's
PATIENCE = 32  # shards, after which a policy that has matched no state is refused
KEPT_BYTES = 1 << 28  # of observations and probabilities, in a block


class GymSource(Source):
    """States are numbered as they are met, and only where the run needs them. The target None is the behavior."""

    python, fixed_states = True, False
    notes: Sequence[str] = ()  # for the result
    caveats: Sequence[str] = ()  # for its verdict
    kept_behavior: Policy | None = None  # in control, in place of the learner's

    def __init__(
        self,
        env: GymEnv,
        player: Player,
        checks: SeedChecks,
        behavior: Policy,
        targets: Sequence[Policy | None],
        seed: int,
        needs: Needs,
        is_kept: bool,
    ) -> None:
        self.checks, self.behavior = checks, behavior
        self.is_kept = is_kept  # its episodes are saved, or handed to the user
        self.env, self.player, self.seed, self.needs = env, player, seed, needs
        self.stream = player.stream
        self.on_policy = tuple(target is None for target in targets)
        self.labelled = needs.states and self.env.has_states
        group = PolicyGroup([behavior, *filter(None, targets)])
        others = itertools.count(1)
        self._places = [0 if same else next(others) for same in self.on_policy]  # of the targets in the group
        self._listings = [states for part in group.parts if (states := part.listed("state"))]
        if self._listings and not self.env.has_states:
            raise McdistError(
                f"The policy lists states, but the observations of {self.env.name} are not discrete. "
                "Give the policy as a function, or env.state_of=module:function."
            )
        self.acting = self._first_acting = acting_of(env, group, self.labelled)
        self._unmatched = set(range(len(self._listings)))
        self._shards = 0  # that the learner has merged
        self._learners = Interner()  # the states that the learner has numbered
        self._met = Interner()  # beyond those, in this shard
        self._chances: dict[str, np.ndarray] = {}  # of each policy, in each state that this worker has met
        self._unsteady_state: str | None = None  # one in which they have not always been the same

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
        """It has 0 in the states that this worker has not met."""
        needed = "doubly_robust and model_based need states, and probabilities that depend on the state alone"
        if not (self.env.has_states and self.acting.has_chances) or self.acting.group.remembers:
            raise McdistError(f"{needed}: no drawing, and no memory.")
        if self._unsteady_state is not None:
            raise McdistError(
                f"{needed}, but those in state {self._unsteady_state} vary. "
                "Let env.state_of tell apart all that the policies and the mask go by."
            )
        unmet = np.zeros((len(self.acting.group.policies), len(self.actions)))
        return np.array([self._chances.get(state, unmet)[self._places[target]] for state in self._block_states()])

    def shard_notes(self) -> dict[str, Any]:
        matched = [i for i, states in enumerate(self._listings) if not self._chances.keys().isdisjoint(states)]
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
            met = f" It met {listing(list(self._chances), 3)}." if self._chances else ""
            raise McdistError(
                f"No episode came to any state that the policy lists: {listing(sorted(self._listings[place]), 3)}.{met}"
            )

    def _span(self, first: int, count: int) -> EpisodeSpan:
        return EpisodeSpan(self.seed, first, count, self.run_length)

    def _play(self, first: int, count: int, keep: bool, recorded: dict[int, RecordedEpisode] | None = None) -> Steps:
        """With `keep`, the steps have all that saving needs."""
        player, span = self.player, self._span(first, count)
        wanted = {"chances", "legal"} if self.env.options.mask else {"chances"}
        if self.labelled or self._listings:
            wanted.add("label")
        if keep:
            wanted |= {"seen", "action"}

        def play(ordinary: SeededEnvs) -> Steps:
            ordinary = ordinary if recorded is None else recording(ordinary, recorded, self.env.name)
            return player.play(ordinary, self.acting, span, wanted)

        seed = env_seeds(self.seed, first, 1)[0] + 1
        is_pilot = recorded is not None
        try:
            envs = player.ordinary_envs(count)
            generators = self.acting.group.generators()
            return player.copies.play(play, envs, player.max_steps, seed, generators, apart=is_pilot)
        except DrawsGlobally as error:
            # Its episodes stay the same, but the earlier ones may have been kept with their probabilities.
            if len(self.acting.group.policies) > 1 or (self.is_kept and self.acting.has_chances and not is_pilot):
                raise
            error.policy.draws_globally = True
            self.acting = self._first_acting = acting_of(self.env, self.acting.group, self.labelled)
            return self._play(first, count, keep, recorded)

    def record(self, count: int) -> list[RecordedEpisode]:
        """The first episodes, as the env saw them."""
        recorded: dict[int, RecordedEpisode] = {}
        self._play(0, count, False, recorded)
        return list(recorded.values())

    def measure(self, by_visit: bool = False) -> None:
        player = self.player
        if not self.checks.is_repeatable:
            self._give_up_copies()
        recorded: dict[int, RecordedEpisode] = {}
        steps = self._play(0, player.pilot, self.needs.observations, recorded)
        self.length = len(steps["episode"]) / player.pilot
        kept = steps["chances"].nbytes + (to_arrow(steps["seen"]).nbytes if self.needs.observations else 0)
        self.cost = max(player.cost, kept / len(steps["episode"]) * SHARD_WORK / KEPT_BYTES)
        episodes = list(recorded.values())
        if player.form is not Sync:
            self._check_vector_form()
        elif not self._copies_may_play(episodes):
            self._give_up_copies()
            self.measure()
        elif self.checks.is_repeatable and heeds_actions_outside(player.copies, episodes, player.max_steps):
            self.caveats = [OUTSIDE.format(space=self.env.action_space, env=self.env.name)]

    def _copies_may_play(self, episodes: list[RecordedEpisode]) -> bool:
        """Judged by the first episodes, which also test the env's seeding. True if it plays without copies."""
        checks, limit = self.checks, self.player.max_steps
        checks.look_again(limit, [episode.seed for episode in episodes])
        checks.look_for_a_written_seed(episodes, limit)
        if self.player.has_copies:
            return checks.is_repeatable and copy_replays(self.player.copies, 0, episodes, limit)
        checks.replay(episodes, limit)
        return True

    def _check_vector_form(self) -> None:
        is_users = self.player.form is Native and not is_known_twin(self.env)
        if is_users and self._first_episodes(self.player.pilot) != self._first_episodes(self.player.pilot):
            self.checks.find_unrepeatable()

    def _give_up_copies(self) -> None:
        if not self.player.has_copies:
            return
        if self.env.options.vector == "sync" or self.env.options.num_envs:
            raise McdistError(
                f"With the same seeds, copies of {self.env.name} play other episodes than it does alone. It may "
                "draw while it is built, ignore the seed of reset(), or share or lose attributes when it is "
                "copied. Mend that, or leave out env.vector and env.num_envs."
            )
        self.player.give_up_copies()
        self.notes = [f"Copies of {self.env.name} differ under the same seeds, so it played one episode at a time."]

    def block_size(self, steps: int) -> int:
        """A native form's episodes depend on their block, so every reader gets the same blocks."""
        if self.player.in_waves:
            return self.player.slots
        return 1 << int(np.log2(max(SHARD_WORK / self.cost / self.length, 1)))

    def blocks(self, shard: Shard, scratch: Scratch) -> Iterator[Episodes]:
        self._met = Interner()
        return super().blocks(shard, scratch)

    def sample(self, first: int, count: int, scratch: Scratch, room: int) -> Episodes:
        steps = self._play(first, count, keep=self.needs.observations)
        outcomes = self._outcomes(steps)
        episode = steps["episode"]
        lengths = np.bincount(episode)
        cut = np.ones(count, bool)
        cut[episode[steps["ended"]]] = False
        if self.player.interleaves:
            block = Episodes(first, episode, counting(len(episode)), cut, int(lengths.max()), outcomes)
        else:
            block = in_order(first, lengths, cut, outcomes, scratch)
        self._check_coverage(block, steps["chances"], steps.get("label"))
        return block

    def _outcomes(self, steps: Steps) -> Outcomes:
        chances, pair = steps["chances"], steps["number"]
        _, policies, actions = chances.shape
        cells = counting(len(pair)) * np.uint32(policies * actions) + pair
        taken = [look_up(chances, cells + np.uint32(place * actions)) for place in range(policies)]
        targets = [taken[place] if place else None for place in self._places]
        if self.labelled or self._listings:
            self._note_chances(steps["label"].tolist(), chances)
        if self.labelled:
            pair = pair + self._numbers(steps["label"].tolist()) * np.uint32(actions)
        states = max(len(self._learners.numbers) + len(self._met.numbers), 1)
        outcomes = Outcomes(pair, (states, actions), self._checked(steps["reward"]), taken[0], targets)
        outcomes.legal = steps.get("legal")
        if self.needs.observations:
            outcomes.saved_columns = self._columns(steps)
        return outcomes

    def _note_chances(self, labels: list[str], chances: np.ndarray) -> None:
        """Keep each state's probabilities, and find out whether they follow from the state."""
        latest = dict(zip(labels, range(len(labels)), strict=True))
        by_state = chances[list(latest.values())]
        may_vary = self.env.options.mask or not self.env.states_are_observations
        if may_vary and self._unsteady_state is None:
            known = {label: self._chances.get(label, row) for label, row in zip(latest, by_state, strict=True)}
            expected = np.array([known[label] for label in labels])
            is_same = np.isclose(chances, expected, rtol=0, atol=TOLERANCE).all(axis=(1, 2))
            self._unsteady_state = None if is_same.all() else labels[is_same.argmin()]
        self._chances.update(zip(latest, by_state, strict=True))

    def _check_coverage(self, block: Episodes, chances: np.ndarray, labels: np.ndarray | None) -> None:
        behavior = chances[:, 0]
        if all(self.on_policy) or behavior.all():
            return
        coverage = Coverage(self.actions, self.needs.cover_everywhere)
        name_state = None if labels is None else labels.item
        for target, place in enumerate(self._places):
            if place:
                coverage.check(block, target, gaps_between(chances[:, place], behavior), name_state)

    def _checked(self, rewards: np.ndarray) -> np.ndarray:
        rewards = np.asarray(rewards, float)
        if not -MAX_REWARD <= rewards.min() <= rewards.max() <= MAX_REWARD:
            name = self.env.name
            wrong = rewards[~(np.abs(rewards) <= MAX_REWARD)][0]
            raise UserCodeError(f"{name} gave the reward {wrong}; rewards must be numbers within ±{MAX_REWARD:g}.")
        return rewards

    def _numbers(self, labels: list[str]) -> np.ndarray:
        known = self._learners.numbers
        numbers = np.array([known.get(label, -1) for label in labels])
        numbers[numbers < 0] = len(known) + self._met.number([label for label in labels if label not in known])
        return numbers.astype(np.uint32)

    def _columns(self, steps: Steps) -> Steps:
        columns = {"observation": steps["seen"], "action_mask": steps.get("legal")}
        if self.acting.has_chances:
            return columns | {"behavior_support": steps["chances"][:, 0] > 0}
        return columns | {"action": steps["action"], "behavior_prob": None}

    def _first_episodes(self, count: int) -> str:
        steps = self._play(0, count, keep=self.env.has_arrays)
        shown = {name: steps[name] for name in ("number", "reward", "ended", "seen") if steps.get(name) is not None}
        return checksum(shown)

    def prepare_to_travel(self) -> None:
        if not self.checks.is_repeatable:  # the actors' copies might share their luck, or each draw a problem
            raise McdistError(f"{self.checks.sentences()[0]} It cannot be played on Ray's actors. Use executor=local.")
        self.acting = self._first_acting  # each shard of control brings its own
        count = int(np.clip(WITNESS_STEPS / self.length, 1, WITNESS_EPISODES))
        self._witness = count, self._first_episodes(count)

    def warm_up(self) -> None:
        count, on_the_learner = self._witness
        if self._first_episodes(count) != on_the_learner:
            raise McdistError(
                f"With the same seeds, {self.env.name} and the policy play other episodes on a Ray actor than here. "
                "The env may draw while it is built, ignore the seed of reset(), or lose attributes when it is "
                "pickled. Mend that, or use executor=local."
            )

    def identity(self) -> list[object]:
        """Code cannot be compared, so a run that resumes replays its first episodes instead."""
        return [self.env.name, self.player.max_steps, *self.player.identity()]

    def follow(self, snapshot: Snapshot) -> None:
        self._learners.number(snapshot.state_names)  # the learner's own copy may be ahead of the snapshot
        numbers = self._learners.numbers
        behavior = self.kept_behavior or LearnedPolicy(numbers, snapshot.behavior)
        targets = [] if snapshot.target is None else [LearnedPolicy(numbers, snapshot.target)]
        self.acting = acting_of(self.env, PolicyGroup([behavior, *targets]), labelled=True)
        self.length = snapshot.length

    def close(self) -> None:
        self.player.copies.close()
