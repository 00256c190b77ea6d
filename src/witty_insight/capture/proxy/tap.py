"""Hands what the proxy sees to the recorder, without ever making the agent wait for it."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection

from witty_insight.model.exchange import Miss, Process
from witty_insight.model.stream import Chunk, Closed, Event, Gap, HungUp, Opened

BACKLOG_BYTES = 64 << 20
MARK = "mark"
"""Sent in place of a batch, after all that came before the recorder asked for it."""
_BATCH_SECONDS = 0.05


class Tap:
    def __init__(
        self, recorder: Connection, *, is_muted: bool = False, last_words: Callable[[], object] = lambda: None
    ) -> None:
        """A muted tap hands on no traffic, as eBPF records it. `last_words` gives what to send after the end."""
        self._is_muted, self._last_words = is_muted, last_words
        self._recorder = recorder
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        self._waiting: list[Event | Miss] = []
        self._backlog = 0
        self._gaps: dict[tuple[int, bool], Gap] = {}
        self._has_news = threading.Event()
        self._is_ending = self._wants_mark = False
        self.is_over = False
        """True once the recorder has received everything, or has gone."""

    @property
    def is_recording(self) -> bool:
        return not (self._is_ending or self.is_over)

    @contextmanager
    def watching(self, process: Process | None, *, tls: bool) -> Iterator[Callable[[bool, bytes], None]]:
        connection = self.open(process, tls=tls)
        try:
            yield partial(self.chunk, connection)
        finally:
            self.close(connection)

    def open(self, process: Process | None, *, tls: bool) -> int:
        number = next(self._numbers)
        self._add(Opened(number, process, tls, recorded_through="proxy"))
        return number

    def chunk(self, connection: int, sent: bool, data: bytes) -> None:
        if not data:
            self._add(HungUp(connection, "client" if sent else "server", time.time_ns()))
        elif self._backlog < BACKLOG_BYTES:
            self._add(Chunk(connection, sent, data, time.time_ns()), len(data))
        elif not self.is_over:
            with self._lock:
                lost = self._gaps.get((connection, sent))
                self._gaps[connection, sent] = Gap(
                    connection, sent, len(data) + (lost.size if lost else 0), time.time_ns()
                )

    def close(self, connection: int) -> None:
        self._add(Closed(connection, time.time_ns()))

    def miss(self, process: Process | None, note: str) -> None:
        self._add(Miss(at_ns=time.time_ns(), process=process, note=note))

    def mark(self) -> None:
        with self._lock:
            self._wants_mark = True
        self._has_news.set()

    def end(self) -> None:
        self._is_ending = True
        self._has_news.set()

    def send_until_ended(self) -> None:
        """Runs in a thread of its own, since sending blocks when the recorder is behind."""
        try:
            while not self.is_over:
                self._has_news.wait()
                if not (self._is_ending or self._wants_mark):
                    time.sleep(_BATCH_SECONDS)
                with self._lock:
                    self._has_news.clear()
                    self._flush_gaps()
                    batch, self._waiting, self._backlog, self.is_over = self._waiting, [], 0, self._is_ending
                    wants_mark, self._wants_mark = self._wants_mark, False
                self._recorder.send(batch)
                if wants_mark:
                    self._recorder.send(MARK)
            self._recorder.send(None)
            self._recorder.send(self._last_words())
        except OSError:
            self.is_over = True

    def _add(self, event: Event | Miss, size: int = 0) -> None:
        if self.is_over or self._is_muted:
            return
        with self._lock:
            self._flush_gaps()
            self._waiting.append(event)
            self._backlog += size + 100
        if not self._has_news.is_set():
            self._has_news.set()

    def _flush_gaps(self) -> None:
        if self._gaps:
            # A lost request comes before its lost response.
            self._waiting += [self._gaps[key] for key in sorted(self._gaps, key=lambda key: not key[1])]
            self._gaps.clear()
