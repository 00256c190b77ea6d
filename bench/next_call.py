"""What one more call costs in a long session, against a short one, while both are being recorded."""

import json
import re
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count as numbers
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil

from bench.capture import new_store
from bench.pairs import Cost, check, compared, interleave, measure
from tests.support.product import WITTY_INSIGHT, bare_environment, free_port, listening, recording
from tests.support.scripted_model import Reply, ToolCall, openai_whole
from witty_insight.demo.loopback import LoopbackResponse, serve_https

AGENT = [sys.executable, "-IS", Path(__file__).with_name("looping_agent.py")]
PATIENCE_SECONDS = 120


def model(serial, request):
    number = next(serial)
    call = ToolCall(f"call_{number:08}", "read", {"line": number})
    reply = openai_whole(Reply(f"Line {number} is next.", [call], len(request.body) // 4, 9), "gpt-4.1")
    return LoopbackResponse([("Content-Type", "application/json")], json.dumps(reply).encode())


def cpu_of(pid):
    """From the clock that clock_getcpuclockid(3) names, since /proc counts only in steps of 10 ms."""
    return time.clock_gettime(~pid << 3 | 2)


def first(attempt, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := attempt()):
        check(time.monotonic() < deadline, what)
        time.sleep(1)
    return result


class Session:
    """A run of the agent under the recorder, with a store of its own."""

    def __init__(self, db, recorder, pause):
        self.db, self.calls, self._recorder, self._pause = db, 0, recorder, pause
        self._agent = int(recorder.stdout.readline())

    def _recorders_cpu(self):
        helpers = [child.pid for child in psutil.Process(self._recorder.pid).children(recursive=True)]
        return sum(cpu_of(pid) for pid in {self._recorder.pid, *helpers} - {self._agent})

    def call(self, times=1):
        """Gives the recorder's CPU time until it rests again, as it would between a real agent's calls."""
        before = self._recorders_cpu()
        print(times, file=self._recorder.stdin, flush=True)
        check(self._recorder.stdout.readline() == "done\n", "the agent")
        self.calls += times
        time.sleep(self._pause)
        first(self._is_resting, "the recorder never rested")
        return self._recorders_cpu() - before

    def _is_resting(self):
        before = self._recorders_cpu()
        time.sleep(0.2)
        return self._recorders_cpu() - before < 0.002

    def listing(self):
        """Gives the cost of a `list` that shows every call so far."""
        command = [*WITTY_INSIGHT, "list", "--json", "--db", self.db]
        cost = measure(command, bare_environment(self.db.parent), alone=False)
        shown = [(session["calls"], session["complete"]) for session in json.loads(cost.stdout)]
        return cost if shown == [(self.calls, True)] else None

    def call_and_list(self):
        return Cost(0, self.call()), first(self.listing, "calls")


@contextmanager
def recorded(folder, endpoint, calls, pause):
    db = new_store(folder)
    environment = bare_environment(folder, SSL_CERT_FILE=endpoint.authority_file)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    command = recording(db, [*AGENT, endpoint.port])
    with subprocess.Popen(command, env=environment, text=True, **pipes) as recorder:
        session = Session(db, recorder, pause)
        session.call(calls - 1)
        first(session.listing, "calls")
        session.call_and_list()
        yield session


class Page:
    """Asks the server for what viewer/static/session.js asks for. Keep the two in step."""

    def __init__(self, url):
        self._opener = build_opener(ProxyHandler({}))
        html = self._get(f"{url}/sessions/last")
        name, self._mark = re.search(r'id="session" data-id="(.*?)" data-mark="(.*?)"', html).groups()
        self._url = f"{url}/sessions/{name}"
        self._pages = dict(enumerate(re.findall(r'data-page="\d+" data-mark="(.*?)"', html)))
        self.refresh()

    def _get(self, url):
        with self._opener.open(url, timeout=PATIENCE_SECONDS) as response:
            return response.read().decode()

    def refresh(self):
        """Gives the HTML of the steps that it had to fetch."""
        if not (answer := self._get(f"{self._url}/parts?known={self._mark}")):
            return ""
        news = json.loads(answer)
        known, self._pages, self._mark = self._pages, dict(enumerate(news["pages"])), news["mark"]
        stale = [number for number, mark in self._pages.items() if known.get(number) != mark]
        return "".join(self._get(f"{self._url}/steps?page={number}") for number in stale)


@contextmanager
def watched(session):
    """Opens the session's page. Gives a function that makes a call, and returns what the update cost the server."""
    port = free_port()
    command = [*WITTY_INSIGHT, "serve", "--db", session.db, "--port", str(port)]
    with listening(command, port, env=bare_environment(session.db.parent), stderr=subprocess.DEVNULL) as url:
        (server,) = (child for child in psutil.Process().children() if _listens(child, port))
        page = Page(url)

        def update():
            before = cpu_of(server.pid)
            session.call()
            # The user's query is the first step.
            first(lambda: f'id="step-{session.calls + 1}"' in page.refresh(), "the page's last step")
            return Cost(0, cpu_of(server.pid) - before)

        update()
        yield update


def _listens(process, port):
    return any(one.status == "LISTEN" and one.laddr.port == port for one in process.net_connections())


def next_call(folder, count, scaled):
    sizes, pause = (scaled(100), scaled(2000)), scaled(2000) / 1000
    where = f"at call {sizes[1]:,}, against call {sizes[0]:,}"
    with serve_https(partial(model, numbers())) as endpoint, ExitStack() as stack:
        sessions = [stack.enter_context(recorded(folder, endpoint, calls, pause)) for calls in sizes]
        pairs = interleave(*(session.call_and_list for session in sessions), count)
        for at, (name, most) in enumerate((("Recording one more call", 2), ("The `list` after it", 1.3))):
            costs = [(short[at], long[at]) for short, long in pairs]
            compared(f"{name} {where}: CPU", costs, "cpu", most=most)
        pairs = interleave(*(stack.enter_context(watched(session)) for session in sessions), count)
        compared(f"An open page's update {where}: the server's CPU", pairs, "cpu", most=2)
