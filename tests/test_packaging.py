import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from helpers import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_main_job_runs_when_installed_elsewhere(source):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", ROOT], check=True)
    elif not (ROOT / ".git").exists():
        pytest.skip("this copy is not a git checkout")
    package = next(Path().glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    subprocess.run([*pip, "install", "--no-deps", "--target", "installed", package], check=True)
    # Without `site`, the checkout's editable install is out of sight.
    path = os.pathsep.join([str(Path("installed").absolute()), sysconfig.get_path("purelib")])
    command = [
        sys.executable,
        "-S",
        "installed/bin/mcdist",
        "experiment=blackjack_100m",
        "episodes=1e5",
        "report=false",
    ]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert "Exact value: -0.277204" in done.stdout, done.stderr
