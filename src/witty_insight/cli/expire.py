"""`expire`: delete old sessions from a fleet."""

from datetime import datetime

import click

from witty_insight.cli.retention import CUTOFF
from witty_insight.cli.ship import PATIENCE_SECONDS
from witty_insight.errors import WittyError
from witty_insight.render.terminal import counted, say


@click.command("expire")
@click.argument("url")
@click.option(
    "--older-than",
    metavar="TIME",
    required=True,
    type=CUTOFF,
    help="Those idle for an age such as 90d, or since a date.",
)
@click.option("--dry-run", is_flag=True, help="List them, but delete nothing.")
def command(url: str, older_than: datetime, dry_run: bool) -> None:
    """Delete old sessions from a fleet, whichever host shipped them. Prints their ids."""
    from witty_insight.fleet.bulk import Patience
    from witty_insight.fleet.cluster import Cluster
    from witty_insight.fleet.expiry import expire, idle_since

    cluster, count = Cluster(url), 0
    if cluster.identity() is None:
        raise WittyError(f"nothing has been shipped to {cluster.address}; check the URL and its prefix")
    for sessions in idle_since(cluster, older_than):
        if not dry_run:
            expire(cluster, sessions, Patience(PATIENCE_SECONDS, say))
        click.echo("\n".join(session["id"] for session in sessions))
        count += len(sessions)
    say(f"{'would expire' if dry_run else 'expired'} {counted(count, 'session')}")
