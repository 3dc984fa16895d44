"""Arrays with two axes of steps: by step and env, as vector envs fill them, or by episode and step.

Nothing names the axes, so the arrays must show which is time. They are turned so that a row holds steps in order.
"""

import re
from collections.abc import Mapping

import numpy as np

from mcdist.errors import McdistError
from mcdist.ingest.unnamed import DONE, KNOWN, SEEN, is_end_flag
from mcdist.io.tables.arrays import loaded
from mcdist.io.tables.lists import LIST_ENDS, holds_lists
from mcdist.io.tables.rows import Rows, as_flags
from mcdist.io.tables.wanted import UNNAMED, Array, plain_name

COMPARED = 1000  # steps and envs, of the observations
FLATTEN = "Give flat arrays with an array `episode`."


def arranged(
    origin: str, headers: Mapping[str, str], given: dict[str, Array], arrays: Mapping[str, Array]
) -> dict[str, Array]:
    """The arrays `given`, with the steps of an env or an episode in each row, if they have two axes of steps."""
    rewards = given.get(headers.get("reward", ""))
    if not isinstance(rewards, np.ndarray) or rewards.ndim < 2 or rewards.size != np.prod(rewards.shape[:2]):
        return given
    shape = rewards.shape[:2]
    by_step = {header: x for header, x in given.items() if getattr(x, "shape", ())[:2] == shape}
    cells = _single_cells(headers, by_step, shape)
    flags = {ours: x != 0 for ours, x in cells.items() if _is_bound(ours) and _are_flags(x)}
    counter = cells.get("step", cells.get(UNNAMED + "t"))
    if "episode" in headers:
        if not flags and counter is None and "time" not in headers:
            _refuse_shared_ids(origin, np.asarray(given[headers["episode"]]), shape)
        return given
    is_replay = UNNAMED + "dones" in flags and getattr(given.get(headers.get("action", "")), "ndim", 0) == 3
    if not flags or (shape[1] == 1 and not is_replay):
        return given
    ends = np.any([np.zeros(shape, bool), *(x for ours, x in flags.items() if is_end_flag(ours))], axis=0)
    bounds = ends if ends.any() else np.any(list(flags.values()), axis=0)[1:, 1:]  # a start follows an end
    axis = 0 if shape[1] == 1 else _time_axis(bounds, counter, arrays, shape, is_replay)
    if axis is None:
        raise McdistError(
            f"{origin} has arrays of {shape[0]:,} by {shape[1]:,}, and nothing shows which axis is time. "
            "Add an array `step` of that shape, or give flat arrays with an array `episode`."
        )
    if axis == 0:
        steps = _filled(origin, arrays, shape[0])
        by_step = _by_env(given, by_step, shape, steps)
        ends = ends[:steps].T
    _refuse_idle_steps(origin, headers, by_step, ends, by_env=axis == 0)
    return given | by_step | {LIST_ENDS: True}


def _single_cells(headers: Mapping[str, str], by_step: dict[str, Array], shape: tuple[int, ...]) -> dict[str, Array]:
    """By our names, the arrays that have one number for each step."""
    arrays = {ours: by_step[header] for ours, header in headers.items() if header in by_step}
    return {ours: values.reshape(shape) for ours, values in arrays.items() if values.size == np.prod(shape)}


def _by_env(given: dict[str, Array], by_step: dict[str, Array], shape: tuple[int, ...], steps: int) -> dict[str, Array]:
    """The first `steps` of the arrays whose first axis is time, with a row for each env."""
    shared = [header for header, x in given.items() if header not in by_step and np.shape(x) == shape[:1]]
    for_each_env = {header: np.repeat(np.asarray(given[header])[:, None], shape[1], axis=1) for header in shared}
    return {header: x[:steps].swapaxes(0, 1) for header, x in (by_step | for_each_env).items()}


def _refuse_shared_ids(origin: str, ids: np.ndarray, shape: tuple[int, ...]) -> None:
    """Refuse ids that recur along both axes, since an episode lies along one."""
    if ids.shape[:1] == shape[:1] and shape[1] > 1:
        ids = ids.reshape(shape[0], -1)
        if (ids[1:] == ids[:-1]).any() and (ids.shape[1] == 1 or (ids[:, 1:] == ids[:, :-1]).any()):
            raise McdistError(
                f"In {origin}, an episode's id recurs along both axes, as when each env numbers its own episodes. "
                "Give them ids that differ, or add an array `step`."
            )


def _is_bound(ours: str) -> bool:
    return is_end_flag(ours) or ours.removeprefix(UNNAMED) in KNOWN["first"]


def _are_flags(values: np.ndarray) -> bool:
    return values.dtype.kind in "biuf" and bool(((values == 0) | (values == 1)).all())


def _one_of(holds: list[bool]) -> int | None:
    """The axis for which something holds, if it does for just one."""
    return None if bool(holds[0]) == bool(holds[1]) else int(bool(holds[1]))


def has_no_single_steps(ends: np.ndarray) -> bool:
    """Whether every episode has several steps, if time runs down the columns."""
    return not (ends[:1].any() or (ends[1:] & ends[:-1]).any())


def _time_axis(
    ends: np.ndarray, counter: np.ndarray | None, arrays: Mapping[str, Array], shape: tuple[int, ...], is_replay: bool
) -> int | None:
    """The axis along which steps follow each other, by the strongest evidence that there is."""
    if counter is not None and counter.dtype.kind in "iuf":
        axis = _one_of([(np.diff(counter, axis=a) == 1).mean() > 0.5 for a in (0, 1)])
        if axis is not None:
            return axis
    axis = _one_of(_states_follow(arrays, shape))
    if axis is not None:
        return axis
    if shape[0] == 1 or ends[:, -1].all() or (ends.any() and not ends[:, :-1].any()):
        return 1
    if ends[-1].all():
        return 0
    axis = _one_of([has_no_single_steps(ends), has_no_single_steps(ends.T)])
    return 0 if axis is None and is_replay and shape[0] > shape[1] else axis


