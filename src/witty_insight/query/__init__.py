"""Reading a store. The command line, the server and the library all go through this."""

import dataclasses
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from witty_insight.comparing.gate import GroupComparison, Limits, compare_groups
from witty_insight.comparing.runs import Comparison, compare
from witty_insight.errors import WittyError, fault, is_debugging
from witty_insight.insights import search
from witty_insight.insights.examination import Examination
from witty_insight.insights.quota import LONGEST_WINDOW_SECONDS, QuotaWindow, quota_windows
from witty_insight.insights.run_endings import figures_of
from witty_insight.insights.savings import Saving, savings
from witty_insight.insights.tokens import Breakdown, Prompts
from witty_insight.insights.usage import UsageRow, usage_row
from witty_insight.model.anchors import numbered_as_in
from witty_insight.model.call import Call, Kind
from witty_insight.model.counts import UNKNOWN_PROJECT, ByTag, Dimension, Totals
from witty_insight.model.effect import Effect
from witty_insight.model.exchange import Exchange
from witty_insight.model.files import BlamedLine, Diff
from witty_insight.model.filters import Filters
from witty_insight.model.finding import Finding
from witty_insight.model.group import Group, session_id_of
from witty_insight.model.json_text import Json
from witty_insight.model.recording import Recording
from witty_insight.model.run_figures import RunFigures
from witty_insight.model.tags import parse_filter
from witty_insight.model.trajectory import Change, Trajectory
from witty_insight.paths import Place
from witty_insight.pipeline.reader import LocalReader
from witty_insight.pricing.prices import Prices
from witty_insight.query.data_sets import DataSet
from witty_insight.query.exports import Export, Version, export
from witty_insight.query.ids import find, session_around, whole_sessions
from witty_insight.query.periods import Rows, exact_counts
from witty_insight.query.reader import Reader
from witty_insight.query.step_rows import step_rows
from witty_insight.trajectory.assembly import Followed
from witty_insight.trajectory.entry import Entry

if TYPE_CHECKING:
    from witty_insight.insights.context import SentContext, Stay
    from witty_insight.pipeline.workspaces import Workspaces
    from witty_insight.query.contexts import Contexts
    from witty_insight.workspace.diffs import SessionFiles
    from witty_insight.workspace.rebuilding import StartBundle

EVERYTHING = Filters()
MOST_SAVINGS_SESSIONS = 1000

Which = str | tuple[str, ...] | Filters | None
"""An id, several, or all that pass some filters, oldest first."""


class Unchecked(WittyError):
    """A fault of ours kept some sessions from being examined, so an answer about them would be a guess."""

    def __init__(self, sessions: list[str], found: list[Finding]) -> None:
        self.found = found
        """The findings of the other sessions."""
        super().__init__(
            f"{len(sessions):,} session(s) could not be examined, and the answer lacks them; this is a fault in "
            f"witty-insight, and `witty-insight --debug findings {sessions[0]}` shows where"
        )


class NoneTagged(WittyError):
    """One side of a comparison has no sessions."""


class NoFiles(WittyError):
    """The contents that were asked for are not in the store."""


