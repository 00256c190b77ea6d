"""What `watch` costs a host."""

import json
import re
import select
import sqlite3
import statistics
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.error import HTTPError

import psutil

from bench.capture import new_store
from bench.pairs import Cost, check, compared, interleave, measure, row, spread, verdict
from tests.support.product import WITTY_INSIGHT, bare_environment, fetch, free_port, succeed
from tests.support.scripted_model import Reply, openai_events
from tests.support.watching import Agent, shouting_model, wakeups, watching
from witty_insight.demo.loopback import LoopbackResponse, serve_https

UNPACED = 1e9
OVERLOAD = 700


class Flood(subprocess.Popen):
    def __init__(self, model, calls, rate):
        url, text = model
        command = [
            sys.executable,
            "-IS",
            Path(__file__).with_name("flood.py"),
            url,
            str(calls),
            str(rate),
            text,
        ]
        super().__init__(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        )
        self.stdout.readline()

    def go(self):
        print(file=self.stdin, flush=True)

    def seconds(self):
        return float(self.stdout.readline().split()[0])


@contextmanager
def model_with(events):
    """A stream is one write, so that the server is not the limit."""
    text = "".join(f"{number:04} " for number in range(events))
    stream = b"".join(openai_events(Reply(text), "m"))
    with serve_https(
        lambda _: LoopbackResponse([("Content-Type", "text/event-stream")], [stream])
    ) as endpoint:
        yield endpoint.url, text


def stored(db):
    """All calls, and those in complete sessions."""
    sessions = json.loads(succeed([*WITTY_INSIGHT, "list", "--json", "--db", db], timeout=3600).stdout)
    return sum(one["calls"] for one in sessions), sum(one["calls"] for one in sessions if one["complete"])


def outside(folder, count, scaled):
    source = Path(__file__).parents[1] / "tests/capture/ebpf/nested.c"
    script = f"for n in $(seq {scaled(60)}); do cc -O2 -shared -fPIC {source} -o {folder}/out.so; done"

    def beside_a_watch(work):
        with (
            subprocess.Popen(["cat"], stdin=subprocess.PIPE) as idler,
            watching(db := new_store(folder), "--pid", idler.pid),
        ):
            cost = work()
        check(stored(db) == (0, 0), "a process outside the scope was recorded")
        return cost

    def build():
        return measure(["sh", "-ec", script], bare_environment(folder), alone=False)

    with model_with(3) as model:

        def requests():
            with Flood(model, scaled(8000), UNPACED) as client:
                client.go()
                return Cost(client.seconds(), 0)

        for title, work in (("a build", build), ("small HTTPS requests through the probed libssl", requests)):
            pairs = interleave(work, lambda work=work: beside_a_watch(work), 2 * count)
            compared(f"Outside the scope of a `watch`, {title}: wall", pairs, "wall")
            compared(
                "The same with no `watch` on either side, which is the noise",
                interleave(work, lambda work=work: work(), 2 * count),
                "wall",
            )


def freshness(folder, count, scaled):
    port, delays = free_port(), []
    with (
        serve_https(shouting_model) as endpoint,
        Agent(endpoint.url) as agent,
        watching(new_store(folder), "--pid", agent.pid, "--serve", "--port", port),
    ):
        for number in range(4 * count):
            agent.do(f"ask call {number}.")
            start, document = time.perf_counter(), {}
            while f"CALL {number}." not in str(document):
                with suppress(HTTPError):
                    document = fetch(f"http://127.0.0.1:{port}/api/export/atif/session/last")
            delays.append(time.perf_counter() - start)
    row(
        "From a call's end to its export by `watch --serve`, s",
        "",
        spread(delays),
        "",
        verdict(max(delays), most=1),
    )


def _family(watcher):
    return [psutil.Process(watcher.pid), *psutil.Process(watcher.pid).children(recursive=True)]


def _cpu(watcher):
    tasks = (task for process in _family(watcher) for task in Path(f"/proc/{process.pid}/task").iterdir())
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def _megabytes(watcher):
    """Without the ring buffer, which is the kernel's, and which the loader maps twice."""
    maps = (found for process in _family(watcher) for found in process.memory_maps())
    return sum(found.rss for found in maps if "bpf-map" not in found.path) / 2**20


def idle(folder, count, scaled):
    calls, seconds, db = scaled(100_000), scaled(60), new_store(folder)
    with (
        model_with(3) as model,
        Flood(model, calls, 400) as client,
        watching(db, "--pid", client.pid) as watcher,
    ):
        time.sleep(15)  # It slows down by degrees.
        before, woken = _cpu(watcher), wakeups(watcher)
        time.sleep(seconds)
        rate = (wakeups(watcher) - woken) / seconds
        share, fresh, sizes = (_cpu(watcher) - before) / seconds * 100, _megabytes(watcher), []
        client.go()
        while not select.select([client.stdout], [], [], 0.5)[0]:
            sizes.append(_megabytes(watcher))
        # It is idle once it has derived its backlog, and has then been without calls for a minute.
        while _cpu(watcher) - before > 1:
            before = _cpu(watcher)
            time.sleep(65)
        rested = _megabytes(watcher)
    check(stored(db) == (calls, calls), "calls")
    first, second = max(sizes[: len(sizes) // 2], default=fresh), max(sizes[len(sizes) // 2 :], default=fresh)
    row("`watch` and its loader when idle: % of a core", "", f"{share:.2f}", "", verdict(share, most=0.2))
    row("Their wake-ups a second", "", f"{rate:.1f}", "", verdict(rate, most=2))
    cells = f"{fresh:.0f} MB", f"{rested:.0f} MB", f"{rested / fresh:.2f}", verdict(rested, most=80)
    row(f"Their resident memory when idle, after {calls:,} calls against before", *cells)
    row(
        "Its peak in the second half of those calls, against the first",
        f"{first:.0f} MB",
        f"{second:.0f} MB",
        f"{second / first:.2f}",
        "",
    )


def _committed(db):
    with closing(sqlite3.connect(db)) as store:
        return store.execute("SELECT coalesce(max(row), 0) FROM exchanges").fetchone()[0]


def saturation(folder, count, scaled):
    """Buffers hide an overload for a while, so this counts what is committed while the client is still calling."""
    seconds, rates, losses = scaled(15), [], []
    calls = OVERLOAD * seconds
    with model_with(300) as model:

        def overloaded():
            with (
                Flood(model, calls, OVERLOAD) as client,
                watching(db := new_store(folder), "--pid", client.pid) as watcher,
            ):
                client.go()
                took = client.seconds()
                rates.append(_committed(db) / took)
            lost = re.search(r"lost ([\d,]+) byte", watcher.said)
            check(lost or stored(db) == (calls, calls), "calls, and it was not said")
            losses.append(int(lost[1].replace(",", "")) if lost else 0)
            return Cost(took, 0)

        def alone():
            with Flood(model, calls, OVERLOAD) as client:
                client.go()
                return Cost(client.seconds(), 0)

        pairs = interleave(alone, overloaded, min(count, 3))
    title = f"Streams of 300 events, offered at {OVERLOAD} a second for {seconds} s: committed a second"
    row(title, "", spread(rates), "", verdict(statistics.median(rates), least=600))
    compared(f"The client meanwhile, with at most {max(losses):,} bytes reported lost: wall", pairs, "wall")
