"""`export`: ATIF documents, a page, a data set, a table, or the exchanges as HAR."""

from itertools import chain
from pathlib import Path

import click

from witty_insight.atif.text import to_bytes
from witty_insight.cli.common import db_option, store_place
from witty_insight.cli.export_files import Output
from witty_insight.cli.export_table import table_writer
from witty_insight.cli.filters import filter_options, say_none
from witty_insight.cli.values import Parsed, Word
from witty_insight.errors import WittyError
from witty_insight.model.call import Kind
from witty_insight.model.filters import Filters
from witty_insight.query import Queries, Which, open_store
from witty_insight.query.data_sets import ADDITIONS, DOUBTFUL, DataSet
from witty_insight.query.exports import VERSIONS, Version
from witty_insight.render.terminal import counted, say

_FILE_SUFFIXES = (".jsonl", ".ndjson", ".json")
_REASONS = {
    "opaque": " that saw something which a chat cannot hold, such as a file or a tool of the provider",
    "transcript": " whose requests were not recorded",
    "truncated": " that stopped at a limit on tokens",
    "prefilled": " in which the agent wrote the start of the reply",
}
_KINDS: tuple[Kind, ...] = ("trace", "session", "conversation")


@click.command("export")
@click.argument("kind", metavar="[trace|session|conversation]", type=Parsed(str, _KINDS), required=False)
@click.argument("id", metavar="[ID]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Export all, as JSON Lines, oldest first.")
@filter_options
@click.option(
    "-o",
    "--output",
    metavar="FILE|DIR",
    type=click.Path(path_type=Path, readable=False),
    help="Write to FILE, with the files that it refers to beside it. Several go to a folder or a .jsonl file.",
)
@click.option("--atif-version", "version", type=click.Choice(VERSIONS), default="1.6", show_default=True)
@click.option(
    "--format",
    "form",
    type=Word(["atif", "html", "har", "chat", "table"]),
    default="atif",
    show_default=True,
    help="html is the viewer's page, as one file; har is the redacted traffic; chat is JSON Lines for fine-tuning; "
    "table has a row for each step, as Parquet, CSV or JSON Lines by the name of FILE.",
)
@click.option(
    "--include",
    type=Word([*ADDITIONS, *DOUBTFUL, "files"]),
    multiple=True,
    help="With --format chat, add reasoning or tags, or keep calls that are otherwise left out. Repeatable. "
    "With --format har, `files` adds the workspace from which the session began.",
)
@db_option
def command(
    kind: str | None,
    id: tuple[str, ...],
    everything: bool,
    filters: Filters,
    output: Path | None,
    version: Version,
    form: str,
    include: tuple[str, ...],
    db: str | None,
) -> None:
    """Print a trajectory as ATIF, or several as JSON Lines.

    ID is one that `list` shows, its first characters, an agent's own session id, or `last`. With no kind, an ID
    means whatever it names, and --all and the filters choose sessions.
    """
    named = next((known for known in _KINDS if known == kind), None)
    ids = id if named or kind is None else (kind, *id)
    if bool(ids) == (everything or filters != Filters()):
        raise click.UsageError("give either an ID (or `last`), or --all or filters")
    if form == "html" and len(ids) != 1:
        raise click.UsageError("--format html takes one ID")
    if "files" in include and (form != "har" or len(ids) != 1):
        raise click.UsageError("--include files goes with --format har and one ID")
    if set(include) - {"files"} and form != "chat":
        raise click.UsageError("--include goes with --format chat")
    path, which = store_place(db), ids or filters
    output, writer = None if output == Path("-") else output, Output(path)
    with open_store(path) as store:
        if form == "html":
            from witty_insight.viewer.session import offline_page

            page = offline_page(store.listed(ids[0], named), store.examine(ids[0], named), store.file)
            with writer.opened(output) as file:
                file.write(page.encode())
        elif form == "har":
            _har(store, named, which, ids[0] if include else None, writer, output)
        elif form == "table":
            write = table_writer(output)
            with store.rows(named, which) as rows, writer.opened(output) as file:
                write(rows, file)
        elif form == "chat":
            _chat(store, named, which, DataSet(include), writer, output)
        else:
            with store.exporting(named, which, version) as exports:
                if len(ids) == 1:
                    writer.one(next(exports), output)
                elif output and (output.is_dir() or not (output.exists() or output.suffix in _FILE_SUFFIXES)):
                    writer.folder(exports, output)
                else:
                    writer.lines(exports, output, with_referred=named != "conversation")
        if filters != Filters() and not store.groups(named or "session", filters, limit=1):
            say_none(store, f"no {named or 'session'}s match")


def _har(
    store: Queries, kind: Kind | None, which: Which, files_of: str | None, writer: Output, output: Path | None
) -> None:
    from witty_insight.interchange.har_export import har_chunks

    if files_of and store.listed(files_of, kind).kind != "session":
        raise WittyError("--include files gives the start of a whole session, so export that")
    start = store.starting_point(files_of) if files_of else None
    for note in start.notes if start else ():
        say(note)
    with store.recordings(kind, which) as recordings:
        named = list(recordings) if isinstance(which, tuple) else []
        if any(recording.exchanges == [] for recording in named):
            raise WittyError("a session from an ATIF file or a transcript has no traffic; export it as ATIF")
        with writer.opened(output) as file:
            file.writelines(har_chunks(chain(named, recordings), start))


def _chat(
    store: Queries, kind: Kind | None, which: Which, data_set: DataSet, writer: Output, output: Path | None
) -> None:
    written = 0
    with store.chats(kind, which, data_set) as lines, writer.opened(output) as file:
        for line in lines:
            file.write(to_bytes(line, indent=False))
            written += 1
    say(f"wrote {counted(written, 'line')}")
    if data_set.context_turns:
        say(
            f"gave weight 0 to {counted(data_set.context_turns, 'turn')} of mere context; train on none of those"
        )
    if data_set.rebuilt_lines:
        say(
            f"made {counted(data_set.rebuilt_lines, 'line')} without the requests, so the model may have seen more"
        )
    for doubt, count in (+data_set.left_out).items():
        what = f"{doubt} {(kind or 'session') if doubt == 'incomplete' else 'call'}"
        say(f"left out {counted(count, what)}{_REASONS.get(doubt, '')}; --include {doubt} keeps such ones")
