"""Until a manifest lists a run's shards, an empty file named after each one's checksum shows that mcdist wrote it."""

import re
from pathlib import Path

from mcdist.io.locations import Location

_PREFIX = ".mcdist-wrote-"
_RECEIPT = re.compile(re.escape(_PREFIX) + "[0-9a-f]{32}")


def leave_receipt(folder: Location, checksum: str) -> None:
    """Vouch for a file before it gets its name, so that none stands without one."""
    receipt = folder / f"{_PREFIX}{checksum}"
    if receipt.local:
        Path(receipt.path).touch()  # which, unlike `write`, does not wait for the disk
    else:
        receipt.write(b"")


def receipts(folder: Location) -> set[str]:
    """The checksums that they hold."""
    return {name.removeprefix(_PREFIX) for name in folder.files() if _RECEIPT.fullmatch(name)}


def remove_receipts(folder: Location) -> None:
    for checksum in receipts(folder):
        (folder / f"{_PREFIX}{checksum}").remove()
