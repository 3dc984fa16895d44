"""Blackjack as a simulator that deals every card. It shares no rule with the table, so each checks the other."""

from mcdist.envs.blackjack import ACTIONS, LAYOUT
from mcdist.envs.simulator.rules import Random, Simulator

Hand = tuple[int, int, bool, int]  # sum, the dealer's open card, usable ace; and the hidden hole card


def draw(rng: Random) -> int:
    return min(rng.integers(13) + 1, 10)


def take(total: int, usable_ace: bool, card: int) -> tuple[int, bool]:
    hard = total - 10 * usable_ace + card
    usable_ace = (usable_ace | (card == 1)) & (hard <= 11)
    return hard + 10 * usable_ace, usable_ace


def reset(rng: Random) -> Hand:
    shown, hole = draw(rng), draw(rng)
    total, usable_ace = take(*take(0, False, draw(rng)), draw(rng))
    while total < 12:
        total, usable_ace = take(total, usable_ace, draw(rng))
    return total, shown, usable_ace, hole


def start_at(seen: tuple[int, int, int], rng: Random) -> Hand:
    return seen[0], seen[1], seen[2] > 0, draw(rng)


def step(state: Hand, action: int, rng: Random) -> tuple[Hand, float, bool]:
    total, shown, usable_ace, hole = state
    if action == 1:
        total, usable_ace = take(total, usable_ace, draw(rng))
        return (total, shown, usable_ace, hole), -1.0 * (total > 21), total > 21
    dealer, dealers_ace = take(*take(0, False, shown), hole)
    while dealer < 17:
        dealer, dealers_ace = take(dealer, dealers_ace, draw(rng))
    dealer *= dealer <= 21
    return state, 1.0 * (total > dealer) - (total < dealer), True


def stick_20(state: tuple[int, int, bool]) -> str:
    return "stick" if state[0] >= 20 else "hit"


def blackjack_cards() -> Simulator:
    """The book's blackjack as a simulator that deals each card, and so has no table."""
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
