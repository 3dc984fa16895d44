"""An agent that has the `predict` of Stable-Baselines3's models, as a policy."""

import copy
import functools
from typing import Any

import numpy as np

from mcdist.core.generators import Generators, borrowed, by_name, global_generators, held_generators, seed_each
from mcdist.core.observations import Observations, join
from mcdist.core.space import Space
from mcdist.errors import McdistError
from mcdist.policies.agents import AgentPolicy, are_close, predict_parameters, recognise_agent
from mcdist.policies.audit import NoTable
from mcdist.policies.base import Answer, Context, Rng, Seen, States

CHECKED_STEP = 8  # the call at which a recurrent model must show that it forgets
Memory = Any  # a recurrent model's state, in its own layout


class PredictingPolicy(AgentPolicy):
    """An object with `predict(observation, state, episode_start, deterministic)`, which gives actions and a state.

    One that gives a state is recurrent. It is then shown the same rows at each step, and told which of them start anew.
    """

    reset = None  # a model's would forget what it has learned
    _is_recurrent: bool | None = None  # until its first answer
    _memory: Memory = None
    _starts_episode = False
    _steps = 0  # that it has remembered

    @classmethod
    def recognise(cls, given: object, context: Context) -> "PredictingPolicy | None":
        agent = recognise_agent(given, context.keywords)
        return cls(agent, {}) if agent and not agent.is_module else None

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"_is_recurrent": self._is_recurrent}

    @property
    def takes_rng(self) -> bool:
        return not self.given.deterministic

    @functools.cached_property
    def takes_masks(self) -> bool:  # type: ignore[override]
        return "action_masks" in predict_parameters(self.network)

    @property
    def remembers(self) -> bool:
        return self._is_recurrent is not False

    def start_episode(self) -> None:
        self._starts_episode = True

    @functools.cached_property
    def _sampling_generators(self) -> Generators:
        """The generators that it may sample from. The env that it was trained on is no part of it."""
        held = {route: one for route, one in held_generators(self.network).items() if "env" not in str(route[:1])}
        return global_generators() | by_name(held)

    def _predict(
        self, observations: Observations, memory: Memory, starts: np.ndarray, rng: Rng, masks: np.ndarray | None = None
    ) -> tuple[Answer, Memory]:
        keywords = {"state": memory, "episode_start": starts, "deterministic": self.given.deterministic}
        if self.takes_masks:
            if masks is None:
                raise NoTable(f"{self.given.name} takes masks, so it needs a Gymnasium env, or episodes with masks.")
            keywords["action_masks"] = masks.copy()
        observations = self._normalized(observations)
        if rng is None or self.given.deterministic:
            answer = self.network.predict(observations, **keywords)
        else:
            with borrowed(self._sampling_generators.values()):
                seed_each(self._sampling_generators, int(rng.integers(1 << 32)))
                answer = self.network.predict(observations, **keywords)
        if not (isinstance(answer, tuple) and len(answer) == 2):
            raise McdistError(f"{self.given.name}'s predict must return the actions and a state, which may be None.")
        self._is_recurrent = answer[1] is not None
        return answer

    def function(self, states: Observations, rng: Rng = None) -> Answer:
        """The actions at the first step of an episode. For a model without memory, that is any step."""
        return self._predict(states, None, np.ones(_count(states), bool), rng)[0]

    def tabulate(self, space: Space, states: States) -> np.ndarray:
        table = super().tabulate(space, states)
        if self._is_recurrent:
            raise NoTable(f"{self.given.name} is recurrent, so it needs a Gymnasium env, or saved observations.")
        return table

    def answers_to(self, seen: Seen) -> np.ndarray:
        if not (self.remembers or self.takes_masks):
            return super().answers_to(seen)  # which now and then asks it again, to check it
        starts = np.full(seen.count, self._starts_episode) if seen.starts is None else seen.starts
        self._starts_episode = False
        return self._guarded(functools.partial(self._step, seen, starts), seen.observations)

    def _step(self, seen: Seen, starts: np.ndarray, observations: Observations) -> Answer:
        masks = seen.legal if seen.masks is None else seen.masks
        memory = None if starts.all() else self._memory
        if memory is not None:
            self._steps += 1
            if self._steps == CHECKED_STEP and self.given.deterministic:
                self._check_forgetting(observations, memory, masks)
        actions, self._memory = self._predict(observations, memory, starts, seen.rng, masks)
        return actions

    def _check_forgetting(self, observations: Observations, memory: Memory, masks: np.ndarray | None) -> None:
        """Refuse a model that would begin an episode with what the one before it in its slot left behind."""
        starts = np.ones(_count(observations), bool)
        _, afresh = self._predict(copy.deepcopy(observations), None, starts, None, masks)
        _, again = self._predict(copy.deepcopy(observations), copy.deepcopy(memory), starts, None, masks)
        if not are_close(afresh, again):
            raise McdistError(
                f"{self.given.name} keeps its state although episode_start is true. It must start those rows afresh."
            )


def _count(observations: Observations) -> int:
    sizes: list[int] = []
    join(lambda parts: sizes.append(len(parts[0])), [observations])
    return sizes[0]
