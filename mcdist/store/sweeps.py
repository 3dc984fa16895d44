"""A sweep's own files, beside the folders of its jobs."""

from collections.abc import Sequence

import xxhash

from mcdist.io.locations import Location
from mcdist.store import released
from mcdist.store.ownership import Ledger

SUMMARY = "summary.csv"
MARK = ".mcdist-sweep"  # the checksums of the sweep's files, as they were written


class SweepFolder:
    def __init__(self, place: Location) -> None:
        self.place = place

    def _ledger(self) -> Ledger:
        mark = self.place / MARK
        listed = mark.read().decode(errors="replace").split() if mark.is_file() else []
        return Ledger(
            self.place, "out", under_any_name={*listed, *released.sweep_checksums(self.place / SUMMARY, mark)}
        )

    def check_room(self, names: Sequence[str]) -> None:
        self._ledger().check_room(names)

    def write(self, name: str, content: bytes) -> None:
        """The file is on record first, in case writing it is cut short."""
        ledger = self._ledger()
        ledger.check_room([name])
        self.place.make_folder()
        checksums = sorted({*ledger.under_any_name, xxhash.xxh3_128_hexdigest(content)})
        (self.place / MARK).write("\n".join(checksums).encode())
        (self.place / name).write(content)
