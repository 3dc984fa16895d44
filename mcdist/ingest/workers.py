"""What reading a log asks of the executor."""

from collections.abc import Callable, Generator, Sequence
from typing import Protocol, TypeVar

from mcdist.io.tables.folders import TableFile

T = TypeVar("T")


class Workers(Protocol):
    """Calls run side by side, and their answers come in order. Closing the generator stops the rest."""

    def call_here(self, calls: Sequence[Callable[[], T]]) -> Generator[T, None, None]:
        """Make the calls on this machine, where they share its memory."""

    def nodes_see(self, files: list[TableFile]) -> bool:
        """Whether the run is on a cluster, and all of its nodes have these very files."""

    def call_on_nodes(self, calls: Sequence[Callable[[], T]]) -> Generator[T, None, None]:
        """Make the calls on the cluster. They and their answers must pickle."""
