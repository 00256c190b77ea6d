"""The product, used from outside as a user would."""

import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from itertools import chain
from urllib.request import ProxyHandler, build_opener

import msgspec
import zstandard

from witty_insight.store.database import Database
from witty_insight.store.derived import Derived
from witty_insight.store.facts import Facts
from witty_insight.store.steps import Steps

WITTY_INSIGHT = [sys.executable, "-m", "witty_insight"]
PLANTED_KEY = "sk-test-PLANTED0123456789abcdef"


def bare_environment(home, **variables):
    """Holds none of the user's keys, proxies or stores."""
    return {"PATH": os.defpath, "HOME": str(home), "LANG": "C.UTF-8"} | {
        k: str(v) for k, v in variables.items()
    }


def succeed(command, timeout=120, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done


def recording(db, command, capture="ebpf"):
    return [*WITTY_INSIGHT, "run", "--db", str(db), "--capture", capture, "--", *map(str, command)]


def eventually(condition, patience=30):
    deadline = time.monotonic() + patience
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def exported(db, kind):
    """Every document of a kind, oldest first."""
    lines = succeed([*WITTY_INSIGHT, "export", "--db", db, kind, "--all"]).stdout.split("\n")
    return [json.loads(line) for line in lines if line]


def steps(document, source):
    return [step for step in document["steps"] if step["source"] == source]


def results(document):
    """The content of each tool result, by the id of its call."""
    found = [
        result for step in document["steps"] for result in step.get("observation", {}).get("results", [])
    ]
    return [(result["source_call_id"], result["content"]) for result in found]


def stored_bytes(db):
    """The store's files, and the inside of each compressed value, which a search of the files would miss."""
    found = [file.read_bytes() for file in db.parent.glob(f"{db.name}*") if file.is_file()]
    with closing(sqlite3.connect(db)) as store:
        for (table,) in store.execute(
            "SELECT name FROM sqlite_schema WHERE type = 'table' AND rootpage AND name != 'derived_steps'"
        ).fetchall():
            for value in chain.from_iterable(store.execute(f'SELECT * FROM "{table}"')):
                if isinstance(value, bytes) and (start := value.find(zstandard.FRAME_HEADER)) >= 0:
                    found.append(zstandard.ZstdDecompressor().decompressobj().decompress(value[start:]))
    # Steps are compressed with other rows as their dictionary.
    with closing(Database(db, create=False, upgrade=False)) as database, database.reading():
        if Derived(database).is_current():
            steps = Steps(database, Facts(database))
            for (session,) in database.execute("SELECT DISTINCT session FROM derived_steps").fetchall():
                found.append(msgspec.json.encode(steps.read(session, -1)))
    return b"".join(found)


def free_port():
    """It is left in TIME_WAIT, so a server can ask for it, but the kernel gives it to no test that runs meanwhile."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return listener.getsockname()[1]


def fetch(url):
    with build_opener(ProxyHandler({})).open(url, timeout=30) as response:
        return json.load(response)


@contextmanager
def listening(command, port, patience=60, **options):
    """Runs a command until it listens on a port, and ends it with Ctrl-C."""
    with subprocess.Popen(command, **options) as process:
        try:
            deadline = time.monotonic() + patience
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                assert process.poll() is None, "it ended before it listened"
                assert time.monotonic() < deadline, "it never listened"
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
            process.send_signal(signal.SIGINT)
            process.wait(30)
        finally:
            process.kill()


def serving(db):
    port = free_port()
    return listening([*WITTY_INSIGHT, "serve", "--db", db, "--port", str(port)], port)
