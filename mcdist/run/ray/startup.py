"""Starts a private Ray, or joins a cluster. Each step leaves in `undo` what reverses it."""

import contextlib
import logging
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from types import ModuleType

from mcdist.errors import McdistError
from mcdist.run.ray import private
from mcdist.run.threads import cpu_count

FROM_OUTSIDE = "From outside the cluster, use ray job submit; to run here, executor=local."
_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
_PRIVATE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token"}


def start_private(undo: ExitStack) -> ModuleType:
    """Start a Ray that only this process can use. Returns the module."""
    _set_environment({**_ALWAYS, **_PRIVATE, "RAY_AUTH_TOKEN": secrets.token_hex(32)}, undo)
    ray = imported(undo)
    try:
        with _own_signal_handlers():
            _start(undo)
    except Exception as error:  # of which Ray raises every kind, a plain Exception too
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise McdistError(f"A private Ray cannot start here: {cause}. Use executor=local, or an address.") from None
    return ray


def join(address: str, undo: ExitStack) -> ModuleType:
    """Join the cluster whose head is at this address. Returns the module."""
    _set_environment(_ALWAYS, undo)
    ray = imported(undo)
    host, _, port = address.rpartition(":")
    try:
        if port.isdigit():  # Ray itself would retry for minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        with _own_signal_handlers():
            ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise McdistError(f"Cannot join the Ray cluster at {address}: {str(error).splitlines()[0]}") from None
    undo.callback(ray.shutdown)
    return ray


def imported(undo: ExitStack) -> ModuleType:
    """Ray's module, which reads some of the environment as it is imported."""
    try:
        import ray
    except ImportError as error:
        raise McdistError(f"Ray cannot be imported here: {error}. Use executor=local.") from None
    undo.callback(private.forget_token)  # the next cluster has another token
    if ray.util.client.ray.is_connected():
        raise McdistError(f"This program is connected through ray://, which mcdist cannot use. {FROM_OUTSIDE}")
    return ray


def _set_environment(values: dict[str, str], undo: ExitStack) -> None:
    for name, value in values.items():
        if name in os.environ:
            undo.callback(os.environ.__setitem__, name, os.environ[name])
        else:
            undo.callback(os.environ.pop, name, None)
        os.environ[name] = value


def _start(undo: ExitStack) -> None:
    if not shutil.which("sh"):  # as on Windows
        raise FileNotFoundError("there is no sh, which would clean up after it")
    # Sockets have short paths, so the folder cannot be just anywhere.
    folder = tempfile.mkdtemp(prefix="mcdist-", dir=None if len(tempfile.gettempdir()) < 20 else "/tmp")
    undo.callback(shutil.rmtree, folder, ignore_errors=True)
    undo.enter_context(private.loopback_only())
    has_room = shutil.disk_usage(folder).free > 2 << 30
    undo.callback(private.stop)
    private.start(folder, cpu_count(), object_store_memory=1 << 30 if has_room else None)
    _leave_janitor(folder, undo)
    undo.callback(private.stop)  # first of all, while the janitor still stands by


def _leave_janitor(folder: str, undo: ExitStack) -> None:
    """If this process is killed, most of Ray dies with it, but its agents would linger for a minute."""
    import psutil

    children = psutil.Process(private.raylet_pid()).children()
    agents = [str(child.pid) for child in children if "agent" in " ".join(child.cmdline()).lower()]
    script = 'read _; folder=$1; shift; kill -9 "$@"; sleep 1; rm -rf "$folder"'
    janitor = subprocess.Popen(
        ["sh", "-c", script, "sh", folder, *agents],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    undo.enter_context(janitor)
    undo.callback(janitor.kill)


@contextlib.contextmanager
def _own_signal_handlers() -> Iterator[None]:
    """Ray replaces the handler for SIGTERM with one that dumps the stack."""
    previous = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, previous)
