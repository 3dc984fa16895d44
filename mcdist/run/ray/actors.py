"""Hands shards to Ray actors, and returns their results in order whatever happens to the actors."""

import collections
import functools
import itertools
import queue
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any

from mcdist.errors import McdistError
from mcdist.problems.source import Shard, Snapshot
from mcdist.run.ray.cluster import ActorHandle, Cluster
from mcdist.run.ray.pace import DEPTH, IN_FLIGHT, Pace, batch_seconds
from mcdist.run.threads import Results
from mcdist.run.worker import Job, Reduced

ATTEMPTS = 10  # at one call, each on another actor
LATE = 2.0  # seconds, and at least 5 times the usual, after which a call is also sent elsewhere
SILENCE = 10.0  # seconds without a sign of life, after which an actor is replaced
PATROL = 0.25  # seconds between two looks at the actors


@dataclass(eq=False)
class ActorCall:
    """Some shards that are sent together."""

    shards: list[Shard]
    results: list[Reduced] | None = None
    holders: int = 0  # actors that are at work on it
    failures: int = 0  # actors that died while they were
    sent: float = 0.0
    seconds: float = 0.0  # that the actor took

    @property
    def episodes(self) -> int:
        return sum(shard.count for shard in self.shards)


@dataclass(eq=False)
class Member:
    """What the learner knows of one actor."""

    handle: ActorHandle
    node: str | None = None  # known once Ray has found it a place
    job: Job | None = None  # loaded
    loading: bool = False
    calls: list[ActorCall] = field(default_factory=list)
    heard: float = 0.0  # when it last answered
    asked: float | None = None  # when a hello went unanswered
    gone: bool = False


