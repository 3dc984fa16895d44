"""What a user may give as a trained agent, and what its two kinds of policy share. Both are known by their form."""

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcdist.core.generators import Generators
from mcdist.core.observations import Observations, join
from mcdist.errors import McdistError, unknown
from mcdist.io.locations import Location
from mcdist.io.usercode import names_function, user_code
from mcdist.policies import agent_files
from mcdist.policies.agent_files import SavedObject
from mcdist.policies.base import Answer
from mcdist.policies.batched import BatchedPolicy, as_batch
from mcdist.policies.function import loaded

PREFIX = "agent:"
_KEYWORDS = ("deterministic", "normalize")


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

    @property
    def is_module(self) -> bool:
        """Whether its model is a torch module that is to be called, as it has no `predict`."""
        return _is_module(self.model) and not _predicts(self.model)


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


def predict_parameters(model: object) -> Collection[str]:
    with contextlib.suppress(AttributeError, TypeError, ValueError):  # it has no predict, or that has no signature
        return inspect.signature(model.predict).parameters  # type: ignore[attr-defined]
    return ()


def _predicts(model: object) -> bool:
    return not inspect.isclass(model) and {"state", "episode_start"} <= set(predict_parameters(model))


def _is_module(model: object) -> bool:
    kind = getattr(getattr(sys.modules.get("torch"), "nn", None), "Module", None)
    return kind is not None and isinstance(model, kind)


def _names_file(given: object) -> bool:
    """Whether it is agent:PATH. `agent:act` stays the function `act` of the user's module `agent`."""
    return isinstance(given, str) and given.startswith(PREFIX) and not names_function(given)


def is_agent(given: object) -> bool:
    given = loaded(given)
    return isinstance(given, Agent) or _names_file(given) or _predicts(given) or _is_module(given)


def _has_its_training_env(model: object) -> bool:
    """Whether the model's env is that of its training. Loading it with a new one clears its last observation."""
    return getattr(model, "env", None) is not None and getattr(model, "_last_obs", None) is not None


def _hides_its_normalizer(model: object) -> bool:
    """Whether it is a trained model with a replay buffer, which looks the same with or without VecNormalize."""
    return hasattr(model, "buffer_size") and getattr(model, "_last_original_obs", None) is not None


def are_close(one: object, other: object) -> bool:
    """Whether two nests of arrays agree. What is not made of arrays of numbers cannot be compared, and passes."""
    verdicts: list[bool] = []
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        join(lambda parts: verdicts.append(np.allclose(parts[0], parts[1], atol=1e-4, equal_nan=True)), [one, other])
    return all(verdicts)


def _was_normalized(model: object) -> bool:
    """Whether an on-policy model has kept its last observation in two forms, as it does under VecNormalize."""
    original = getattr(model, "_last_original_obs", None)
    return original is not None and not are_close(original, getattr(model, "_last_obs", None))


def _takes_the_same_actions(own: Any, space: Any) -> bool:
    """Whether the env's space takes the model's actions. A Box without bounds, as under ClipAction, takes any."""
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


def recognise_agent(given: object, keywords: Mapping[str, Any]) -> Agent | None:
    """The agent, if that is what the user gave. The keywords are those of `agent`."""
    if not is_agent(given):
        _refuse_bare_path(given)
        return None
    for name in keywords:
        if name not in _KEYWORDS:
            raise unknown("keyword of an agent", name, _KEYWORDS)
    model = loaded(given)
    if not isinstance(model, Agent):
        return agent(model.removeprefix(PREFIX) if _names_file(model) else model, **keywords)
    if keywords:
        raise McdistError("An agent has its keywords already. Give them to mcdist.agent alone.")
    return model


class AgentPolicy(BatchedPolicy):
    """An agent, asked about a batch at each step. A kind needs `function`, which is given masks if it takes them."""

    given: Agent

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
