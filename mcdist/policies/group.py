"""Several policies that are asked about the same observations, and what their kinds demand of whoever asks them."""

from collections.abc import Sequence

import numpy as np

from mcdist.core.generators import Generators, Seedable
from mcdist.core.labels import Labels
from mcdist.core.observations import Observation
from mcdist.errors import McdistError
from mcdist.policies.agents import AgentPolicy
from mcdist.policies.base import Policy, Rng, Seen
from mcdist.policies.batched import BatchedPolicy
from mcdist.policies.function import FunctionPolicy

Mix = list[tuple[float, int]]  # the share and the place of each of a policy's parts


class PolicyGroup:
    """Policies, and the plain `parts` that they mix. A part is asked once a step, however many of them mix it."""

    def __init__(self, policies: Sequence[Policy]) -> None:
        self.policies = policies
        self.parts = list(dict.fromkeys(part for policy in policies for _, part in policy.parts()))
        places = {part: place for place, part in enumerate(self.parts)}
        self.mixes: list[Mix] = [[(share, places[part]) for share, part in policy.parts()] for policy in policies]
        self.functions = [part for part in self.parts if isinstance(part, FunctionPolicy)]

    @property
    def needs_state(self) -> bool:
        return any(part.needs_state for part in self.parts)

    @property
    def is_batched(self) -> bool:
        """Whether any is meant to be asked about many observations at once."""
        return any(isinstance(part, BatchedPolicy) for part in self.parts)

    @property
    def has_agents(self) -> bool:
        return any(isinstance(part, AgentPolicy) for part in self.parts)

    @property
    def draws(self) -> bool:
        """Whether any draws its own actions. That may show only once episodes have been played."""
        return any(function.draws for function in self.functions)

    @property
    def remembers(self) -> bool:
        return any(function.remembers for function in self.functions)

    @property
    def resets(self) -> bool:
        """Whether any has a reset(), which starts all the episodes that it follows at once."""
        return any(function.reset for function in self.functions)

    @property
    def mask_takers(self) -> int:
        """How many of the parts must be given the env's masks."""
        return sum(function.takes_masks for function in self.functions)

    @property
    def follows_one_episode(self) -> bool:
        """Whether any has a single memory, so that episodes cannot be played side by side."""
        return any(function.remembers and not isinstance(function, BatchedPolicy) for function in self.functions)

    def start_episode(self) -> None:
        for function in self.functions:
            function.start_episode()

    def generators(self) -> Generators:
        """The generators that the policies hold, and that are to be seeded for each episode."""
        held: dict[str, Seedable] = {}
        for place, part in enumerate(self.parts):
            if isinstance(part, FunctionPolicy):
                held |= {f"{name} {place}": generator for name, generator in part.generators().items()}
        return held


class GroupAsker:
    """Gives the probabilities of a group's policies. Under a mask, each part is scaled up to the legal actions."""

    def __init__(self, group: PolicyGroup, actions: Labels) -> None:
        self.askers = [part.asker(actions) for part in group.parts]
        self.mixes = group.mixes
        self.are_unmixed = self.mixes == [[(1.0, place)] for place in range(len(self.askers))]

    def batch(self, seen: Seen) -> np.ndarray:
        """The probabilities by [row, policy, action]."""
        asked = [_masked(asker.batch(seen), seen) for asker in self.askers]
        if len(asked) == len(self.mixes) == 1:
            return asked[0][:, None]
        mixed = [np.sum([share * asked[place] for share, place in mix], axis=0) for mix in self.mixes]
        return np.stack(mixed, axis=1)

    def single(self, label: str, observation: Observation, rng: Rng) -> list[list[float]]:
        """The probabilities by [policy, action] for one observation, which has no mask."""
        rows = [asker.single(label, observation, rng) for asker in self.askers]
        return rows if self.are_unmixed else [_mixed(mix, rows) for mix in self.mixes]


def _masked(chances: np.ndarray, seen: Seen) -> np.ndarray:
    if seen.legal is None:
        return chances
    chances = chances * seen.legal
    totals = chances.sum(axis=1, keepdims=True)
    if not totals.all():
        row = totals.argmin()
        raise McdistError(
            f"In state {seen.labels[row][:80]} the policy takes only actions that the mask "
            f"{seen.legal[row].astype(int).tolist()} forbids. Give a legal action some probability."
        )
    return np.asarray(chances / totals)


def _mixed(mix: Mix, rows: list[list[float]]) -> list[float]:
    mixed = [0.0] * len(rows[0])
    for share, place in mix:
        for action, chance in enumerate(rows[place]):
            mixed[action] += share * chance
    return mixed
