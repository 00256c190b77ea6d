"""Sends each span of a store to a collector once."""

import time
from collections.abc import Iterator
from contextlib import suppress

from witty_insight.model.group import Group
from witty_insight.model.trajectory import OutOfOrder
from witty_insight.otlp.collector import Collector
from witty_insight.otlp.spans import Span, Spans, number_for
from witty_insight.query import Queries
from witty_insight.store.sent import SentSpans
from witty_insight.trajectory.assembly import Followed

QUIET_SECONDS = 300
_BATCH_SPANS = 256
_BATCH_CHARACTERS = 1 << 20


class Sender:
    def __init__(self, store: Queries, sent: SentSpans, collector: Collector) -> None:
        self._store, self._sent, self._collector = store, sent, collector
        self.spans = 0
        self._unfinished: dict[str, tuple[Followed, Spans]] = {}

    @property
    def is_holding_back(self) -> bool:
        return bool(self._unfinished)

    def send(self, sessions: list[Group], *, wait_for_the_end: bool) -> None:
        """A span cannot be changed once sent, so `wait_for_the_end` holds back those of a trace that may go on."""
        unfinished, self._unfinished = self._unfinished, {}
        for session in sessions:
            whole = f"all of {number_for(repr((session.calls, session.steps, session.ended)), 8)}"
            if self._sent.has(session.id, whole):
                continue
            followed, spans = self._current(session, unfinished.get(session.id))
            is_quiet = time.time_ns() - spans.end_ns >= QUIET_SECONDS * 10**9
            may_go_on = wait_for_the_end and not is_quiet and not followed.trajectory.has_ended
            ready = spans.take(open_trace=followed.trajectory.steps[-1].trace if may_go_on else "")
            for batch in _batches([span for span in ready if not self._sent.has(span.trace, span.key)]):
                self._collector.send(batch)
                self._sent.add((span.trace, span.key) for span in batch)
                self.spans += len(batch)
            if spans.waiting:
                self._unfinished[session.id] = followed, spans
            else:
                self._sent.replace(session.id, [whole])

    def _current(self, session: Group, known: tuple[Followed, Spans] | None) -> tuple[Followed, Spans]:
        if known:
            with suppress(OutOfOrder):
                if change := self._store.advance(known[0]):
                    known[1].add(change)
                return known
        followed = self._store.follow("session", session.id)
        return followed, Spans(followed.trajectory)


def _batches(spans: list[Span]) -> Iterator[list[Span]]:
    batch: list[Span] = []
    size = 0
    for span in spans:
        batch.append(span)
        size += sum(map(len, span.content.values()))
        if len(batch) == _BATCH_SPANS or size >= _BATCH_CHARACTERS or span is spans[-1]:
            yield batch
            batch, size = [], 0
