"""An agent that is a plain torch module, as a policy."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mcdist.core.observations import Observations, join
from mcdist.errors import McdistError
from mcdist.io.usercode import user_code
from mcdist.policies.agents import AgentPolicy, recognise_agent
from mcdist.policies.base import Answer, Context, Seen
from mcdist.policies.batched import SUM_TOLERANCE
from mcdist.policies.memory import has_reset
from mcdist.policies.reader import Reader


class ModulePolicy(AgentPolicy):
    """A torch module. For Discrete actions it gives a logit, a value or a probability for each; else the actions."""

    takes_rng = False  # mcdist draws from its probabilities
    _gives_chances: bool | None = None  # and not logits, as its first answer shows

    @classmethod
    def recognise(cls, given: object, context: Context) -> "ModulePolicy | None":
        agent = recognise_agent(given, context.keywords)
        return cls(agent, {}) if agent and agent.is_module else None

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
            self._gives_chances = bool((answers >= 0).all() and np.allclose(answers.sum(axis=1), 1, atol=SUM_TOLERANCE))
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
    """Turn off dropout, and use batch normalisation's running figures. Each layer gets its mode back."""
    training = [layer for layer in module.modules() if layer.training]
    for layer in training:
        layer.training = False
    try:
        yield
    finally:
        for layer in training:
            layer.training = True
