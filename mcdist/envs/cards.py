"""Blackjack as a simulator that deals every card. It shares no rule with the table, so each checks the other."""

import functools

from mcdist.envs.blackjack import ACTIONS, LAYOUT
from mcdist.envs.simulator import Random, Simulator

Hand = tuple[int, int, bool, int]  # sum, the dealer's open card, usable ace; and the hidden hole card


def draw(rng: Random) -> int:
    return min(rng.integers(13) + 1, 10)


def take(total: int, aces_high: int, card: int) -> tuple[int, int]:
    total, aces_high = total + card + 10 * (card == 1), aces_high + (card == 1)
    for _ in range(2):
        lowered = (total > 21) & (aces_high > 0)
        total, aces_high = total - 10 * lowered, aces_high - lowered
    return total, aces_high


def reset(rng: Random) -> Hand:
    total, aces_high = 0, 0
    while total < 12:
        total, aces_high = take(total, aces_high, draw(rng))
    return total, draw(rng), aces_high > 0, draw(rng)


def start_at(seen: tuple[int, int, int], rng: Random) -> Hand:
    return seen[0], seen[1], seen[2] > 0, draw(rng)


def step(state: Hand, action: int, rng: Random) -> tuple[Hand, float, bool]:
    total, shown, usable_ace, hole = state
    if action == 1:
        total, aces_high = take(total, int(usable_ace), draw(rng))
        return (total, shown, aces_high > 0, hole), -1.0 * (total > 21), total > 21
    dealer, aces_high = take(*take(0, 0, shown), hole)
    while dealer < 17:
        dealer, aces_high = take(dealer, aces_high, draw(rng))
    dealer *= dealer <= 21
    return state, 1.0 * (total > dealer) - (total < dealer), True


def stick_20(state: tuple[int, int, bool]) -> str:
    return "stick" if state[0] >= 20 else "hit"


@functools.cache
def blackjack_cards() -> Simulator:
    return Simulator(
        name="blackjack_cards",
        reset=reset,
        step=step,
        start_at=start_at,
        states={"sum": range(12, 22), "dealer": range(1, 11), "usable_ace": bool},
        actions=ACTIONS,
        policies={"stick_20": stick_20},
        layout=LAYOUT,
    )
