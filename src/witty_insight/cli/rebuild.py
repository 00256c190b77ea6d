"""`rebuild`: everything that is derived, made again."""

from contextlib import closing
from pathlib import Path

import click

from witty_insight.cli.common import db_option, store_path
from witty_insight.errors import WittyError
from witty_insight.lineage.profile import current_profiles
from witty_insight.pipeline.redacting import Redaction
from witty_insight.query import open_store
from witty_insight.redact import Redactor
from witty_insight.render.terminal import counted, say
from witty_insight.retention.sweeping import sweep
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived


@click.command("rebuild")
@click.option("--redact", is_flag=True, help="First redact all that is stored again. This cannot be undone.")
@db_option
def command(redact: bool, db: str | None) -> None:
    """Derive everything again from the stored exchanges.

    Run it after changing a profile. After an upgrade it happens by itself, without --redact.
    """
    path = store_path(db)
    if not path.exists():
        raise WittyError(f"the store {path} does not exist; name another with --db")
    left = _redact(path) if redact else []
    # A profile that is not valid must be refused before anything is dropped.
    current_profiles()
    with closing(Database(path, create=True)) as database, database.writing():
        Derived(database).reset()
    with open_store(path) as store:
        sessions = store.sessions()
    calls = sum(session.calls for session in sessions)
    say(f"rebuilt {counted(calls, 'call')} in {counted(len(sessions), 'session')}")
    if left:
        raise WittyError(f"secrets may remain {', and '.join(left)}")


def _redact(path: Path) -> list[str]:
    """Returns where in the store secrets may remain."""
    redactor = Redactor()
    with closing(Database(path, create=True)) as database:
        redaction = Redaction(database, redactor)
        is_wal_empty = redaction.run(sweep)
        with database.reading():
            ships = database.state("ships")
    changed = [counted(count, noun) for noun, count in redaction.changed.items() if count]
    say(f"redacted {', '.join(changed)}" if changed else "found nothing more to redact")
    fleet = "a fleet keeps its copies until the next `ship`; " if ships else ""
    say(
        f"{fleet}exports, spans sent to a collector and backups stay as they are, so revoke any key that got out"
    )
    left = {
        f"in {counted(redaction.damaged, 'damaged row')} (prune the sessions that say so)": redaction.damaged,
        f"in {counted(redaction.unredactable, 'imported document')} that your patterns would make invalid "
        "(narrow them)": redaction.unredactable,
        "in old pages of the store, as another process is reading it (run this again later)": not is_wal_empty,
    }
    return [place for place, applies in left.items() if applies]
