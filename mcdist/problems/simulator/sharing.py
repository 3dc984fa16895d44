"""One compiled program for all the games of a problem that differ only in their policies' numbers."""

import contextlib
import copy
from collections.abc import Hashable

from mcdist.errors import McdistError
from mcdist.problems.simulator.acting import Acting
from mcdist.problems.simulator.game import Game
from mcdist.problems.simulator.players import CompiledPlayer
from mcdist.problems.simulator.wave import Block


class Programs:
    """Those of one problem, within one call of mcdist, so that no global can have changed between two games."""

    def __init__(self) -> None:
        self._players: dict[Hashable, CompiledPlayer] = {}
        self._refused: dict[Hashable, Acting] = {}  # which keeps alive what the form names
        self._has_played: set[Hashable] = set()

    def player(self, game: Game, block: Block) -> CompiledPlayer:
        """A number that must be constant, such as a length, shows itself in that compiling or the check fails."""
        rules = game.max_steps, game.gamma, tuple(game.outputs.aggregates), game.outputs.warmup, game.outputs.are_all
        is_first = rules not in self._has_played
        self._has_played.add(rules)
        for acting in game.acting.opened(is_first):
            form, opened = (rules, acting.form), copy.copy(game)
            opened.acting = acting
            if form in self._players:
                return self._players[form].beside(opened)
            if form not in self._refused:
                with contextlib.suppress(McdistError):
                    self._players[form] = _checked(opened, block)
                    return self._players[form]
                self._refused[form] = acting
        return _checked(game, block)


def _checked(game: Game, block: Block) -> CompiledPlayer:
    player = CompiledPlayer(game)
    player.check(block)
    return player
