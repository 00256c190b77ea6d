"""An id that a release listed keeps exporting, however the calls are grouped today."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support.commands import witty
from tests.support.corpus import corpus
from tests.support.parts import require, require_programs
from witty_insight.query import open_store
from witty_insight.query.ids import NotFound

RELEASE = "c5726f5"
KINDS = ("session", "trace", "conversation")
# The release gave these calls on a WebSocket the events of other responses. An id is made from a call's
# bytes, so they keep theirs in a store of that release, and get others when they are imported afresh.
MISREAD = {"1c053946143c0c675c96", "353f9d2f4a4884def2ec", "4b960f9851f13d16502d"}


def release(folder):
    """Runs the release's command line, from its own source."""
    require_programs("git", "tar")
    archive = subprocess.run(
        ["git", "archive", RELEASE, "src"], cwd=Path(__file__).parents[2], capture_output=True, check=False
    )
    require(archive.returncode == 0, f"this clone lacks the commit {RELEASE}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)

    def run(*words):
        environment = os.environ | {"PYTHONPATH": str(folder / "src")}
        return subprocess.run([sys.executable, *words], env=environment, capture_output=True, check=False)

    assert run("-c", "import witty_insight as w; print(w.__file__)").stdout.startswith(bytes(folder))
    return lambda *words: run("-m", "witty_insight", *words).stdout


def test_every_id_that_the_last_release_listed_still_exports(tmp_path):
    paths = corpus("traffic/*/*.har")
    old, fresh = tmp_path / "old.db", tmp_path / "fresh.db"
    released = release(tmp_path)
    released("import", *paths, "--db", old)
    ids = [
        (kind, group["id"])
        for kind in KINDS
        for group in json.loads(released("list", f"{kind}s", "--json", "--db", old))
    ]
    assert len(ids) > 2 * len(paths)
    witty("import", *paths, "--db", fresh)
    for db, excused in ((old, set()), (fresh, MISREAD)):
        lost = set()
        with open_store(db) as store:
            for kind, id in ids:
                try:
                    assert store.export(kind, id)["steps"]
                except NotFound:
                    lost.add(id[2:])
        assert lost == excused, db.name
