"""The vector forms of an env that was given by its name."""

import inspect
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mcdist.errors import McdistError

NO_LIMIT = (1 << 31) - 2


@dataclass(frozen=True)
class Registration:
    """Of an env with no wrappers, which a vector form would lack."""

    spec: Any
    kwargs: Mapping[str, Any]  # the user's, without the step limit

    def is_surely_native(self, max_steps: int | None) -> bool:
        """Whether there is a vector form that names each keyword it would be given, and so cannot swallow one."""
        if self.spec.vector_entry_point is None:
            return False
        needed = {*self.spec.kwargs, *self.kwargs}
        if (max_steps or NO_LIMIT) > (self.spec.max_episode_steps or NO_LIMIT):
            needed.add("max_episode_steps")
        return needed <= inspect.signature(self.spec.vector_entry_point).parameters.keys()

    def native(self, slots: int, max_steps: int | None) -> Any:
        import gymnasium

        if self.spec.vector_entry_point is None:
            raise McdistError(f"{self.spec.id} has no vector form of its own. Use env.vector=sync.")
        limit = {"max_episode_steps": max_steps or NO_LIMIT} if self.spec.max_episode_steps else {}
        return gymnasium.make_vec(self.spec, slots, "vector_entry_point", **self.kwargs, **limit)

    def envpool(self, seeds: list[int], max_steps: int | None) -> tuple[Any, Any]:
        """A pool with a slot for each seed, and its first observations."""
        try:
            import envpool
        except ImportError:
            raise McdistError("env.vector=envpool needs EnvPool: pip install envpool.") from None
        is_gymnasiums = self.spec.entry_point.__module__.startswith("gymnasium.envs.")
        if not is_gymnasiums or self.spec.id not in envpool.list_all_envs():
            raise McdistError(f"EnvPool has no version of {self.spec.id}. Use env.vector=sync.")
        limit = (max_steps or NO_LIMIT) + 1  # mcdist cuts first: EnvPool calls an episode cut even if it ends there
        signed_seeds = [seed - (1 << 31) for seed in seeds]
        options = {"max_episode_steps": limit, "env_seed": signed_seeds}
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of the precision of its spaces
            pool = envpool.make_gymnasium(self.spec.id, num_envs=len(seeds), num_threads=1, **options, **self.kwargs)
            return pool, pool.reset()[0]
