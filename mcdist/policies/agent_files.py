"""Stable-Baselines3's saved models. Only this module imports that library, and only when it is given such a file."""

import importlib
import importlib.util
import inspect
import io
import pickle
import zipfile
from dataclasses import dataclass
from typing import Any

from mcdist.core.generators import borrowed
from mcdist.errors import McdistError
from mcdist.io.locations import Location
from mcdist.io.usercode import user_code

_LIBRARIES = ("stable_baselines3", "sb3_contrib")
# In place of a replay buffer, which only training needs.
_NO_BUFFER: dict[str, object] = {"buffer_size": 1, "replay_buffer_class": None, "replay_buffer_kwargs": {}}


@dataclass(frozen=True, eq=False)
class SavedObject:
    """The contents of a file. They travel to the workers, which therefore need not see the file."""

    name: str
    contents: bytes
    kind: type | None = None  # of a model, where that is known

    @classmethod
    def read(cls, path: str) -> "SavedObject":
        place = Location.of(path)
        if not place.is_file():
            raise McdistError(f"There is no file {place}.")
        return cls(str(place), place.read())


def is_saved_model(contents: bytes) -> bool:
    file = io.BytesIO(contents)
    return zipfile.is_zipfile(file) and {"data", "policy.pth"} <= set(zipfile.ZipFile(file).namelist())


def packed(model: Any) -> Any:
    """A model of Stable-Baselines3 as it saves itself: without its env, logger and buffer. Any other stays as it is."""
    if not hasattr(type(model), "_excluded_save_params"):
        return model
    file = io.BytesIO()
    model.save(file)
    return SavedObject(type(model).__name__, file.getvalue(), type(model))


def load_model(saved: SavedObject) -> Any:
    if not is_saved_model(saved.contents):
        raise McdistError(
            f"{saved.name} is no .zip that Stable-Baselines3 saved. Load any other model yourself, and give the object."
        )
    if not importlib.util.find_spec(_LIBRARIES[0]):
        raise McdistError(f"Loading {saved.name} needs Stable-Baselines3: pip install stable-baselines3.")
    with user_code(f"Loading {saved.name}"), borrowed():  # a model seeds the global generators as it loads
        from stable_baselines3.common.save_util import load_from_zip_file

        data, _, _ = load_from_zip_file(io.BytesIO(saved.contents), device="cpu")
        kind: Any = saved.kind or _algorithm(saved.name, data)
        return kind.load(io.BytesIO(saved.contents), device="cpu", **(_NO_BUFFER if "buffer_size" in data else {}))


def _algorithm(name: str, data: dict[str, Any]) -> type:
    """A file's algorithm, which it does not name: of those that take its policy, the one whose settings it has."""
    libraries = [importlib.import_module(library) for library in _LIBRARIES if importlib.util.find_spec(library)]
    kinds = [kind for library in libraries for kind in vars(library).values() if hasattr(kind, "policy_aliases")]
    fitting = [kind for kind in kinds if issubclass(data["policy_class"], tuple(kind.policy_aliases.values()))]
    if not fitting:
        raise McdistError(f"No algorithm that is installed has the policy of {name}. Load it, and give the object.")

    def likeness(kind: Any) -> tuple[int, int]:
        bases = [own for own in kind.policy_aliases.values() if issubclass(data["policy_class"], own)]
        lacking = inspect.signature(kind).parameters.keys() - data.keys()
        return max(len(base.__mro__) for base in bases), -len(lacking)

    return max(fitting, key=likeness)


def load_normalizer(saved: SavedObject) -> Any:
    with user_code(f"Loading {saved.name}"):
        return pickle.loads(saved.contents)
