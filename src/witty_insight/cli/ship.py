"""`ship`: what is new in the store, to a fleet."""

import math
import signal
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TYPE_CHECKING, NoReturn

import click

from witty_insight.cli.common import db_option, store_path
from witty_insight.errors import WittyError
from witty_insight.paths import this_host
from witty_insight.pipeline.reader import LocalReader
from witty_insight.pricing.prices import Prices
from witty_insight.render.terminal import counted, say
from witty_insight.store.database import Database
from witty_insight.store.revisions import Revisions
from witty_insight.store.shipped import Shipped, store_identity

if TYPE_CHECKING:
    from witty_insight.fleet.shipper import Shipper

PATIENCE_SECONDS = 90
_POLL_SECONDS, _STOP_SECONDS = 1, 10
# A session with a transcript is read whole each time that it grows, so the pause after a round grows with the round.
_SPACING, _LONGEST_PAUSE_SECONDS = 5, 30
_RETRY_REFUSED_SECONDS = 600


@click.command("ship")
@click.argument("url")
@click.option("--follow", is_flag=True, help="Go on shipping what is stored, until SIGINT or SIGTERM.")
@click.option("--again", is_flag=True, help="Also send what this fleet already has.")
@click.option(
    "--shards",
    metavar="N",
    type=click.IntRange(1, 1024),
    default=4,
    show_default=True,
    help="The shards of a new index.",
)
@db_option
def command(url: str, follow: bool, again: bool, shards: int, db: str | None) -> None:
    """Send what is new to a fleet: an OpenSearch cluster at http(s)://HOST:PORT/PREFIX."""
    from witty_insight.fleet.bulk import Patience
    from witty_insight.fleet.cluster import Cluster
    from witty_insight.fleet.shipment import SendingHost
    from witty_insight.fleet.shipper import Shipper

    cluster, path = Cluster(url), store_path(db)
    if not follow and not path.exists():
        raise WittyError(f"the store {path} does not exist; name another with --db")
    with closing(Database(path, create=True)) as database:
        sender = SendingHost(this_host(), store_identity(database))
    patiently = Patience(math.inf if follow else PATIENCE_SECONDS, say)
    if follow:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    with closing(LocalReader(path, Prices())) as reader:
        shipper = Shipper(reader, cluster, sender, patiently, say)
        with suppress(*[KeyboardInterrupt] * follow):
            # A cluster that is not there at the start is more likely a wrong URL than an outage.
            fleet = patiently(lambda: cluster.create(shards)) if follow else cluster.create(shards)
            if again:
                Shipped(reader.database, fleet).forget()
            if follow:
                _follow(reader, shipper, lambda: patiently(lambda: cluster.create(shards)))
            shipper.ship(fleet)
            patiently(cluster.refresh)
    if follow and shipper.documents:
        # Each copy of a shard shows new documents in its own time. A stop does not wait out an outage, though.
        try:
            cluster.refresh(_STOP_SECONDS)
        except WittyError as error:
            say(f"what was shipped last may not show yet: {error}")
    amount = f"{counted(shipper.sessions, 'session')} in {counted(shipper.documents, 'document')}"
    say(f"shipped {amount} to {cluster.address}")
    if shipper.refused and not follow:
        raise SystemExit(1)


def _follow(reader: LocalReader, shipper: "Shipper", fleet: Callable[[], str]) -> NoReturn:
    version, retry_at = None, 0.0
    while True:
        began = time.monotonic()
        if began > retry_at:
            shipper.refused.clear()
            version, retry_at = None, began + _RETRY_REFUSED_SECONDS
        # Deriving here what a recorder is about to derive would make it read the whole session again.
        with reader.reading(polling=version is not None):
            latest = Revisions(reader.database).latest()
        if version != (version := latest):
            shipper.ship(fleet(), polling=True)
        time.sleep(min(max(_POLL_SECONDS, _SPACING * (time.monotonic() - began)), _LONGEST_PAUSE_SECONDS))