class Actors:
    """Outlives a run, so that a sweep keeps its actors and their compiled kernels."""

    def __init__(self, cluster: Cluster, clock: Callable[[], float] = time.monotonic) -> None:
        self.cluster, self.clock = cluster, clock
        self.members: list[Member] = []
        self.events: queue.SimpleQueue[tuple[Future[Any], Member, Callable[[Any], None]]] = queue.SimpleQueue()
        self.job: Job | None = None
        self.open(None)

    def open(self, wanted: int | None) -> "Actors":
        """Begin a run on this many actors, or on one for every CPU, those that join included."""
        self.wanted = wanted
        self.retried = 0  # shards
        self.workers = 0  # the most that had the job at once
        self.nodes: set[str] = set()
        self.patience = SILENCE
        self.stillborn = 0  # actors in a row that died before they had the job
        self.patrolled = -PATROL
        self.idle_since = self.clock()
        return self

    def map(self, job: Job, shards: Iterator[Shard], snapshot: Snapshot | None) -> Results:
        """Each shard's result, in the order of the shards."""
        if job is not self.job:
            self.cluster.check_folders(job.shared)
            job.source.prepare_to_travel()
            self.job = job
            self.shared_job = self.cluster.share(job)
            self.pace = Pace()
        self.shared_snapshot = snapshot and self.cluster.share(snapshot)
        self.window: collections.deque[ActorCall] = collections.deque()  # sent and not yet delivered, in plan order
        self.orphans: collections.deque[ActorCall] = collections.deque()  # whose actors were lost
        loaded = [member for member in self.members if member.job is job]
        # An actor stands here once for each call that it has room for.
        self.free = collections.deque(
            member for depth in range(DEPTH) for member in loaded if len(member.calls) <= depth
        )
        self.shards = shards
        self.upcoming = collections.deque(itertools.islice(shards, 1))  # the next shard, if there is one
        self.patrolled = -PATROL
        self.began = self.clock()
        self.flying = 0  # shards
        try:
            while self.window or self.upcoming:
                if self.clock() - self.patrolled >= PATROL:
                    self._patrol()
                self._dispatch()
                if self.window and self.window[0].results is not None:
                    yield from self._deliver(self.window.popleft())
                else:
                    self._handle_event(PATROL)
        finally:
            for call in self.window:
                call.results = []  # whatever becomes of it now is of no interest

    def _deliver(self, call: ActorCall) -> Results:
        self.flying -= len(call.shards)
        began = self.clock()
        for shard, result in zip(call.shards, call.results or (), strict=False):
            if isinstance(result, Exception):
                raise result
            yield shard, result
        self.pace.note_merge(call.seconds, self.clock() - began)

    def close(self) -> None:
        """No actor may still be writing when the run commits."""
        deadline = self.clock() + 0.5
        while any(member.calls for member in self.members) and self.clock() < deadline:
            self._handle_event(0.05)
        releasing = [self.cluster.release(member.handle) for member in self.members if member.job and not member.calls]
        if self.job and self.job.source.python:  # which may hold an env open
            wait(releasing, timeout=LATE)
        for member in list(self.members):
            member.job = None
            if member.calls or member.node is None or not self.cluster.private:
                self._remove(member)  # on a shared cluster, an idle actor would hold a CPU
        self.job = self.shared_job = self.shared_snapshot = None

    def _watch(self, future: Future[Any], member: Member, then: Callable[[Any], None]) -> None:
        future.add_done_callback(lambda done: self.events.put((done, member, then)))

    def _handle_event(self, timeout: float) -> None:
        try:
            future, member, then = self.events.get(timeout=timeout)
        except queue.Empty:
            return
        if member.gone:
            return
        if (error := future.exception()) is None:
            member.heard = self.clock()
            then(future.result())
        elif self.cluster.is_loss(error):
            self._lose(member, str(error).strip().splitlines()[0])
        else:
            self._remove(member)
            raise error

    def _dispatch(self) -> None:
        while self.free:
            while self.orphans and self.orphans[0].results is not None:
                self.orphans.popleft()
            if not self.orphans and (self._is_full() or not self.upcoming):
                return
            member = self.free.popleft()
            if not member.gone:
                self._send(member, self.orphans.popleft() if self.orphans else self._next_call())

    def _is_full(self) -> bool:
        actors = len(self.members)
        return len(self.window) > 2 * DEPTH * actors or self.flying >= self.pace.most_flying(actors)

    def _next_call(self) -> ActorCall:
        """Several shards to a call when they are short, or the actors many."""
        most_shards, most_episodes = self.pace.batch_limits(len(self.members), self.clock() - self.began)
        call = ActorCall([self._next_shard()])
        room = most_episodes - call.episodes
        while self.upcoming and len(call.shards) < most_shards and self.upcoming[0].count <= room:
            call.shards.append(self._next_shard())
            room -= call.shards[-1].count
        self.window.append(call)
        self.flying += len(call.shards)
        return call

    def _next_shard(self) -> Shard:
        self.upcoming.extend(itertools.islice(self.shards, 1))
        return self.upcoming.popleft()

    def _send(self, member: Member, call: ActorCall) -> None:
        call.holders += 1
        call.sent = self.clock()
        member.calls.append(call)
        done = functools.partial(self._finish, member, call)
        self._watch(self.cluster.run(member.handle, call.shards, self.shared_snapshot), member, done)

    def _finish(self, member: Member, call: ActorCall, answer: tuple[float, list[Reduced]]) -> None:
        member.calls.remove(call)
        call.holders -= 1
        self.stillborn = 0
        if member.job is self.job and member.calls:
            self.free.append(member)
        elif member.job is self.job:  # an idle actor goes first
            self.free.appendleft(member)
        if call.results is None:
            call.seconds, call.results = answer
            self.pace.note_answer(call.seconds, call.episodes, getattr(call.results[0], "nbytes", IN_FLIGHT))
            self.nodes.add(str(member.node))

    def _patrol(self) -> None:
        while not self.events.empty():  # an actor is not late if its answer is waiting for the learner
            self._handle_event(0)
        now = self.patrolled = self.clock()
        usual_silence = max(LATE, DEPTH * batch_seconds(len(self.members), now - self.began))
        self._resize(self.wanted or max(self.cluster.cpus(), 1))
        for member in [member for member in self.members if member.node]:
            if member.asked is None:
                self._load(member)
                if now - member.heard > usual_silence:
                    self._greet(member)
            elif now - max(member.asked, member.heard) > self.patience:
                self.patience *= 1.25  # in case it is the user's code that holds the GIL
                self._lose(member, "it stopped answering")
        self._duplicate_late_calls(now)
        self._say_if_waiting(now)

    def _resize(self, wanted: int) -> None:
        idle = [member for member in reversed(self.members) if not member.calls]
        for member in idle[: max(len(self.members) - wanted, 0)]:
            self._remove(member)
        # Actors that wait for a CPU are what asks the autoscaler for more.
        for _ in range(wanted - len(self.members)):
            member = Member(self.cluster.spawn())
            self.members.append(member)
            self._greet(member)

    def _greet(self, member: Member) -> None:
        def answered(node: str) -> None:
            member.node, member.asked = node, None
            self._load(member)

        member.asked = self.clock()
        self._watch(self.cluster.hello(member.handle), member, answered)

    def _load(self, member: Member) -> None:
        job = self.job
        if job is None or member.job is job or member.loading or member.calls:
            return

        def loaded(error: Exception | None) -> None:
            member.loading = False
            if job is self.job:
                if error:
                    raise error
                member.job = job
                self.free.appendleft(member)
                self.free.extend([member] * (DEPTH - 1))
                self.workers = max(self.workers, sum(m.job is job for m in self.members))

        member.loading, member.job = True, None
        self._watch(self.cluster.load(member.handle, self.shared_job), member, loaded)

    def _duplicate_late_calls(self, now: float) -> None:
        if self.pace.episode_seconds is None:
            return
        idle = [member for member in dict.fromkeys(self.free) if not member.calls and not member.gone]
        for call in self.window:
            if idle and call.results is None and 0 < call.holders < 3:
                usual = DEPTH * self.pace.episode_seconds * call.episodes
                if now - call.sent > max(LATE, 5 * usual):
                    self.retried += len(call.shards)
                    member = idle.pop()
                    self.free.remove(member)
                    self._send(member, call)

    def _say_if_waiting(self, now: float) -> None:
        if any(member.node for member in self.members):
            self.idle_since = now
        elif now - self.idle_since > 5 and not self.cluster.private:
            self.idle_since = now + 55
            print(
                f"mcdist: waiting for a free CPU on the Ray cluster, which has {self.cluster.cpus()}.", file=sys.stderr
            )

    def _remove(self, member: Member) -> None:
        member.gone = True
        self.members.remove(member)
        self.cluster.kill(member.handle)

    def _lose(self, member: Member, why: str) -> None:
        self._remove(member)
        self.stillborn += member.job is None
        if self.stillborn > ATTEMPTS * (len(self.members) + 1):
            raise McdistError(f"Ray's actors keep dying as they start: {why}")
        for place, call in enumerate(member.calls):
            call.holders -= 1
            if call.results is None and not call.holders:
                call.failures += place == 0  # only the first was running
                if call.failures == ATTEMPTS:
                    raise McdistError(
                        f"{ATTEMPTS} actors have died on the episodes from {call.shards[0].first:,}: {why}"
                    )
                self.retried += len(call.shards)
                self.orphans.append(call)
