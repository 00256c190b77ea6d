"""The loop of `run` and `watch`: from a live capture into the store."""

import ctypes
import gc
import math
import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cache
from importlib import import_module
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from witty_insight.capture.source import Batch, Source
from witty_insight.dialects import may_be_call
from witty_insight.model.exchange import Annotation, Exchange, Miss, Process, mark_of
from witty_insight.model.stream import Chunk, Event
from witty_insight.pipeline.secret_sources import SecretSources
from witty_insight.recording.contents import ContentKeeper
from witty_insight.recording.effects import EffectKeeper
from witty_insight.recording.launch_folders import LaunchFolders
from witty_insight.recording.storing import Storing
from witty_insight.recording.whereabouts import with_project
from witty_insight.render.terminal import say
from witty_insight.wire.traffic import Traffic

_DERIVE_SECONDS = 0.5
# While bytes arrive, each derive is followed by a pause of several times its length, to leave the agent the cores.
_DERIVE_SPACING = 4
# If events have waited this long, all time goes to storing them, since only they can be lost.
_LATE_NS = 10**9
_RELEASE_SECONDS = 60
_IDLE_SECONDS, _LONGEST_IDLE_SECONDS = 0.5, 3
_BATCHES_AHEAD = 128
_SILENCE_SECONDS, _HURRIED_SILENCE_SECONDS = 30, 2
_UNFINISHED = "The capture stopped answering, so its last calls may be missing."

_Fact = TypeVar("_Fact", bound=Annotation)
Listener = Callable[[list[Miss]], None]


class _ParsedBatch(NamedTuple):
    batch: Batch
    exchanges: list[Exchange]
    unparsed: list[Miss]