def _states_follow(arrays: Mapping[str, Array], shape: tuple[int, ...]) -> list[bool]:
    """For each axis, whether nearly every next state is the state of the step after."""
    names = {plain_name(name): name for name in arrays}
    for after, before in SEEN.items():
        if after in names and before in names:
            seen, following = (loaded(arrays[names[name]]) for name in (before, after))
            if isinstance(seen, np.ndarray) and seen.shape == np.shape(following) and seen.shape[:2] == shape:
                seen, following = (x[:COMPARED, :COMPARED] for x in (seen, following))
                pairs = (seen[1:], following[:-1]), (seen[:, 1:], following[:, :-1])
                return [a.size > 0 and (a == b).reshape(*a.shape[:2], -1).all(axis=2).mean() > 0.75 for a, b in pairs]
    return [False, False]


def _filled(origin: str, arrays: Mapping[str, Array], rows: int) -> int:
    """How many rows hold steps, where the arrays are the attributes of Stable-Baselines3's buffer."""
    if not ("pos" in arrays and "full" in arrays) or np.ndim(arrays["pos"]):
        return rows
    if np.asarray(arrays["full"]) and np.asarray(arrays["pos"]) % rows:
        raise McdistError(f"{origin} is a buffer that has overwritten the start of some episodes. {FLATTEN}")
    return rows if np.asarray(arrays["full"]) else int(np.asarray(arrays["pos"]))


def _refuse_idle_steps(
    origin: str, headers: Mapping[str, str], turned: dict[str, Array], ends: np.ndarray, by_env: bool
) -> None:
    """Refuse entries that are no steps: padding, the empty part of a buffer, and calls that only reset an env."""
    pays = turned[headers["reward"]].reshape(ends.shape) != 0
    is_over = np.cumsum(ends, axis=1) - ends > 0  # an episode has ended earlier in the row
    stays_set, is_alone = ends[is_over].all(), not ends[is_over].any()
    if is_over.any() and not ends.all() and (stays_set or (is_alone and pays.any() and not pays[is_over].any())):
        raise McdistError(f"{origin} seems to be padded after each episode's end. Leave the padding out. {FLATTEN}")
    is_used = np.logical_or.reduce([(x != 0).reshape(*ends.shape, -1).any(axis=(0, 2)) for x in turned.values()])
    if by_env and ends.any():
        used = np.flatnonzero(is_used)[-1] + 1
        if len(is_used) - used > ends[:, :used].size / ends.sum():  # longer than the episodes
            raise McdistError(f"{origin} has only zeros after step {used:,}. Of a buffer, give the part [:pos].")
    after_end = np.pad(ends[:, :-1], ((0, 0), (1, 0)))
    is_done = any(plain_name(header) in DONE for header in headers.values())
    # Gymnasium's vector envs spend a call on each reset. Those of Stable-Baselines3, which says `dones`, do not.
    if after_end.any() and not (pays | ends)[after_end].any() and (pays[:, 0].all() or (by_env and not is_done)):
        raise McdistError(
            f"In {origin}, no step after an end has a reward, so these may be the calls in which a vector env only "
            f"resets. Leave out such calls. {FLATTEN}"
        )


def refuse_lists_of_no_steps(rows: Rows, steps: Rows) -> None:
    """Refuse lists by env or by part of the reward, whose row is one step. `steps` are the `rows` unrolled."""
    width, rest = divmod(len(steps), len(rows))
    names = list(filter(is_end_flag, rows.columns))
    if "episode" in rows or LIST_ENDS in rows or rest or width < 2 or len(rows) < 3 or not names:
        return
    flags = [np.asarray(as_flags(steps.columns[name]).fill_null(False)) for name in names]
    ends = np.logical_or.reduce(flags).reshape(-1, width)
    if LIST_ENDS not in steps:
        are_steps = ends[:, :-1].any() and has_no_single_steps(ends) and not has_no_single_steps(ends.reshape(-1, 1))
    else:  # each row has one flag. As episodes, all rows would be done, and would have several actions
        has_one_action = "action" in rows and not holds_lists(rows.columns["action"])
        is_done = any(plain_name(rows.headers[name]) in DONE for name in names)
        are_steps = 0 < ends[:, -1].mean() < 0.5 and (is_done or has_one_action)
    if are_steps:
        why = (
            "a list seems to hold one step of several envs, or the parts of one reward. "
            "Give a row for each step of each env, with one reward and a column episode."
        )
        raise rows.error(0, "reward", why)


def refuse_packed(rows: Rows, steps: Rows, names: list[str]) -> None:
    """RLlib pickles and compresses a batch's observations, or each one, and writes that in Base64."""
    for name in [name for name in names if name in rows]:
        cell = steps.columns[name][0].as_py()
        text = cell.decode("latin-1") if isinstance(cell, bytes) else cell if isinstance(cell, str) else ""
        is_one_for_all = steps is not rows and rows.columns[name][0].as_py() == cell
        is_observation = "obs" in plain_name(rows.headers[name])
        is_base64 = re.fullmatch(r"[A-Za-z0-9+/]{16,}={0,2}", text)
        if text.startswith(("BCJNG", '\x04"M\x18')) or (is_base64 and is_one_for_all and is_observation):  # or LZ4
            why = (
                "it is compressed and pickled, and mcdist never unpickles. Write the log with RLlib's "
                "output_compress_columns=[], or unpack it with RLlib's own reader."
            )
            raise rows.error(0, name, why)
