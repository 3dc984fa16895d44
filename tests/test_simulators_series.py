"""A pandas Series as a constant of a simulator."""

import numpy as np
import pandas as pd
import pytest
from helpers import refused
from programs import forms, rewards, unwitnessed

RETURNS = np.random.default_rng(0).normal(0.05, 0.2, 100)
NAMES = {
    "np": np,
    "YEARS": pd.Series(RETURNS, index=range(1920, 2020)),
    "DAYS": pd.Series(RETURNS, index=pd.date_range("2020", periods=100)),
    "SHUFFLED": pd.Series([10, 20, 30, 40], index=[3, 0, 7, 1]),
    "PRICES": pd.Series({"low": 1.5, "high": 4.0}),
    "GAPS": pd.Series([1.0, np.nan, 2.0, 3.0, 4.0]),
    "FRAME": pd.DataFrame({"stocks": RETURNS, "bonds": RETURNS / 2}),
}
COMPILED = """
    YEARS[1920 + i] ; YEARS.loc[2019 - i] ; YEARS.iloc[i] ; DAYS.iloc[-i] ; DAYS.values[i] ; DAYS.to_numpy()[i]
    SHUFFLED[i % 2] ; SHUFFLED.iloc[i] ; SHUFFLED.at[(3, 0, 7, 1)[i]] ; PRICES[("low", "high")[i % 2]]
    DAYS.iloc[i : i + 5].sum() ; (1 + YEARS[i : i + 5]).prod() ; np.prod(1 + DAYS.iloc[i : i + 5].values)
    sum(x * x for x in YEARS.iloc[i : i + 3]) ; np.log1p(DAYS.iloc[i : i + 40]).mean() ; len(DAYS) + i
    YEARS.iloc[i : i + 5].iloc[2] ; (PRICES * i).max() ; PRICES @ np.array([i, 1]) ; DAYS.mean() + DAYS.std() * i
    FRAME["bonds"].iloc[i] ; FRAME.stocks[i] ; FRAME.values[i, 1] ; rng.choice(DAYS) ; DAYS.iloc[[i, 0]].sum()
"""


def results(text, compiled):
    function = eval(f"lambda i, rng: {text}", dict(NAMES))
    with unwitnessed():
        return rewards(lambda rng: 0, lambda s, a, rng: (0, function(rng.choice(4), rng), True), compiled, 16, 1)


@pytest.mark.parametrize("text", forms(COMPILED))
def test_labels_are_not_positions(text):
    assert results(text, True) == pytest.approx(results(text, False), rel=1e-13)


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("YEARS[i]", "KeyError"),
        ("SHUFFLED[i]", "KeyError"),
        ("DAYS[i]", r"by label.*\.iloc\[i\]"),
        ("YEARS.iloc[i : i + 5][0]", "by label"),
        ("YEARS.iloc[i : i + 5].std()", r"\.std.*to_numpy"),
        ("(YEARS.iloc[i : i + 5] + YEARS).sum()", "whose labels would count"),
        ("GAPS.iloc[i : i + 2].sum()", "holds NaN"),
        ("FRAME.iloc[i].sum()", r"\.iloc.*to_numpy"),
    ],
)
def test_what_needs_labels_is_refused(text, pattern):
    with refused(f"(?s){pattern}"):
        results(text, True)