class Recorder:
    def __init__(
        self,
        source: Source,
        storing: Storing,
        on_unparsed: Listener,
        on_uncaptured: Listener,
        *,
        is_one_command: bool = False,
        contents: ContentKeeper | None = None,
        protected: tuple[str, ...] = (),
    ) -> None:
        self._id = mark_of(os.getpid(), time.time_ns())
        self._source = source
        self._storing = storing
        self._contents = contents
        self._on_unparsed = on_unparsed
        self._on_uncaptured = on_uncaptured
        self._effects = EffectKeeper(is_one_command=is_one_command, protected=protected)
        self._secrets = SecretSources(storing.redactor.known.add)
        self._folders = LaunchFolders()
        self.traffic = Traffic(may_be_call)
        self.mark: Callable[[Exchange], Exchange] = lambda exchange: exchange
        """Is applied to each exchange before it is stored."""
        self.count: Callable[[list[Exchange], list[Annotation]], None] | None = None
        """Is given each batch as it comes, in a thread that never waits for the store."""
        self.has_missed = False
        """Whether calls may have been missed."""
        self.look: Callable[[bool], None] = lambda has_news: None
        """Is called after each batch, with whether the store may have gained."""
        self.on_call: Callable[[Process | None], None] = lambda process: None
        """Is given the process of each exchange of one that makes model calls."""
        self.waits_for_store = True
        """Whether the end may take more than a moment for a store that is locked or behind."""
        self.is_stopping = self.is_hurried = self.is_paused = False
        self._busy_at = time.monotonic()
        self._batches: Generator[_ParsedBatch, None, None] | None = None

    def hurry(self) -> None:
        """Cuts short what the end waits for. May be called from any thread."""
        self.is_hurried = True

    def stop(self, status: int | None = None) -> None:
        """Takes the wait status of the recorded command. May be called from any thread."""
        self._source.stop(status)
        self.is_stopping = True

    def pause(self, status: int) -> None:
        """Like `stop`, but if processes outlive the command, `resume` and `record` go on with no gap."""
        self.is_stopping = True
        self._source.mark(status)

    def resume(self) -> None:
        self.is_stopping = self.is_hurried = self.is_paused = False
        self.waits_for_store = True

    def record(self) -> None:
        """Returns once the source has stopped or `is_paused`, and all is stored that can be."""
        self._batches = self._batches or (_read_ahead(self._parse()) if self.count else self._parse())
        try:
            self._store_batches(self._batches)
        finally:
            if not self.is_paused:
                self._batches.close()
        # Whatever is still open belongs to a process that goes on.
        cut = [] if self.is_paused else self.traffic.close(time.time_ns(), cut=True)
        _, last, unparsed = self._counted(Batch([], []), cut)
        self._secrets.notice(last, [], ())
        self._add(last, unparsed, [], None)
        if self._contents:
            self._contents.ask_for_last()
            if self._storing.stored:
                self._storing.derive_some()  # There is time for it while the files are read.
            self._add_files(lambda: self.is_hurried)
        self._storing.finish(lambda: self.is_hurried or not self.waits_for_store)

    def _store_batches(self, batches: Iterator[_ParsedBatch]) -> None:
        derive_at = release_at = math.inf
        pause, is_behind = _DERIVE_SECONDS, False
        for (events, annotations, environments, is_mark), exchanges, unparsed in batches:
            self._secrets.notice(exchanges, annotations, environments)
            has_news = self._add(exchanges, unparsed, annotations, time.time_ns()) | self._storing.catch_up()
            self.look(has_news)
            self._add_files(None)
            if is_mark and self._source.survivors():
                self.is_paused = True
                return
            if is_mark:
                self.stop()
            if has_news:
                derive_at = min(derive_at, time.monotonic() + pause)
                release_at = time.monotonic() + _RELEASE_SECONDS
            began = time.monotonic()
            if not self.is_stopping:
                _import_deriving()
            is_idle = not (events or annotations)
            if derive_at < math.inf or not self._storing.is_whole:
                self._busy_at = began
            if (began >= derive_at or (is_behind and is_idle)) and not _are_late(events):
                is_behind = self._storing.derive_some()
                pause = max(_DERIVE_SECONDS, _DERIVE_SPACING * (time.monotonic() - began))
                derive_at = time.monotonic() + pause if is_behind else math.inf
            elif began >= release_at and derive_at == math.inf:
                self._release_memory()
                release_at = math.inf

    def _parse(self) -> Generator[_ParsedBatch, None, None]:
        heard_at = time.monotonic()
        with closing(self._source.batches(self._idle_seconds)) as batches:
            for batch in batches:
                came_at = time.monotonic()
                if batch.events or batch.annotations:
                    self._busy_at = came_at
                yield self._counted(
                    batch, [one for event in batch.events for one in self.traffic.feed(event)]
                )
                if batch.events or not self.is_stopping:
                    heard_at = time.monotonic()
                elif came_at - heard_at > (_HURRIED_SILENCE_SECONDS if self.is_hurried else _SILENCE_SECONDS):
                    say(_UNFINISHED)
                    yield _ParsedBatch(Batch([], [Miss(at_ns=time.time_ns(), note=_UNFINISHED)]), [], [])
                    return

    def _idle_seconds(self) -> float:
        """What waits for a time to pass began at the last event, so it is late by a quarter at most."""
        quiet_seconds = 0 if self.is_stopping else time.monotonic() - self._busy_at
        return min(max(_IDLE_SECONDS, quiet_seconds / 4), _LONGEST_IDLE_SECONDS)

    def _counted(self, batch: Batch, exchanges: list[Exchange]) -> _ParsedBatch:
        exchanges = [with_project(self._folders.place(one)) for one in exchanges]
        asking = self.traffic.take_asking()
        if self._contents:
            self._contents.notice(asking, exchanges, batch.annotations)
        if self.count:
            self.count(exchanges, batch.annotations)
        return _ParsedBatch(batch, exchanges, self.traffic.take_misses())

    def _add_files(self, is_hurried: Callable[[], bool] | None) -> None:
        for facts in self._contents.take(self._secrets.read_file, is_hurried) if self._contents else ():
            self._storing.add([facts])

    def _own(self, fact: _Fact) -> _Fact:
        return replace(fact, recorder=self._id) if isinstance(fact, Miss) else fact

    def _release_memory(self) -> None:
        self._storing.release_memory()
        gc.collect()
        with suppress(AttributeError):  # Only glibc has it, and needs it.
            ctypes.CDLL(None).malloc_trim(0)

    def _add(
        self,
        exchanges: list[Exchange],
        unparsed: list[Miss],
        annotations: list[Annotation],
        now_ns: int | None,
    ) -> bool:
        """Returns whether there was anything. The last time, `now_ns` is None."""
        exchanges = [self.mark(replace(one, recorder=self._id)) for one in exchanges]
        unparsed, annotations = list(map(self._own, unparsed)), list(map(self._own, annotations))
        self._on_unparsed(unparsed)
        self._on_uncaptured(uncaptured := [fact for fact in annotations if isinstance(fact, Miss)])
        self.has_missed |= bool(unparsed or uncaptured)
        self._storing.add([*exchanges, *unparsed])
        # Only storing a process's exchanges shows whether it makes model calls.
        calls = [one for one in exchanges if self._storing.is_from_caller(one)]
        for call in calls:
            self.on_call(call.process)
            if self._contents:
                self._contents.note_call(call.process)
        annotations = self._effects.sift(calls if self._source.has_effects else [], annotations, now_ns)
        self._storing.add(annotations)
        return bool(exchanges or unparsed or annotations)


def _read_ahead(batches: Generator[_ParsedBatch, None, None]) -> Generator[_ParsedBatch, None, None]:
    """Runs the generator in a thread, so that it goes on while earlier batches are stored."""
    with closing(batches), ThreadPoolExecutor(1) as reader:
        ahead = deque(reader.submit(next, batches, None) for _ in range(_BATCHES_AHEAD))
        try:
            while parsed := ahead.popleft().result():
                ahead.append(reader.submit(next, batches, None))
                yield parsed
        finally:
            reader.shutdown(cancel_futures=True)


def _are_late(events: list[Event]) -> bool:
    last = next((event for event in reversed(events) if isinstance(event, Chunk)), None)
    return last is not None and time.time_ns() - last.at_ns > _LATE_NS


@cache
def _import_deriving() -> None:
    """The command has started by now. Any later, it might have changed our install, and its end would wait."""
    for name in ("deriving", "indexing", "summary", "tagging"):
        import_module(f"witty_insight.pipeline.{name}")
