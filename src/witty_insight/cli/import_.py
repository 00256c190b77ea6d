"""`import`: agents' transcripts, recordings and trajectories from files."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from witty_insight.cli.common import db_option, store_path, tag_option
from witty_insight.cli.import_history import NONE_FOUND, describe_history, keep_importing
from witty_insight.interchange.files import Progress
from witty_insight.interchange.importing import Importer
from witty_insight.pipeline.ingest import Ingest
from witty_insight.pipeline.summary import IngestSummary
from witty_insight.redact import Redactor
from witty_insight.render.terminal import counted, say

_WORTH_A_BAR_BYTES = 32 << 20
_SAID = 20
_SECONDS_BETWEEN = 5


@click.command("import")
@click.argument("files", metavar="[PATH]...", nargs=-1, type=click.Path(path_type=Path, readable=False))
@click.option("--agents", is_flag=True, help="Import the history that your coding agents keep in your home.")
@click.option("--follow", is_flag=True, help="With --agents: go on importing what they add, until stopped.")
@tag_option
@db_option
def command(
    files: tuple[Path, ...], agents: bool, follow: bool, tags: tuple[tuple[str, str], ...], db: str | None
) -> None:
    """Import agents' own transcripts, HAR or ATIF. Importing again adds only what is new.

    A PATH may be a file, gzipped or not, a folder such as a home, or - for HAR or ATIF on stdin. The trials
    of a Harbor job are tagged with their tasks and rewards.
    """
    if not (files or agents):
        raise click.UsageError("name a PATH, or give --agents to import your agents' history")
    if follow and (files or not agents):
        raise click.UsageError("--follow goes with --agents, and with no PATH")
    if follow:
        keep_importing(store_path(db), dict(tags))
        return
    with Ingest(store_path(db), redactor=Redactor(os.environ if agents else None)) as ingest:
        with _progress(files) as advance:
            importer = Importer(ingest, advance, dict(tags), _transcript_progress())
            for path in files:
                importer.add(path)
            found = importer.add_own_transcripts() if agents else set()
        importer.apply_tags()
        summary, logged = ingest.summary(), describe_history(importer.history, ingest)
    for lines, noun in ((importer.warnings, "more warning"), (importer.errors, "more error")):
        for line in lines[:_SAID] + [f"and {counted(len(lines) - _SAID, noun)}"] * (len(lines) > _SAID):
            say(line)
    if importer.has_read or summary.calls:
        say(_describe(summary))
    if logged or (agents and not found):
        say(logged or NONE_FOUND)
    if importer.errors:
        raise SystemExit(1)


def _transcript_progress() -> Callable[[int, int], None]:
    said_at = time.monotonic()

    def report(done: int, total: int) -> None:
        nonlocal said_at
        if sys.stderr.isatty() and total >= _WORTH_A_BAR_BYTES:
            line = f"reading transcripts: {done >> 20:,} of {total >> 20:,} MB" if done < total else ""
            click.echo(f"\r\x1b[K{line}", nl=False, err=True)
        elif done < total and time.monotonic() > said_at + _SECONDS_BETWEEN:
            said_at = time.monotonic()
            say(f"reading transcripts, {100 * done // total}% done")

    return report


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
