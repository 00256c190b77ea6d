"""A session is a set of recorded calls and transcripts that ties join. This works out those sets.

Calls are tied by their links. A transcript is tied to whatever has its session's name or one of its calls.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from witty_insight.model.fingerprint import Fingerprint, Linked, Position
from witty_insight.model.placement import group_id
from witty_insight.model.transcript import CallMark, id_for
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived, Member
from witty_insight.store.revisions import Revisions
from witty_insight.store.ties import Ties
from witty_insight.store.transcripts import Transcripts

# An agent writes a reply down within this time of its end.
_SLACK_NS = 3 * 10**9

_Rank = tuple[int, Position]


def rank(one: Linked) -> _Rank:
    """A session is named after the lowest."""
    is_counted = one.call.is_call and not (one.call.piece or one.link.original)
    return int(not is_counted), one.call.position


def _is_same(mark: CallMark, call: Fingerprint) -> bool:
    if not call.started_ns <= mark.at_ns <= call.ended_ns + _SLACK_NS:
        return False
    if mark.response_id and call.response_id:
        return mark.response_id == call.response_id
    return mark.completion_tokens == call.usage.completion_tokens


class Regrouping:
    """Every method runs inside a writing transaction of the caller's."""

    def __init__(self, database: Database) -> None:
        self._database, self._derived = database, Derived(database)
        self._ties, self._revisions = Ties(database), Revisions(database)

    def add_transcripts(self, ids: Iterable[str]) -> None:
        """Takes those that are new, or have grown."""
        for id in ids:
            if not (session := self._ties.session_of(id)):
                identity = Transcripts(self._database).identity(id)
                root, sibling = (
                    id_for(identity.agent, identity.session, ""),
                    self._ties.named(identity.session),
                )
                session = self._ties.session_of(sibling) if sibling else group_id("session", root)
                self._ties.add(id, session, root)
                self._ties.note(id, [identity.session])
            self._revisions.touch([session])
            self.check([id], session)

    def check(self, transcripts: Iterable[str], session: str) -> set[str]:
        """Regroups if one of a session's transcripts is tied to another session. Returns the sessions that changed."""
        others = {other for id in transcripts for _, other in self._neighbours(id)} - {session}
        return self.regroup({session, *others}) if others else set()

    def sessions_logging(self, call: Fingerprint) -> set[str]:
        """Those whose transcripts may be tied to a recorded call."""
        ids = {self._ties.named(call.own_session)} if call.own_session else set()
        if call.is_nameless and call.usage.prompt_tokens:
            marks = self._ties.marks_like(
                call.usage.prompt_tokens, call.started_ns, call.ended_ns + _SLACK_NS
            )
            ids |= {id for mark, id in marks if _is_same(mark, call)}
        return {self._ties.session_of(id) for id in ids if id}

    def regroup(self, sessions: set[str]) -> set[str]:
        """Returns all the sessions that it has touched."""
        members: dict[str, Member] = {}
        ranks: dict[str, _Rank] = {}
        transcripts: list[str] = []
        edges: list[tuple[str, str]] = []
        waiting, sessions = list(sessions), set(sessions)
        for session in waiting:
            for member in self._derived.members(session):
                id = member.linked.call.id
                members[id], ranks[id] = member, rank(member.linked)
                edges += ((id, other) for other in member.linked.link.joined())
            for id, root in self._ties.transcripts_of(session).items():
                transcripts.append(id)
                ranks[id] = 2, (0, root)
                for other, its_session in self._neighbours(id):
                    edges.append((id, other))
                    waiting += {its_session} - sessions
                    sessions.add(its_session)
        leaders = {id: id for id in ranks}

        def leader(id: str) -> str:
            while leaders[id] != id:
                leaders[id] = id = leaders[leaders[id]]
            return id

        for one, other in edges:
            if other in ranks:
                first, second = sorted((leader(one), leader(other)), key=ranks.__getitem__)
                leaders[second] = first
        new = {id: group_id("session", ranks[leader(id)][1][1]) for id in ranks}
        self._derived.move((one.row, new[id]) for id, one in members.items() if one.session != new[id])
        self._ties.move((id, new[id]) for id in transcripts)
        self._revisions.touch(touched := sessions.union(new.values()), is_rearranged=True)
        return touched

    def _neighbours(self, transcript: str) -> Iterator[tuple[str, str]]:
        """The ids of the transcripts and calls that it is tied to, each with its session."""
        names = self._ties.names_of(transcript)
        others = set(self._ties.sharing_calls(transcript))
        for name in names:
            first = self._ties.named(name)
            others.update(self._ties.all_named(name) if first == transcript else filter(None, [first]))
        yield from ((id, self._ties.session_of(id)) for id in others - {transcript})
        named = filter(None, map(self._derived.member, filter(None, map(self._ties.row_named, names))))
        yield from ((one.linked.call.id, one.session) for one in (*named, *self._same_calls(transcript)))

    def _same_calls(self, transcript: str) -> list[Member]:
        """For agents that put no name on the wire. A call that parallel runs have in common proves nothing."""
        found: dict[CallMark, list[Member]] = defaultdict(list)
        for mark, row in self._ties.rows_like(transcript):
            if (member := self._derived.member(row)) and _is_same(mark, member.linked.call):
                found[mark].append(member)
        sure = [same[0] for same in found.values() if len({one.session for one in same}) == 1]
        if sure or not found:
            return sure
        # The runs are alike in every count, so they are paired off in the order of their last calls.
        mark, same = found.popitem()
        calls = sorted(same, key=lambda one: (one.linked.call.ended_ns, one.linked.call.id))
        span = calls[0].linked.call.started_ns, calls[-1].linked.call.ended_ns + _SLACK_NS
        rivals = [id for _, id in self._ties.marks_like(mark.prompt_tokens or 0, *span)]
        if len(rivals) == len(calls) and transcript in rivals:
            return [calls[rivals.index(transcript)]]
        return [min(calls, key=lambda one: abs(one.linked.call.ended_ns - mark.at_ns))]
