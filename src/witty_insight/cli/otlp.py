"""`otlp`: spans to an OpenTelemetry collector."""

import signal
import time
from contextlib import closing, suppress

import click

from witty_insight.cli.common import db_option, store_path
from witty_insight.cli.filters import filter_options
from witty_insight.errors import WittyError
from witty_insight.model.filters import Filters
from witty_insight.query import open_store
from witty_insight.render.terminal import counted, say
from witty_insight.store.database import Database
from witty_insight.store.sent import SentSpans

_POLL_SECONDS = 1
_RETRY_SECONDS = 15


@click.command("otlp")
@click.option("--follow", is_flag=True, help="Go on sending what is stored, until SIGINT or SIGTERM.")
@click.option(
    "--content",
    is_flag=True,
    envvar="OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT",
    help="Send messages, arguments and results too.",
)
@click.option("--again", is_flag=True, help="Also send what this collector already has.")
@filter_options
@db_option
def command(follow: bool, content: bool, again: bool, filters: Filters, db: str | None) -> None:
    """Send new sessions as spans to the OpenTelemetry collector that the OTEL_ variables name."""
    try:
        from witty_insight.otlp import Sender
        from witty_insight.otlp.collector import Collector, CollectorDown
    except ImportError:
        raise WittyError("this needs the [otel] extra: in the clone, run pip install '.[otel]'") from None
    path, collector = store_path(db), Collector(with_content=content)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with closing(Database(path, create=follow)) as database, open_store(path) as store:
        sent = SentSpans(database, collector.destination)
        if again:
            sent.forget()
        sender, version, due, is_down = Sender(store, sent, collector), None, 0.0, False
        with suppress(KeyboardInterrupt):
            while True:
                is_waiting = is_down or sender.is_holding_back
                if (is_waiting and time.monotonic() > due) or (
                    not is_down and version != (version := store.version())
                ):
                    try:
                        sender.send(store.groups("session", filters), wait_for_the_end=follow)
                        is_down = False
                    except CollectorDown as error:
                        if not follow:
                            raise WittyError(f"sent {counted(sender.spans, 'span')}, then {error}") from None
                        if not is_down:
                            say(str(error).replace("a later run sends the rest", "trying again"))
                        is_down = True
                    due = time.monotonic() + _RETRY_SECONDS
                if not follow:
                    break
                time.sleep(_POLL_SECONDS)
    say(f"sent {counted(sender.spans, 'span')} to {collector.address}")
