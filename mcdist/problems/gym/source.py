"""Episodes from a Gymnasium env's own step()."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from mcdist.core.coverage import Coverage, gaps_between
from mcdist.core.episodes import Episodes, Outcomes, counting, in_order, look_up
from mcdist.core.fingerprint import fingerprint
from mcdist.core.labels import Labels
from mcdist.core.model_checks import MAX_REWARD
from mcdist.core.observations import Observations, join, take, to_arrow
from mcdist.core.space import Space
from mcdist.envs.gym_env import GymEnv
from mcdist.errors import McdistError, UserCodeError
from mcdist.kernels.scratch import Scratch
from mcdist.policies.audit import DrawsGlobally
from mcdist.policies.base import Policy
from mcdist.policies.group import PolicyGroup
from mcdist.problems.gym.acting import LearnedPolicy, StepArrays, acting_of
from mcdist.problems.gym.checks import OUTSIDE, heeds_actions_outside
from mcdist.problems.gym.forms import Native, Sync, is_known_twin
from mcdist.problems.gym.outputs import InfoOutputs, InfoReader
from mcdist.problems.gym.players import Player, StepsWanted
from mcdist.problems.gym.replay import RecordedEpisode, recording
from mcdist.problems.gym.run import GymRun
from mcdist.problems.gym.seeding import SeededEnvs
from mcdist.problems.gym.states import ListedStates, MetChances, MetStates
from mcdist.problems.gym.stream import EpisodeSpan, env_seeds
from mcdist.problems.gym.timeouts import Overdue
from mcdist.problems.played import PlayedSource
from mcdist.problems.source import SHARD_WORK, Requirements, Shard, Snapshot

COMPARED_STEPS, COMPARED_EPISODES = 500, 32  # at most, to show that an actor's env is the learner's
KEPT_BYTES = 1 << 28  # of observations and probabilities, in a block


class GymSource(PlayedSource):
    """Plays a Gymnasium env. States are numbered as they are met, and only where the run needs them.

    The target None is the behavior.
    """

    python = True
    numbering: MetStates
    notes: Sequence[str] = ()  # for the result
    caveats: Sequence[str] = ()  # for its verdict
    _playing_from: int | None = None  # the first episode of the latest block
    _expected: tuple[int, str]  # so many first episodes, and their checksum on the learner
    kept_behavior: Policy | None = None  # in control, in place of the learner's

    def __init__(
        self,
        env: GymEnv,
        player: Player,
        run: GymRun,
        behavior: Policy,
        targets: Sequence[Policy | None],
        needs: Requirements,
    ) -> None:
        self.env = env
        self.player = player
        self.run = run
        self.behavior = behavior
        self.needs = needs
        self.seed, self.checks = run.seed, run.checks
        self.outputs = InfoOutputs(env.name, needs.metrics, needs.usual_metrics)
        self.stream = player.stream
        self.on_policy = tuple(target is None for target in targets)
        self.labelled = (needs.states or needs.saving) and env.has_states
        group = PolicyGroup([behavior, *filter(None, targets)])
        others = itertools.count(1)
        self._places = [0 if same else next(others) for same in self.on_policy]  # of the targets in the group
        self._listed = ListedStates(group)
        if self._listed.listings and not env.has_states:
            raise McdistError(
                f"The policy lists states, but the observations of {env.name} are not discrete. "
                "Give the policy as a function, or env.state_of=module:function."
            )
        self._needs_labels = self.labelled or bool(self._listed.listings)
        self.acting = self._first_acting = acting_of(env, group, self.labelled)
        self._chances = MetChances(may_vary=env.options.mask or not env.states_are_observations)
        self.numbering = MetStates(env, self.labelled, self._listed, self._chances)

    @property
    def actions(self) -> Labels:
        return self.env.actions

    @property
    def space(self) -> Space:  # type: ignore[override]
        return self.numbering.space

    def policy(self, target: int) -> np.ndarray:
        """A target's probabilities, with 0 in the states that this worker has not met."""
        needed = "doubly_robust and model_based need states, and probabilities that depend on the state alone"
        if not (self.env.has_states and self.acting.has_chances) or self.acting.group.remembers:
            raise McdistError(f"{needed}: no drawing, and no memory.")
        if self._chances.unsteady is not None:
            raise McdistError(
                f"{needed}, but those in state {self._chances.unsteady} vary. "
                "Let env.state_of tell apart all that the policies and the mask go by."
            )
        unmet = np.zeros((len(self.acting.group.policies), len(self.actions)))
        by_state = [self._chances.by_state.get(state, unmet) for state in self.numbering.in_blocks()]
        return np.array([chances[self._places[target]] for chances in by_state])

    def reset_seeds(self, first: int, count: int) -> np.ndarray:
        return np.array(self._span(first, count).env_seeds(), np.int64)

    def _span(self, first: int, count: int) -> EpisodeSpan:
        return EpisodeSpan(self.seed, first, count, self.run_length, self.run.given_seeds)

    def _wanted(self, keep: bool, reader: InfoReader | None = None) -> StepsWanted:
        """What to keep of the steps. With `keep`, that is all that saving needs."""
        columns = {"chances"}
        if self.env.options.mask and self.env.numbered:
            columns.add("legal")
        if self._needs_labels:
            columns.add("label")
        if keep:
            columns |= {"seen", "action"}
        return StepsWanted(columns, reader)

    def _play(
        self, first: int, count: int, wanted: StepsWanted, recorded: dict[int, RecordedEpisode] | None = None
    ) -> StepArrays:
        player = self.player
        span = self._span(first, count)

        def play(ordinary: SeededEnvs) -> StepArrays:
            ordinary = ordinary if recorded is None else recording(ordinary, recorded, self.env.name)
            try:
                return player.play(ordinary, self.acting, span, wanted)
            except McdistError:
                raise
            except (Exception, Overdue) as error:
                error.add_note(self.run.whereabouts(span, ordinary.playing))
                raise

        seed = env_seeds(self.seed, first, 1)[0] + 1
        is_pilot = recorded is not None
        try:
            envs = player.ordinary_envs(count)
            generators = self.acting.group.generators()
            return player.copies.play(play, envs, player.max_steps, seed, generators, apart=is_pilot)
        except DrawsGlobally as error:
            # Its episodes stay the same, but the earlier ones may have been kept with their probabilities.
            if len(self.acting.group.policies) > 1 or (self.run.is_kept and self.acting.has_chances and not is_pilot):
                raise
            error.policy.draws_globally = True
            self.acting = self._first_acting = acting_of(self.env, self.acting.group, self.labelled)
            return self._play(first, count, wanted, recorded)

    def record(self, count: int) -> list[RecordedEpisode]:
        """The first episodes, as the env saw them."""
        recorded: dict[int, RecordedEpisode] = {}
        self._play(0, count, self._wanted(keep=False), recorded)
        return list(recorded.values())

    def measure(self, by_visit: bool = False, briefly: bool = False) -> None:
        player = self.player
        if not self.checks.is_repeatable:
            self._give_up_copies()
        recorded: dict[int, RecordedEpisode] = {}
        steps = self._play(0, player.pilot, self._wanted(self.needs.observations, self.outputs.survey), recorded)
        self.outputs.settle()
        self.length = len(steps["episode"]) / player.pilot
        kept = steps["chances"].nbytes
        if self.needs.observations and not self.run.replays:  # a replay keeps few, and must have that run's blocks
            kept += to_arrow(steps["seen"]).nbytes
        self.cost = max(player.cost, kept / len(steps["episode"]) * SHARD_WORK / KEPT_BYTES)
        episodes = list(recorded.values())
        if player.form is not Sync:
            self._check_vector_form()
        elif not self.checks.allow_copies(episodes, player.max_steps, player.has_copies):
            self._give_up_copies()
            self.measure()
        elif self.checks.is_repeatable and heeds_actions_outside(player.copies, episodes, player.max_steps):
            self.caveats = [OUTSIDE.format(space=self.env.action_space, env=self.env.name)]

    def _check_vector_form(self) -> None:
        """Find out whether the user's own vector form plays the same episodes twice."""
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
        """The episodes in a block, whatever is asked for: a native form's episodes depend on their block."""
        if self.player.in_waves:
            return self.player.slots
        return 1 << int(np.log2(max(SHARD_WORK / self.cost / self.length, 1)))

    def blocks(self, shard: Shard, scratch: Scratch) -> Iterator[Episodes]:
        self.numbering.begin_shard()
        return super().blocks(shard, scratch)

    def sample(self, first: int, count: int, scratch: Scratch, room: int) -> Episodes:
        self.player.ended = 0
        self._playing_from = first
        steps = self._play(first, count, self._wanted(self.needs.observations, self.outputs.reader))
        self.player.ended = count
        return self._block(first, count, steps, scratch)

    def reached(self) -> int:
        return 0 if self._playing_from is None else self._playing_from + self.player.ended

    @property
    def follows_blocks(self) -> bool:
        """Whether an episode's luck depends on which others are played beside it."""
        group = self.acting.group
        return self.player.form is not Sync or (group.is_batched and group.draws)

    def replay(self, episodes: Sequence[int], shards: Iterable[Shard]) -> Iterator[Episodes]:
        """A block for each of these episodes. Each is played within its whole block if a batch could affect it."""
        if self.player.form is Sync and not self.acting.group.is_batched:
            yield from super().replay(episodes, shards)
            return
        wanted = self._wanted(self.needs.observations, self.outputs.reader)
        for first, count, own in _blocks_with(episodes, shards, self.block_size(self.block_steps)):
            steps = self._play(first, count, wanted._replace(episodes=own))
            for episode in own:
                alone = take(steps, np.flatnonzero(steps["episode"] == episode))
                alone["episode"][:] = 0
                yield self._block(first + episode, 1, alone, Scratch())

    def _block(self, first: int, count: int, steps: StepArrays, scratch: Scratch) -> Episodes:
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

    def _outcomes(self, steps: StepArrays) -> Outcomes:
        chances = steps["chances"]
        pair = steps["number"]
        _, policies, actions = chances.shape
        cells = counting(len(pair)) * np.uint32(policies * actions) + pair
        taken = [look_up(chances, cells + np.uint32(place * actions)) for place in range(policies)]
        targets = [taken[place] if place else None for place in self._places]
        if self._needs_labels:
            self._chances.note(steps["label"].tolist(), chances)
        if self.labelled:
            pair = pair + self.numbering.number(steps["label"].tolist()) * np.uint32(actions)
        states = max(len(self.numbering), 1)
        rewards = _checked_rewards(steps["reward"], self.env.name)
        outcomes = Outcomes(pair, (states, actions), rewards, taken[0], targets)
        outcomes.legal = steps.get("legal")
        if self.outputs.reader:
            outcomes.outputs = dict(zip(self.outputs.reader.names, steps["outputs"].T.copy(), strict=True))
        if self.needs.observations:
            outcomes.saved_columns = self._saved_columns(steps)
        return outcomes

    def _check_coverage(self, block: Episodes, chances: np.ndarray, labels: np.ndarray | None) -> None:
        behavior = chances[:, 0]
        if all(self.on_policy) or behavior.all():
            return
        coverage = Coverage(self.actions, self.needs.cover_everywhere)
        name_state = None if labels is None else labels.item
        for target, place in enumerate(self._places):
            if place:
                coverage.check(block, target, gaps_between(chances[:, place], behavior), name_state)

    def _saved_columns(self, steps: StepArrays) -> StepArrays:
        columns = {"observation": steps["seen"], "action_mask": steps.get("legal")}
        if self.acting.has_chances:
            return columns | {"behavior_support": steps["chances"][:, 0] > 0}
        return columns | {"action": steps["action"], "behavior_prob": None}

    def _first_episodes(self, count: int) -> str:
        """A checksum of the first episodes."""
        steps = self._play(0, count, self._wanted(keep=self.env.has_arrays))
        shown = {name: steps[name] for name in ("number", "reward", "ended", "seen") if steps.get(name) is not None}
        return _checksum(shown)

    def prepare_to_travel(self) -> None:
        if not self.checks.is_repeatable:  # the actors' copies might share their luck, or each draw a problem
            raise McdistError(f"{self.checks.sentences()[0]} It cannot be played on Ray's actors. Use executor=local.")
        self.acting = self._first_acting  # each shard of control brings its own
        count = int(np.clip(COMPARED_STEPS / self.length, 1, COMPARED_EPISODES))
        self._expected = count, self._first_episodes(count)

    def warm_up(self) -> None:
        count, on_the_learner = self._expected
        if self._first_episodes(count) != on_the_learner:
            raise McdistError(
                f"With the same seeds, {self.env.name} and the policy play other episodes on a Ray actor than here. "
                "The env may draw while it is built, ignore the seed of reset(), or lose attributes when it is "
                "pickled. Mend that, or use executor=local."
            )

    def identity(self) -> list[object]:
        """The env's name and how it is played. Its code cannot be compared, so a resumed run replays episodes."""
        return [self.env.name, self.player.max_steps, *self.player.identity()]

    def follow(self, snapshot: Snapshot) -> None:
        self.numbering.learn(snapshot.state_names)  # the learner's own copy may be ahead of the snapshot
        numbers = self.numbering.known
        behavior = self.kept_behavior or LearnedPolicy(numbers, snapshot.behavior)
        targets = [] if snapshot.target is None else [LearnedPolicy(numbers, snapshot.target)]
        self.acting = acting_of(self.env, PolicyGroup([behavior, *targets]), labelled=True)
        self.length = snapshot.length

    def close(self) -> None:
        self.player.copies.close()


