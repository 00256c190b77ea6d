"""A run in one file: `export --include files`, and `replay --fresh`."""

import base64
import json
import os
import pty
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.commands import answer, refusal, witty
from tests.support.product import PLANTED_KEY, WITTY_INSIGHT
from tests.workspace.shop import AGENT, patch_of, tree
from witty_insight.errors import WittyError
from witty_insight.workspace.rebuilding import BundledFile, StartBundle, unpack

FILE, LINK = 0o100644, 0o120777


def replay(shop, *words, typed=None):
    """It is started in the folder above the workspace, with a store of its own."""
    ours, theirs = pty.openpty()
    os.write(ours, typed or b"")
    command = [*WITTY_INSIGHT, "replay", "--db", "other.db", "--capture", "proxy", *words]
    options = shop.options | {"cwd": shop.folder, "stdin": theirs if typed else subprocess.DEVNULL}
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)
    finally:
        os.close(ours)
        os.close(theirs)


def test_a_run_is_replayed_from_one_file(shop):
    shop.commit(
        f"seq 9 > a; echo gone > b; ln -s /etc far; echo A=b > .env; echo 'k = \"{PLANTED_KEY}\"' > k.py"
    )
    shop.sh("echo dirty >> a; rm b; printf '\\0\\377' > new; chmod +x new")
    shop.record(["git status --short; sed -i 3d a", "cp a c"], query="Tidy up.")
    patch, final = patch_of("last"), tree(shop.work)
    witty("export", "last", "--format", "har", "-o", shop.folder / "plain.har")
    said = witty(
        "export", "last", "--format", "har", "--include", "files", "-o", shop.folder / "run.har"
    ).stderr
    assert ".env, far was left out" in said and "a secret in k.py was redacted" in said
    start = json.loads((shop.folder / "run.har").read_text())["log"]["_witty_files"]
    assert not any(PLANTED_KEY.encode() in base64.b64decode(one["content"]) for one in start["committed"])
    assert "whole session" in refusal("export", "trace", "last", "--format", "har", "--include", "files")
    shutil.rmtree(shop.work)

    assert "holds no workspace" in replay(shop, "plain.har", "--fresh", "--", "true").stderr
    for typed in (None, b"n\n"):
        declined = replay(shop, "run.har", "--fresh", typed=typed)
        assert declined.returncode == 1 and " ".join(AGENT) in declined.stderr
        assert not (shop.folder / "other.db").exists() and not list(shop.folder.glob("tmp/*replay*"))
    done = replay(shop, "run.har", "--fresh", "--strict", typed=b"y\n")
    assert done.returncode == 0, done.stderr
    found = tree(Path(re.search("replaying in (.*), which", done.stderr)[1]))
    assert found.pop("k.py") != final.pop("k.py")
    assert found == {path: one for path, one in final.items() if path not in (".env", "far")}
    assert patch_of("last", "--db", shop.folder / "other.db") == patch
    assert len(answer("list", "sessions", "--db", shop.folder / "other.db")) == 2


def test_a_stored_run_is_replayed_afresh_and_leaves_its_folder_alone(shop):
    shop.commit("seq 9 > a")
    shop.record([f"echo more >> {shop.work}/a"], query="Add a line.")
    final = tree(shop.work)
    done = replay(shop, "last", "--db", "store.db", "--fresh", "--", *AGENT, shop.url, "Add a line.")
    assert done.returncode == 0, done.stderr
    assert tree(shop.work) == tree(Path(re.search("replaying in (.*), which", done.stderr)[1])) == final


@pytest.mark.parametrize(
    ("files", "subfolder"),
    [
        ([("../outside/x", FILE, b"")], ""),
        ([("%2E%2E%2Foutside%2Fx", FILE, b"")], ""),
        ([("{outside}/x", FILE, b"")], ""),
        ([("../outside/kept", None, b"")], ""),
        ([("link", LINK, b"../outside"), ("link/x", FILE, b"")], ""),
        ([("link", LINK, b"../outside")], "link/x"),
        ([("here", LINK, b"."), ("up", LINK, b"here/..")], ""),
        ([(".GIT/config", FILE, b"")], ""),
        ([("a%00", FILE, b"")], ""),
        ([], "../outside/x"),
    ],
)
def test_no_path_leads_outside_the_fresh_folder(tmp_path, files, subfolder):
    for name in ("fresh", "outside"):
        (tmp_path / name).mkdir()
    (tmp_path / "outside/kept").touch()
    listed = [BundledFile(path.format(outside=tmp_path / "outside"), *rest) for path, *rest in files]
    bundle = StartBundle(
        command=(), subfolder=subfolder, branch=None, committed=listed, uncommitted=[], notes=[]
    )
    with pytest.raises(WittyError):
        unpack(bundle, tmp_path / "fresh")
    assert [one.name for one in (tmp_path / "outside").iterdir()] == ["kept"]
