"""Spares compiling: one program serves the games that differ only in their policies' numbers, and later calls too."""

import contextlib
import copy
import threading
from collections.abc import Hashable

from mcdist.errors import McdistError
from mcdist.problems.simulator.acting import Acting
from mcdist.problems.simulator.digest import Digest, digest_of
from mcdist.problems.simulator.game import Game
from mcdist.problems.simulator.players import CompiledPlayer
from mcdist.problems.simulator.wave import Block

MOST_RECENT = 16  # programs that outlive their call
STEPS_OF_A_REPEAT = 4  # that are checked at the start of a call whose program has served other numbers
_recent: dict[bytes, tuple[Digest, CompiledPlayer]] = {}  # the last used is last
_recalling = threading.Lock()


class Programs:
    """The programs of one problem, within one call of mcdist, so that no global can change between two games."""

    def __init__(self) -> None:
        self._players: dict[Hashable, CompiledPlayer] = {}
        self._refused: dict[Hashable, Acting] = {}  # which keeps alive what the form names
        self._has_played: set[Hashable] = set()

    def player(self, game: Game, block: Block) -> CompiledPlayer:
        """A player for the game, with as many of its policies' numbers as inputs as can be.

        A number that must be constant, such as a length, shows itself in that compiling or the check fails.
        """
        is_first = game.rules not in self._has_played
        self._has_played.add(game.rules)
        for acting in game.acting.with_inputs(is_first):
            form = game.rules, acting.form
            variant = copy.copy(game)
            variant.acting = acting
            if form in self._players:
                return self._players[form].beside(variant)
            if form not in self._refused:
                with contextlib.suppress(McdistError):
                    self._players[form] = recalled_or_compiled(variant, block)
                    return self._players[form]
                self._refused[form] = acting
        return recalled_or_compiled(game, block)


def recalled_or_compiled(game: Game, block: Block) -> CompiledPlayer:
    """A player with an earlier call's program if nothing that it was compiled from has changed, or with a new one.

    The game's tables must not change afterwards, as they do in control.
    """
    digest = digest_of(game.constants())
    if digest is None:
        return compiled(game, block)
    player = _recalled(digest, game, block)
    if player is None:
        player = compiled(game, block)
        _remember(digest, player.afresh())
    return player


def compiled(game: Game, block: Block) -> CompiledPlayer:
    player = CompiledPlayer(game)
    player.check(block)
    return player


def _recalled(digest: Digest, game: Game, block: Block) -> CompiledPlayer | None:
    """A player with an earlier call's program, if there is one that passes its check."""
    with _recalling:
        if digest.key not in _recent:
            return None
        _, earlier = _recent[digest.key] = _recent.pop(digest.key)
    try:
        if game.acting.has_parameters:  # an optimizer's calls share a witness, as the candidates of one call do
            player = earlier.beside(game)
            player.check(block, episodes=1, steps=STEPS_OF_A_REPEAT)
        else:
            player = earlier.afresh().beside(game)
            player.check(block)
    except McdistError:  # a new program shows whether that was this one's fault
        return None
    return player


def _remember(digest: Digest, player: CompiledPlayer) -> None:
    with _recalling:
        _recent[digest.key] = digest, player
        if len(_recent) > MOST_RECENT:
            del _recent[next(iter(_recent))]
