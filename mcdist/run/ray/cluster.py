"""All that touches Ray: starting or joining it, and the actor."""

import atexit
import contextlib
import logging
import os
import pickle
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeAlias, TypeVar

from threadpoolctl import threadpool_limits

from mcdist.errors import McdistError
from mcdist.io.locations import Location
from mcdist.io.usercode import own_modules
from mcdist.problems.source import Shard, Snapshot
from mcdist.run.ray import private
from mcdist.run.threads import cpu_count
from mcdist.run.worker import Job, Reduced, Worker
from mcdist.store.manifest import check_shared

# Two types of Ray's, which is imported only once a run needs it.
ActorHandle: TypeAlias = Any
ObjectRef: TypeAlias = Any
About = TypeVar("About")
Answer = TypeVar("Answer")
_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
_PRIVATE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token"}
_FROM_OUTSIDE = "From outside the cluster, use ray job submit; to run here, executor=local."
_current: "Cluster | None" = None


class Actor:
    """Errors that the user can act on come back as values, so that Ray does not wrap them."""

    def hello(self) -> str:
        import ray

        return str(ray.get_runtime_context().get_node_id())

    def load(self, packed: bytes) -> Exception | None:
        try:
            job: Job = pickle.loads(packed)
        except ImportError as error:
            return McdistError(f"Node {socket.gethostname()} cannot load the job: {error}. Install it on every node.")
        self.release()
        self.worker, self.trouble = Worker(job), None
        try:
            job.source.warm_up()  # now, so that a first call takes no longer than any other
        except McdistError as error:
            self.trouble = error  # the first call raises it, in its place in the plan
        threadpool_limits(1)  # only now are the user's libraries loaded; each actor has one core
        return _unshared(job.shared)

    def release(self) -> None:
        if hasattr(self, "worker"):
            self.worker.job.source.close()

    def run(self, shards: list[Shard], snapshot: bytes | None) -> tuple[float, list[Reduced]]:
        """The seconds taken, and each shard's tally."""
        if self.trouble:
            return 0.0, [self.trouble]
        began = time.perf_counter()
        results: list[Reduced] = []
        policies: Snapshot | None = pickle.loads(snapshot) if snapshot else None
        try:
            for shard in shards:
                results.append(self.worker.run(shard, policies))
        except (McdistError, OSError) as error:
            results.append(error)
        return time.perf_counter() - began, results


def _unshared(folders: list[tuple[Location, str]]) -> McdistError | None:
    for folder, token in folders:
        if trouble := check_shared(folder, token):
            return McdistError(
                f"Node {socket.gethostname()} {trouble}. Use a folder that all nodes share, or a URI such as s3://."
            )
    return None


