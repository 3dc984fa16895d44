"""All use of Ray's private parts. pyproject.toml bounds Ray's version for their sake."""

import contextlib
import logging
import sys
from typing import Any


def loopback_only() -> contextlib.AbstractContextManager[Any]:
    """Ray reads its own switch for this only once, as it is imported."""
    from unittest.mock import patch

    from ray._private import ray_constants

    return patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False)


def start(folder: str, cpus: int, object_store_memory: int | None) -> None:
    """Start a Ray with no API server, which would ask cloud metadata addresses even with usage statistics off."""
    from unittest.mock import patch

    import ray
    from ray._private.node import Node

    with patch.object(Node, "start_api_server", lambda *_, **__: None):
        ray.init(
            address="local",
            num_cpus=cpus,
            num_gpus=0,
            include_dashboard=False,
            object_store_memory=object_store_memory,
            logging_level=logging.ERROR,
            log_to_driver=False,
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
            _system_config={"enable_metrics_collection": False},
        )


def stop() -> None:
    """Stop the Ray that `start` began, and wait for its processes, which older versions of Ray cannot be told to."""
    import ray
    from ray._private import worker

    started = worker._global_node.all_processes.values() if worker._global_node else ()
    processes = [each.process for of_one_kind in started for each in of_one_kind]
    ray.shutdown()
    for process in processes:
        process.wait()


def raylet_pid() -> int:
    from ray._private import worker

    return int(worker._global_node.all_processes["raylet"][0].process.pid)


def inside_task() -> bool:
    """Whether this process is one of Ray's workers. Asking neither imports Ray nor starts it."""
    ray = sys.modules.get("ray")
    return ray is not None and ray._private.worker.global_worker.mode == ray.WORKER_MODE


def forget_token() -> None:
    sys.modules["ray"]._raylet.AuthenticationTokenLoader.instance().reset_cache()
