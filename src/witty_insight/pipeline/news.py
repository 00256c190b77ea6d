"""What the calls that one recorder stores have cost, and what was found in them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from witty_insight.model.filters import Filters
from witty_insight.model.finding import Finding, identity_of
from witty_insight.model.group import Group, timestamp
from witty_insight.model.step import COST_DIGITS, total_cost
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived
from witty_insight.store.revisions import Revisions

if TYPE_CHECKING:
    from witty_insight.pipeline.sessions import SessionReader
    from witty_insight.store.index import Index

# An exit or an effect can bring a finding with no new call, so sessions are watched for a while.
_SESSIONS_WATCHED = 500
_FINDINGS_REMEMBERED = 100_000


class Spend(NamedTuple):
    calls: int = 0
    usd: float = 0
    unpriced_calls: int = 0
    is_under_plan: bool = False

    def plus(self, other: "Spend", sign: int = 1) -> "Spend":
        usd = round(self.usd + sign * other.usd, COST_DIGITS)
        unpriced = self.unpriced_calls + sign * other.unpriced_calls
        return Spend(
            self.calls + sign * other.calls, usd, unpriced, self.is_under_plan or other.is_under_plan
        )


@dataclass
class _Watched:
    revision: int = -1
    before: Spend | None = None
    """What it had spent before the recording."""
    counted: Spend = Spend()  # noqa: RUF009 - it is immutable


class News:
    """A resumed session counts only from the time at which the recording began."""

    def __init__(self, began_ns: int) -> None:
        self._began = timestamp(began_ns)
        self.spend = Spend()
        self._watched: dict[str, _Watched] = {}
        self._told: dict[int, None] = {}

    def read(
        self, database: Database, reader: "SessionReader", index: "Index", rows: Iterable[int]
    ) -> list[Finding]:
        """Takes the calls that are new, and returns the findings that are. It runs while reading."""
        derived, found = Derived(database), list[Finding]()
        for id in {member.session for member in filter(None, map(derived.member, rows))}:
            self._watched[id] = self._watched.pop(id, _Watched())
        for id, watched in self._watched.items():
            if (
                watched.revision
                < (revision := Revisions(database).state(id).revision)
                <= (index.cursor() or 0)
            ):
                # Without a group it has become part of another session, which now counts its calls.
                own = self._own_spend(group, watched, reader) if (group := index.group(id)) else Spend()
                self.spend = self.spend.plus(own).plus(watched.counted, -1)
                watched.revision, watched.counted = revision, own
                found += filter(self._is_news, index.findings(Filters(session=id)))
        # A harness with more sessions at once than this would have some of them counted twice, and not missed.
        for id in list(self._watched)[:-_SESSIONS_WATCHED]:
            del self._watched[id]
        return found

    def _own_spend(self, group: Group, watched: _Watched, reader: "SessionReader") -> Spend:
        if watched.before is None:
            calls = reader.follow(group).trajectory.calls if group.started < self._began else []
            earlier = [step for step in calls if step.timestamp < self._began]
            watched.before = Spend(
                len(earlier), total_cost(earlier) or 0, sum(s.is_unpriced for s in earlier)
            )
        return Spend(group.calls, group.cost_usd or 0, group.unpriced_calls, bool(group.plan_calls)).plus(
            watched.before, -1
        )

    def _is_news(self, finding: Finding) -> bool:
        key = hash(identity_of(finding))
        if finding.timestamp < self._began or key in self._told:
            return False
        self._told[key] = None
        if len(self._told) > _FINDINGS_REMEMBERED:
            del self._told[next(iter(self._told))]
        return True
