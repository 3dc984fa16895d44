"""A model that was fitted on a data frame gets its own columns by name, in its own order."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from mcdist.core.model import Space
from mcdist.errors import McdistError, listing
from mcdist.io.tables.wanted import plain_name
from mcdist.policies.base import Context, Policy, States, part_of
from mcdist.policies.batched import BatchedPolicy
from mcdist.policies.reader import Reader

_NAMES = ("feature_names_in_", "feature_name_", "feature_names_")  # of scikit-learn and XGBoost; LightGBM; CatBoost
_MADE_UP = r"(Column_)?\d+"  # which those two give to the columns of an array


def fitted_names(given: Any) -> list[str]:
    """The columns that a model was fitted on, if it says. It may be given as its method, as in batched(m.predict)."""
    model = inspect.unwrap(given) if inspect.isfunction(given) else given
    model = getattr(model, "__self__", model)
    for attribute in _NAMES:
        if isinstance(names := getattr(model, attribute, None), list | np.ndarray):
            return [] if all(re.fullmatch(_MADE_UP, str(name)) for name in names) else list(map(str, names))
    if isinstance(steps := getattr(model, "steps", None), list):  # a pipeline, which may start by doing nothing
        return next((fitted_names(step) for _, step in steps if step not in (None, "passthrough")), [])
    return fitted_names(model.best_estimator_) if hasattr(model, "best_estimator_") else []


def matched(own: list[str], names: list[str]) -> list[str | None]:
    """Our name for each of the model's. LightGBM writes _ for a space."""
    by_plain_name = {plain_name(name): name for name in names}
    return [name if name in names else by_plain_name.get(plain_name(name)) for name in own]


def own_frame(own: list[str], columns: Mapping[str, Any]) -> Any:
    import pandas

    ours = matched(own, list(columns))
    return pandas.DataFrame({name: columns[str(column)] for name, column in zip(own, ours, strict=True)})


class OnStateColumns(Policy):
    """Such a model as a policy by state, where it knows the parts of the state by their names."""

    runs_user_code = True

    def __init__(self, batched: BatchedPolicy, own: list[str]) -> None:
        self.batched, self.own = batched, own

    @classmethod
    def recognise(cls, given: Any, context: Context) -> Policy | None:
        names = list(context.states.columns) if context.states is not None else []
        batched = BatchedPolicy.recognise(given, context) if len(names) > 1 else None
        if not isinstance(batched, BatchedPolicy) or not (
            own := fitted_names(getattr(batched, "model", batched.given))
        ):
            return None
        ours = matched(own, names)
        if all(ours):
            return cls(batched, own)
        if all(name is None or names.index(name) == place for place, name in enumerate(ours)):
            return None  # it has names of its own for them, so they go by their order
        raise McdistError(f"The policy was fitted on the columns {listing(own)}, but a state has {listing(names)}.")

    def listed(self, column: str) -> list[str]:
        return self.batched.listed(column)

    def tabulate(self, space: Space, states: States) -> np.ndarray:
        space = part_of(space, states)
        table, playable = np.zeros(space.shape), np.flatnonzero(space.available.any(axis=1))
        columns = {name: part.to_numpy(zero_copy_only=False) for name, part in space.states.take(playable).items()}
        answers = self.batched.steady_answers(own_frame(self.own, columns))
        table[playable] = self.batched.read(Reader(space.actions, space.closed), answers, len(playable))
        return space.playable_policy(table, "The policy")
