"""Runs the comparisons and prints one table: python -m bench [NAME...]"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

from bench import (
    capture,
    effects,
    files,
    fleet,
    history,
    hosts,
    next_call,
    replay,
    scale,
    storage,
    upgrade,
    viewer,
)
from bench.pairs import row

COMPARISONS = {
    "streams": capture.streams,
    "mitmproxy": capture.mitmproxy,
    "lines": partial(capture.streams, form="lines"),
    "mitmproxy-lines": partial(capture.mitmproxy, form="lines"),
    "agent": capture.agent,
    "start": capture.start,
    "programs": capture.programs,
    "effects": effects.effects,
    "files": files.files,
    "replay": replay.replay,
    "outside": hosts.outside,
    "freshness": hosts.freshness,
    "idle": hosts.idle,
    "saturation": hosts.saturation,
    "session": storage.session,
    "history": history.history,
    "phoenix": storage.against_phoenix,
    "growth": storage.growth,
    "next-call": next_call.next_call,
    "million": scale.million,
    "questions": scale.questions,
    "commands": scale.commands,
    "tags": scale.tags,
    "groups": scale.groups,
    "upgrade": upgrade.upgrade,
    "viewer": viewer.first_screen,
    "fleet": fleet.fleet,
    "ship-follow": fleet.follow,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(COMPARISONS)}; default: all")
parser.add_argument("--pairs", type=int, default=5)
parser.add_argument("--scale", type=float, default=1, help="a share of the work, for a quick try")
options = parser.parse_args()
if unknown := set(options.names) - COMPARISONS.keys():
    parser.error(f"there is no comparison named {unknown.pop()}")
print(
    f"{os.cpu_count()} cores, Linux {os.uname().release}, load {os.getloadavg()[0]:.1f}, {options.pairs} pairs.\n"
)
row("work", "baseline", "subject", "ratio", "target")
row(*["---"] * 5)
for name in options.names or COMPARISONS:
    with tempfile.TemporaryDirectory() as folder:
        COMPARISONS[name](Path(folder), options.pairs, lambda amount: max(2, round(amount * options.scale)))
