"""`watch`, and agents for it to watch."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.support.product import WITTY_INSIGHT, exported, steps
from tests.support.scripted_model import Reply, openai_events
from witty_insight.demo.loopback import LoopbackResponse

ASKER = [sys.executable, "-IS", str(Path(__file__).with_name("asker.py"))]


def shouting_model(request):
    query = json.loads(request.body)["messages"][-1]["content"]
    return LoopbackResponse([("Content-Type", "text/event-stream")], openai_events(Reply(query.upper()), "m"))


def answered(db):
    """The queries in a store, each of which must be there whole, with its answer."""
    queries = []
    for session in exported(db, "session"):
        asked = [step["message"] for step in steps(session, "user")]
        assert [step["message"] for step in steps(session, "agent")] == [query.upper() for query in asked]
        assert session["extra"]["complete"], session["notes"]
        queries += asked
    return sorted(queries)


class Agent(subprocess.Popen):
    def __init__(self, url, under=(), **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        super().__init__([*map(str, under), *ASKER, url], text=True, **pipes, **options)
        assert self.stdout.readline() == "started\n"

    def do(self, *lines):
        for line in lines:
            print(line, file=self.stdin, flush=True)
            assert self.stdout.readline() == "done\n"


def wakeups(watcher):
    """How often the threads of `watch` and its loader have gone to sleep so far."""
    family = [psutil.Process(watcher.pid), *psutil.Process(watcher.pid).children(recursive=True)]
    threads = (psutil.Process(thread.id) for process in family for thread in process.threads())
    return sum(thread.num_ctx_switches().voluntary for thread in threads)


def said_until_ready(watcher):
    said = ""
    while (line := watcher.stderr.readline()) != "ready\n":
        said += line
        assert line, said
    return said


@contextmanager
def watching(db, *options, stop=signal.SIGINT, witty=WITTY_INSIGHT):
    """Afterwards, `said` has all its stderr."""
    command = [*witty, "watch", "--db", db, *options]
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as watcher:
        try:
            watcher.said = said_until_ready(watcher)
            yield watcher
            watcher.send_signal(stop)
            watcher.said += watcher.stderr.read()
            assert watcher.wait() == 0, watcher.said
        finally:
            watcher.kill()
