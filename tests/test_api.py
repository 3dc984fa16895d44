"""What a user of the Python API sees: names, keywords, results and streams."""

import doctest
import inspect
import pickle
import pydoc
import re
import subprocess
import sys
import time
from pathlib import Path

import manual
import numpy as np
import pyarrow as pa
import pytest
from helpers import DATA, MAIN, ROOT, answer, refused, saved_rows
from scipy import stats

import mcdist
from mcdist import api, envs
from mcdist.cli import main
from mcdist.cli.help import task_help
from mcdist.settings import describe
from mcdist.settings.checked import Settings
from mcdist.settings.groups import DEFAULTS, SETTINGS, plain

TASKS = {
    "evaluate": {**MAIN, "episodes": 5e4, "values": "states"},
    "study": {"runs": 5, "episodes": 100},
    "control": {"episodes": 1e4, "baseline": "q_learning"},
    "solve": MAIN,
}


def test_dir_and_help_show_the_api():
    assert set(dir(mcdist)) == {*mcdist.__all__, "__version__"}
    assert all(getattr(mcdist, name).__doc__ for name in mcdist.__all__)
    assert "target_epsilon" in pydoc.render_doc(mcdist, renderer=pydoc.plaintext)


@pytest.mark.parametrize("task", api.KEYWORDS)
def test_each_keyword_is_typed_and_documented(task):
    function = getattr(mcdist, task)
    for name, parameter in list(inspect.signature(function).parameters.items())[1:]:
        assert parameter.annotation is not parameter.empty and f"\n{name}\n" in function.__doc__
        assert describe.python_example(name).split("=")[0] + "=" in function.__doc__
        assert plain(parameter.default) == DEFAULTS[name] or DEFAULTS[name] in (None, {})
        assert task == "rollouts" or name == "states_of" or f"\n{name}\n" in task_help(task)


def test_the_reference_is_current():
    page = (ROOT / "docs/api.md").read_text()
    assert manual.with_reference(page) == page, "run python scripts/manual.py"
    assert all(f"## mcdist.{name}\n" in page for name in mcdist.__all__)


