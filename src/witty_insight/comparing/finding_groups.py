"""The findings of many sessions, grouped by what went wrong, each group with the scores of its runs."""

from collections import defaultdict
from math import fsum

from msgspec import Struct

from witty_insight.comparing.statistics import score_keys
from witty_insight.model.finding import Finding
from witty_insight.model.finding_kinds import FindingKind
from witty_insight.model.group import Group
from witty_insight.model.tags import number_in


class ScoreSplit(Struct, frozen=True):
    """A score's means over the sessions that have it. Each is None if there is no such session."""

    with_finding: float | None
    without_finding: float | None


class FindingGroup(Struct, frozen=True, kw_only=True):
    kind: FindingKind
    tool: str
    """This and the next are empty except for a tool's error."""
    cause: str
    findings: int
    sessions: int
    share: float
    """Of the sessions in which this kind could be looked for."""
    scores: dict[str, ScoreSplit]
    example: Finding


def finding_groups(found: list[Finding], sessions: list[Group]) -> list[FindingGroup]:
    """The group that is in the most sessions comes first."""
    alike: dict[tuple[FindingKind, str, str], list[Finding]] = defaultdict(list)
    for one in found:
        alike[one.kind, one.tool, one.cause].append(one)
    scores: dict[str, dict[str, float]] = defaultdict(dict)
    for session in sessions:
        for key, value in (session.tags or {}).items():
            if (number := number_in(value)) is not None:
                scores[key.casefold()][session.id] = number
    checked = {
        kind: {one.id for one in sessions if kind not in one.unchecked_findings}
        for kind in {key[0] for key in alike}
    }
    for one in found:
        checked[one.kind].add(one.session_id)
    # There may be as many groups as sessions, so the rest of each is found by subtraction.
    totals = {
        kind: {key: _sum(scores[key], ids) for key in score_keys(scores)} for kind, ids in checked.items()
    }
    groups = []
    for (kind, tool, cause), members in alike.items():
        hit, splits = {one.session_id for one in members}, {}
        for key, (total, count) in totals[kind].items():
            part, some = _sum(scores[key], hit)
            splits[key] = ScoreSplit(_mean(part, some), _mean(total - part, count - some))
        groups.append(
            FindingGroup(
                kind=kind,
                tool=tool,
                cause=cause,
                findings=len(members),
                sessions=len(hit),
                share=len(hit) / len(checked[kind]),
                scores=splits,
                example=members[0],
            )
        )
    return sorted(groups, key=lambda one: (-one.sessions, one.kind, one.tool, one.cause))


def _sum(scores: dict[str, float], sessions: set[str]) -> tuple[float, int]:
    known = [scores[id] for id in sessions if id in scores]
    return fsum(known), len(known)


def _mean(total: float, count: int) -> float | None:
    return round(total / count, 10) if count else None
