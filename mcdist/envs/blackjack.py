"""Blackjack with an infinite deck (Sutton and Barto, example 5.1), as a table."""

import functools
import itertools
from collections import defaultdict

import numpy as np

from mcdist.core.labels import Labels
from mcdist.core.model import Model
from mcdist.errors import unknown

CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}
ACTIONS = ("stick", "hit")
STICK, HIT = range(2)
LAYOUT = {"kind": "blackjack"}
BUST, NATURAL = 0, 22  # scores of the dealer, beside 17 to 21
PlayerHand = tuple[int, bool, bool]  # its sum, whether it has a usable ace, and whether it is a natural
TableState = tuple[PlayerHand, int]  # with the dealer's open card


def add_card(total: int, usable_ace: bool, card: int) -> tuple[int, bool]:
    hard = total - 10 * usable_ace + card
    soft = (usable_ace or card == 1) and hard + 10 <= 21
    return hard + 10 * soft, soft


@functools.cache
def _dealer(total: int, soft: bool, cards: int) -> dict[int, float]:
    """The chance of each final score."""
    if total >= 17:
        if total > 21:
            return {BUST: 1.0}
        return {NATURAL if (total, cards) == (21, 2) else total: 1.0}
    scores: dict[int, float] = defaultdict(float)
    for card, chance in CARDS.items():
        for score, later in _dealer(*add_card(total, soft, card), cards + 1).items():
            scores[score] += chance * later
    return scores


@functools.cache
def _deal(total: int, soft: bool, cards: int, lowest: int) -> dict[PlayerHand, float]:
    """The chance of each first hand that the player decides on."""
    if cards >= 2 and total >= lowest:
        return {(total, soft, (total, cards) == (21, 2)): 1.0}
    hands: dict[PlayerHand, float] = defaultdict(float)
    for card, chance in CARDS.items():
        for hand, later in _deal(*add_card(total, soft, card), cards + 1, lowest).items():
            hands[hand] += chance * later
    return hands


def blackjack(naturals: str = "ignore") -> Model:
    """Sutton and Barto's example 5.1, as a transition table. With naturals="win", a dealt 21 beats a drawn one."""
    return blackjack_table(naturals, lowest=12)


def _outcomes(number: dict[TableState, int]) -> dict[tuple[int, int, int, int], float]:
    """The chance of each state, action, next state or -1, and reward. `number` has the states' numbers."""
    outcomes: dict[tuple[int, int, int, int], float] = defaultdict(float)
    for ((total, soft, natural), shown), state in number.items():
        for score, chance in _dealer(*add_card(0, False, shown), 1).items():
            margin = NATURAL - score if natural else total - min(score, 21)
            outcomes[state, STICK, -1, (margin > 0) - (margin < 0)] += chance
        for card, chance in CARDS.items():
            after = number.get(((*add_card(total, soft, card), False), shown), -1)
            reward = -1 if after < 0 else 0
            outcomes[state, HIT, after, reward] += chance
    return outcomes


def _starts(number: dict[TableState, int], naturals_win: bool, lowest: int) -> np.ndarray:
    starts = np.zeros(len(number))
    for (total, soft, natural), chance in _deal(0, False, 0, lowest).items():
        for shown, its_chance in CARDS.items():
            starts[number[(total, soft, natural and naturals_win), shown]] += chance * its_chance
    return starts


@functools.cache
def blackjack_table(naturals: str, lowest: int) -> Model:
    """The table of the game in which the player draws without a choice below the sum `lowest`."""
    if naturals not in ("ignore", "win"):
        raise unknown("value of env.naturals", naturals, ["ignore", "win"])
    wins = naturals == "win"
    hands = [(total, soft, False) for soft in (False, True) for total in range(12 if soft else lowest, 22)]
    if wins:
        hands.append((21, True, True))
    states = list(itertools.product(hands, CARDS))
    number = {state: index for index, state in enumerate(states)}
    outcomes = _outcomes(number)
    state, action, next_state, rewards = np.array(list(outcomes)).T
    sums = np.array([hand[0] for hand, _ in states])
    columns = {"sum": sums, "dealer": [shown for _, shown in states], "usable_ace": [hand[1] for hand, _ in states]}
    if wins:
        columns["natural"] = [hand[2] for hand, _ in states]
    return Model.build(
        name="blackjack",
        states=Labels(columns, {"natural": False} if wins else None),
        actions=ACTIONS,
        state=state,
        action=action,
        next_state=next_state,
        probability=list(outcomes.values()),
        reward=rewards,
        terminated=next_state < 0,
        starts=_starts(number, wins, lowest),
        policies={"stick_20": np.column_stack([sums >= 20, sums < 20]).astype(float)},
        layout=LAYOUT,
    )
