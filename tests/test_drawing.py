import warnings
from concurrent.futures import ThreadPoolExecutor, wait

import matplotlib
import pytest
from helpers import refused
from matplotlib.figure import Figure

import mcdist
from mcdist import envs
from mcdist.report import pictures

HOST = {"text.usetex": True, "axes.formatter.use_mathtext": True, "figure.autolayout": True, "font.size": 14}
RESULTS = {
    "odd names": lambda: mcdist.evaluate(
        envs.blackjack(), targets={"$\\nonsense{$": "uniform", "方策": "stick_20"}, episodes=100
    ),
    "surfaces": lambda: mcdist.evaluate(envs.blackjack(), values="states", checkpoints=[50], episodes=100),
    "one run": lambda: mcdist.study(envs.blackjack(), runs=1, episodes=1),
    "grid": lambda: mcdist.control(envs.gym("FrozenLake-v1"), episodes=10),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_hosts_settings_do_not_break_drawing_and_nothing_warns(name, monkeypatch):
    result = RESULTS[name]()
    monkeypatch.setenv("PATH", "")  # no LaTeX
    with matplotlib.rc_context(HOST), warnings.catch_warnings(action="error"):
        drawn = pictures.encoded(result)
    assert drawn and all(png.startswith(b"\x89PNG") for png in drawn.values())


def test_threads_draw_alike_and_the_host_never_sees_a_change():
    result = mcdist.evaluate(envs.blackjack(), episodes=100)
    expected = pictures.encoded(result)
    settings, filters = dict.copy(matplotlib.rcParams), list(warnings.filters)
    with ThreadPoolExecutor(3) as pool:
        drawings = [pool.submit(pictures.encoded, result) for _ in range(3)]
        while wait(drawings, timeout=0.005).not_done:
            assert dict.copy(matplotlib.rcParams) == settings
    assert [drawing.result() for drawing in drawings] == [expected] * 3
    assert (dict.copy(matplotlib.rcParams), warnings.filters) == (settings, filters)


def test_a_picture_by_name():
    result = mcdist.evaluate(envs.blackjack(), episodes=100)
    assert isinstance(pictures.figure(result), Figure) and result.plot()._repr_png_().startswith(b"\x89PNG")
    assert pictures.figure(result, "convergence").axes[0].get_ylabel() == "Value of the start"
    with refused("Did you mean convergence"):
        pictures.figure(result, "convergance")
    with refused("no picture of values"):
        pictures.figure(result, "values")


def test_differences_are_drawn_without_a_verdict_as_0_1_stored_them():
    result = mcdist.evaluate(envs.blackjack(), targets=["stick_20", "optimal"], episodes=1000)
    result.targets["optimal"].verdict = None
    marked = [line.get_xdata()[0] for line in result.plot("comparison").axes[1].lines if line.get_marker() == "o"]
    assert marked == [result.targets["optimal"].difference["weighted"].value]
