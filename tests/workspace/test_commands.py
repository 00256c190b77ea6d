"""`diff`, `blame` and `restore` on recorded runs, and where the contents of files may and may not go."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

from msgspec.structs import replace

import witty_insight
from tests.support.commands import answer, refusal, witty
from tests.support.ebpf import require_ebpf
from tests.support.product import PLANTED_KEY
from tests.workspace.shop import applied, patch_of, tree
from witty_insight.query import open_store
from witty_insight.workspace import restoring

CART = "seq -f 'line %g of the cart' 12 > cart.py; echo out > .gitignore"
KILLED_RESTORE = """
import os, sys, pathlib
from witty_insight.cli import main
replace = pathlib.Path.replace
pathlib.Path.replace = lambda draft, file: os.kill(os.getpid(), 9) if file.name == "c" else replace(draft, file)
main()
"""


def blamed(file):
    return {one["text"]: (one["step_id"], one["query"]) for one in answer("blame", file) if "step_id" in one}


def kept_contents(shop):
    with closing(sqlite3.connect(shop.folder / "store.db")) as database:
        return database.execute("SELECT count(*) FROM file_contents").fetchone()[0]


def test_the_users_edits_are_never_the_agents(either):
    either.commit(CART)
    git = tree(either.work / ".git")
    either.record(
        ["sed -i 's/line 2 /second /' cart.py", "echo tea | tr a-z A-Z | sed s/$/POT/ >> cart.py"],
        "sed -i '1i by the user' cart.py; echo mine > notes; sleep 1.1",
        ["sed -i 's/line 9 /ninth /' cart.py"],
    )
    assert tree(either.work / ".git") == git
    first, second, _, third, _ = either.steps()
    assert b"+by the user" not in patch_of("last") and b"notes" not in patch_of("last")
    assert "does not fit the starting files, as somebody else changed cart.py" in witty("diff").stderr
    assert "+1 -1 lines in cart.py" in witty("show").stdout
    assert "+1 -1 lines in cart.py" in witty("show", answer("list", "traces")[-1]["id"]).stdout
    assert [(hit["step_id"], hit["field"]) for hit in answer("search", "TEAPOT")] == [(second, "file")]
    expected = {
        "second of the cart": (first, "Task 1, please."),
        "TEAPOT": (second, "Task 1, please."),
        "ninth of the cart": (third, "Task 3, please."),
    }
    assert blamed("cart.py") == expected
    assert "somebody else changed it" in witty("restore", "last", "--before", first, "--yes", status=1).stderr

    either.commit("sed -i 's/ninth/9th/; 4d' cart.py; git mv cart.py basket.py")
    del expected["ninth of the cart"]
    assert blamed("basket.py") == expected
    either.record(["mv basket.py till.py", "echo later >> till.py"])
    assert blamed("till.py") == expected | {"later": (either.steps()[1], "Task 1, please.")}
    assert len({one.get("session_id") for one in answer("blame", "till.py")} - {None}) == 2
    assert f"step {second} 13  TEAPOT" in witty("blame", "till.py").stdout
    with witty_insight.open_store() as store:
        assert store.blame("till.py")[-1].query == "Task 1, please."
        assert store.diff("last", step=either.steps()[0]).files[0].old_path == "basket.py"


def test_a_session_that_died_in_a_tool_has_no_share_in_the_next(shop):
    shop.commit(CART)
    shop.record(["echo last words >> cart.py; kill -9 $PPID"], status=-signal.SIGKILL)
    time.sleep(1)
    shop.record(["echo next >> cart.py"])
    assert list(blamed("cart.py")) == ["last words", "next"]


def test_a_file_that_had_taken_the_place_of_a_tracked_folder(shop):
    shop.commit("mkdir d; echo inner > d/a")
    shop.sh("rm -r d; echo mine > d; sleep 0.1")
    start = tree(shop.work)
    shop.record(["git checkout -q HEAD -- ."])
    witty("restore", "last", "--before", 1, "--yes")
    assert tree(shop.work) == start


def test_a_write_that_the_kernel_reports_late_stays_with_its_step(shop):
    require_ebpf()
    shop.capture = "ebpf"
    shop.commit(CART)
    shop.record(["sleep 0.3; : > cart.py"])
    with open_store(shop.folder / "store.db") as store, store.files("last") as files:
        ((tracking, change, authors, *_),) = files.changes
        times = dict.fromkeys(("since_ns", "written_ns", "until_ns"), change.written_ns - 10**8)
        assert files.timeline.place(tracking, replace(change, **times)).authors == authors != set()
        # The file's clock lags too, so its time may lie before the step.
        opened_ns = files.timeline.spans[min(authors)].opened_ns
        times = {
            "since_ns": opened_ns - 10**8,
            "written_ns": opened_ns - 10**7,
            "until_ns": opened_ns + 10**7,
        }
        assert files.timeline.place(tracking, replace(change, **times)).authors == authors


def test_neither_a_checkout_nor_a_copy_makes_a_line_the_agents(shop):
    shop.commit(CART)
    shop.sh(
        "git checkout -qb other; echo 'by a colleague' >> cart.py; git commit -qam more; git checkout -q -"
    )
    shop.record(["git checkout -q other", "cp cart.py backup"])
    shop.sh("rm backup")
    assert b"+by a colleague" in patch_of("last")
    assert blamed("cart.py") == {}
    assert "cannot read" in refusal("blame", "missing.py")


def test_a_restore_changes_all_or_nothing_and_can_be_undone(shop, monkeypatch):
    shop.commit("for name in a b c; do echo old > $name; done")
    shop.record(["for name in a b c; do echo new > $name; done"])
    restore = "restore", "last", "--before", shop.steps()[0]
    git, changed = tree(shop.work / ".git"), tree(shop.work)
    assert "nothing has been restored" in refusal("restore", "--undo")
    assert witty(*restore, status=1, stdin="y\n").stdout.count("revert ") == 3
    assert tree(shop.work) == changed

    done = subprocess.run(
        [sys.executable, "-c", KILLED_RESTORE, *map(str, restore), "--yes"], capture_output=True
    )
    assert done.returncode == -signal.SIGKILL
    assert shop.sh("cat a b c").split() == ["old", "old", "new"]
    witty("restore", "--undo", "--yes")
    assert tree(shop.work) == changed

    def fail_at_last(draft, file):
        if file.name == "c":
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(restoring, "_keep_owner", fail_at_last)
        assert "nothing was changed" in witty(*restore, "--yes", status=1).stderr
    assert tree(shop.work) == changed

    shop.sh("echo mine > b")
    assert "b cannot be restored, as it has changed since" in witty(*restore, "--yes", status=1).stderr
    assert shop.sh("cat a b c").split() == ["new", "mine", "new"]
    witty(*restore, "--yes", "--path", "a", "--path", "c")
    assert shop.sh("cat a b c").split() == ["old", "mine", "old"]
    assert tree(shop.work / ".git") == git
    assert "is not empty" in refusal(*restore, "--into", shop.work)


def test_what_is_not_kept_and_what_never_leaves(shop, monkeypatch):
    (shop.folder / "key").write_text(f"key = '{PLANTED_KEY}'\n")
    shop.commit(CART)
    shop.record(
        [
            "echo acme_tea | rev > word; cp ../key settings.py; echo A=b > .env; echo x > out; truncate -s 5M big",
            "echo more >> word",
        ]
    )
    files = {one["path"]: one for one in answer("diff")["files"]}
    assert {path: one.get("not_kept") for path, one in files.items()} == {
        "word": None,
        "settings.py": "a secret in it was redacted",
        ".env": "it holds credentials",
        "out": "it is ignored",
        "big": "it has more than 4 MB",
    }
    assert PLANTED_KEY not in json.dumps(files)
    (empty := shop.folder / "empty").mkdir()
    assert applied(empty, patch_of("last")).keys() == {"word"}
    refused = witty("restore", "last", "--before", 1, "--yes", status=1).stderr
    assert all(f"{name} cannot be restored" in refused for name in ("settings.py", ".env", "big"))
    assert answer("search", "aet_emca")
    for form in ("atif", "har", "chat"):
        assert "aet_emca" not in witty("export", "session", "last", "--format", form).stdout

    (patterns := shop.folder / "secrets.txt").write_text("aet_[a-z]+\n")
    monkeypatch.setenv("WITTY_INSIGHT_SECRETS", os.fspath(patterns))
    witty("rebuild", "--redact")
    assert b"aet_emca" not in patch_of("last") and b"+more" in patch_of("last")
    assert not answer("search", "aet_emca")


def test_contents_go_with_their_session(shop):
    shop.commit(CART)
    shop.record(["echo one >> cart.py", "echo two >> cart.py"])
    shop.record(["echo three >> cart.py"])
    first, _ = (one["id"] for one in answer("list", "sessions"))
    patch = patch_of("last")
    assert kept_contents(shop) == 4
    witty("prune", "--session", first)
    assert (kept_contents(shop), patch_of("last")) == (2, patch)
    assert list(blamed("cart.py")) == ["three"]
    witty("prune", "--session", "last")
    shop.record(["echo four >> cart.py"], options=["--no-contents"])
    assert kept_contents(shop) == 0
    assert "were not kept" in refusal("diff")
