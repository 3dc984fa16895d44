"""Runs the `sh` and `python` blocks of the README and the manual as written, in a scratch folder.

A block titled with a file name is saved under it. `console` blocks need a cluster or a fresh clone, and are left out.
Name pages to run only those.
"""

import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
# Nothing here may reach beyond this machine, whatever mcdist itself does.
environment |= {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "AWS_EC2_METADATA_DISABLED": "true",
}
environment.pop("RAY_ADDRESS", None)
BLOCK = re.compile(r'(?ms)^```(sh|python)(?: title="(.*?)")?\n(.*?)^```')


def failures_of(page):
    """A page's blocks run in order, in a folder of its own."""
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "examples").symlink_to(ROOT / "examples")
        for language, title, code in BLOCK.findall(page.read_text()):
            if title:
                Path(folder, title).write_text(code)
                continue
            command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
            done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
            print("FAILED" if done.returncode else "ok", page.name, code.splitlines()[0], flush=True)
            if done.returncode:
                failures += 1
                print(done.stderr)
    return failures


pages = list(map(Path, sys.argv[1:])) or [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
with ThreadPoolExecutor(2) as pool:
    sys.exit(any(list(pool.map(failures_of, pages))))
