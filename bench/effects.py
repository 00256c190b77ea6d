"""What recording effects adds to a build, and the recorder's memory while a tool writes very many files."""

import sys
import tempfile
from pathlib import Path

from bench.pairs import check, compared, interleave, measure, row, verdict
from tests.live.effects_task import asked
from tests.support.memory import measured
from tests.support.product import exported
from tests.support.shell_runs import record_commands, write_project

FLOOD = """import os, sys
for n in range(int(sys.argv[1])):
    os.makedirs(f'modules/{n // 1000}', exist_ok=True)
    open(f'modules/{n // 1000}/{n}.js', 'w').write('x')"""


def effects(folder, count, scaled):
    sources = scaled(300)

    def timed(command, env, cwd):
        return measure(command, env, cwd=cwd)

    def build(*options):
        write_project((place := Path(tempfile.mkdtemp(dir=folder))) / "work", sources)
        cost = record_commands(place, "make -j4", options=("--capture=ebpf", *options), runner=timed)
        (session,) = exported(place / "store.db", "session")
        check(session["extra"]["complete"] and (place / "work/latest").exists(), "effects")
        return cost

    pairs = interleave(lambda: build("--no-effects"), build, count)
    compared(
        f"`make -j4` of {sources} files, with effects against `--no-effects`: wall", pairs, "wall", most=1.05
    )

    files = scaled(100_000)
    peak_mb = record_commands(folder, f'{sys.executable} -IS -c "{FLOOD}" {files}', runner=measured).peak_mb
    recorded = (one for one in asked(folder / "store.db", "effects") if one.get("action") == "created")
    check(sum(one.get("count", 1) for one in recorded) == len(list((folder / "work").rglob("*"))), "files")
    row(
        f"The recorder's peak while a tool writes {files:,} files",
        "",
        f"{peak_mb} MB",
        "",
        verdict(peak_mb, most=150),
    )
