"""What an upgrade from the last release costs, on a store that the last release wrote."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from bench.pairs import check, compared, interleave, measure
from bench.scale import CALLS_A_SESSION, calls_in, run
from tests.support.dialogue import har
from tests.support.product import WITTY_INSIGHT, bare_environment

LAST_RELEASE = "87810b0"
SESSIONS_A_FILE = 200


def last_release(folder):
    """The environment in which the command is the last release's."""
    archive = subprocess.check_output(["git", "archive", LAST_RELEASE, "src"], cwd=Path(__file__).parents[1])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return bare_environment(folder, PYTHONPATH=folder / "src")


def written_by(environment, folder, sessions):
    db, traffic = folder / f"{sessions}.db", folder / "traffic.har"
    for first in range(0, sessions, SESSIONS_A_FILE):
        numbers = range(first, min(first + SESSIONS_A_FILE, sessions))
        traffic.write_text(json.dumps(har([exchange for number in numbers for exchange in run(number)])))
        measure([*WITTY_INSIGHT, "import", traffic, "--db", db], environment)
    return db


def upgrade(folder, count, scaled):
    old, new, copy = last_release(folder), bare_environment(folder), folder / "copy.db"
    where = measure([sys.executable, "-c", "import witty_insight as it; print(it.__file__)"], old).stdout
    check(where.startswith(str(folder)), "the last release")
    sessions = scaled(200), scaled(2000)
    small, large = (written_by(old, folder, size) for size in sessions)
    few, many = (size * CALLS_A_SESSION for size in sessions)

    def on_copy(db, environment, *words):
        shutil.copy(db, copy)
        return measure([*WITTY_INSIGHT, *words, "--db", copy], environment)

    def rebuilding():
        cost = on_copy(large, new, "rebuild")
        check(calls_in(copy) == many, "calls")
        return cost

    pairs = interleave(lambda: on_copy(large, old, "rebuild"), rebuilding, count)
    compared(f"`rebuild` of {many:,} calls, against the last release's: wall", pairs, "wall", most=0.3)
    compared("The same: CPU", pairs, "cpu", most=0.5)
    for words in (["list"], ["show", "last"]):
        sides = (lambda db=db, words=words: on_copy(db, new, *words) for db in (small, large))
        title = f"The first `{words[0]}` after the upgrade, with {many:,} calls against {few:,}: wall"
        compared(title, interleave(*sides, count), "wall", most=2)
