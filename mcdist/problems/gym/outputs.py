"""Outputs for metrics: the numbers in the `info` that step() gives, from one env or from a vector form."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mcdist.core.metrics import LENGTH, Aggregate, Metric, Metrics, Reduction, outputs_of
from mcdist.core.model_checks import MAX_REWARD
from mcdist.errors import UserCodeError

Info = Mapping[str, Any]  # as reset() and step() give it
USUAL = ("is_success", "episode.r")  # whose last values are metrics by default, where the env gives them


def _find(info: object, name: str) -> object:
    """The value under a key, or under a path such as episode.r. None if there is none."""
    if not isinstance(info, Mapping):
        return None
    if name in info or "." not in name:
        return info.get(name)
    outer, inner = name.split(".", 1)
    return _find(info.get(outer), inner)


def _as_number(value: Any) -> float | None:
    """The value as a float, or None unless it is one finite number, perhaps in an array."""
    if type(value) not in (float, int, bool):
        array = np.asarray(value) if hasattr(value, "dtype") else np.empty(0)
        if array.size != 1 or array.dtype.kind not in "biuf":
            return None
        value = array.item()
    return float(value) if abs(value) <= MAX_REWARD else None


def _names(info: Info, prefix: str = "") -> Iterator[str]:
    for key, value in info.items():
        if isinstance(value, Mapping):
            yield from _names(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}"


def _of_slot(info: Info, slot: int) -> Info:
    """One slot's own info, from that of a vector form. There, `_key` says which slots have `key`."""
    own = {}
    for key, values in info.items():
        is_mask = str(key).startswith("_") and key[1:] in info
        if is_mask or (f"_{key}" in info and not info[f"_{key}"][slot]):
            continue
        if isinstance(values, Mapping):
            own[key] = _of_slot(values, slot)
        else:
            own[key] = values[slot] if isinstance(values, list | tuple) or np.ndim(values) else values
    return own


def _plain_column(info: Info, name: str, slots: np.ndarray) -> np.ndarray | None:
    """An output for these slots of a vector form, with NaN for those that lack it. None unless it is plain numbers."""
    key, _, inner = (name, "", "") if name in info else name.partition(".")
    if key not in info:
        return np.full(len(slots), np.nan)
    values = info[key]
    has_key = np.asarray(info[f"_{key}"], bool)[slots] if f"_{key}" in info else np.ones(len(slots), bool)
    if inner:
        column = _plain_column(values, inner, slots) if isinstance(values, Mapping) else None
        return None if column is None else np.where(has_key, column, np.nan)
    if not (isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biuf"):
        return None
    column = values[slots].astype(float)
    return np.where(has_key, column, np.nan) if (np.abs(column[has_key]) <= MAX_REWARD).all() else None


class InfoReader:
    """Reads the outputs `names`, with NaN for one that a step lacks. Those `asked` for must be numbers."""

    def __init__(self, env_name: str, names: Sequence[str], asked: Collection[str]) -> None:
        self.env_name, self.names, self.asked = env_name, names, asked

    def of_one(self, info: Info) -> list[float]:
        return [self._number(name, _find(info, name)) for name in self.names]

    def _number(self, name: str, value: object) -> float:
        if value is None:
            return math.nan
        number = _as_number(value)
        if number is None and name in self.asked:
            raise UserCodeError(
                f"{self.env_name} gave {str(value)[:80]!r} as the output {name} in its info. A metric needs a number "
                f"within ±{MAX_REWARD:g}."
            )
        return math.nan if number is None else number

    def of_each(self, infos: Sequence[Info]) -> np.ndarray:
        """The outputs by [info, output]."""
        return np.array(list(map(self.of_one, infos)), float).reshape(len(infos), len(self.names))

    def of_slots(self, info: Info, slots: np.ndarray) -> np.ndarray:
        """The outputs by [slot, output], from the info of a vector form."""
        columns = [_plain_column(info, name, slots) for name in self.names]
        plain = [column for column in columns if column is not None]
        if plain and len(plain) == len(columns):
            return np.column_stack(plain)
        return self.of_each([_of_slot(info, slot) for slot in slots.tolist()])

    def of_step(self, info: Info, slots: np.ndarray, is_over: np.ndarray) -> np.ndarray:
        """The outputs of a step by [slot, output]. A slot that `is_over` and was reset has them in `final_info`."""
        final = info.get("final_info")
        if final is None:
            return self.of_slots(info, slots)
        outputs = np.empty((len(slots), len(self.names)))
        outputs[~is_over] = self.of_slots(info, slots[~is_over])
        if isinstance(final, Mapping):
            outputs[is_over] = self.of_slots(final, slots[is_over])
        else:
            outputs[is_over] = self.of_each([final[slot] or {} for slot in slots[is_over].tolist()])
        return outputs


class InfoSurvey(InfoReader):
    """Reads no outputs, but notes which there are, and which of them have been numbers."""

    def __init__(self, env_name: str) -> None:
        super().__init__(env_name, (), ())
        self.found: dict[str, bool] = {}

    def of_one(self, info: Info) -> list[float]:
        for name in _names(info) if isinstance(info, Mapping) else ():
            self.found[name] = self.found.get(name) or _as_number(_find(info, name)) is not None
        return []


class InfoOutputs:
    """The outputs of a source. Its first episodes show which there are, and so decide the usual metrics."""

    def __init__(self, env_name: str, metrics: Metrics, adds_usual: bool) -> None:
        self._asked = outputs_of(metrics.values())
        self._adds_usual = adds_usual
        self.survey = InfoSurvey(env_name) if self._asked or adds_usual else None
        self.known: list[str] = []
        self.usual: Metrics = {}
        self.reader: InfoReader | None = None

    def settle(self) -> None:
        """Choose the outputs to read, once the survey has seen some episodes."""
        if self.survey is None:
            return
        survey, self.survey = self.survey, None
        self.known = list(survey.found)
        names = list(self._asked)
        if self._adds_usual:
            given = [name for name in USUAL if survey.found.get(name)]
            lasts = {name: Metric(Aggregate(name, Reduction.LAST)) for name in given}
            self.usual = {LENGTH: Metric(Aggregate(LENGTH)), **lasts}
            names += [name for name in given if name not in names]
        if names:
            self.reader = InfoReader(survey.env_name, names, self._asked)
