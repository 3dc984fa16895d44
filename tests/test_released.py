"""What 0.1 and 0.2 answered and stored. The README beside the samples says how they were made."""

import json
import os
import shutil
from pathlib import Path

import pytest
import spread
from helpers import DATA, answer, saved_rows

import mcdist
from mcdist.cli import main
from mcdist.estimators.intervals import guaranteed
from mcdist.estimators.intervals.reading import Reading

STORED = DATA / "format_1"
COMMANDS = json.loads((STORED / "commands.json").read_text())
LATER = DATA / "format_1_of_0.2"
LATER_COMMANDS = json.loads((LATER / "commands.json").read_text())
OF_SIMULATORS = [name for name in LATER_COMMANDS if name.startswith("simulator")]


@pytest.fixture
def without_small_samples(monkeypatch):
    """0.1 withheld the intervals of small samples. Those that it gave must stay."""
    monkeypatch.setattr(Reading, "allow_small_samples", lambda _: None)


@pytest.fixture
def with_constant_bets(monkeypatch):
    """0.1 gave every run the guaranteed interval that logs have."""
    for stop in (guaranteed.PlannedStop, guaranteed.StopAtPrecision):
        monkeypatch.delattr(stop, "at_the_end")
        monkeypatch.delattr(stop, "constant_share")


def differences(old, new, place=""):
    """Where `new` lacks or changes what `old` has."""
    if place.endswith((".withheld", ".assumes")):  # the reason may be reworded
        old, new = bool(old), bool(new)
    if isinstance(old, dict):
        keys = [key for key in old if key != "share_with_weight"]  # 0.1 did not count it
        return [found for key in keys for found in differences(old[key], new[key], f"{place}.{key}")]
    if isinstance(old, list) and len(old) == len(new or ()):
        return [found for i in range(len(old)) for found in differences(old[i], new[i], f"{place}[{i}]")]
    expected = pytest.approx(old, rel=1e-12, abs=1e-12) if isinstance(old, float) else old
    return [] if new == expected else [f"{place}: {old} became {new}"]


@pytest.mark.parametrize("name", spread.RUNS)
def test_the_answers_stay(name, with_constant_bets, without_small_samples):
    assert differences(json.loads((STORED / "answers.json").read_text())[name], spread.answers(name)) == []


@pytest.mark.parametrize("name", spread.LATER_RUNS)
def test_the_answers_of_later_kinds_of_run_stay(name):
    assert differences(json.loads((DATA / "answers.json").read_text())[name], spread.answers(name)) == []


@pytest.mark.parametrize("task", COMMANDS["finished"])
def test_a_finished_run_loads_and_is_returned(task):
    shutil.copytree(STORED / "finished" / task, "out")
    stored, result = Path("out/result.json").read_text(), mcdist.load("out")
    assert result.task == task and differences(json.loads(stored), result.document) == []
    assert all(len(table) for table in result.tables.values()) and result.value is not None and "Took" in repr(result)
    assert main.run([*COMMANDS["finished"][task].split(), "out=out"]) == 0
    assert Path("out/result.json").read_text() == stored and Path("out/report.html").exists()


@pytest.mark.parametrize("name", COMMANDS["stopped"])
def test_a_checkpoint_resumes_to_the_bits_of_a_whole_run(name, monkeypatch, without_small_samples):
    words = [*COMMANDS["stopped"][name].split(), "out=out", "report=false"]
    shutil.copytree(STORED / "stopped" / name, "resumed")
    Path("whole").mkdir()
    for folder in (Path("resumed").absolute(), Path("whole").absolute()):
        monkeypatch.chdir(folder)
        assert main.run(words) == 0
    assert mcdist.load("../resumed/out").executor["resumed"] == 3
    assert differences(answer("out"), answer("../resumed/out")) == []
    assert "save=saved" not in words or saved_rows("saved") == saved_rows("../resumed/saved")


@pytest.mark.parametrize("stage", ["finished", "stopped"])
@pytest.mark.parametrize("newer", [None, "clinic.csv", "clinic_policy.csv"])
def test_a_run_on_a_log_is_computed_again_unless_an_input_is_newer(stage, newer, capsys):
    shutil.copytree(STORED / "log" / stage, "out")
    for name in ("clinic.csv", "clinic_policy.csv"):
        shutil.copy(DATA / name, name)
        os.utime(name, (0, Path("out/.mcdist/run.json").stat().st_mtime + (10 if name == newer else -10)))
    words = "data=clinic.csv target=clinic_policy.csv shard_size=1 report=false out=out".split()
    assert main.run([*words, "gamma=0.5"]) == 1
    assert main.run(words) == int(newer is not None)
    if newer:
        assert "input files or code have changed" in capsys.readouterr().err
    else:
        result, stored = mcdist.load("out"), mcdist.load(STORED / "log/finished")
        assert result.versions["mcdist"] == mcdist.__version__ and result.executor["resumed"] == 0
        assert result.value == pytest.approx(stored.value)


@pytest.mark.slow
@pytest.mark.parametrize("name", OF_SIMULATORS)
def test_a_simulator_s_run_of_0_2_is_kept_and_gives_its_answer_again(name, capsys):
    """Simulators have another random stream now. It has the same draws where Poisson's means are small."""
    words = [*LATER_COMMANDS[name].split(), "out=out", "report=false", "executor=local"]
    shutil.copytree(LATER / "stopped" / name, "out")
    checkpoint = Path("out/.mcdist/checkpoint.npz").read_bytes()
    assert main.run(words) == 1 and "random stream" in capsys.readouterr().err
    assert Path("out/.mcdist/checkpoint.npz").read_bytes() == checkpoint
    assert main.run([*words, "overwrite=true"]) == 0
    stored, result = answer(LATER / "finished" / name), answer("out")
    result["notes"] = result["notes"][: len(stored["notes"])]  # a comparison may now add advice on streams
    assert differences(stored, result) == []


@pytest.mark.parametrize("name", [name for name in LATER_COMMANDS if name not in OF_SIMULATORS])
def test_a_run_that_0_2_stopped_resumes_to_the_answer_that_it_gave(name):
    for file in ("clinic.csv", "clinic_policy.csv"):
        shutil.copy(DATA / file, file)
    shutil.copytree(LATER / "stopped" / name, "out")
    assert main.run([*LATER_COMMANDS[name].split(), "out=out", "report=false", "executor=local"]) == 0
    stored, result = mcdist.load(LATER / "finished" / name), mcdist.load("out")
    assert result.executor["resumed"] == 3 and differences(answer(LATER / "finished" / name), answer("out")) == []
    for table_name, table in stored.tables.items():
        assert differences(table.to_pydict(), result.tables[table_name].to_pydict()) == []
