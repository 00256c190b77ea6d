"""`run`, from its command's start. This is apart so that it can be imported while the loader starts."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

import click

from witty_insight.capture.source import Source
from witty_insight.cli.common import counted, say, store_path
from witty_insight.cli.recorder import Recorder
from witty_insight.cli.run_child import Child, end_like
from witty_insight.cli.run_summary import WireMisses, summary_lines
from witty_insight.errors import WittyError
from witty_insight.ingest import Ingest

_FAILED = 1 << 8
"""Exit status 1, as a wait status."""


def record_and_end(means: str, source: Source, child: Child, db: str | None) -> NoReturn:
    with Ingest(store_path(db), environment=os.environ) as ingest, ThreadPoolExecutor(1) as supervisor:
        missed = WireMisses()
        recorder = Recorder(source, ingest, missed.add, lambda _: None)
        child.start()
        ending = supervisor.submit(child.supervise)
        ending.add_done_callback(lambda done: source.stop(done.result()))
        try:
            recorder.record()
        except Exception as error:  # Whatever went wrong with us, the command goes on and keeps its status.
            say(f"recording stopped: {error if isinstance(error, WittyError) else type(error).__name__}")
            end_like(ending.result() or _FAILED)
        status = ending.result()
        try:
            summary = ingest.summary()
        except WittyError as error:
            say(f"stored {counted(ingest.added, 'call')}, but then: {error}")
            end_like(status)
    named = db or click.get_current_context().find_root().params.get("db")
    for line in summary_lines(summary, means, source, recorder.traffic, missed, named):
        say(line)
    end_like(status)
