"""`export`: ATIF documents, a page, or the exchanges as HAR."""

from itertools import chain
from pathlib import Path

import click

from witty_insight.cli.common import db_option, store_place
from witty_insight.cli.export_files import Output
from witty_insight.errors import WittyError
from witty_insight.model.call import Kind
from witty_insight.query import Store, open_store
from witty_insight.query.exports import VERSIONS, Version

_FILE_SUFFIXES = (".jsonl", ".ndjson", ".json")


@click.command("export")
@click.argument(
    "kind", metavar="trace|session|conversation", type=click.Choice(["trace", "session", "conversation"])
)
@click.argument("id", required=False)
@click.option("--all", "everything", is_flag=True, help="Export all, as JSON Lines, oldest first.")
@click.option(
    "-o",
    "--output",
    metavar="FILE|DIR",
    type=click.Path(path_type=Path, readable=False),
    help="Write to FILE, with the files that it refers to beside it. With --all, to a folder or a .jsonl file.",
)
@click.option("--atif-version", "version", type=click.Choice(VERSIONS), default="1.6", show_default=True)
@click.option(
    "--format",
    "form",
    type=click.Choice(["atif", "html", "har"]),
    default="atif",
    show_default=True,
    help="html is the viewer's page, as one file that opens offline; har is the redacted traffic.",
)
@db_option
def command(
    kind: Kind,
    id: str | None,
    everything: bool,
    output: Path | None,
    version: Version,
    form: str,
    db: str | None,
) -> None:
    """Print a trajectory as ATIF.

    ID is one that `list` shows, its first characters, an agent's own session id, or `last`.
    """
    if everything == (id is not None):
        raise click.UsageError("give either an ID (or `last`) or --all")
    if everything and form == "html":
        raise click.UsageError("--format html takes one ID")
    path = store_place(db)
    output, writer = None if output == Path("-") else output, Output(path)
    with open_store(path) as store:
        if id is not None and form == "html":
            from witty_insight.viewer.session import offline_page

            page = offline_page(store.listed(id, kind), store.examine(id, kind), store.file)
            with writer.opened(output) as file:
                file.write(page.encode())
        elif form == "har":
            _har(store, kind, id, writer, output)
        else:
            with store.exporting(kind, id, version) as exports:
                if id is not None:
                    writer.one(next(exports), output)
                elif output and (output.is_dir() or not (output.exists() or output.suffix in _FILE_SUFFIXES)):
                    writer.folder(exports, output)
                else:
                    writer.lines(exports, output, with_referred=kind != "conversation")


def _har(store: Store, kind: Kind, id: str | None, writer: Output, output: Path | None) -> None:
    from witty_insight.interchange.har_export import har_chunks

    with store.recordings(kind, id) as recordings:
        first = [] if id is None else [next(recordings)]
        if first and first[0].exchanges == []:
            raise WittyError(f"{id} was imported as ATIF, so it has no traffic; export it as ATIF")
        with writer.opened(output) as file:
            file.writelines(har_chunks(chain(first, recordings)))
