"""Brings the index up to the derived sessions. Readers run it, so that recording never pays for it."""

import sqlite3
from collections import Counter

from msgspec.structs import replace

from witty_insight.errors import WittyError, fault
from witty_insight.insights.findings import find
from witty_insight.insights.findings.finding import ERROR_KINDS
from witty_insight.insights.search import texts
from witty_insight.insights.steps import is_call, model_of
from witty_insight.insights.tokens import breakdown
from witty_insight.insights.usage import tallies
from witty_insight.model.gaps import is_uncounted, is_unpriced
from witty_insight.model.group import Group
from witty_insight.model.json_text import Json
from witty_insight.pipeline.deriving import code_stamp
from witty_insight.pipeline.sessions import SessionReader
from witty_insight.pricing.cost import total_cost
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived
from witty_insight.store.index import Index, Indexed, Listed
from witty_insight.store.processes import Processes
from witty_insight.trajectory.convert import Session

# Sessions are indexed until they hold this many calls, and then committed.
_BATCH_CALLS = 1000
_INDEXING_CODE = ("insights/*.py", "insights/findings/*.py")


class Indexer:
    def __init__(self, database: Database, reader: SessionReader) -> None:
        self._database = database
        self._reader = reader
        self._derived = Derived(database)
        self._index = Index(database)

    def catch_up(self) -> None:
        """Follows the deriver's. Needs no write access if there is nothing to do."""
        stamp = f"{code_stamp()} {code_stamp(_INDEXING_CODE)} {self._reader.prices.stamp}"
        with self._database.reading():
            current = self._database.state("indexed_by") == stamp
            misses = Processes(self._database).count_misses()
            has_new_misses = misses != self._database.state("indexed_misses")
            # An exit or a miss changes a session without adding a call to it.
            find_changed = self._index.running_sessions if has_new_misses else self._index.ended_sessions
            changed = find_changed() if current else []
            # A busy recorder would otherwise keep a reader here for ever.
            goal = self._derived.changes()
        if changed or has_new_misses or not current:
            with self._database.writing():
                if self._database.state("indexed_by") != stamp:
                    self._index.reset()
                    self._derived.mark_all_stale()
                    self._database.set_state("indexed_by", stamp)
                self._derived.mark_stale(changed)
                goal = self._derived.changes()
                self._database.set_state("indexed_misses", misses)
        while self._index_some(goal):
            pass

    def current(self, session: str) -> Indexed | None:
        """Runs inside a transaction of the caller's, in which the index may be behind."""
        return self._read(session) if self._derived.is_stale(session) else self._index.read(session)

    def _index_some(self, goal: int) -> bool:
        done: dict[str, Indexed | None] = {}
        with self._database.reading():
            cursor, calls = self._derived.changes(), 0
            for session in self._derived.stale(goal, _BATCH_CALLS):
                done[session] = indexed = self._read(session)
                calls += indexed.groups[0].group.calls if indexed else 1
                if calls >= _BATCH_CALLS:
                    break
        if done:
            with self._database.writing():
                for session, indexed in done.items():
                    if self._derived.take_stale(session, cursor):
                        self._index.replace(session, indexed)
        return bool(done)

    def _read(self, id: str) -> Indexed | None:
        groups = self._derived.groups_of(id)
        if not groups:
            return None
        try:
            return self._read_groups(id, groups)
        except (WittyError, sqlite3.Error):
            raise
        except Exception as error:
            # A fault of ours on one session must not take every list with it. Its count of findings stays unknown.
            fault(error)
            listed = [Listed(replace(group, complete=False), {group.model}, True) for group in groups]
            return Indexed(listed, [], [], set(), set())

    def _read_groups(self, id: str, groups: list[Group]) -> Indexed:
        session = self._reader.session(id)
        document = self._reader.document(groups[0], session)
        tokens = breakdown(document, self._reader.prices)
        findings = find(document, tokens, self._reader.prices)
        homes = [
            (found.kind, home) for found in findings for home in (id, found.trace_id, found.conversation_id)
        ]
        counts = Counter(home for _, home in homes)
        with_errors = {home for kind, home in homes if kind in ERROR_KINDS}
        calls: dict[str, list[Json]] = {group.id: [] for group in groups}
        for step in filter(is_call, document["steps"]):
            for home in (id, step["extra"]["trace_id"], step["extra"]["conversation_id"]):
                calls[home].append(step)
        listed = []
        pod: Json = next((one for one in document["extra"].get("processes", ()) if "pod" in one), {})
        for group in groups:
            is_all = isinstance(session, Session) and len(calls[group.id]) == len(calls[id])
            own = document if is_all or group.id == id else session.convert(group)
            completed = replace(
                group,
                steps=len(own["steps"]),
                complete=own["extra"]["complete"],
                cost_usd=total_cost(calls[group.id]),
                unpriced_calls=sum(map(is_unpriced, calls[group.id])),
                uncounted_calls=sum(map(is_uncounted, calls[group.id])),
                findings=counts[group.id],
                pod=pod.get("pod"),
                namespace=pod.get("namespace"),
            )
            listed.append(Listed(completed, set(map(model_of, calls[group.id])), group.id in with_errors))
        entries = session.entries if isinstance(session, Session) else []
        processes = (entry.call.exchange.process for entry in entries if entry.exit is None)
        return Indexed(
            groups=listed,
            tallies=tallies(document, tokens),
            findings=findings,
            texts={text for step in document["steps"] for _, text in texts(step) if text},
            running={(process.pid, process.started_ns) for process in processes if process},
        )
