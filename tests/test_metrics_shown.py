"""Metrics in the summary, the page, the rows and a sweep."""

from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from problems import one_state
from test_cli import mcdist as command

import mcdist

METRICS = {"fill": "sold/demand", "value": "max:demand"}


@pytest.fixture
def sales():
    rng = np.random.default_rng(0)
    stock, demand = rng.integers(6, size=6000), rng.poisson(3, 6000)
    sold = np.minimum(stock, demand)
    columns = {"action": stock, "reward": 3 * sold - stock, "behavior_prob": 1 / 6, "sold": sold, "demand": demand}
    return pd.DataFrame({"episode": np.arange(6000), **columns})


def stocks(*levels):
    return {f"stock {level}": {"*": level} for level in levels}


def test_the_verdict_and_the_rows_give_a_single_targets_metrics(sales):
    result = mcdist.evaluate(sales, metrics=METRICS)
    fill, row = result.metrics["fill"], result.to_pandas().iloc[0]
    assert f"Its fill is {sales.sold.sum() / sales.demand.sum():.4f} (95% interval" in result.verdict
    assert [row["fill"], row["fill_low"], row["fill_high"]] == [fill.value, *fill.interval]
    assert [row["value"], row["metric_value"]] == pytest.approx([sales.reward.mean(), sales.demand.mean()])


@pytest.mark.parametrize("levels", [(2, 4), range(6)])
def test_each_of_several_targets_shows_its_metrics(sales, levels):
    result = mcdist.evaluate(sales, targets=stocks(*levels), metrics=["sold/demand"])
    fill = result.targets["stock 4"].metrics["sold/demand"]
    assert result.to_dict()["stock 4/sold_demand_difference"] == fill.difference.value
    assert f"{fill.value:.2f}"[:3] in repr(result) and "sold/demand" in result._repr_html_()
    drawn = [line.get_xdata()[0] for line in result.plot("metrics").axes[0].lines if line.get_marker() == "o"]
    assert drawn == [result.targets[name].metrics["sold/demand"].value for name in result.ranked()]


def test_a_sweeps_summary_and_page_have_the_metrics(sales):
    sales.to_csv("sales.csv", index=False)
    assert command("-m data=sales.csv metrics=[sold] confidence=0.9,0.99 out=sweep") == 0
    assert pd.read_csv("sweep/summary.csv")["sold"].tolist() == pytest.approx([sales.sold.mean()] * 4)
    assert "<th>interval of sold</th>" in Path("sweep/report.html").read_text()


def test_the_picture_of_segments_is_of_the_value(sales):
    result = mcdist.evaluate(sales.assign(shop=sales.episode % 2), metrics=["sold"], by="shop")
    drawn = [line.get_xdata()[0] for line in result.plot("segments").axes[0].lines if line.get_marker() == "o"]
    assert drawn == pytest.approx(sales.groupby(sales.episode % 2).reward.mean().tolist())


@pytest.mark.parametrize("scale", [1, 0.1])
def test_the_verdict_gives_the_envs_own_score_where_that_is_not_the_value(scale):
    recorded = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1"))
    env = gymnasium.wrappers.TransformReward(recorded, lambda reward: scale * reward)
    result = mcdist.evaluate(env, target="uniform", episodes=100, executor="local")
    assert (f"episode.r, uniform gets {result.value / scale:.1f}" in result.verdict) == (scale != 1)


def test_a_few_long_runs_are_advised_to_be_more_and_shorter():
    endless = one_state("endless", 1, [(0, 0.5, 0, False), (0, 0.5, 1, False)])
    long, short = (mcdist.evaluate(endless, max_steps=n, episodes=10, use_model=False).verdict for n in (5000, 50))
    assert "more and shorter" in long and "more and shorter" not in short