def test_the_index_lists_every_page_and_every_link_leads_somewhere():
    pages = {path.resolve(): path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
    index = pages[ROOT / "docs/README.md"]
    assert [path.name for path in ROOT.glob("docs/*.md") if f"({path.name})" not in index] == ["README.md"]
    for path, text in pages.items():
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", text):
            linked = (path.parent / file).resolve() if file else path
            headings = re.findall(r"(?m)^#+ (.*)", pages.get(linked, "").lower())
            anchors = ["", *(re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings)]
            assert linked.exists() and anchor in anchors, f"{path.name} links to {file}#{anchor}"


def test_a_policy_given_by_place_is_asked_for_by_name():
    with refused("the rest by name"):
        mcdist.evaluate(envs.blackjack(), "optimal")


def test_every_setting_has_a_task_a_valid_example_and_its_row_in_the_manual():
    assert set(SETTINGS) == {name for keywords in api.KEYWORDS.values() for name in keywords}
    for name, spec in SETTINGS.items():
        assert plain(spec.metadata["check"](name, spec.metadata["example"])) != DEFAULTS[name]
    page = (ROOT / "docs/settings.md").read_text()
    assert manual.with_settings(page) == page, "run python scripts/manual.py"


@pytest.mark.parametrize("name", ["evaluate", "study", "control", "solve", "rollouts", "load", "Estimator"])
def test_the_examples_in_docstrings(name):
    (test,) = doctest.DocTestFinder(recurse=False).find(getattr(mcdist, name), globs={"mcdist": mcdist, "np": np})
    assert test.examples and doctest.DocTestRunner().run(test).failed == 0


@pytest.mark.slow
def test_mypy_catches_a_mistyped_attribute_or_keyword():
    lines = [
        "import mcdist",
        "result = mcdist.evaluate(mcdist.envs.blackjack(), target='optimal', episodes=1e3)",
        "print(result.value, result.estimates['weighted'].stderr, mcdist.solve(mcdist.envs.blackjack()).optimal)",
        "result.estimats",
        "mcdist.solve(mcdist.envs.blackjack(), runs=3)",
        "mcdist.evalute",
    ]
    Path("mine.py").write_text("\n".join(lines))
    words = [sys.executable, "-m", "mypy", "--ignore-missing-imports", "--follow-imports=silent", "mine.py"]
    printed = subprocess.run(words, env={"MYPYPATH": str(ROOT)}, capture_output=True, text=True).stdout
    assert [line.split(":")[1] for line in printed.splitlines() if ": error" in line] == ["4", "5", "6"], printed


@pytest.mark.parametrize(
    ("task", "settings", "pattern"),
    [
        ("evaluate", {"epsilon": 0.1}, "epsilon is a setting of control.*not of evaluate"),
        ("solve", {"episodes": 10}, "episodes is a setting of"),
        ("control", {"target": "optimal"}, "target is a setting of"),
        ("study", {"values": "states"}, "values is a setting of"),
        ("rollouts", {"out": "out"}, "out is a setting of"),
        ("evaluate", {"q_hat": "exact"}, "q_hat is for doubly_robust"),
        ("evaluate", {"save_format": "parquet"}, "needs save"),
        ("evaluate", {"executor": "local", "address": "head:1"}, "address names a Ray cluster"),
        ("evaluate", {"columns": {"episode": "id"}}, "needs data"),
        ("evaluate", {"behavior_kwargs": {"a": 1}}, "needs a behavior"),
        ("evaluate", {"confidence": 95}, "such as 0.95"),
        ("study", {"targets": ["uniform", "optimal"], "truth": 0}, "there are several"),
        ("control", {"glie_c": 0.5}, "glie_c is for method=glie"),
    ],
)
def test_a_setting_is_used_or_refused(task, settings, pattern):
    with refused(pattern):
        getattr(mcdist, task)(envs.blackjack(), **settings)


@pytest.mark.parametrize("settings", [{"seed": 1}, {"save": "again"}, {"columns": {"reward": "step"}}, {"start": 0}])
def test_saved_episodes_refuse_what_they_cannot_use(settings):
    with refused(next(iter(settings))):
        mcdist.evaluate(DATA / "format_1/arrow", **settings)


def test_a_presets_other_settings_are_dropped_and_typed_ones_refused(capsys):
    assert main.run("experiment=figure_5_3 task=solve out=out report=false".split()) == 0
    assert "runs" not in mcdist.load("out").settings
    assert main.run("experiment=figure_5_3 task=solve runs=100".split()) == 1
    assert "runs is a setting of" in capsys.readouterr().err
    assert Settings("study", {"runs": 1e3}).record == {"runs": 1000}


def test_checkpoints_add_points_to_the_curve():
    assert 77 in mcdist.evaluate(envs.blackjack(), episodes=100, checkpoints=[77]).curves["episodes"].to_pylist()


@pytest.mark.parametrize("task", TASKS)
def test_a_result_is_the_same_loaded_or_pickled(task):
    result = getattr(mcdist, task)(envs.blackjack(), **TASKS[task], out="out", report=False)
    for again in (mcdist.load("out"), pickle.loads(pickle.dumps(result))):
        assert type(again) is type(result) and answer(again) == answer(result) and repr(again) == repr(result)
    frame = result.to_pandas()
    assert {"target", "estimator", "value", "stderr", "low", "high"} <= set(frame) and result.value in set(frame.value)
    assert result.interval[0] <= result.value <= result.interval[1] and result.plot().axes
    assert not hasattr(result, "estimats")


def test_value_and_interval_are_those_that_the_summary_leads_with():
    result = mcdist.evaluate(envs.blackjack(), **MAIN, episodes=1e5)
    assert (result.value, result.interval) == (
        result.estimates["weighted"].value,
        result.estimates["weighted"].interval,
    )
    assert repr(result).startswith(f"stick_20 is worth {result.value:.4f} (95% interval [{result.interval[0]:.4f}, ")
    assert mcdist.evaluate(envs.blackjack(), **MAIN, episodes=100).interval is None
    several = mcdist.evaluate(envs.blackjack(), targets=["optimal", "stick_20"], episodes=1000).to_pandas()
    assert several.target.tolist() == ["optimal"] * 2 + ["stick_20"] * 2 and "difference" in several


def test_load_names_what_is_wrong():
    with refused("holds no finished run"):
        mcdist.load("nowhere")
    Path("result.json").write_text("{}")
    with refused("not a result of mcdist"):
        mcdist.load(".")


def test_confidence_sets_every_interval():
    settings = {**MAIN, "episodes": 2e5, "blend": [1], "estimators": ["weighted", "weighted_per_decision"]}
    usual, surer = (mcdist.evaluate(envs.blackjack(), **settings, confidence=level) for level in (0.95, 0.99))
    target = next(iter(surer.targets.values()))
    for estimates in (target.estimates, target.difference):
        widths = [(e.interval[1] - e.value) / e.stderr for e in estimates.values()]
        assert widths == pytest.approx([stats.norm.ppf(0.995), stats.t.ppf(0.995, 19)])
    assert surer.guaranteed[0] < usual.guaranteed[0] and "99% interval" in repr(surer) and "95%" not in repr(surer)
    (final, _) = mcdist.study(envs.blackjack(), runs=4000, checkpoints=[1000], confidence=0.8).final
    assert abs(final["coverage"] - 0.8) < 4 * (0.8 * 0.2 / 4000) ** 0.5
    needed = [mcdist.solve(envs.blackjack(), confidence=c).episodes_needed["weighted"] for c in (0.95, 0.99)]
    assert needed[1] / needed[0] == pytest.approx((2.5758 / 1.96) ** 2, rel=1e-3)


def test_took_counts_the_making_of_the_problem(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def slow():
        now[0] += 100
        return envs.self_loop()

    assert mcdist.solve({"name": "python", "factory": slow}).seconds == 100


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (envs.blackjack, {"target": "stick_20", "behavior": "uniform", "episodes": 4e5}),
        (envs.blackjack_cards, {"start": "exploring", "episodes": 3000}),
        (lambda: envs.gym("Blackjack-v1"), {"target": [0.7, 0.3], "behavior": "uniform", "episodes": 3000}),
    ],
)
def test_rollouts_are_the_episodes_that_save_writes(env, settings):
    reader = mcdist.rollouts(env(), **settings)
    assert isinstance(reader, pa.RecordBatchReader)
    batches = list(reader)
    assert not list(Path().iterdir())
    mcdist.evaluate(env(), **settings, save="saved")
    assert pa.Table.from_batches(batches).combine_chunks().equals(saved_rows("saved").combine_chunks())


