"""The lanes that wait at the start of a block, while the tracer runs others."""

from typing import Any, NamedTuple

from mcdist.compiler.frontend.cursor import Cursor
from mcdist.compiler.frontend.stack import Variable


class WaitingLanes(NamedTuple):
    """They have the block's live variables. A *place* counts those variables, and then the values on the stack."""

    mask: Any
    variables: tuple[Variable, ...]
    stack: tuple[Any, ...]

    def new_lists(self) -> dict[int, Any]:
        """At the head of a `for` loop, by place: what is being built, and so has no other name.

        A comprehension's lies on the stack, under its cursors. It may be a dict or a set too.
        """
        found = {place: each.value for place, each in enumerate(self.variables) if each.unshared is True}
        others = [entry for entry in enumerate(self.stack, len(self.variables)) if not isinstance(entry[1], Cursor)]
        return found | dict(others[-1:])

    def with_lists(self, lists: dict[int, Any]) -> "WaitingLanes":
        """With these values in those places."""
        variables = [each._replace(value=lists.get(place, each.value)) for place, each in enumerate(self.variables)]
        stack = [lists.get(place, each) for place, each in enumerate(self.stack, len(self.variables))]
        return WaitingLanes(self.mask, tuple(variables), tuple(stack))
