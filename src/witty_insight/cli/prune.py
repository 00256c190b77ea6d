"""`prune`: delete sessions, and free their space."""

from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import click

from witty_insight.cli.common import db_option, store_path
from witty_insight.cli.retention import CUTOFF, SIZE
from witty_insight.errors import DiskFull, StoreError, WittyError
from witty_insight.model.group import timestamp_of
from witty_insight.pipeline.reader import LocalReader
from witty_insight.pricing.prices import Prices
from witty_insight.query.ids import find
from witty_insight.render.terminal import counted, say
from witty_insight.retention.pruning import Candidate, Pruner
from witty_insight.store.copies import shrinking_copy
from witty_insight.store.database import Database
from witty_insight.store.shipped import unshipped

# Writers wait during a rewrite, and a recorder can wait only a few seconds without loss.
_REWRITTEN_BESIDE_A_RECORDER = 256 << 20


class _Criteria(NamedTuple):
    older_than: datetime | None
    max_size: int | None
    named: tuple[str, ...]
    dry_run: bool
    force: bool
    for_watch: bool


@click.command("prune")
@click.option(
    "--older-than", metavar="TIME", type=CUTOFF, help="Idle for an age such as 30d, or since a date."
)
@click.option("--max-size", metavar="SIZE", type=SIZE, help="The longest idle, until the store fits SIZE.")
@click.option("--session", "named", metavar="ID", multiple=True, help="This session.")
@click.option("--dry-run", is_flag=True, help="List them, but delete nothing.")
@click.option("--force", is_flag=True, help="Delete even what `ship` has not sent yet.")
@click.option("--for-watch", is_flag=True, hidden=True)
@db_option
def command(
    older_than: datetime | None,
    max_size: int | None,
    named: tuple[str, ...],
    dry_run: bool,
    force: bool,
    for_watch: bool,
    db: str | None,
) -> None:
    """Delete whole sessions, and free their space. Prints their ids."""
    if not (older_than or max_size or named):
        raise click.UsageError("say what to delete: --older-than TIME, --max-size SIZE or --session ID")
    path = store_path(db)
    if not path.exists():
        raise WittyError(f"the store {path} does not exist; name another with --db")
    choice = _Criteria(older_than, max_size, named, dry_run, force, for_watch)
    try:
        _prune(path, choice)
    except DiskFull:
        with shrinking_copy(path) as copy:
            say(
                f"the disk is full, so a copy is pruned and written back; if that is cut short, restore {copy}"
            )
            _prune(copy, choice._replace(named=_still_there(copy, named)))


def _still_there(path: Path, named: tuple[str, ...]) -> tuple[str, ...]:
    """The first try may have deleted some before it ran out of room."""
    with closing(LocalReader(path, Prices())) as reader, reader.reading():
        return tuple(
            id
            for id in named
            if id == "last" or reader.exact(id, "session") or reader.starting_with(id, "session", 1)
        )


def _prune(path: Path, choice: _Criteria) -> None:
    older_than, max_size, named, dry_run, force, for_watch = choice
    with closing(LocalReader(path, Prices(), may_copy=dry_run)) as reader:
        with reader.reading():
            database, pruner = reader.database, Pruner(reader.database)
            ids = {find(reader, id, "session").id for id in named}
            protected, before = set() if force else unshipped(database), database.used_bytes()
        candidates, horizon = pruner.candidates(), timestamp_of(older_than) if older_than else ""
        chosen = [one for one in candidates if one.id in ids or one.ended < horizon]
        rest = [one for one in candidates if one.id not in ids and one.ended >= horizon]
        doomed, held = _parted(chosen, protected)
        free, kept = _parted(rest, protected)
        if max_size:
            doomed += pruner.beyond(max_size, free, held + kept, doomed)
        rewrite = not for_watch or before < _REWRITTEN_BESIDE_A_RECORDER
        if not dry_run:
            doomed = pruner.delete(doomed)
            _clean_up(database, pruner, rewrite=rewrite)
            # The choice by size was an estimate.
            while max_size and (more := pruner.delete(_still_beyond(max_size, pruner, protected))):
                doomed += more
                _clean_up(database, pruner, rewrite=rewrite)
        with database.reading():
            after = database.used_bytes()
    for one in doomed:
        click.echo(one.id)
    amount = f"{counted(len(doomed), 'session')} with {counted(sum(one.calls for one in doomed), 'call')}"
    if dry_run:
        say(f"would prune {amount}")
    elif doomed or not for_watch:
        say(f"pruned {amount}; the store went from {before / 2**20:,.1f} to {after / 2**20:,.1f} MB")
    if waiting := held + (kept if max_size and after > max_size else []):
        say(
            f"kept {counted(len(waiting), 'session')} that `ship` has not sent yet; ship them, or add --force"
        )


def _parted(candidates: list[Candidate], protected: set[str]) -> tuple[list[Candidate], list[Candidate]]:
    return [one for one in candidates if one.id not in protected], [
        one for one in candidates if one.id in protected
    ]


def _still_beyond(size: int, pruner: Pruner, protected: set[str]) -> list[Candidate]:
    return pruner.beyond(size, *_parted(pruner.candidates(), protected), [])


def _clean_up(database: Database, pruner: Pruner, *, rewrite: bool) -> None:
    with database.reading():
        if not database.state("unclean"):
            return
    pruner.clean_up()
    try:
        is_clean = database.shrink(rewrite=rewrite)
    except StoreError:
        # A rewrite needs room for a second copy.
        is_clean = database.shrink(rewrite=False) and not rewrite
    if is_clean:
        with database.writing():
            database.set_state("unclean", 0)
    else:
        say(
            "traces of pruned text may remain, as the store is being read or its disk is full; prune again later"
        )