def test_rollouts_are_made_only_as_they_are_read():
    reader, peak = mcdist.rollouts(envs.blackjack(), episodes=1e12), 0
    for _ in range(20):
        assert len(reader.read_next_batch()) < 1 << 19
        peak = max(peak, pa.total_allocated_bytes())
    assert peak < 100 << 20


def test_an_error_while_streaming_is_mcdists():
    count = iter(range(10**9))
    with refused("ZeroDivisionError"):
        mcdist.rollouts(
            envs.gym("CartPole-v1"), target=lambda _: int(1 / (next(count) < 30_000)), episodes=1e5, executor="local"
        ).read_all()


def test_rollouts_of_a_behavior_alone_need_cover_no_target():
    rows = mcdist.rollouts(envs.blackjack(), behavior="optimal", episodes=100).read_all()
    assert set(rows["behavior_prob"].to_pylist()) == {1}


@pytest.mark.parametrize("settings", [{}, {"estimators": ["per_decision"]}, {"targets": ["uniform", [1, 0]]}])
def test_rewards_that_outgrow_the_discount_are_not_cut_in_silence(settings):
    def growing(rate):
        return mcdist.Simulator(
            reset=lambda rng: 1.0, step=lambda wealth, _, rng: (wealth * rate, wealth, False), actions=2
        )

    assert mcdist.evaluate(growing(1.01), gamma=0.95, episodes=100, **settings).value == pytest.approx(
        1 / (1 - 0.95 * 1.01)
    )
    with refused("still matter after 1,000 steps"):
        mcdist.evaluate(growing(1.05), gamma=0.95, episodes=100, **settings)


def test_a_part_of_the_state_may_have_the_name_of_a_column():
    parts = {"target": range(3), "exact": range(1)}
    walk = mcdist.Simulator(
        reset=lambda rng: (0, 0), step=lambda s, a, rng: ((s[0] + 1, 0), a, s[0] == 2), states=parts, actions=2
    )
    values = mcdist.evaluate(walk, targets={"stay": [1, 0], "go": [0, 1]}, values="states", episodes=100).values
    assert set(values["state_target"].to_pylist()) == {0, 1, 2} and set(values["target"].to_pylist()) == {"stay", "go"}
    assert set(values["state_exact"].to_pylist()) == {0}
