"""Each kind of folder that 0.2 stored opens whole. The README beside the samples says how they were made."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import DATA, answer, saved_rows, values_of
from test_released import differences

import mcdist
from mcdist.cli import main

STORED = DATA / "format_1_of_0.2" / "folders"
COMMANDS = json.loads((STORED / "commands.json").read_text())


@pytest.fixture(autouse=True)
def copied(in_own_folder):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file() and ".lock" not in file.name}


@pytest.mark.parametrize("name", COMMANDS["saved"])
def test_saved_episodes_give_the_answers_that_they_gave(name):
    result = mcdist.evaluate(f"saved/{name}", gamma=0.9)
    found = {"episodes": result.episodes, "steps": result.steps, **values_of(result)}
    assert found == pytest.approx(json.loads(Path("answers.json").read_text())[name], rel=1e-12)


@pytest.mark.parametrize("name", COMMANDS["runs"])
def test_a_finished_run_loads_and_its_command_accepts_it(name):
    stored = json.loads(Path(f"runs/{name}/result.json").read_text())
    result = mcdist.load(f"runs/{name}")
    assert differences(stored, result.document) == [] and "Took" in repr(result)
    assert list(result.tables) == stored["tables"] and all(table.num_columns for table in result.tables.values())
    assert main.run([*COMMANDS["runs"][name].split(), f"out=runs/{name}", "report=false"]) == 0
    again = mcdist.load(f"runs/{name}")
    assert differences(result.value, again.value) == [] and again.tables.keys() >= result.tables.keys()


def test_a_sweep_returns_its_jobs_and_keeps_an_edited_summary():
    words = [*COMMANDS["sweep"].split(), "out=sweep", "report=false"]
    jobs = contents("sweep/0") | contents("sweep/1")
    assert main.run(words) == 0 and contents("sweep/0") | contents("sweep/1") == jobs
    Path("sweep/summary.csv").write_text("mine")
    assert main.run(words) == 1 and Path("sweep/summary.csv").read_text() == "mine"


def test_a_run_that_stopped_while_saving_goes_on(monkeypatch):
    Path("whole").mkdir()
    for folder in (Path("stopped").absolute(), Path("whole").absolute()):
        monkeypatch.chdir(folder)
        assert main.run([*COMMANDS["stopped"].split(), "report=false"]) == 0
    assert mcdist.load("../stopped/out").executor["resumed"] == 3
    assert differences(answer("out"), answer("../stopped/out")) == []
    assert saved_rows("saved") == saved_rows("../stopped/saved")
