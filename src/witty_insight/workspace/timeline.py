"""Decides which steps may have made a change to a file.

A step's tools can run from the start of its reply until the next call of its conversation. A change belongs to the
steps whose time it overlaps. Where the kernel reported the writes, only the steps that wrote count.
"""

import os
import re
import stat
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Literal, NamedTuple

from msgspec.structs import replace

from witty_insight.model.exchange import ALL_TIME, Action, Activity
from witty_insight.model.files import FileChange, Tracking
from witty_insight.model.group import timestamp
from witty_insight.model.json_text import dumps
from witty_insight.model.step import Step
from witty_insight.model.trajectory import Trajectory
from witty_insight.workspace.edit_tools import may_write

_NEVER = ALL_TIME[1]
_MS, _SECOND = 10**6, 10**9
_FETCHING = re.compile(
    r"\bgit(?: +-[cC] +\S+| +--\S+)* +(?:(?:checkout|switch)(?! +-[bcBC] +\S+ *(?:[;&\"]|$))"
    r"|restore|reset|stash|merge|rebase|pull|cherry-pick|revert|clone|am)\b"
)
_STASHING = re.compile(r'\bgit stash(?: +(?:push|save|-)| *[;&"])')
_ONLY_POPPING = re.compile(r'"git stash (?:pop|apply)(?: -q| --quiet)?"')


class Author(NamedTuple):
    session: str
    step: int


class PlacedChange(NamedTuple):
    tracking: Tracking
    change: FileChange
    authors: frozenset[Author] = frozenset()
    """Empty if no step made it."""
    may_be_users: bool = False
    """The user may have a share in it."""
    is_from_git: bool = False
    """git may have put it there, so that its text is not the step's own."""
    stash: Literal["", "push", "pop"] = ""
    """Its step stashed the changes, or did nothing but bring them back."""

    def steps_in(self, session: str) -> list[int]:
        return sorted(step for own, step in self.authors if own == session)


class _Period(NamedTuple):
    opened_ns: int
    closed_ns: int
    author: Author
    step: Step
    is_interrupted: bool = False
    is_waiting: bool = False
    """All its tools only wait for sub-agents."""
    is_last: bool = False

    def may_be_over(self, at_ns: int) -> bool:
        """Nothing tells when the user stopped a tool. Where no call follows, the user may have done so and quit."""
        return self.is_interrupted or (self.is_last and at_ns > _ended_ns(self.step) + 2 * _SECOND)


class _Periods:
    def __init__(self, spans: Iterable[_Period]) -> None:
        self._spans = sorted(spans, key=lambda span: span.opened_ns)
        self._closed_by = list(accumulate((span.closed_ns for span in self._spans), max))

    def during(self, start_ns: int, end_ns: int) -> list[_Period]:
        end = bisect_right(self._spans, end_ns, key=lambda span: span.opened_ns)
        found = self._spans[bisect_right(self._closed_by, start_ns) : end]
        return [span for span in found if span.closed_ns > start_ns]


