"""Which lists have a length that varies, and what they hold. Tracing finds that out, and then starts again."""

import contextlib
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NoReturn


class Retrace(Exception):
    """More is now known of the lists, so all that has been traced must be traced anew."""


class Growth:
    """A list's birthplace is the operation that made it, or its place in the state.

    Those from the same birthplace are of one family, as are any that meet in one variable. A family has a name, which
    its lists carry, and one form for all its items.
    """

    def __init__(self) -> None:
        self.families: dict[Hashable, str] = {}  # by birthplace
        self.forms: dict[str, Any] = {}  # by family. It is None until an item has been put in
        self.written_out: set[Hashable] = set()  # the sites of the loops that append, and cannot be compiled as loops

    def family(self, birthplace: Hashable) -> str:
        name = self.families.setdefault(birthplace, f"list {len(self.families)}")
        self.forms.setdefault(name, None)
        return name

    def promote(self, birthplaces: Iterable[Hashable]) -> None:
        """Have the lengths of these lists vary from their start. It returns only if that is no news."""
        new = [each for each in birthplaces if each not in self.families]
        for birthplace in new:
            self.family(birthplace)
        if new:
            raise Retrace

    def unite(self, names: list[str], form: Any) -> NoReturn:
        """Make one family of these, with items of this form."""
        self.families = {place: names[0] if name in names else name for place, name in self.families.items()}
        self.forms[names[0]] = form
        raise Retrace

    @contextlib.contextmanager
    def on_trial(self, site: Hashable, refusal: type[Exception]) -> Iterator[None]:
        """Within, such a loop is tried as a compiled one. If that fails, all that it has found out is forgotten."""
        families, forms = dict(self.families), dict(self.forms)
        try:
            yield
        except (Retrace, refusal):
            self.families, self.forms = families, forms
            self.written_out.add(site)
            raise Retrace from None
