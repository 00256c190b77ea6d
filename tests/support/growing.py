"""Records calls one by one while followers look on, and checks the outcome against a store that got all at once."""

from contextlib import closing, suppress

import msgspec
import pytest

from tests.support.dialogue import export_all, stored
from witty_insight.insights.examination import Examination
from witty_insight.model.trajectory import OutOfOrder
from witty_insight.otlp.spans import Spans
from witty_insight.pipeline.ingest import Ingest
from witty_insight.query import open_store
from witty_insight.viewer.session import SessionPage

KINDS = ("session", "trace", "conversation")


def record(ingest, *facts):
    """Does what a recorder does."""
    ingest.add(facts)
    while ingest.derive_some(300):
        pass


class Onlooker:
    """Follows one session as an open page and `otlp --follow` do."""

    def __init__(self, store, id):
        self._store, self._id = store, id
        self.starts = 0
        self._start()

    def _start(self):
        self.starts += 1
        self.followed = self._store.follow("session", self._id)
        self.spans = Spans(self.followed.trajectory)
        examination = Examination(self.followed.trajectory, self._store.prices)
        self.page = SessionPage(self._store.peek(self._id)[0], examination)

    def look(self):
        with suppress(OutOfOrder):
            if change := self._store.advance(self.followed):
                self.page.add(self._store.peek(self._id)[0], self.followed.revision, change)
                self.spans.add(change)
            return
        self._start()

    def seen(self):
        self.page.redraw(now=True)
        page, spans = self.page, self.spans.take("")
        return {
            "trajectory": self.followed.trajectory,
            "page": (page.page_marks, page.summary(), page.overview["findings"], page.overview["outline"]),
            "spans": {span.key: vars(span) | {"parent": span.parent and span.parent.key} for span in spans},
        }


def answers(store):
    sums = {
        by: {row.key: msgspec.to_builtins(row) for row in store.usage(by)} for by in ("model", "role", "tool")
    }
    return {
        "groups": [store.groups(kind) for kind in KINDS],
        "exports": [export_all(store, kind) for kind in KINDS],
        "findings": store.findings(),
        "hits": store.search("the"),
        "sums": sums,
    }


def assert_growing_equals_whole(facts, path):
    onlookers = {}
    with closing(Ingest(path)) as ingest, open_store(path) as store, stored(facts) as whole:
        for fact in facts:
            record(ingest, fact)
            for group in store.sessions():
                onlookers[group.id] = onlookers.get(group.id) or Onlooker(store, group.id)
                onlookers[group.id].look()
        grown, expected = answers(store), answers(whole)
        for by, rows in expected.pop("sums").items():
            assert grown["sums"][by].keys() == rows.keys()
            for key, row in rows.items():
                assert grown["sums"][by][key] == pytest.approx(row, abs=1e-9)
        for name, answer in expected.items():
            assert grown[name] == answer, name
        for group in whole.sessions():
            seen = onlookers[group.id].seen()
            for name, whole_view in Onlooker(whole, group.id).seen().items():
                assert seen[name] == whole_view, name
        return expected
