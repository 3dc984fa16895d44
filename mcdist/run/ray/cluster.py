"""The connection to Ray, and the calls that the learner makes through it."""

import atexit
import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeAlias, TypeVar

from mcdist.errors import McdistError
from mcdist.io.locations import Location
from mcdist.problems.source import Shard
from mcdist.run.ray import private, startup
from mcdist.run.ray.remote import Actor, Pickled, unshared_folder
from mcdist.run.worker import Reduced

# Two types of Ray's, which is imported only once a run needs it.
ActorHandle: TypeAlias = Any
ObjectRef: TypeAlias = Any
About = TypeVar("About")
Answer = TypeVar("Answer")
_current: "Cluster | None" = None


class Cluster:
    """One connection, which lasts as long as the process, so that a sweep starts Ray once."""

    def __init__(self, address: str | None) -> None:
        self.address = address
        self.owned = not (sys.modules.get("ray") and sys.modules["ray"].is_initialized())
        self.private = self.owned and address is None
        with contextlib.ExitStack() as undo:
            if not self.owned:
                self.ray = startup.imported(undo)
            elif address is None:
                self.ray = startup.start_private(undo)
            else:
                self.ray = startup.join(address, undo)
            self._undo = undo.pop_all()
        if self.owned:
            atexit.register(self.close)
        # A task that waited for actors to get CPUs would wait for ever, if tasks hold them all.
        self.nested = private.inside_task()
        cpus = 0 if self.private or self.nested else 1
        options = {"num_cpus": cpus, "scheduling_strategy": "SPREAD", "concurrency_groups": {"pulse": 1}}
        self._actor = self.ray.remote(**options)(Actor)

    def cpus(self) -> int:
        if self.nested:
            return 1
        return int(self.ray.cluster_resources().get("CPU", 0))

    def spawn(self) -> ActorHandle:
        return self._actor.remote()

    def kill(self, actor: ActorHandle) -> None:
        self.ray.kill(actor)

    def hello(self, actor: ActorHandle) -> Future[str]:
        """Answered even while the actor works, so silence means that it is frozen or cut off."""
        return actor.hello.options(concurrency_group="pulse").remote().future()

    def load(self, actor: ActorHandle, job: ObjectRef) -> Future[Exception | None]:
        return actor.load.remote(job).future()

    def release(self, actor: ActorHandle) -> Future[None]:
        return actor.release.remote().future()

    def run(self, actor: ActorHandle, shards: list[Shard], snapshot: ObjectRef) -> Future[tuple[float, list[Reduced]]]:
        return actor.run.remote(shards, snapshot).future()

    def share(self, value: object) -> ObjectRef:
        """Put a value in the object store, for actors to load."""
        return self.ray.put(Pickled.of(value))

    def is_loss(self, error: BaseException) -> bool:
        """Whether a call failed through a lost actor or node, rather than through its own code."""
        errors = self.ray.exceptions
        is_own = isinstance(error, errors.RayTaskError | errors.RuntimeEnvSetupError)
        return isinstance(error, errors.RayError) and not is_own

    def check_folders(self, folders: list[tuple[Location, str]]) -> None:
        """Ask every node, before any work. Nodes that join later are asked as their actors load."""
        if not folders:
            return
        for error in self.ask_nodes(unshared_folder, folders, "CPU"):
            if error:
                raise error

    def ask_nodes(
        self, question: Callable[[About], Answer], about: About, resource: str = "memory"
    ) -> Iterator[Answer]:
        """The answer of each node that has the resource."""
        if self.private:
            return
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as OnNode

        probe = self.ray.remote(num_cpus=0, max_retries=0)(question).options
        nodes = [n["NodeID"] for n in self.ray.nodes() if n["Alive"] and n["Resources"].get(resource)]
        asked = [probe(scheduling_strategy=OnNode(node, soft=False)).remote(about) for node in nodes]
        if not asked:
            return
        answered, _ = self.ray.wait(asked, num_returns=len(asked), timeout=20)
        for answer in answered:
            with contextlib.suppress(self.ray.exceptions.RayError):  # a lost node will run nothing
                yield self.ray.get(answer)

    def close(self) -> None:
        global _current
        atexit.unregister(self.close)
        self._undo.close()
        _current = None


def disconnect() -> None:
    """Stop a private Ray now, rather than when the program ends."""
    if _current:
        _current.close()


def connect(address: str | None) -> Cluster:
    """Join `address` or RAY_ADDRESS. With neither, use the Ray that this program started, else a private one."""
    global _current
    address = address or os.environ.get("RAY_ADDRESS") or None
    address = None if address == "local" else address
    if address and "://" in address:
        raise McdistError(f"address, or RAY_ADDRESS, must be the head's HOST:PORT, not a URI. {startup.FROM_OUTSIDE}")
    if _current and (not _current.ray.is_initialized() or (_current.owned and _current.address != address)):
        _current.close()
    _current = _current or Cluster(address)
    return _current
