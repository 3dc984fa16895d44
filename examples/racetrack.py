"""A racetrack (Sutton and Barto, exercise 5.12), as a simulator that mcdist compiles.

    mcdist task=control env=python env.factory=examples.racetrack:racetrack episodes=2e6

Each step changes the two speeds by -1, 0 or 1, and costs 1. One time in ten the change is lost.
A car that leaves the track goes back to the start line.
"""

import numpy as np

import mcdist

DRAWING = """
######..........F
####............F
###.............F
##..............F
##.......########
#.......#########
#......##########
#......##########
##.....##########
##......#########
###......########
###......########
##......#########
##.....##########
##SSSSS##########
"""
TRACK = np.array([[ord(cell) for cell in row] for row in DRAWING.split()])
ROWS, COLUMNS = TRACK.shape
START = np.flatnonzero(TRACK[-1] == ord("S"))
WALL, FINISH = ord("#"), ord("F")
TOP_SPEED = 4


def reset(rng):
    return ROWS - 1, START[rng.integers(len(START))], 0, 0


def step(state, action, rng):
    row, column, up, right = state
    if rng.random() >= 0.1:
        new_up = min(max(up + action // 3 - 1, 0), TOP_SPEED)
        new_right = min(max(right + action % 3 - 1, 0), TOP_SPEED)
        if new_up + new_right > 0:  # a car stands still only on the start line
            up, right = new_up, new_right
    moves = max(up, right)
    for move in range(1, moves + 1):
        y, x = row - (2 * up * move + moves) // (2 * moves), column + (2 * right * move + moves) // (2 * moves)
        if y < 0 or x >= COLUMNS or TRACK[y, x] == WALL:
            return reset(rng), -1.0, False
        if TRACK[y, x] == FINISH:
            return state, -1.0, True
    return (row - up, column + right, up, right), -1.0, False


def racetrack():
    speeds = range(TOP_SPEED + 1)
    return mcdist.Simulator(
        name="racetrack",
        reset=reset,
        step=step,
        states={"row": range(ROWS), "column": range(COLUMNS), "up": speeds, "right": speeds},
        actions=[f"up {up:+d} right {right:+d}" for up in (-1, 0, 1) for right in (-1, 0, 1)],
        layout={"kind": "grid", "shape": [ROWS, COLUMNS], "columns": ["row", "column"]},
    )