class StepTimes:
    def __init__(
        self, sessions: list[Trajectory], activities: list[Activity], looked_ns: dict[str, int]
    ) -> None:
        """Takes all the sessions that worked in one workspace at the time, and when each was last followed."""
        self.spans = {
            span.author: span for session in sessions for span in _tool_spans(session, looked_ns[session.id])
        }
        self._tools = _Periods(self.spans.values())
        self._pauses = _Periods(span for session in sessions for span in _pauses(session))
        callers = [caller for session in sessions for caller in session.callers]
        self._has_effects = all(one.effects_recorded and not one.container_id for one in callers)
        self._may_lack_effects = any(session.notes for session in sessions)
        self._effects = {
            (effect.pid, effect.time): Author(session.id, step.number)
            for session in sessions
            for step in session.steps
            for effects in step.effects.values()
            for effect in effects
        }
        self._commands: dict[int, Activity] = {}
        self._writes: dict[str, list[Activity]] = defaultdict(list)
        """By path. Those that may concern all below a folder are also under its path with a slash."""
        for one in activities:
            if one.action == Action.STARTED and not one.count:
                self._commands[one.ancestry[0]] = one
            elif one.action in (Action.CREATED, Action.MODIFIED, Action.DELETED, Action.RENAMED):
                is_wide = bool(one.count) or one.action != Action.CREATED
                for path in filter(None, (one.path, one.old_path)):
                    for name in (path, f"{path.rstrip('/')}/")[: 1 + is_wide]:
                        self._writes[name].append(one)

    def place_all(self, tracking: Tracking, changes: list[FileChange]) -> Iterator[PlacedChange]:
        """A change must not come in an earlier patch than one that made room for it, so it may share its doubt."""
        last: dict[str, frozenset[Author]] = {}
        """By path, and for all that is in a folder by its path with a slash."""
        later = defaultdict[str, list[int]](lambda: [_NEVER])
        for change in reversed(changes):
            later[change.path].append(change.since_ns)
        for change in changes:
            placed, path = self.place(tracking, change), change.path
            later[change.path].pop()
            is_deletion = placed.authors and not change.after
            removers = self._removers(placed, later[change.path][-1]) if is_deletion else set()
            # What came back may have been a folder.
            if removers and not any(other.startswith(f"{change.path}/") for other in later):
                placed = placed._replace(authors=placed.authors | removers)
            folders = [path[:at] for at, sign in enumerate(path) if sign == "/"]
            for before in filter(None, map(last.get, (path, f"{path}/", *folders))):
                if placed.authors & before and max(before) > max(placed.authors):
                    placed = placed._replace(authors=placed.authors | {max(before)})
            last[path] = placed.authors
            for inside in (f"{folder}/" for folder in folders if placed.authors):
                last[inside] = max(placed.authors, last.get(inside, placed.authors), key=max)
            yield placed

    def place(self, tracking: Tracking, change: FileChange) -> PlacedChange:
        if change.is_restore or not change.until_ns:
            return PlacedChange(tracking, change)
        spans, last = (
            self._working(change.since_ns, change.until_ns),
            self._working(change.written_ns, change.until_ns),
        )
        # That one session waits for its user says nothing of a change while another is at work.
        at_work = {span.author.session for span in spans}
        pauses = [
            one
            for one in self._pauses.during(change.since_ns, change.until_ns)
            if one.author.session in at_work or not at_work
        ]
        is_in_pause = any(
            one.opened_ns <= change.written_ns < one.closed_ns and one.opened_ns for one in pauses
        )
        may_be_users = any(
            min(one.closed_ns, change.until_ns) - max(one.opened_ns, change.since_ns) > _SECOND
            for one in pauses
        )
        writes = self._writes_behind(tracking, change) if self._has_effects else []
        old, new = change.before, change.after
        is_new_mode = bool(old and new and old.mode != new.mode and (writes or old.hash == new.hash))
        may_be_over = any(span.may_be_over(change.written_ns) for span in spans)
        if writes:
            may_be_users |= may_be_over and writes[-1][0].at_ns < change.written_ns - _SECOND
            authors = {author for _, some in writes for author in some}
            # The kernel does not report a change of mode.
            unseen = spans if is_new_mode else last if new and _is_executable(new.mode) else []
            authors.update(span.author for span in unseen)
            is_in_pause &= new is not None and writes[-1][0].at_ns < change.written_ns - 20 * _MS
            commands = [" ".join(self._argv_of(write)) for write, _ in writes]
            if (
                old
                and old.lack == "unread"
                and writes[0][0].action == Action.CREATED
                and not writes[0][0].count
            ):
                change = replace(change, before=None)
        else:
            is_others = self._has_effects and not is_new_mode and not (new and stat.S_ISDIR(new.mode))
            authors = set() if is_others and not self._may_lack_effects else {span.author for span in spans}
            may_be_users |= (
                is_others
                or may_be_over
                or not any(_may_have_made(span.step, tracking, change) for span in spans)
            )
            commands = [dumps(use.arguments) for span in spans for use in span.step.tools]
        if not authors or (is_in_pause and not last):
            return PlacedChange(tracking, change)
        is_from_git = any(map(_FETCHING.search, commands))
        stash = _stash_of([span.step for span in spans if span.author in authors]) if is_from_git else ""
        return PlacedChange(
            tracking, change, frozenset(authors), may_be_users or is_in_pause, is_from_git, stash
        )

    def _removers(self, deletion: PlacedChange, missing_until_ns: int) -> set[Author]:
        """A step may have brought a file back unseen, so that it is missing only because of a later one."""
        path, is_back = _as_reported(deletion.tracking, deletion.change), False
        for write in self._writes.get(path, []):
            if deletion.change.since_ns <= write.at_ns < missing_until_ns:
                if not (authors := self._authors_of(write)) <= deletion.authors:
                    return authors if is_back else set()
                is_back = write.path == path and write.action != Action.DELETED
        return set()

    def _working(self, start_ns: int, end_ns: int) -> list[_Period]:
        found = self._tools.during(start_ns, end_ns)
        return [span for span in found if not span.is_waiting] or found

    def _writes_behind(self, tracking: Tracking, change: FileChange) -> list[tuple[Activity, set[Author]]]:
        """A file's time lags, so if no write explains the change, a step that began just after that time may."""
        is_timed = change.written_ns != change.since_ns
        found = list(self._writes_to(tracking, change, change.written_ns)) if is_timed else []
        found = found or list(self._writes_to(tracking, change, change.until_ns))
        return sorted(found, key=lambda pair: pair[0].at_ns)

    def _writes_to(
        self, tracking: Tracking, change: FileChange, last_ns: int
    ) -> Iterator[tuple[Activity, set[Author]]]:
        """The kernel reports only the first of a quick run of writes, so one counts for as long as its step lasts."""
        path = _as_reported(tracking, change)
        for name in (path, *(path[: at + 1] for at, sign in enumerate(path) if sign == "/")):
            writes = self._writes.get(name, [])
            end = bisect_right(writes, change.until_ns, key=lambda one: one.at_ns)
            # A write is reported when its system call returns, which on a busy disk is well after the change.
            for late in (one for one in writes[end : end + 1] if one.at_ns < change.until_ns + _SECOND):
                at_work = {span.author for span in self._tools.during(change.written_ns, last_ns)}
                if authors := self._authors_of(late) & at_work:
                    yield late, authors
            for at in reversed(range(end)):
                authors = self._authors_of(write := writes[at])
                if write.at_ns < change.since_ns:
                    lasting = (self.spans[one] for one in authors if one in self.spans)
                    if not (authors := {span.author for span in lasting if span.closed_ns > change.since_ns}):
                        break
                yield write, authors

    def _authors_of(self, write: Activity) -> set[Author]:
        """Repeated writes are no effects of their own, and a process may outlast the step that started it."""
        if author := self._author_of(write):
            return {author}
        started = (self._commands[mark] for mark in write.ancestry if mark in self._commands)
        starter = next(filter(None, map(self._author_of, started)), None)
        return {span.author for span in self._working(write.at_ns, write.at_ns)} | (
            {starter} if starter else set()
        )

    def _author_of(self, activity: Activity) -> Author | None:
        return self._effects.get((activity.pid, timestamp(activity.at_ns)))

    def _argv_of(self, write: Activity) -> tuple[str, ...]:
        """A summary names only the agent's child."""
        argv = self._commands[write.ancestry[0]].argv if write.ancestry[0] in self._commands else ()
        return argv if write.count or (argv and argv[0].rpartition("/")[2] == "git") else ()


