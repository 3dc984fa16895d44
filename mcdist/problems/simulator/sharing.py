"""One compiled program for all the games of a problem that differ only in their policies' numbers."""

import contextlib
import copy
import dataclasses
import threading
from collections.abc import Hashable

from mcdist.errors import McdistError
from mcdist.problems.simulator.acting import Acting
from mcdist.problems.simulator.game import Game
from mcdist.problems.simulator.players import CompiledPlayer
from mcdist.problems.simulator.reach import Reach, reach_of
from mcdist.problems.simulator.wave import Block

MOST_RECENT = 4  # programs that outlive their call, for an optimizer's next one
_recent: dict[Hashable, tuple[Reach, CompiledPlayer]] = {}
_recalling = threading.Lock()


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
                    self._players[form] = _recalled_or_made(form, opened, block)
                    return self._players[form]
                self._refused[form] = acting
        return _checked(game, block)


def _recalled_or_made(form: Hashable, game: Game, block: Block) -> CompiledPlayer:
    """An earlier call's program serves, if nothing that the user's functions could read has changed since."""
    rules = [getattr(game.simulator, field.name) for field in dataclasses.fields(game.simulator)]
    reach = reach_of(rules, game.starts, game.acting.sources) if game.acting.sources else None
    if reach is None:
        return _checked(game, block)
    with _recalling:
        _, earlier = _recent.get((form, reach.digest), (None, None))
    if earlier:
        return earlier.beside(game)
    player = _checked(game, block)
    with _recalling:
        _recent[form, reach.digest] = reach, player
        if len(_recent) > MOST_RECENT:
            del _recent[next(iter(_recent))]
    return player


def _checked(game: Game, block: Block) -> CompiledPlayer:
    player = CompiledPlayer(game)
    player.check(block)
    return player
