"""Trained agents: objects with Stable-Baselines3's `predict`, and torch modules. Both are known by their form."""

import contextlib
import copy
import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcdist.core.generators import Generators, borrowed, by_name, global_generators, held_generators, seed_each
from mcdist.core.observations import Observations, join
from mcdist.core.space import Space
from mcdist.errors import McdistError, unknown
from mcdist.io.locations import Location
from mcdist.io.usercode import names_function, user_code
from mcdist.policies import agent_files
from mcdist.policies.agent_files import SavedObject
from mcdist.policies.audit import NoTable
from mcdist.policies.base import Answer, Context, Policy, Rng, Seen, States
from mcdist.policies.batched import TOLERANCE, BatchedPolicy, as_batch, loaded
from mcdist.policies.memory import has_reset
from mcdist.policies.reader import Reader

PREFIX = "agent:"
CHECKED_STEP = 8  # the call at which a recurrent model must show that it forgets
Memory = Any  # a recurrent model's state, in its own layout


@dataclass(frozen=True, eq=False)
class Agent:
    """What `agent` returns."""

    model: Any
    deterministic: bool = True
    normalize: Any = None  # False for none, and None for the model's own, if it has one

    def __reduce__(self) -> tuple[object, ...]:
        return Agent, (agent_files.packed(self.model), self.deterministic, self.normalize)

    @property
    def name(self) -> str:
        return self.model.name if isinstance(self.model, SavedObject) else type(self.model).__name__


def agent(model: Any, deterministic: bool = True, normalize: Any = None) -> Agent:
    """Make a policy of a trained agent. If the defaults suit you, you can give the model itself as the target.

    `model` is an object with Stable-Baselines3's `predict`, or a torch module that returns logits or actions, or the
    path of a .zip that Stable-Baselines3 saved. Loading a file runs its code, so give only files that you trust.

    With `deterministic=False`, the agent samples its actions, and the samples follow from the run's seed.

    `normalize` is the `VecNormalize` that the agent was trained with, or the file that it was saved in. The default is
    the model's own. With False, the model gets the observations unchanged.
    """
    if isinstance(model, str | os.PathLike):
        model = SavedObject.read(os.fspath(model))
    elif not (_predicts(model) or _is_module(model)):
        raise McdistError(
            "agent takes an object with predict(observation, state, episode_start, deterministic), a torch module, "
            f"or the path of a saved model, not {type(model).__name__}."
        )
    if not isinstance(deterministic, bool):
        raise McdistError(f"deterministic must be true or false, not {deterministic!r}.")
    if isinstance(normalize, str | os.PathLike):
        normalize = SavedObject.read(os.fspath(normalize))
    if normalize is None and hasattr(model, "get_vec_normalize_env"):
        normalize = model.get_vec_normalize_env()
    if normalize is None and _hides_its_normalizer(model) and _has_its_training_env(model):
        normalize = False  # decided here, as the env does not travel to an actor
    return Agent(model, deterministic, normalize)


def _parameters(model: object) -> Any:
    with contextlib.suppress(AttributeError, TypeError, ValueError):  # it has no predict, or that has no signature
        return inspect.signature(model.predict).parameters  # type: ignore[attr-defined]
    return {}


def _predicts(model: object) -> bool:
    return not inspect.isclass(model) and {"state", "episode_start"} <= set(_parameters(model))


def _is_module(model: object) -> bool:
    kind = getattr(getattr(sys.modules.get("torch"), "nn", None), "Module", None)
    return kind is not None and isinstance(model, kind)


def _names_file(given: object) -> bool:
    """`agent:act` stays the function `act` of the user's module `agent`."""
    return isinstance(given, str) and given.startswith(PREFIX) and not names_function(given)


def is_agent(given: object) -> bool:
    given = loaded(given)
    return isinstance(given, Agent) or _names_file(given) or _predicts(given) or _is_module(given)


def _has_its_training_env(model: object) -> bool:
    """Loading a model with a new env clears its last observation."""
    return getattr(model, "env", None) is not None and getattr(model, "_last_obs", None) is not None


def _hides_its_normalizer(model: object) -> bool:
    """A trained model with a replay buffer keeps a second observation, with or without VecNormalize."""
    return hasattr(model, "buffer_size") and getattr(model, "_last_original_obs", None) is not None


def _was_normalized(model: object) -> bool:
    """An on-policy model keeps its last observation as the env gave it too, if a VecNormalize changed that."""
    original = getattr(model, "_last_original_obs", None)
    return original is not None and not _is_close(original, getattr(model, "_last_obs", None))


