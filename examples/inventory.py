"""A shop that orders stock once a week for a year, and a rule for when to order.

    mcdist env=python env.factory=examples.inventory:shop target=examples.inventory:reorder target_kwargs.level=8

An order arrives a week later. Demand that finds no stock is lost.
"""

import math
from typing import NamedTuple

import mcdist

PRICE, COST, DELIVERY, STORAGE = 5.0, 2.0, 12.0, 0.25
CAPACITY, WEEKS = 30, 52


class Shop(NamedTuple):
    stock: int
    week: int


def reset(rng):
    return Shop(stock=rng.integers(10, 21), week=0)


def step(shop, order, rng):
    demand = rng.poisson(5 + 2 * math.sin(2 * math.pi * shop.week / WEEKS))
    sold = min(shop.stock, demand)
    stock = shop.stock - sold + order
    profit = PRICE * sold - COST * order - STORAGE * stock
    if order > 0:
        profit -= DELIVERY
    return Shop(stock, shop.week + 1), profit, shop.week + 1 == WEEKS


def reorder(shop, level=8):
    """Fill the shop up once its stock is down to `level`."""
    return CAPACITY - shop.stock if shop.stock <= level else 0


def shop():
    return mcdist.Simulator(
        name="inventory",
        reset=reset,
        step=step,
        actions=CAPACITY + 1,
        legal=lambda shop, order: shop.stock + order <= CAPACITY,
    )