def _checksum(batch: Observations) -> str:
    return fingerprint(repr(join(lambda parts: fingerprint(np.asarray(parts[0])), [batch])))


def _checked_rewards(given: np.ndarray, env_name: str) -> np.ndarray:
    rewards = np.asarray(given, float)
    if not -MAX_REWARD <= rewards.min() <= rewards.max() <= MAX_REWARD:
        wrong = rewards[~(np.abs(rewards) <= MAX_REWARD)][0]
        raise UserCodeError(f"{env_name} gave the reward {wrong}; rewards must be numbers within ±{MAX_REWARD:g}.")
    return rewards


def _blocks_with(episodes: Sequence[int], shards: Iterable[Shard], size: int) -> Iterator[tuple[int, int, list[int]]]:
    """Each block that has any of these episodes, which are in order: its first, its count, and their places in it."""
    for shard in itertools.takewhile(lambda shard: shard.first <= episodes[-1], shards):
        inside = episodes[bisect.bisect_left(episodes, shard.first) : bisect.bisect_left(episodes, shard.stop)]
        places = [divmod(episode - shard.first, size) for episode in inside]
        for block, own in itertools.groupby(places, key=lambda place: place[0]):
            first = shard.first + block * size
            yield first, min(size, shard.stop - first), [place for _, place in own]
