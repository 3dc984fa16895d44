import os

import pytest
from hypothesis import HealthCheck, settings

# Nothing in the tests may reach beyond this machine, whatever mcdist itself does.
os.environ |= {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "AWS_EC2_METADATA_DISABLED": "true",
}
os.environ.pop("RAY_ADDRESS", None)

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def never_recalled(monkeypatch):
    """For tests that change the compiler: no program of another call may serve them, or be left by them."""
    monkeypatch.setattr("mcdist.problems.simulator.sharing.digest_of", lambda *values: None)
