"""Run by test_ray.py, in a network namespace that has only loopback."""

import contextlib
import ipaddress
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

assert [name for _, name in socket.if_nameindex()] == ["lo"]
proxy = socket.create_server(("127.0.0.1", 0))
address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
environment = os.environ | dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), address)
# The address file of a cluster that mcdist was not pointed at.
decoy = socket.create_server(("127.0.0.1", 0))
environment["RAY_TMPDIR"] = folder = tempfile.mkdtemp(dir=".")
Path(folder, "ray").mkdir()
Path(folder, "ray/ray_current_cluster").write_text(f"127.0.0.1:{decoy.getsockname()[1]}")

words = ["executor=ray", "episodes=1e9", "report=false", "out=out"]
run = psutil.Popen([sys.executable, "-m", "mcdist", *words], env=environment, stdout=subprocess.DEVNULL)
family, listening = set(), set()
while run.poll() is None:
    with contextlib.suppress(psutil.Error):
        family |= set(run.children(recursive=True))
    listening |= {c.laddr.ip for c in psutil.net_connections() if c.status == "LISTEN"}
    time.sleep(0.1)

assert run.returncode == 0 and len(family) > 3
for ip in map(ipaddress.ip_address, listening):
    assert (getattr(ip, "ipv4_mapped", None) or ip).is_loopback, f"something listens on {ip}"
for name, listener in (("proxy", proxy), ("decoy", decoy)):
    listener.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        raise AssertionError(f"the {name} was contacted: {listener.accept()[0].recv(200)}")
left = [p for p in family if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
assert not left, left
