"""An evaluation's table with a row for each episode and target, which is spooled as the shards come in."""

import numpy as np
import pyarrow as pa

from mcdist.core.metrics import LENGTH, Aggregate, aggregates_of
from mcdist.estimators.tallies.episodes import AGGREGATES, CUT, RETURN, STEPS, WEIGHT
from mcdist.problems.sampling import Sampling
from mcdist.run.shard_result import ShardResult
from mcdist.settings.groups import EstimateSettings
from mcdist.store.spool import Spool
from mcdist.tasks.estimating.questions import Questions

USUAL_EPISODES = 100_000  # at most, for an env whose episodes can be played again from their seeds
SHARD_ROWS = 1 << 18
OWN_COLUMNS = ("target", "episode", "return", "length", "cut", "weight", "seed", "id")


def is_wanted(settings: EstimateSettings, sampling: Sampling, episodes: int) -> bool:
    if settings.per_episode is not None:
        return settings.per_episode
    return sampling.reset_seeds is not None and episodes <= USUAL_EPISODES


class EpisodeTable:
    def __init__(self, questions: Questions, spool: Spool) -> None:
        self.spool, self.reset_seeds = spool, questions.sampling.reset_seeds
        self.targets = pa.array(list(questions.sampling.exact), pa.string())
        self.most_episodes = max(SHARD_ROWS // len(self.targets), 1)  # in a shard
        self.fields = _fields(questions)
        if questions.sampling.episode_ids:
            ids = questions.sampling.episode_ids()  # not kept, since a run resumes on a log whose ids alone differ
            spool.derived["id"] = lambda rows: ids.take(rows["episode"])

    def add(self, result: ShardResult) -> None:
        """The rows are the last parts, one for each target. Each episode's rows stand together."""
        parts = result.parts[-len(self.targets) :]
        episodes = parts[0].keys
        rows = np.stack([part.records for part in parts], axis=1).reshape(len(episodes) * len(parts), -1)
        target = np.tile(np.arange(len(parts), dtype=np.int32), len(episodes))
        columns = {
            "target": pa.DictionaryArray.from_arrays(target, self.targets),
            "episode": episodes.repeat(len(parts)),
            "return": rows[:, RETURN],
            "length": rows[:, STEPS].astype(np.int64),
            "cut": rows[:, CUT] > 0,
            "weight": rows[:, WEIGHT],
            **{name: pa.array(rows[:, field], from_pandas=True) for name, field in self.fields.items()},
        }
        if self.reset_seeds:
            columns["seed"] = self.reset_seeds(int(episodes[0]), len(episodes)).repeat(len(parts))
        self.spool.add(pa.record_batch(columns))


def _fields(questions: Questions) -> dict[str, int]:
    """The column of each aggregate. It takes the name of a metric that is just that aggregate."""
    labels = {each.metric.numerator: each.label for each in questions.metrics if each.metric.denominator is None}
    fields: dict[str, int] = {}
    for field, aggregate in enumerate(aggregates_of(each.metric for each in questions.metrics), AGGREGATES):
        name = labels.get(aggregate, str(aggregate))
        if name in OWN_COLUMNS or name in fields:
            name = f"{aggregate.reduction.value}:{aggregate.output}"
        if aggregate != Aggregate(LENGTH):
            fields[name] = field
    return fields