def _takes_the_same_actions(own: Any, space: Any) -> bool:
    """A Box without bounds, as under ClipAction, takes those of any other."""
    if not (hasattr(own, "low") and hasattr(space, "low") and own.shape == space.shape):
        return bool(own == space)
    is_unbounded = np.isinf([space.low, space.high]).all()
    return bool(is_unbounded or np.allclose([own.low, own.high], [space.low, space.high]))


def _refuse_bare_path(given: object) -> None:
    if not (isinstance(given, str | os.PathLike) and os.fspath(given).endswith(".zip")):
        return
    place = Location.of(os.fspath(given))
    if place.is_file() and agent_files.is_saved_model(place.read()):
        raise McdistError(
            f"{place} is a saved model, and loading it runs its code. If you trust it, give {PREFIX}{place}, or in "
            f'Python mcdist.agent("{place}").'
        )


class AgentPolicy(BatchedPolicy):
    """An agent, asked about a batch at each step. A kind needs `function`, which is given masks if it takes them."""

    given: Agent  # type: ignore[assignment]

    @classmethod
    def recognise(cls, given: Any, context: Context) -> Policy | None:
        if not is_agent(given):
            _refuse_bare_path(given)
            return None
        given = loaded(given)
        for name in context.keywords.keys() - {"deterministic", "normalize"}:
            raise unknown("keyword of an agent", name, ["deterministic", "normalize"])
        if isinstance(given, Agent):
            if context.keywords:
                raise McdistError("An agent has its keywords already. Give them to mcdist.agent alone.")
        else:
            given = agent(given.removeprefix(PREFIX) if _names_file(given) else given, **context.keywords)  # type: ignore[arg-type]
        is_module = _is_module(given.model) and not _predicts(given.model)
        return (ModulePolicy if is_module else PredictingPolicy)(given, {})

    @functools.cached_property
    def network(self) -> Any:
        """The user's model. A file is loaded once in each process."""
        model = self.given.model
        return agent_files.load_model(model) if isinstance(model, SavedObject) else model

    @functools.cached_property
    def _normalizer(self) -> Any:
        normalizer = self.given.normalize
        if isinstance(normalizer, SavedObject):
            normalizer = agent_files.load_normalizer(normalizer)
        if normalizer is None and _hides_its_normalizer(self.network):
            raise McdistError(
                f"{self.given.name} does not show whether it was trained under VecNormalize. If it was, give "
                "mcdist.agent(model, normalize=FILE), and otherwise normalize=False. On the command line, the "
                "setting is target_kwargs.normalize."
            )
        if normalizer is None and _was_normalized(self.network):
            raise McdistError(
                f"{self.given.name} was trained under VecNormalize, and needs its statistics. Give "
                "mcdist.agent(model, normalize=FILE), or target_kwargs.normalize=FILE on the command line. If only "
                "the rewards were scaled, give normalize=False."
            )
        if normalizer is None or normalizer is False:
            return None
        if not hasattr(type(normalizer), "normalize_obs"):
            raise McdistError(f"normalize must be a VecNormalize or its file, not {type(normalizer).__name__}.")
        return normalizer

    def check_actions(self, space: Any) -> None:
        """Refuse an env whose actions are not those that the model was trained on, if it says which they are."""
        own = getattr(self.network, "action_space", None)
        if type(own).__module__.startswith("gymnasium.") and not _takes_the_same_actions(own, space):
            raise McdistError(
                f"{self.given.name} was trained on the actions {own}, and this env has {space}. "
                "Give the env with the wrappers that it had in training."
            )

    def _normalized(self, observations: Observations) -> Observations:
        return observations if self._normalizer is None else self._normalizer.normalize_obs(observations)

    def generators(self) -> Generators:
        return {}  # one that samples seeds them itself

    def _guarded(self, call: Callable[[Observations], Answer], observations: Observations) -> np.ndarray:
        with user_code("The policy"):
            return np.array(call(join(lambda parts: parts[0].copy(), [as_batch(observations)])))


