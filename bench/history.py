"""Importing a large home of transcripts, beside agentsview."""

import json
import os
import shutil
import sys
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench.pairs import Cost, check, compared, interleave, measure, row, spread, verdict
from tests.support.network import in_private_network
from tests.support.product import WITTY_INSIGHT, bare_environment, succeed

PEER = "agentsview==0.46.1"
MAKE_HOME = Path(os.environ.get("WITTY_INSIGHT_CORPUS", "../shared"), "make-home")


@dataclass(frozen=True)
class Imported(Cost):
    cpu_with_search: float = 0
    disk: int = 0


def megabytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def made_home(folder, sessions):
    totals = json.loads(succeed([sys.executable, MAKE_HOME, folder, str(sessions)], timeout=3600).stdout)
    return bare_environment(folder), totals


def ours(home, environment, totals):
    shutil.rmtree(data := home / ".local", ignore_errors=True)
    commands = (["import", "--agents"], ["usage", "--json"], ["show", "last"], ["search", "def urlopen"])
    *first, search = (measure([*WITTY_INSIGHT, *words], environment) for words in commands)
    (usage,) = json.loads(first[1].stdout)
    check(
        all(usage[name] == totals[name] for name in ("calls", "prompt_tokens", "completion_tokens")), "calls"
    )
    cpu = sum(cost.cpu for cost in first)
    return Imported(sum(cost.wall for cost in first), cpu, "", cpu + search.cpu, megabytes_in(data))


def theirs(program, home, environment):
    """Its `sync` leaves the work to a daemon, whose CPU time counts too."""
    shutil.rmtree(data := home / ".agentsview", ignore_errors=True)

    def sync():
        cost = measure([program, "sync"], environment, alone=False)
        daemons = [one for one in psutil.process_iter(["exe"]) if str(home.parent) in (one.info["exe"] or "")]
        cpu = cost.cpu + sum(sum(daemon.cpu_times()[:4]) for daemon in daemons)
        succeed([program, "daemon", "stop"], env=environment)
        check(daemons, "the peer's daemon")
        return Imported(cost.wall, cpu, "", cpu, megabytes_in(data))

    return in_private_network(sync)


@contextmanager
def peak_memory():
    """Of all our descendants together, in MB, with shared pages counted once."""
    peak, is_over = [0], threading.Event()

    def sample():
        while not is_over.wait(0.1):
            with suppress(psutil.Error):
                processes = psutil.Process().children(recursive=True)
                peak[0] = max(peak[0], sum(one.memory_full_info().pss for one in processes) / 1e6)

    (sampler := threading.Thread(target=sample)).start()
    try:
        yield peak
    finally:
        is_over.set()
        sampler.join()


def history(folder, count, scaled):
    succeed([sys.executable, "-m", "venv", folder / "peer"], timeout=300)
    succeed([folder / "peer/bin/pip", "install", "-q", PEER], timeout=600, env=os.environ)
    home, large = folder / "home", folder / "large"
    environment, totals = made_home(home, scaled(135))
    pairs = interleave(
        lambda: theirs(folder / "peer/bin/agentsview", home, environment),
        lambda: ours(home, environment, totals),
        count,
    )
    compared(
        "`import --agents`, `usage` and `show last`, against agentsview's `sync`: wall",
        pairs,
        "wall",
        most=0.5,
    )
    compared("The same with the first `search`: CPU", pairs, "cpu_with_search", most=1.5)
    peer, own = pairs[-1]
    row(
        "Disk",
        f"{peer.disk:.0f} MB",
        f"{own.disk:.0f} MB",
        spread([own.disk / peer.disk]),
        verdict(own.disk / peer.disk, 0.5),
    )
    again = interleave(
        *(
            lambda words=words: measure([*WITTY_INSIGHT, *words], environment)
            for words in (["list"], ["import", "--agents"])
        ),
        count,
    )
    compared("An import with nothing new, against `list`", again, "wall")
    costs, peaks = [], []
    for place, made in ((home, (environment, totals)), (large, made_home(large, 10 * scaled(135)))):
        with peak_memory() as peak:
            costs.append(ours(place, *made))
        peaks += peak
    compared("Ten times the sessions: wall", [costs], "wall", most=10)
    row(
        "Peak memory, and at ten times",
        f"{peaks[0]:.0f} MB",
        f"{peaks[1]:.0f} MB",
        spread([peaks[1] / peaks[0]]),
        verdict(peaks[0], 300),
    )
