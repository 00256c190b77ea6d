"""Deletes whole sessions, with all that was derived from them."""

from collections.abc import Iterator
from datetime import datetime
from itertools import accumulate
from typing import NamedTuple

from witty_insight.effects.session import owners_in
from witty_insight.model.exchange import ALL_TIME, NEAR_NS
from witty_insight.model.group import Group, timestamp
from witty_insight.model.transcript import id_for
from witty_insight.pipeline.sieves import names_of_calls
from witty_insight.retention.sweeping import Marks, sweep
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived
from witty_insight.store.documents import Documents
from witty_insight.store.index import all_indexes
from witty_insight.store.processes import Processes
from witty_insight.store.revisions import Revisions
from witty_insight.store.ties import Ties
from witty_insight.store.trackings import Trackings
from witty_insight.store.transcripts import Transcripts
from witty_insight.store.words import Words

_BATCH_CALLS = 5000
# Roughly what a call adds to the derived tables and the index.
_DERIVED_BYTES = 1500
# An agent has written a reply down by then.
_WRITING_NS = 10**9


class Candidate(NamedTuple):
    id: str
    ended: str
    calls: int


class Pruner:
    """Takes a store that has been derived. Its methods make their own transactions."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._execute = database.execute
        self._transcripts, self._ties, self._trackings = (
            Transcripts(database),
            Ties(database),
            Trackings(database),
        )
        self._derived, self._revisions, self._words = Derived(database), Revisions(database), Words(database)

    def candidates(self) -> list[Candidate]:
        """The longest idle first. A warm-up or a transcript that no call followed is one too, with no calls."""
        strays = (
            "SELECT session, max(started_ns) FROM derived_calls"
            " WHERE session NOT IN (SELECT id FROM derived_groups) GROUP BY 1"
            " UNION ALL SELECT DISTINCT session, 0 FROM derived_transcripts"
            " WHERE session NOT IN (SELECT id FROM derived_groups UNION SELECT session FROM derived_calls)"
        )
        with self._database.reading():
            found = [
                Candidate(group.id, group.ended, group.calls) for group in self._derived.groups("session")
            ]
            found += [Candidate(id, timestamp(at_ns), 0) for id, at_ns in self._execute(strays)]
        return sorted(found, key=lambda candidate: candidate.ended)

    def beyond(
        self, size: int, candidates: list[Candidate], staying: list[Candidate], going: list[Candidate]
    ) -> list[Candidate]:
        """The first candidates, as many as must go for the store to fit. The cost of its indexes is an estimate."""
        with self._database.reading():
            if (used := self._database.used_bytes()) <= size:
                return []
            marks = Marks(self._database)
            # What sessions share counts towards the one that stays longest.
            needed = [
                0,
                *accumulate(self._weight(one, marks) for one in [*staying, *candidates[::-1], *going]),
            ]
            fixed = self._database.empty_bytes()
        totals = needed[len(staying) + 1 :][: len(candidates)]
        fitting = sum(fixed + total * (used - fixed) / needed[-1] <= size for total in totals)
        return candidates[: len(candidates) - fitting]

    def delete(self, doomed: list[Candidate]) -> list[Candidate]:
        """Returns those that went: one that has grown since it was chosen stays."""
        deleted = []
        for batch in _batches(doomed):
            with self._database.writing():
                batch = list(filter(self._is_unchanged, batch))
                self._delete([candidate.id for candidate in batch])
            deleted += batch
        return deleted

    def clean_up(self) -> None:
        """Also finishes the work of a prune that was killed."""
        sweep(self._database)
        with self._database.reading():
            version, words = self._words.version(), self._words.orphaned()
            (oldest,) = self._execute("SELECT min(started_ns) FROM derived_calls").fetchone()
        with self._database.writing():
            if self._words.version() == version:
                self._words.purge(words)
            Processes(self._database).prune((oldest or 2**62) - NEAR_NS)
            self._trackings.delete_unused(self._trackings.idle_since((oldest or 2**62) - NEAR_NS))
            self._trackings.contents.sweep()

    def _weight(self, candidate: Candidate, marks: Marks) -> int:
        exchanges = (
            "SELECT head, length(response) FROM derived_calls JOIN exchanges USING (row) WHERE session = ?"
        )
        rows = self._execute(exchanges, (candidate.id,)).fetchall()
        recorded: int = sum(
            len(head) + response + marks.keep(head) + _DERIVED_BYTES for head, response in rows
        )
        logged = sum(map(self._transcripts.size, self._ties.transcripts_of(candidate.id)))
        imported = sum(map(Documents(self._database).size, self._documents([candidate.id])))
        files = sum(map(self._trackings.share_of_size, self._trackings.of_session(candidate.id)))
        return 1 + recorded + logged + imported + files

    def _documents(self, sessions: list[str]) -> set[str]:
        query = "SELECT id FROM derived_documents WHERE session = ?"
        return {id for session in sessions for (id,) in self._execute(query, (session,))}

    def _is_unchanged(self, candidate: Candidate) -> bool:
        group = self._derived.group(candidate.id)
        is_same = (group.ended, group.calls) == candidate[1:] if group else not candidate.calls
        return is_same and not self._revisions.state(candidate.id).touched

    def _delete(self, sessions: list[str]) -> None:
        Documents(self._database).delete(self._documents(sessions))
        groups = filter(None, map(self._derived.group, sessions))
        owners = [(group, owners_in(self._revisions.subjects(group.id))) for group in groups]
        trackings = {one for session in sessions for one in self._trackings.of_session(session)}
        for session in sessions:
            self._delete_transcripts(session)
            for statement in (
                "DELETE FROM exchanges WHERE row IN (SELECT row FROM derived_calls WHERE session = ?)",
                "DELETE FROM shipped WHERE session = ?",
                "DELETE FROM sent WHERE owner IN (SELECT id FROM derived_groups WHERE session = ?)",
            ):
                self._execute(statement, (session,))
            self._words.replace(session, (), str.split)
            for index in all_indexes(self._database):
                index.remove(session)
        self._derived.delete(sessions)
        self._trackings.delete_unused(trackings)
        for group, topics in owners:
            self._delete_effects(group, topics)
        self._database.set_state("unclean", 1)

    def _delete_transcripts(self, session: str) -> None:
        """The agent may still have its files, so the session's names are kept, as hashes, to keep it out."""
        ids = list(self._ties.transcripts_of(session))
        if not (group := self._derived.group(session)):
            self._transcripts.forget_files(ids)
        else:
            names = {id_for(name) for id in ids for name in self._ties.names_of(id)}
            names.update(call for id in ids for call in self._ties.calls_of(id))
            calls = [one.linked.call for one in self._derived.members(session)]
            telling = (
                [call for call in calls if call.own_session]
                + [call for call in calls if call.tools][:1]
                + calls[:1]
            )
            ended_ns = round(datetime.fromisoformat(group.ended).timestamp() * 10**9)
            self._transcripts.add_pruned(names.union(names_of_calls(telling)), ended_ns + _WRITING_NS)
        self._transcripts.delete(ids)

    def _delete_effects(self, gone: Group, owners: dict[str, str]) -> None:
        """Of a process that other sessions share, only those go that none of them can need."""
        facts = Processes(self._database)
        span = [
            round(datetime.fromisoformat(time).timestamp() * 10**9) for time in (gone.started, gone.ended)
        ]
        for topic, owner in owners.items():
            if not (sharers := set(self._revisions.subscribers(topic, 0))):
                facts.delete_activities(owner, *ALL_TIME)
            elif sharers.isdisjoint(self._derived.sessions_during(gone.started, gone.ended)):
                facts.delete_activities(owner, *span)


def _batches(candidates: list[Candidate]) -> Iterator[list[Candidate]]:
    batch: list[Candidate] = []
    calls = 0
    for candidate in candidates:
        batch.append(candidate)
        calls += candidate.calls
        if calls >= _BATCH_CALLS or candidate is candidates[-1]:
            yield batch
            batch, calls = [], 0
