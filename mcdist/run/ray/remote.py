"""What runs on Ray's actors, and how a job travels to them."""

import contextlib
import pickle
import socket
import time
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from mcdist.errors import McdistError
from mcdist.io.locations import Location
from mcdist.io.usercode import own_modules
from mcdist.problems.source import Shard, Snapshot
from mcdist.run.worker import Job, Reduced, Worker
from mcdist.store.manifest import check_shared

LARGE_BYTES = 1 << 20


class Pickled(NamedTuple):
    """A value that we pickled, so that its arrays arrive writable and the user's own modules travel with it.

    Large read-only arrays, such as a model's, stand apart. A node's actors share one copy of them in its object store.
    """

    data: bytes
    shared_arrays: list[np.ndarray]

    @classmethod
    def of(cls, value: object) -> "Pickled":
        from ray import cloudpickle

        shared_arrays = []

        def is_copied(buffer: pickle.PickleBuffer) -> bool:
            memory = buffer.raw()
            if not memory.readonly or memory.nbytes < LARGE_BYTES:
                return True
            shared_arrays.append(np.asarray(memory))
            return False

        modules = own_modules()
        try:
            for module in modules:
                cloudpickle.register_pickle_by_value(module)
            return cls(cloudpickle.dumps(value, protocol=5, buffer_callback=is_copied), shared_arrays)
        except (TypeError, pickle.PicklingError) as error:
            raise McdistError(
                f"The env or policy cannot be sent to Ray's workers: {error}. Use executor=local."
            ) from None
        finally:
            for module in modules:
                with contextlib.suppress(ValueError):
                    cloudpickle.unregister_pickle_by_value(module)

    def load(self) -> Any:
        return pickle.loads(self.data, buffers=self.shared_arrays)


class Actor:
    """Errors that the user can act on come back as values, so that Ray does not wrap them."""

    def __init__(self) -> None:
        self.worker: Worker | None = None
        self.trouble: McdistError | None = None  # which the first call raises, in its place in the plan

    def hello(self) -> str:
        """The id of its node."""
        import ray

        return str(ray.get_runtime_context().get_node_id())

    def load(self, pickled_job: Pickled) -> Exception | None:
        self.release()
        try:
            job: Job = pickled_job.load()
        except ImportError as error:
            return McdistError(f"Node {socket.gethostname()} cannot load the job: {error}. Install it on every node.")
        self.worker = Worker(job)
        try:
            job.source.warm_up()  # now, so that a first call takes no longer than any other
        except McdistError as error:
            self.trouble = error
        threadpool_limits(1)  # only now are the user's libraries loaded; each actor has one core
        return unshared_folder(job.shared)

    def release(self) -> None:
        """Close the job's source, and let go of its memory."""
        if self.worker:
            self.worker.job.source.close()
        self.worker = None
        self.trouble = None

    def run(self, shards: list[Shard], pickled_snapshot: Pickled | None) -> tuple[float, list[Reduced]]:
        """The seconds taken, and each shard's tally."""
        assert self.worker is not None
        if self.trouble:
            return 0.0, [self.trouble]
        began = time.perf_counter()
        results: list[Reduced] = []
        snapshot: Snapshot | None = pickled_snapshot.load() if pickled_snapshot else None
        try:
            for shard in shards:
                results.append(self.worker.run(shard, snapshot))
        except (McdistError, OSError) as error:
            results.append(error)
        return time.perf_counter() - began, results


def unshared_folder(folders: list[tuple[Location, str]]) -> McdistError | None:
    """The error for the first of these folders in which this node does not see the learner's token."""
    for folder, token in folders:
        if trouble := check_shared(folder, token):
            return McdistError(
                f"Node {socket.gethostname()} {trouble}. Use a folder that all nodes share, or a URI such as s3://."
            )
    return None
