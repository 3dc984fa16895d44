"""Tables that have each episode's return, and no steps."""

from mcdist.errors import McdistError
from mcdist.ingest.log import CheckedLog
from mcdist.ingest.options import ALIASES, ColumnNames
from mcdist.ingest.unnamed import is_end_flag
from mcdist.io.tables.wanted import UNNAMED, plain_name

MONITOR = {"r", "l", "t"}  # as Stable-Baselines3's Monitor writes an episode's return, length and time
RETURNS = {"return", "returns", "episode_return", "episode_returns", "episode_reward", "total_reward"}


def with_returns(columns: ColumnNames, headers: list[str], gamma: float) -> ColumnNames:
    """The setting `columns`, with what it takes to read such a table, if this is one."""
    names = set(map(plain_name, headers))
    returns = {"r"} if names >= MONITOR else names & RETURNS

    def has(ours: str) -> bool:
        return bool(columns.get(ours) or names & {ours, *ALIASES.get(ours, ())})

    is_named = plain_name(columns.get("reward")) in returns
    if has("action") or not (is_named or (len(returns) == 1 and not has("reward"))):
        return dict(columns)
    reward = columns["reward"] if is_named else returns.pop()
    if gamma != 1:
        raise McdistError(f"The column {reward} has whole returns, which cannot be discounted. Leave gamma out.")
    if has("episode"):
        return {"step": None, **columns, "reward": reward}
    has_steps = has("step") or any(is_end_flag(UNNAMED + name) for name in names)
    return {**({} if has_steps else {"episode": None}), **columns, "reward": reward}


def refuse_returns_as_steps(log: CheckedLog) -> None:
    headers = log.parser.headers
    if "action" not in headers and plain_name(headers["reward"]) in RETURNS and log.steps > log.episodes:
        raise McdistError(
            f"The column {headers['reward']} seems to hold whole returns, but an episode has several rows. "
            "If each row is an episode, set columns.episode=null. If it is a step, call the column reward."
        )
