"""`import`: recordings and trajectories from files."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from witty_insight.cli.common import db_option, store_path, tag_option
from witty_insight.interchange.files import Progress
from witty_insight.interchange.importing import Importer
from witty_insight.pipeline.ingest import Ingest
from witty_insight.pipeline.summary import IngestSummary
from witty_insight.render.terminal import counted, say

_WORTH_A_BAR_BYTES = 32 << 20
_SAID = 20


@click.command("import")
@click.argument(
    "files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False)
)
@tag_option
@db_option
def command(files: tuple[Path, ...], tags: tuple[tuple[str, str], ...], db: str | None) -> None:
    """Import HAR or ATIF files. Importing a file again adds nothing.

    A FILE may be gzipped, JSON Lines, a folder, or - for stdin. The trials of a Harbor job are tagged
    with their tasks and rewards.
    """
    with Ingest(store_path(db)) as ingest:
        with _progress(files) as advance:
            importer = Importer(ingest, advance, dict(tags))
            for path in files:
                importer.add(path)
        importer.apply_tags()
        summary = ingest.summary()
    for lines, noun in ((importer.warnings, "more warning"), (importer.errors, "more error")):
        for line in lines[:_SAID] + [f"and {counted(len(lines) - _SAID, noun)}"] * (len(lines) > _SAID):
            say(line)
    if importer.has_read or summary.calls:
        say(_describe(summary))
    if importer.errors:
        raise SystemExit(1)


@contextmanager
def _progress(files: tuple[Path, ...]) -> Iterator[Progress]:
    size = sum(path.stat().st_size for path in files if path.is_file()) if sys.stderr.isatty() else 0
    if size < _WORTH_A_BAR_BYTES:
        yield lambda _: None
        return
    with click.progressbar(length=size, label="importing", file=sys.stderr) as bar:
        yield bar.update


def _describe(summary: IngestSummary) -> str:
    amounts = [counted(summary.calls, "call")] if summary.calls or not summary.documents else []
    amounts += [counted(summary.documents, "ATIF document")] if summary.documents else []
    parts = [f"imported {' and '.join(amounts)}"]
    if sessions := summary.session_ids:
        parts[0] += f" in session {sessions[0]}" if len(sessions) == 1 else f" in {len(sessions):,} sessions"
    if summary.failed_calls:
        parts.append(f"{summary.failed_calls:,} failed")
    if summary.incomplete_calls:
        parts.append(f"{summary.incomplete_calls:,} cut off, without bodies or not understood (see `notes`)")
    if summary.uncounted_calls:
        parts.append(f"{summary.uncounted_calls:,} without token counts")
    if summary.known:
        parts.append(f"{summary.known:,} already stored")
    if summary.other_exchanges:
        parts.append(f"skipped {counted(summary.other_exchanges, 'request')} to other things than models")
    return "; ".join(parts)