class Queries:
    """For one thread at a time. Each method sees all that was recorded before it was called."""

    def __init__(self, reader: Reader, prices: Prices) -> None:
        self._reader = reader
        self.prices = prices
        self.path = reader.path if isinstance(reader, LocalReader) else None
        self.is_fleet = self.path is None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()

    @contextmanager
    def latest_first(self, on_skipped: Callable[[], None]) -> Iterator[None]:
        """After an upgrade, answers from the latest calls alone, and calls `on_skipped` if older ones were left."""
        if not isinstance(reader := self._reader, LocalReader):
            yield
            return
        reader.takes_latest = True
        try:
            yield
        finally:
            reader.takes_latest = False
        if reader.has_skipped():
            on_skipped()

    def is_empty(self) -> bool:
        with self._reader.reading():
            return self._reader.last("session") is None

    def version(self) -> object:
        """Changes whenever another connection has written to the store."""
        return self._reader.version()

    def listed(self, id: str, kind: Kind | None = None) -> Group:
        """Takes an id, a unique start of one, an agent's own session id, or `last`."""
        with self._reader.reading(indexed=True):
            return self._reader.listed(find(self._reader, id, kind))

    def session_of(self, id: str) -> Group:
        """The session that holds whatever the id names."""
        group = self.listed(id)
        return self.listed(group.session_id) if group.session_id else group

    def sessions(self) -> list[Group]:
        return self.groups("session")

    def groups(
        self,
        kind: Kind,
        filters: Filters = EVERYTHING,
        *,
        after: str | None = None,
        limit: int | None = None,
        newest_first: bool = False,
    ) -> list[Group]:
        """`after` is the id of the last group of the page before."""
        with self._reader.reading(indexed=True):
            previous = None if after is None else find(self._reader, after, kind)
            return self._reader.groups(
                kind, self._resolved(filters), previous, limit, newest_first=newest_first
            )

    def trajectory(self, kind: Kind | None, id: str, first_calls: int | None = None) -> Trajectory:
        """With `first_calls` it may stop there, and later calls may yet add to its steps or come between them."""
        with self._reader.reading():
            return self._reader.follow(find(self._reader, id, kind), first_calls).trajectory

    def numbered(self, id: str) -> Trajectory:
        """For a person to read: with its changes to files, and the step numbers that every command uses."""
        self.add_changes(trajectory := self.trajectory(None, id))
        return self.renumbered(trajectory)

    def renumbered(self, part: Trajectory) -> Trajectory:
        """Only an export counts the steps of a trace or a conversation from 1."""
        if part.kind == "session":
            return part
        session = self.trajectory(None, part.session_id)
        return dataclasses.replace(part, steps=numbered_as_in(session.steps, part.steps))

    def context(self, id: str, step: int | None = None) -> "SentContext":
        with self._contexts(id) as contexts:
            return contexts.at(step)

    def context_stays(self, id: str, text: str) -> list["Stay"]:
        with self._contexts(id) as contexts:
            return contexts.stays(text)

    @contextmanager
    def _contexts(self, id: str) -> Iterator["Contexts"]:
        from witty_insight.query.contexts import Contexts

        with self._reader.reading():
            yield Contexts(self._reader, find(self._reader, id, None))

    def follow(self, kind: Kind | None, id: str) -> Followed:
        with self._reader.reading():
            return self._reader.follow(find(self._reader, id, kind))

    def advance(self, followed: Followed) -> Change | None:
        """Adds what was stored since. Gives None if nothing was, and raises OutOfOrder if it must be followed anew."""
        with self._reader.reading(polling=True):
            return self._reader.advance(followed)

    def peek(self, id: str) -> tuple[Group, int]:
        """A group without the figures from the index, and its session's revision. It is for callers that poll."""
        with self._reader.reading(polling=True):
            group = find(self._reader, id, None)
            return group, self._reader.revision(group)

    @contextmanager
    def exporting(
        self, kind: Kind | None, which: Which, version: Version = "1.6"
    ) -> Iterator[Iterator[Export]]:
        with self._choosing(kind, which) as groups:
            yield (export(self._reader, group, version) for group in groups)

    def export(self, kind: Kind | None, id: str, version: Version = "1.6") -> Json:
        with self._reader.reading():
            return export(self._reader, find(self._reader, id, kind), version).document

    @contextmanager
    def recordings(self, kind: Kind | None, which: Which) -> Iterator[Iterator[Recording]]:
        with self._choosing(kind, which) as groups:
            yield map(self._reader.recording, groups)

    @contextmanager
    def chats(self, kind: Kind | None, which: Which, data_set: DataSet) -> Iterator[Iterator[Json]]:
        with self._choosing(kind, which) as groups:
            yield data_set.lines(self._reader, groups)

    @contextmanager
    def rows(self, kind: Kind | None, which: Which) -> Iterator[Iterator[Json]]:
        with self._choosing(kind, which) as groups:
            session_of = whole_sessions(self._reader)
            yield (row for group in groups for row in step_rows(session_of(group), group))

    @contextmanager
    def _choosing(self, kind: Kind | None, which: Which) -> Iterator[list[Group]]:
        """The groups stay as they were at one moment."""
        is_filtered = isinstance(which, Filters) and which != EVERYTHING
        with self._reader.reading(indexed=is_filtered):
            if isinstance(which, str | tuple):
                found = (
                    find(self._reader, id, kind) for id in ([which] if isinstance(which, str) else which)
                )
                yield list({group.id: group for group in found}.values())
            elif which and is_filtered:
                yield self._reader.groups(
                    kind or "session", self._resolved(which), None, None, newest_first=False
                )
            else:
                yield self._reader.every(kind or "session")

    def examine(self, id: str, kind: Kind | None = None) -> Examination:
        return Examination(self.trajectory(kind, id), self.prices)

    def placed_calls(self, id: str) -> tuple[list[Entry], Trajectory]:
        """The calls and the trajectory of the session that holds whatever the id names."""
        with self._reader.reading():
            group = find(self._reader, id, None)
            if not isinstance(self._reader, LocalReader):
                raise WittyError(
                    f"a fleet holds trajectories, and their calls stay on the host; ask on {group.host}"
                )
            session = session_around(self._reader, group)
            return self._reader.entries(session), self._reader.follow(session).trajectory

    def answered_calls(self, id: str) -> tuple[Trajectory, list[tuple[Call, bytes]]]:
        """For the session that holds whatever the id names: its trajectory, and its calls with their responses."""
        with self._reader.reading():
            group = find(self._reader, id, None)
            if not isinstance(self._reader, LocalReader):
                raise WittyError(
                    f"a fleet holds no traffic to replay; export the session on {group.host} with --format har"
                )
            session = session_around(self._reader, group)
            if self._reader.bundle(session):
                raise WittyError(
                    f"{session.id} was imported as ATIF, which holds no traffic to replay; use a recording or a HAR"
                )
            if "wire" not in (session.sources or {}):
                raise WittyError(
                    f"{session.id} comes from a transcript, which holds no traffic to replay; record it with `run`"
                )
            return self._reader.follow(session).trajectory, self._reader.answered_calls(session)

    def exchange(self, call_id: str) -> Exchange | None:
        """As it was stored: redacted."""
        with self._reader.reading():
            return self._reader.exchange(call_id)

    def file(self, name: str) -> bytes | None:
        with self._reader.reading():
            return self._reader.file(name)

    def usage(self, by: Dimension | ByTag, filters: Filters = EVERYTHING) -> list[UsageRow]:
        return [usage_row(key, counts, estimated=by == "tool") for key, counts in self.counts(by, filters)]

    def counts(self, by: Dimension | ByTag, filters: Filters = EVERYTHING) -> Rows:
        return self.counts_by_each([by], filters)[0]

    def counts_by_each(self, dimensions: Sequence[Dimension | ByTag], filters: Filters) -> list[Rows]:
        with self._reader.reading(indexed=True):
            return exact_counts(self._reader, self.prices, dimensions, self._resolved(filters))

    def tokens(self, id: str) -> Breakdown:
        prompts = Prompts(trajectory := self.renumbered(self.trajectory(None, id)), self.prices)
        for step in trajectory.steps:
            prompts.add(step)
        return prompts.breakdown()

    def findings(self, id: str | None = None, filters: Filters = EVERYTHING) -> list[Finding]:
        """Raises Unchecked rather than pass over a session whose rules could not run."""
        with self._reader.reading(indexed=True):
            group = None if id is None else find(self._reader, id, None)
            filters = replace(filters, session=session_id_of(group)) if group else self._resolved(filters)
            found = self._reader.findings(filters)
        if group:
            found = [one for one in found if group.id in (one.session_id, one.trace_id, one.conversation_id)]
        if unchecked := self.unchecked(filters):
            raise Unchecked(unchecked, found)
        return found

    def effects(
        self, id: str | None = None, filters: Filters = EVERYTHING, *, housekeeping: bool = False
    ) -> list[Effect] | None:
        """In time order. None means that no effects were recorded, as with the proxy or a HAR file."""
        if housekeeping and self.is_fleet:
            raise WittyError(
                "a fleet holds the effects of tool calls; an agent's housekeeping stays on its host"
            )
        with self._reader.reading(indexed=not id):
            groups = [find(self._reader, id, None)] if id else self._with_effects(self._resolved(filters))
            found = [effects for one in groups if (effects := self._effects(one, housekeeping)) is not None]
        # Sessions of one process share its housekeeping, and to each the tool calls of the others look like that.
        claimed = {_bare(one) for one in chain(*found) if one.linked_by}
        own = {_bare(one): one for one in chain(*found) if not one.linked_by and _bare(one) not in claimed}
        effects = [*(one for one in chain(*found) if one.linked_by), *own.values()]
        return sorted(effects, key=lambda one: one.time) if found else None

    def _with_effects(self, filters: Filters) -> list[Group]:
        """At least the sessions whose effects were recorded."""
        sessions = self._reader.groups("session", filters, None, None, newest_first=False)
        if isinstance(self._reader, LocalReader):
            return list(filter(self._reader.may_have_effects, sessions))
        return sessions

    def _effects(self, group: Group, housekeeping: bool) -> list[Effect] | None:
        # Step numbers are those of the session, as in findings.
        session = session_around(self._reader, group)
        trajectory = self._reader.follow(session).trajectory
        if not trajectory.has_effects:
            return None
        steps = (step for step in trajectory.steps if group.id in (session.id, step.trace, step.conversation))
        effects = [one for step in steps for some in step.effects_in(session.id).values() for one in some]
        if housekeeping and isinstance(self._reader, LocalReader):
            own = (replace(one, session_id=session.id) for one in self._reader.housekeeping(session))
            effects += (one for one in own if group is session or group.started <= one.time <= group.ended)
        return effects

    @contextmanager
    def files(self, id: str, step: int | None = None) -> Iterator["SessionFiles"]:
        """Those of the session that holds whatever the id names. Raises NoFiles, also if it lacks the step."""
        with self._reader.reading():
            group = find(self._reader, id, None)
            session = session_around(self._reader, group)
            files = self._workspaces().files_of(session)
            refusals = [one.start.refusal for one in files.trackings] if files else []
            if not (files and "" in refusals):
                why = (
                    f", as {refusals[0]}"
                    if refusals
                    else ": its recorder was killed too early, had --no-contents, or was not `run` or `replay`"
                )
                raise NoFiles(f"the files of {session.id} were not kept{why}")
            if step and step > (last := len(files.session.steps)):
                raise NoFiles(f"{session.id} has no step {step}; its last is {last}")
            yield files

    def diff(self, id: str, step: int | None = None, paths: Sequence[str] = ()) -> Diff:
        """Without a step, the session's net result."""
        with self.files(id, step) as files:
            return files.diff(step, paths)[0]

    def diffs(self, id: str) -> list[Diff]:
        """One for each step that changed a file. There are none if the session's files were not kept."""
        with suppress(NoFiles), self.files(id) as files:
            return files.by_step()
        return []

    def add_changes(self, trajectory: Trajectory) -> None:
        """Puts the changed files on the steps of a session, a trace or a conversation."""
        if not self.is_fleet:
            with self._reader.reading():
                self._workspaces().with_changes(find(self._reader, trajectory.session_id, None), trajectory)

    def starting_point(self, id: str) -> "StartBundle":
        from witty_insight.capture.credential_files import CredentialFiles
        from witty_insight.pipeline.secret_sources import SecretSources
        from witty_insight.redact import Redactor
        from witty_insight.workspace.rebuilding import bundle_start

        with self.files(id) as files:
            redactor = Redactor(os.environ)
            SecretSources(redactor.known.add).search(files.trackings[0].folder, str(Path.home()))
            return bundle_start(files, CredentialFiles().hold, redactor.file)

    def blame(self, file: Path) -> list[BlamedLine]:
        from witty_insight.query.blame import blame

        return blame(self._local_reader(), file)

    def last_restored(self) -> str:
        """The session whose files were restored last."""
        with self._reader.reading():
            if not (session := self._workspaces().trackings.last_restored()):
                raise NoFiles("nothing has been restored, so there is nothing to undo")
            return session

    def _local_reader(self) -> LocalReader:
        if not isinstance(self._reader, LocalReader):
            raise NoFiles("a fleet holds no contents of files; ask on the host that recorded them")
        return self._reader

    def _workspaces(self) -> "Workspaces":
        return self._local_reader().workspaces()

    def _with_changes(self, session: Group) -> Trajectory:
        return (
            self._reader.follow(session).trajectory
            if self.is_fleet
            else self._workspaces().with_changes(session)
        )

    def unchecked(self, filters: Filters = EVERYTHING) -> list[str]:
        """The sessions that are missing from sums, findings and searches because of a fault of ours."""
        failed = self.groups("session", replace(filters, errors=True))
        sessions = [group.id for group in failed if group.findings is None]
        for session in sessions if is_debugging() else ():
            try:
                self.examine(session)
            except Exception as error:
                fault(error)
        return sessions

    def search(self, text: str, filters: Filters = EVERYTHING, limit: int | None = None) -> list[search.Hit]:
        """Newest session first. One session needs no index, so in it the text may begin inside a word."""
        words = [] if filters.session else search.query_words(text)
        with self._reader.reading(indexed=True, searching=bool(words)):
            sessions = self._reader.sessions_with(words, self._resolved(filters))
            found = (search.hits(self._with_changes(session), text) for session in sessions)
            return list(islice(chain.from_iterable(found), limit))

    def compare(self, a: str, b: str) -> Comparison:
        """Each is a session, a trace or a conversation."""
        old, new = (self.renumbered(self.trajectory(None, id)) for id in (a, b))
        with self._reader.reading():
            return compare(old, new, (self._requests(old), self._requests(new)))

    def _requests(self, run: Trajectory) -> list[Call]:
        if not isinstance(self._reader, LocalReader):
            return []
        return [
            call for call, _ in self._reader.answered_calls(find(self._reader, run.session_id, "session"))
        ]

    def names_group(self, text: str) -> bool:
        """Whether a side of a comparison is KEY=VALUE. An agent's own session id may hold an = too."""
        with self._reader.reading():
            return (
                "=" in text
                and self._reader.exact(text.encode("utf-8", "replace").decode(), "session") is None
            )

    def compare_groups(
        self, a: str, b: str, by: str | None, limits: Limits, scores: Collection[str] = ()
    ) -> GroupComparison:
        """Each side is a tag filter or an id."""

        def runs(side: str) -> list[RunFigures]:
            try:
                which = Filters(tags=(parse_filter(side),)) if self.names_group(side) else side
            except ValueError as error:
                raise NoneTagged(str(error)) from None
            if not (found := self._figures(which)):
                raise NoneTagged(f"no session has the tag {side}; `witty-insight list` shows the tags")
            return found

        return compare_groups((a, b), runs(a), runs(b), by, limits, scores)

    def _figures(self, which: Filters | str) -> list[RunFigures]:
        def read(group: Group) -> RunFigures:
            return figures_of(self._reader.follow(group).trajectory)

        if isinstance(which, Filters) and isinstance(self._reader, LocalReader):
            with self._reader.reading(indexed=True):
                return [read(one) if isinstance(one, Group) else one for one in self._reader.figures(which)]
        with self._choosing(None, which) as groups:
            return list(map(read, groups))

    def savings(
        self, id: str | None = None, filters: Filters = EVERYTHING, limit: int = MOST_SAVINGS_SESSIONS
    ) -> list[Saving]:
        """Of what the id names, or else of the latest sessions that pass the filters."""
        latest = () if id else self.groups("session", filters, limit=limit, newest_first=True)
        with self._choosing(None, id or tuple(group.id for group in latest)) as groups:
            return savings(lambda: (self._reader.follow(group).trajectory for group in groups), self.prices)

    def quota(self) -> list[QuotaWindow]:
        if not isinstance(reader := self._reader, LocalReader):
            raise WittyError(
                "a plan belongs to one user, and a fleet does not tell them apart; ask on the host"
            )
        with reader.reading(indexed=True):
            project_of = cache(
                lambda id: reader.listed(find(reader, id, "session")).project or UNKNOWN_PROJECT
            )
            return quota_windows(reader.plan_calls(LONGEST_WINDOW_SECONDS), project_of)

    def has_plan_calls(self, filters: Filters) -> bool:
        """Whether some of the sessions' dollars were not paid, as a subscription covered them."""
        if not isinstance(self._reader, LocalReader):
            return any(
                one.plan_calls for one in self.groups("session", filters, limit=1000, newest_first=True)
            )
        with self._reader.reading(indexed=True):
            return self._reader.has_plan_calls(self._resolved(filters))

    def totals(self) -> Totals:
        with self._reader.reading(indexed=True):
            return self._reader.totals()

    def _resolved(self, filters: Filters) -> Filters:
        if not filters.session:
            return filters
        return replace(filters, session=find(self._reader, filters.session, "session").id)


def _bare(effect: Effect) -> tuple[object, ...]:
    return effect.time, effect.pid, effect.text


def open_store(place: Place) -> Queries:
    prices = Prices()
    if isinstance(place, str):
        from witty_insight.fleet.reader import FleetReader

        return Queries(FleetReader(place, prices), prices)
    return Queries(LocalReader(place, prices, may_copy=True), prices)
