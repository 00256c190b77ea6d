"""Says which step wrote each line of a file."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from witty_insight.capture.credential_files import CredentialFiles
from witty_insight.errors import WittyError
from witty_insight.insights.search import query_words
from witty_insight.model.files import LACKS, LARGEST_FILE, BlamedLine
from witty_insight.model.filters import Filters
from witty_insight.model.step import Step, text_of
from witty_insight.model.trajectory import Trajectory
from witty_insight.pipeline.reader import LocalReader
from witty_insight.projects import project_of
from witty_insight.workspace.blame import Blame
from witty_insight.workspace.edit_tools import ToolEdit, edits_to, lines_written
from witty_insight.workspace.lines import is_binary, lines_of
from witty_insight.workspace.tracker import read_file

_Credit = tuple[Trajectory, Step, Literal["contents", "edit_tool"]]


def blame(reader: LocalReader, named: Path) -> list[BlamedLine]:
    content = _text_of(file := os.path.realpath(named.expanduser()))
    folders, credits = [str(one) for one in Path(file).parents], list[_Credit | None]()
    with reader.reading(indexed=True):
        workspaces = reader.workspaces()
        trackings = workspaces.trackings
        tracing = Blame(trackings.of_folders(folders), trackings, workspaces.read, workspaces.place)
        authors = tracing.authors(file, content)
        if None in authors and (
            top := next((one for one in folders if os.path.lexists(f"{one}/.git")), None)
        ):
            path = os.path.relpath(file, top)
            merged = tracing.merged_authors(top, path, content, trackings.elsewhere(top, path))
            authors = [own or other for own, other in zip(authors, merged, strict=True)]
        for author in authors:
            session = author and workspaces.session_named(author.session)
            credits.append(
                (session, session.steps[author.step - 1], "contents") if session and author else None
            )
        near = reader.sessions_in([*folders, project_of(folders[0]).root or "/"])
        others = {one.id for one in near if not workspaces.was_followed(one.id, one.started, one.ended)}
    edits = _edits(reader, file, others) if others and None in credits else ()
    for session, step, edit in sorted(edits, key=lambda found: found[1].timestamp):
        for at in lines_written(edit, content):
            # A whole file's text also has the lines that were there before, so it yields to all else.
            if (known := credits[at]) is None or (
                edit.old is not None and known[1].timestamp <= step.timestamp
            ):
                credits[at] = session, step, "edit_tool"
    queries = {
        (id, step.trace): text_of(step.message)
        for id, session in {credit[0].id: credit[0] for credit in credits if credit}.items()
        for step in reversed(session.steps)
        if step.source == "user" and step.thread == "main"
    }
    lines = []
    for number, (line, credit) in enumerate(zip(lines_of(content), credits, strict=True), 1):
        lines.append(BlamedLine(line=number, text=line.rstrip(b"\r\n").decode(errors="replace")))
        if credit:
            session, step, source = credit
            lines[-1] = replace(
                lines[-1],
                session_id=session.id,
                step_id=step.number,
                timestamp=step.timestamp,
                agent=session.agent,
                query=queries.get((session.id, step.trace), ""),
                source=source,
            )
    return lines


def _text_of(file: str) -> bytes:
    try:
        content = read_file(file)[0]
    except OSError as error:
        raise WittyError(f"cannot read {file}: {error.strerror or 'it is no ordinary file'}") from None
    for is_so, why in (
        (CredentialFiles().hold(file), LACKS["credentials"]),
        (len(content) > LARGEST_FILE, LACKS["large"]),
        (is_binary(content), "it is binary"),
    ):
        if is_so:
            raise WittyError(f"the lines of {file} cannot be traced, as {why}")
    return content


def _edits(reader: LocalReader, file: str, sessions: set[str]) -> Iterator[tuple[Trajectory, Step, ToolEdit]]:
    with reader.reading(indexed=True, searching=True):
        workspaces = reader.workspaces()
        for group in reader.sessions_with(query_words(Path(file).name), Filters()):
            if group.id in sessions:
                session = workspaces.session(group)
                for step, edit in edits_to(file, session, workspaces.folder_of(session)):
                    if not workspaces.was_followed(session.id, step.timestamp, step.timestamp):
                        yield session, step, edit