class PredictingPolicy(AgentPolicy):
    """An object with `predict(observation, state, episode_start, deterministic)`, which gives actions and a state.

    One that gives a state is recurrent. It is then shown the same rows at each step, and told which of them start anew.
    """

    reset = None  # a model's would forget what it has learned
    _is_recurrent: bool | None = None  # until its first answer
    _memory: Memory = None
    _starts_episode = False
    _steps = 0  # that it has remembered

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"_is_recurrent": self._is_recurrent}

    @property
    def takes_rng(self) -> bool:
        return not self.given.deterministic

    @functools.cached_property
    def takes_masks(self) -> bool:  # type: ignore[override]
        return "action_masks" in _parameters(self.network)

    @property
    def remembers(self) -> bool:
        return self._is_recurrent is not False

    def start_episode(self) -> None:
        self._starts_episode = True

    @functools.cached_property
    def _sampling_generators(self) -> Generators:
        """Those that it may sample from. The env that it was trained on is no part of it."""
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
        """Otherwise an episode would begin with what the one before it in its slot left behind."""
        starts = np.ones(_count(observations), bool)
        _, afresh = self._predict(copy.deepcopy(observations), None, starts, None, masks)
        _, again = self._predict(copy.deepcopy(observations), copy.deepcopy(memory), starts, None, masks)
        if not _is_close(afresh, again):
            raise McdistError(
                f"{self.given.name} keeps its state although episode_start is true. It must start those rows afresh."
            )


def _count(observations: Observations) -> int:
    sizes: list[int] = []
    join(lambda parts: sizes.append(len(parts[0])), [observations])
    return sizes[0]


def _is_close(one: Memory, other: Memory) -> bool:
    """What is not made of arrays of numbers cannot be compared, and passes."""
    verdicts: list[bool] = []
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        join(lambda parts: verdicts.append(np.allclose(parts[0], parts[1], atol=1e-4, equal_nan=True)), [one, other])
    return all(verdicts)


class ModulePolicy(AgentPolicy):
    """A torch module. For Discrete actions it gives a logit, a value or a probability for each; else the actions."""

    takes_rng = False  # mcdist draws from its probabilities
    _gives_chances: bool | None = None  # and not logits, as its first answer shows

    @functools.cached_property
    def reset(self) -> Callable[[], object] | None:
        return user_code("The policy's reset()")(self.network.reset) if has_reset(self.network) else None

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"_gives_chances": self._gives_chances}

    def function(self, states: Observations) -> Answer:
        torch = sys.modules["torch"]
        weights = next(iter(self.network.parameters()), torch.zeros(0))

        def tensor(parts: Any) -> Any:
            is_index = parts[0].ndim == 1 and parts[0].dtype.kind in "iu"  # as a Discrete observation is
            return torch.as_tensor(parts[0], dtype=torch.int64 if is_index else weights.dtype, device=weights.device)

        with torch.no_grad(), _evaluating(self.network):
            answer = self.network(join(tensor, [self._normalized(states)]))
        if not isinstance(answer, torch.Tensor):
            raise McdistError(
                f"{self.given.name} gave a {type(answer).__name__}, and must give one tensor, of logits or of actions. "
                "Give the part of it that does, such as its actor."
            )
        return answer.cpu().numpy()

    def answers_to(self, seen: Seen) -> np.ndarray:
        if self.gives_arrays and not self.given.deterministic:
            raise McdistError("deterministic=False samples from logits, and this module gives the actions themselves.")
        return super().answers_to(seen)

    def chances_at(self, reader: Reader, seen: Seen) -> np.ndarray:
        return self.read(reader, self.answers_to(seen), seen.count, seen.legal)

    def read(self, reader: Reader, answers: np.ndarray, count: int, legal: np.ndarray | None = None) -> np.ndarray:
        if answers.shape != (count, len(reader.names)) or answers.dtype.kind != "f":
            return super().read(reader, answers, count)
        if not (answers < np.inf).all():
            raise reader.wrong(f"gave {answers[~(answers < np.inf).all(axis=1)][0]}")
        if self._gives_chances is None:
            self._gives_chances = bool((answers >= 0).all() and np.allclose(answers.sum(axis=1), 1, atol=TOLERANCE))
        if self._gives_chances and not self.given.deterministic:
            return super().read(reader, answers, count)
        logits = answers.astype(float) if legal is None else np.where(legal, answers, -np.inf)
        if self.given.deterministic:
            chances = np.zeros(answers.shape)
            chances[np.arange(count), logits.argmax(axis=1)] = 1
            return chances
        chances = np.exp(logits - logits.max(axis=1, keepdims=True))
        return super().read(reader, chances / chances.sum(axis=1, keepdims=True), count)


@contextlib.contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    """Without dropout, and with batch normalisation's running figures. Each layer gets its mode back."""
    training = [layer for layer in module.modules() if layer.training]
    for layer in training:
        layer.training = False
    try:
        yield
    finally:
        for layer in training:
            layer.training = True
