"""Episodes that are played side by side: for batched policies, masks, and policies without probabilities."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from mcdist.core import coverage
from mcdist.core.episodes import Episodes, Outcomes, counting
from mcdist.core.labels import label_text
from mcdist.core.model import fingerprint
from mcdist.core.observations import join, take, to_arrow
from mcdist.errors import McdistError
from mcdist.io.usercode import user_code
from mcdist.kernels.lanes import Scratch
from mcdist.policies.asking import Seen, draws, is_batched, refuse_gap
from mcdist.policies.base import Policy
from mcdist.problems.gym import stream
from mcdist.problems.gym.acting import ArrayActing, DiscreteActing
from mcdist.problems.gym.choices import Choice
from mcdist.problems.gym.env import Game
from mcdist.problems.gym.slots import Slots, Sync
from mcdist.problems.gym.source import MAX_STEPS, GymSource
from mcdist.problems.source import SHARD_WORK, Needs, check_rewards, endless

PILOT, REPLAYED = 8, 64  # episodes that are played first, and the steps of each that the user's own env plays again
KEPT_BYTES = 1 << 28  # of observations and probabilities, in a block
Steps = dict[Any, Any]  # arrays by step


def _checksum(batch: Any) -> str:
    return fingerprint(repr(join(lambda parts: fingerprint(np.asarray(parts[0])), [batch])))


class VectorSource(GymSource):
    """A slot whose episode is over starts the next, and every episode that starts is played to its end.

    Whether an episode counts is thus settled before it starts, so short ones are not favoured.
    """

    def __init__(
        self,
        game: Game,
        behavior: Policy,
        targets: Sequence[Policy | None],
        seed: int,
        max_steps: int | None,
        needs: Needs,
        form: type[Slots],
        slots: int,
    ) -> None:
        super().__init__(game, behavior, targets, seed, max_steps, needs)
        self.form, self.slots, self.cost = form, slots, form.cost
        self.acting = (DiscreteActing if self.env.has_discrete_actions else ArrayActing)(self.env, behavior, targets)
        self._reads_labels = self.labelled or bool(self._listings)
        self.stream = f"{stream.STREAM}, {form.__name__.lower()}/1"
        # Policies meet the same luck only if each slot plays one episode between seeds.
        self.aligned = needs.paired and is_batched(behavior) and draws(behavior)
        self.in_waves = self.aligned or (needs.paired and not form.seeds_each_episode)

    def policy(self, target: int) -> np.ndarray:
        if self.env.mask or not self.acting.has_chances:
            raise McdistError("doubly_robust needs probabilities that depend on the state alone: no mask, and no rng.")
        return super().policy(target)

    def measure(self, by_visit: bool = False) -> None:
        steps = self._play_all(0, PILOT, keep=True)
        self.length = len(steps["episode"]) / PILOT
        kept = steps["chances"].nbytes + (to_arrow(steps["seen"]).nbytes if self.needs.observations else 0)
        self.cost = max(self.form.cost, kept / len(steps["episode"]) * SHARD_WORK / KEPT_BYTES)
        if self.form is Sync and self.slots > 1 and not self._copies_agree(steps):
            if self.env.vector == "sync" or self.env.num_envs:
                raise McdistError(
                    f"With the same seeds, copies of {self.env.name} play other episodes than it does alone. It may "
                    "draw while it is built, ignore the seed of reset(), or share or lose attributes when it is "
                    "copied. Mend that, or leave out env.vector and env.num_envs."
                )
            self.slots = 1
            self.notes = [f"Copies of {self.env.name} differ under the same seeds, so it played one episode at a time."]
            self.measure()

    def _copies_agree(self, steps: Steps) -> bool:
        """Whether the user's own env, played alone, does what its copies did side by side."""
        only, seeds = np.zeros(1, int), stream.env_seeds(self.seed, 0, PILOT)
        with user_code(f"The env {self.env.name}"):
            for episode in range(PILOT):
                alone = Sync(self.game, self.max_steps, seeds[episode : episode + 1])
                for row in np.flatnonzero(steps["episode"] == episode)[: None if episode == 1 else REPLAYED, None]:
                    if _checksum(alone.show(only)) != _checksum(take(steps["seen"], row)):
                        return False
                    reward, ended, _ = alone.step(only, steps["action"][row])
                    if reward != steps["reward"][row] or ended != steps["ended"][row]:
                        return False
        return True

    def block_size(self, steps: int) -> int:
        """A native form's episodes depend on their block, so every reader gets the same blocks."""
        return self.slots if self.in_waves else 1 << int(np.log2(max(SHARD_WORK / self.cost / self.length, 1)))

    def _play_all(self, first: int, count: int, keep: bool) -> Steps:
        """With `keep`, the steps have all that saving needs."""
        wanted = {
            **dict.fromkeys(("episode", "number", "chance", "reward", "ended"), True),
            **dict.fromkeys(("seen", "action"), keep),
            "legal": keep and self.env.mask,
            "label": self._reads_labels,
            "chances": keep or self._reads_labels or not all(self.on_policy),
        }
        rounds: Steps = {name: [] for name, is_wanted in wanted.items() if is_wanted}
        seeds, started = stream.env_seeds(self.seed, first, count), 0
        # One thread, as on an actor: a network's sums may depend on their number.
        with user_code(f"The env {self.env.name}"), threadpool_limits(1):
            while started < count:
                envs = self.form(self.game, self.max_steps, seeds[started : started + self.slots])
                with contextlib.closing(envs):
                    started = self._play_until_idle(envs, first, seeds, started, rounds)
            return {name: join(np.concatenate, arrays) for name, arrays in rounds.items()}

    def _play_until_idle(self, envs: Slots, first: int, seeds: list[int], started: int, rounds: Steps) -> int:
        """Play episodes from `started` on. Returns how many have started in all."""
        size, limit = min(self.slots, len(seeds) - started), self.max_steps or MAX_STEPS
        luck = stream.Luck(self.seed, first, self.run_length, started, size)
        live, playing, started = np.ones(size, bool), size, started + size
        while playing:
            slots = envs.ready(live)
            step = self._act(envs, slots, luck)
            step["reward"], step["ended"], stopped = envs.step(slots, step["action"])
            step["episode"] = luck.episode[slots]
            for name, recorded in rounds.items():
                recorded.append(step[name])
            over = luck.advance(slots, step["ended"], stopped, limit)
            if not len(over):
                continue
            if self.max_steps is None and luck.age.max() >= limit:
                raise endless(MAX_STEPS)
            # Where only mcdist cuts episodes, a native form loses their slots, and must soon start afresh.
            room = 0 if self.in_waves or 2 * playing <= size else len(seeds) - started
            again = envs.can_restart(over)[:room]
            if len(again):
                envs.restart(again, seeds[started : started + len(again)])
                luck.restart(again, started)
            live[over] = False
            live[again] = True
            playing, started = playing - len(over) + len(again), started + len(again)
        return started

    def _act(self, envs: Slots, slots: np.ndarray, luck: stream.Luck) -> Steps:
        shown, rows = slots, None
        if self.aligned:  # an episode keeps its row, and with it its draws, whichever others have ended
            shown, rows = np.full(len(luck.episode), slots[0]), slots
            shown[slots] = slots
        legal = self._legal(envs.masks(shown), len(shown)) if self.env.mask else None
        seen = Seen(envs.show(shown), len(shown), legal, self._label, luck.rng, lambda: map(luck.generator, shown))
        step = self.acting.act(seen, functools.partial(luck.draw, shown))
        step["seen"] = seen.observations
        if legal is not None:
            step["legal"] = legal
        if self._reads_labels:
            step["label"] = np.array(seen.labels, object)
        return step if rows is None else take(step, rows)

    def _legal(self, masks: Any, count: int) -> np.ndarray:
        legal = np.array(masks, bool)
        if legal.shape != (count, len(self.actions)):
            raise McdistError(f'info["action_mask"] must have a flag for each of the {len(self.actions)} actions.')
        return legal

    def _label(self, observation: Any) -> str:
        return label_text(observation if self.env.state_of is None else self.env.state_of(observation))

    def sample(self, first: int, count: int, scratch: Scratch, room: int) -> Episodes:
        steps = self._play_all(first, count, keep=self.needs.observations)
        episode, reward, pair = steps["episode"], np.asarray(steps["reward"], float), steps["number"]
        check_rewards(reward, self.env.name)
        cut = np.ones(count, bool)
        cut[episode[steps["ended"]]] = False
        rows, chances = counting(len(episode)), steps.get("chances", np.empty(0))
        targets = [None if on else chances[rows, 1 + index, pair] for index, on in enumerate(self.on_policy)]
        if self._reads_labels:
            self._remember(steps["label"], chances)
        if self.labelled:
            pair = pair + self._numbers(steps["label"].tolist()) * np.uint32(len(self.actions))
        outcomes = Outcomes(pair, (self._state_count(), len(self.actions)), reward, steps["chance"], targets)
        if self.needs.observations:
            outcomes.saved_columns = self._columns(steps)
        block = Episodes(first, episode, rows, cut, int(np.bincount(episode).max()), outcomes)
        for index in np.flatnonzero(np.logical_not(self.on_policy)).tolist():
            left_out = coverage.left_out(chances[:, 1 + index], chances[:, 0])
            refuse_gap(block, index, left_out, self.needs.cover_everywhere, self.actions)
        return block

    def _columns(self, steps: Steps) -> dict[str, Any]:
        columns = {"observation": steps["seen"], "action_mask": steps.get("legal")}
        if self.acting.has_chances:
            return columns | {"behavior_support": steps["chances"][:, 0] > 0}
        return columns | {"action": steps["action"], "behavior_prob": None}

    def _remember(self, labels: np.ndarray, chances: np.ndarray) -> None:
        """The states that were met, with what each policy does there."""
        for label, row in {label: row for row, label in enumerate(labels)}.items():
            by_policy = np.broadcast_to(chances[row], (1 + len(self.on_policy), len(self.actions)))
            self.choices.latest[label] = Choice([], label, by_policy.tolist(), [])

    def _seeded_episodes(self) -> str:
        steps = self._play_all(0, PILOT, keep=True)
        return _checksum({name: steps[name] for name in ("seen", "action", "reward", "ended")})

    def identity(self) -> list[Any]:
        return [*super().identity(), self.slots, self.env.mask]
