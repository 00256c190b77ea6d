"""The command line, killed as its Nth SQL statement starts: dying.py N COMMAND...

With N 0 it runs to its end, and prints how many there were. The store gets one more migration than it has.
"""

import os
import signal
import sqlite3
import sys
from contextlib import suppress

from witty_insight.cli import cli
from witty_insight.interchange import importing
from witty_insight.store.migrations import MIGRATIONS

last, count, connect = int(sys.argv[1]), 0, sqlite3.connect


def on_statement(_):
    global count
    count += 1
    if count == last:
        os.kill(os.getpid(), signal.SIGKILL)


def traced(*arguments, **options):
    connection = connect(*arguments, **options)
    connection.set_trace_callback(on_statement)
    return connection


sqlite3.connect, importing._BATCH_BYTES = traced, 20_000
MIGRATIONS.append(
    (
        "CREATE TABLE moved AS SELECT * FROM pieces",
        "DELETE FROM pieces",
        "INSERT INTO pieces SELECT * FROM moved",
        "DROP TABLE moved",
    )
)
with suppress(SystemExit):
    cli(sys.argv[2:])
print(count)