class Cluster:
    """One connection, which lasts as long as the process, so that a sweep starts Ray once."""

    def __init__(self, address: str | None) -> None:
        self.address = address
        self.owned = not (sys.modules.get("ray") and sys.modules["ray"].is_initialized())
        self.private = self.owned and address is None
        self._undo = contextlib.ExitStack()
        try:
            self._connect()
        except BaseException:
            self._undo.close()
            raise
        if self.owned:
            atexit.register(self.close)
        # A task that waited for actors to get CPUs would wait for ever, if tasks hold them all.
        self.nested = private.inside_task()
        cpus = 0 if self.private or self.nested else 1
        options = {"num_cpus": cpus, "scheduling_strategy": "SPREAD", "concurrency_groups": {"pulse": 1}}
        self._actor = self.ray.remote(**options)(Actor)

    def _connect(self) -> None:
        """Each step leaves in `_undo` what reverses it."""
        if self.owned:
            self._set_environment(_ALWAYS)
        if self.private:
            self._set_environment({**_PRIVATE, "RAY_AUTH_TOKEN": secrets.token_hex(32)})
        try:
            import ray
        except ImportError as error:
            raise McdistError(f"Ray cannot be imported here: {error}. Use executor=local.") from None
        self.ray = ray
        self._undo.callback(private.forget_token)  # the next cluster has another token
        if ray.util.client.ray.is_connected():
            raise McdistError(f"This program is connected through ray://, which mcdist cannot use. {_FROM_OUTSIDE}")
        with _own_signal_handlers():
            if self.private:
                self._try_private()
            elif self.owned:
                self._join()

    def _set_environment(self, values: dict[str, str]) -> None:
        for name, value in values.items():
            if name in os.environ:
                self._undo.callback(os.environ.__setitem__, name, os.environ[name])
            else:
                self._undo.callback(os.environ.pop, name, None)
            os.environ[name] = value

    def _try_private(self) -> None:
        try:
            self._start_private()
        except Exception as error:  # of which Ray raises every kind, a plain Exception too
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise McdistError(f"A private Ray cannot start here: {cause}. Use executor=local, or an address.") from None

    def _start_private(self) -> None:
        if not shutil.which("sh"):  # as on Windows
            raise FileNotFoundError("there is no sh, which would clean up after it")
        # Sockets have short paths, so the folder cannot be just anywhere.
        folder = tempfile.mkdtemp(prefix="mcdist-", dir=None if len(tempfile.gettempdir()) < 20 else "/tmp")
        self._undo.callback(shutil.rmtree, folder, ignore_errors=True)
        self._undo.enter_context(private.loopback_only())
        roomy = shutil.disk_usage(folder).free > 2 << 30
        self._undo.callback(private.stop)
        private.start(folder, cpu_count(), object_store_memory=1 << 30 if roomy else None)
        self._leave_janitor(folder)

    def _leave_janitor(self, folder: str) -> None:
        """If this process is killed, most of Ray dies with it, but its agents would linger for a minute."""
        import psutil

        children = psutil.Process(private.raylet_pid()).children()
        agents = [str(child.pid) for child in children if "agent" in " ".join(child.cmdline()).lower()]
        script = 'read _; folder=$1; shift; kill -9 "$@"; sleep 1; rm -rf "$folder"'
        command = ["sh", "-c", script, "sh", folder, *agents]
        quiet: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True}
        janitor = self._undo.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, **quiet))
        self._undo.callback(janitor.kill)

    def _join(self) -> None:
        host, _, port = str(self.address).rpartition(":")
        try:
            if port.isdigit():  # Ray itself would retry for minutes
                socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
            self.ray.init(address=self.address, logging_level=logging.ERROR, log_to_driver=False)
        except (OSError, ValueError, RuntimeError, self.ray.exceptions.RayError) as error:
            raise McdistError(f"Cannot join the Ray cluster at {self.address}: {str(error).splitlines()[0]}") from None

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
        """Pickled by us, so that arrays arrive writable and the user's own modules travel with them."""
        cloudpickle = self.ray.cloudpickle
        modules = own_modules()
        try:
            for module in modules:
                cloudpickle.register_pickle_by_value(module)
            return self.ray.put(cloudpickle.dumps(value))
        except (TypeError, pickle.PicklingError) as error:
            raise McdistError(
                f"The env or policy cannot be sent to Ray's workers: {error}. Use executor=local."
            ) from None
        finally:
            for module in modules:
                with contextlib.suppress(ValueError):
                    cloudpickle.unregister_pickle_by_value(module)

    def is_loss(self, error: BaseException) -> bool:
        """Whether a call failed through a lost actor or node, rather than through its own code."""
        errors = self.ray.exceptions
        return isinstance(error, errors.RayError) and not isinstance(
            error, errors.RayTaskError | errors.RuntimeEnvSetupError
        )

    def check_folders(self, folders: list[tuple[Location, str]]) -> None:
        """Ask every node, before any work. Nodes that join later are asked as their actors load."""
        for error in filter(None, self.ask_nodes(_unshared, folders, "CPU") if folders else ()):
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
        for answer in self.ray.wait(asked, num_returns=len(asked), timeout=20)[0] if asked else ():
            with contextlib.suppress(self.ray.exceptions.RayError):  # a lost node will run nothing
                yield self.ray.get(answer)

    def close(self) -> None:
        global _current
        atexit.unregister(self.close)
        if self.private:
            private.stop()  # while the janitor still stands by
        elif self.owned:
            self.ray.shutdown()
        self._undo.close()
        _current = None


@contextlib.contextmanager
def _own_signal_handlers() -> Iterator[None]:
    """Ray replaces the handler for SIGTERM with one that dumps the stack."""
    previous = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, previous)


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
        raise McdistError(f"address, or RAY_ADDRESS, must be the head's HOST:PORT, not a URI. {_FROM_OUTSIDE}")
    if _current and (not _current.ray.is_initialized() or (_current.owned and _current.address != address)):
        _current.close()
    _current = _current or Cluster(address)
    return _current
