"""Models that take data frames. One that was fitted on a frame gets its own columns by name, in its own order."""

import functools
import inspect
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from mcdist.core.features import Features
from mcdist.core.space import Space
from mcdist.errors import McdistError, listing
from mcdist.io.tables.wanted import plain_name
from mcdist.policies.base import Context, Policy, States, part_of, table_of_playable
from mcdist.policies.batched import BatchedPolicy
from mcdist.policies.models import recognise_batched
from mcdist.policies.reader import Reader

if TYPE_CHECKING:
    import pandas

_NAMES = ("feature_names_in_", "feature_name_", "feature_names_")  # of scikit-learn and XGBoost; LightGBM; CatBoost
_MADE_UP = r"(Column_)?\d+"  # which those two give to the columns of an array
_WITHOUT_TEXT = ("lightgbm", "xgboost")  # packages whose models take categories, and refuse text


def _receivers(given: object) -> Iterator[object]:
    """A model, and each one inside it to which it hands its columns unchanged.

    It may be given as its method, as in batched(model.predict).
    """
    model = inspect.unwrap(given) if inspect.isfunction(given) else given
    model = getattr(model, "__self__", model)
    yield model
    steps = getattr(model, "steps", None)
    if isinstance(steps, list):  # a pipeline, which may start by doing nothing
        inner = next((step for _, step in steps if step not in (None, "passthrough")), None)
    else:  # a search, or a calibration
        inner = getattr(model, "best_estimator_", getattr(model, "estimator", None))
    if inner is not None:
        yield from _receivers(inner)


def fitted_names(given: object) -> list[str]:
    """The columns that a model was fitted on, if it says."""
    for model in _receivers(given):
        for attribute in _NAMES:
            names = getattr(model, attribute, None)
            if isinstance(names, list | np.ndarray):
                are_made_up = all(re.fullmatch(_MADE_UP, str(name)) for name in names)
                return [] if are_made_up else list(map(str, names))
    return []


def places_of(wanted: list[str], names: list[str]) -> list[int]:
    """Where each wanted column stands among these, or -1. LightGBM writes _ for a space."""
    exactly = {name: place for place, name in enumerate(names)}
    roughly = {plain_name(name): place for place, name in enumerate(names)}
    return [exactly.get(name, roughly.get(plain_name(name), -1)) for name in wanted]


def frame_for(given: object, features: Features) -> "pandas.DataFrame":
    """The features as they are, but with categories in place of text for a model that takes only those."""
    packages = {kind.__module__.partition(".")[0] for model in _receivers(given) for kind in type(model).__mro__}
    return features.frame() if packages.isdisjoint(_WITHOUT_TEXT) else features.with_categories().frame()


class FramePolicy(Policy):
    """A model that was fitted on a frame, as a policy by state, where it knows the parts of the state by name."""

    runs_user_code = True

    def __init__(self, batched: BatchedPolicy, places: dict[str, int]) -> None:
        self.batched = batched
        self.places = places  # of the model's columns in a state

    @classmethod
    def recognise(cls, given: object, context: Context) -> Policy | None:
        if context.states is None or len(context.states.columns) < 2:
            return None
        batched = recognise_batched(given, context)
        if batched is None:
            return None
        wanted = fitted_names(batched.model)
        names = list(context.states.columns)
        places = places_of(wanted, names)
        if wanted and min(places) >= 0:
            return cls(batched, dict(zip(wanted, places, strict=True)))
        if all(place in (-1, in_order) for in_order, place in enumerate(places)):
            return None  # it has no names for them, or its own, so they go by their order
        raise McdistError(f"The policy was fitted on the columns {listing(wanted)}, but a state has {listing(names)}.")

    def listed(self, column: str) -> list[str]:
        return self.batched.listed(column)

    def tabulate(self, space: Space, states: States) -> np.ndarray:
        space = part_of(space, states)
        return table_of_playable(space, functools.partial(self._chances_in, space))

    def _chances_in(self, space: Space, states: np.ndarray) -> np.ndarray:
        import pandas

        parts = [part.to_numpy(zero_copy_only=False) for part in space.states.take(states).values()]
        frame = pandas.DataFrame({name: parts[place] for name, place in self.places.items()})
        answers = self.batched.steady_answers(frame)
        return self.batched.read(Reader(space.actions, space.closed), answers, len(states))
