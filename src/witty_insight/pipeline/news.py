"""What was found in the calls that one recorder stores."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from witty_insight.model.filters import Filters
from witty_insight.model.finding import Finding, identity_of
from witty_insight.model.group import timestamp
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived
from witty_insight.store.revisions import Revisions

if TYPE_CHECKING:
    from witty_insight.store.index import Index

# An exit or an effect can bring a finding with no new call, so sessions are watched for a while.
_SESSIONS_WATCHED = 500
_FINDINGS_REMEMBERED = 100_000


class News:
    """A resumed session counts only from the time at which the recording began."""

    def __init__(self, began_ns: int) -> None:
        self._began = timestamp(began_ns)
        self._watched: dict[str, int] = {}
        """Each session's revision when it was last read."""
        self._told: dict[int, None] = {}

    def read(self, database: Database, index: "Index", rows: Iterable[int]) -> list[Finding]:
        """Takes the calls that are new, and returns the findings that are. It runs while reading."""
        derived, found = Derived(database), list[Finding]()
        for id in {member.session for member in filter(None, map(derived.member, rows))}:
            self._watched[id] = self._watched.pop(id, -1)
        for id, seen in self._watched.items():
            if seen < (revision := Revisions(database).state(id).revision) <= (index.cursor() or 0):
                self._watched[id] = revision
                found += filter(self._is_news, index.findings(Filters(session=id)))
        for id in list(self._watched)[:-_SESSIONS_WATCHED]:
            del self._watched[id]
        return found

    def _is_news(self, finding: Finding) -> bool:
        key = hash(identity_of(finding))
        if finding.timestamp < self._began or key in self._told:
            return False
        self._told[key] = None
        if len(self._told) > _FINDINGS_REMEMBERED:
            del self._told[next(iter(self._told))]
        return True
