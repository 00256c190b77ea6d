"""Sends each span of a store to a collector once."""

import time
from collections.abc import Iterator

from witty_insight.model.group import Group
from witty_insight.otlp.collector import Collector
from witty_insight.otlp.spans import Span, number_for, spans_of
from witty_insight.query import Store
from witty_insight.store.sent import Sent

QUIET_SECONDS = 300
_BATCH_SPANS = 256
_BATCH_CHARACTERS = 1 << 20


class Sender:
    def __init__(self, store: Store, sent: Sent, collector: Collector) -> None:
        self._store, self._sent, self._collector = store, sent, collector
        self.spans = 0
        self.is_holding_back = False

    def send(self, sessions: list[Group], *, wait_for_the_end: bool) -> None:
        """A span cannot be changed once sent, so `wait_for_the_end` holds back those of a trace that may go on."""
        self.is_holding_back = False
        for session in sessions:
            whole = f"all of {number_for(repr((session.calls, session.steps, session.ended)), 8)}"
            if self._sent.has(session.id, whole):
                continue
            document = self._store.trajectory("session", session.id)
            spans = spans_of(document)
            ready = spans
            if wait_for_the_end and spans and _may_go_on(document["extra"].get("processes", []), spans):
                latest = document["steps"][-1]["extra"]["trace_id"]
                ready = [span for span in spans if span.is_final or span.trace != latest]
            for batch in _batches([span for span in ready if not self._sent.has(span.trace, span.key)]):
                self._collector.send(batch)
                self._sent.add((span.trace, span.key) for span in batch)
                self.spans += len(batch)
            if len(ready) == len(spans):
                self._sent.replace(session.id, [whole])
            else:
                self.is_holding_back = True


def _may_go_on(processes: list[dict[str, object]], spans: list[Span]) -> bool:
    has_ended = processes and all("ended" in process for process in processes)
    return not has_ended and time.time_ns() - max(span.end_ns for span in spans) < QUIET_SECONDS * 10**9


def _batches(spans: list[Span]) -> Iterator[list[Span]]:
    batch: list[Span] = []
    size = 0
    for span in spans:
        batch.append(span)
        size += sum(map(len, span.content.values()))
        if len(batch) == _BATCH_SPANS or size >= _BATCH_CHARACTERS or span is spans[-1]:
            yield batch
            batch, size = [], 0