def started_ns(step: Step) -> int:
    return round(step.time.timestamp() * 1000) * _MS


def _ended_ns(step: Step) -> int:
    return started_ns(step) + (step.call.duration_ms or 0) * _MS


def _may_have_made(step: Step, tracking: Tracking, change: FileChange) -> bool:
    file, start = f"{tracking.folder}/{change.path}", f"{tracking.folder}/{tracking.start.subfolder}"
    return not step.tools or any(may_write(use, file, start) for use in step.tools)


def _stash_of(steps: list[Step]) -> Literal["", "push", "pop"]:
    calls = [dumps(use.arguments) for step in steps for use in step.tools]
    if len(calls) != 1 or len(_FETCHING.findall(calls[0])) != 1:
        return ""
    return "pop" if _ONLY_POPPING.search(calls[0]) else "push" if _STASHING.search(calls[0]) else ""


def _as_reported(tracking: Tracking, change: FileChange) -> str:
    return os.fsencode(f"{tracking.folder}/{change.path}").decode(errors="replace")


def _is_executable(mode: int) -> bool:
    return stat.S_ISREG(mode) and bool(mode & 0o111)


def _tool_spans(session: Trajectory, looked_ns: int) -> Iterator[_Period]:
    delegated = {
        (step.call.origin_call_id, step.call.origin_tool or 0)
        for step in session.steps
        if step.thread == "subagent"
    }
    for calls in session.conversations().values():
        for step, following in zip(calls, [*calls[1:], None], strict=False):
            tools = [at for at, use in enumerate(step.tools) if not use.on_server]
            goes_on = following is not None and following.trace == step.trace
            closed_ns = started_ns(following) + _MS if following else looked_ns + _SECOND
            if not tools:
                # An agent that offers no tools acts on the text of a reply, at once.
                if session.tools or step.thread == "side" or not step.has_message:
                    continue
                closed_ns = closed_ns if goes_on else min(closed_ns, _ended_ns(step) + _SECOND)
            first_ms = step.call.time_to_first_token_ms
            opened_ns = (_ended_ns(step) if first_ms is None else started_ns(step) + first_ms * _MS) - _MS
            is_waiting = bool(tools) and all((step.call.call_id, at) in delegated for at in tools)
            is_interrupted = bool(tools and following and not goes_on)
            yield _Period(
                opened_ns,
                closed_ns,
                Author(session.id, step.number),
                step,
                is_interrupted,
                is_waiting,
                not following,
            )


def _pauses(session: Trajectory) -> Iterator[_Period]:
    """The times when the agent waited for the user."""
    calls = [step for step in session.calls if step.thread == "main"]
    for before, step in zip([None, *calls], [*calls, None], strict=True):
        if (one := before or step) and not (
            before and (before.tools or (step and step.trace == before.trace))
        ):
            span = _ended_ns(before) if before else 0, started_ns(step) if step else _NEVER
            yield _Period(*span, Author(session.id, one.number), one)
