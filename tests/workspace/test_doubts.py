"""What `restore` must not erase and `blame` must not guess."""

import base64
import json
import signal
import subprocess
import sys

import pytest
from msgspec.structs import replace

from tests.support.commands import answer, refusal, witty
from tests.support.product import PLANTED_KEY
from tests.workspace.shop import patch_of, tree
from tests.workspace.test_commands import CART, KILLED_RESTORE, blamed
from witty_insight.insights.net_effects import net_result
from witty_insight.insights.search import texts
from witty_insight.model.effect import Effect
from witty_insight.model.step import ToolUse
from witty_insight.query import open_store
from witty_insight.redact import Redactor
from witty_insight.workspace.edit_tools import edits_to
from witty_insight.workspace.restoring import plan_restore
from witty_insight.workspace.timeline import StepTimes

RESTORE = "restore", "last", "--before", "1", "--yes"


def test_the_only_copy_of_a_moved_file_stays(shop):
    shop.commit("printf 'data\\ncache\\n' > .gitignore")
    shop.sh(
        "mkdir -p data cache/deep; echo a > data/a; echo b > cache/deep/b; echo c > ../c;"
        "touch -d yesterday cache/deep/b ../c; echo d > cache/deep/d; echo 'mv cache/deep/b ../c .' > ../script"
    )
    commands = ["sh ../script", "mv data set; echo more >> set/a", "mv cache/deep/d .; echo more >> d"]
    shop.record(commands)
    changed, refused = tree(shop.work), witty(*RESTORE, status=1).stderr
    for name in ("set/a", "b", "c", "d"):
        assert f" {name} cannot be restored, as it may be the only copy" in refused
    for printed in (refused, witty("diff").stderr):
        assert "ignored folders are not watched: " in printed
    witty(*RESTORE, "--path", "set", status=1)
    assert "has no change to" in refusal(*RESTORE, "--path", "b", "--path", "mistyped")
    assert tree(shop.work) == changed
    witty(*RESTORE, "--path", "b")
    assert changed.keys() - tree(shop.work).keys() == {"b"}


def test_an_edit_after_a_stopped_tool_may_be_the_users(either):
    either.commit(CART)
    # The tool ends the agent, as a user does who stops it and quits. The edit comes from outside.
    under = "sh", "-c", '"$@"; touch ../stopped; until [ -e ../edited ]; do sleep 0.05; done', "sh"
    script = "until [ -e ../stopped ]; do sleep 0.05; done; sleep 2.2; echo mine >> cart.py; touch ../edited"
    with subprocess.Popen(["timeout", "120", "sh", "-c", script], cwd=either.work):
        either.record(["echo agent >> cart.py; kill -9 $PPID"], under=under)
    assert "mine" not in blamed("cart.py")
    assert [hit["field"] for hit in answer("search", "mine")] == ["shared_file"]
    assert "the user may have a share" in witty(*RESTORE, "--path", ".", status=1).stderr
    witty(*RESTORE, "--path", "cart.py")
    assert either.sh("git status --short") == ""


def test_an_edit_tool_changes_only_its_own_file_and_a_refused_one_none(shop):
    shop.commit(CART)
    shop.record(["echo new > made; echo mine > notes"])
    with open_store(shop.folder / "store.db") as store, store.files("last") as files:
        session, (tracking,), step = files.session, files.trackings, files.session.calls[0]
        write = ToolUse("a", "Write", {"file_path": "made", "content": "new\n"}, "Done.")
        step.tools = [write]
        times = StepTimes([session], [], {session.id: tracking.looked_ns})
        files.changes = [times.place(*one[:2]) for one in files.changes]
        plan = plan_restore(files, 1, [])
        assert [swap.path for swap in plan.swaps] == ["made"]
        assert [one.partition(";")[0] for one in plan.conflicts] == [
            "notes cannot be restored, as the user may have a share in its change"
        ]
        files.put_on(session)
        assert ("shared_file", "notes\nmine") in texts(step)

        asked = f"{tracking.folder}/made", session, tracking.folder
        assert list(edits_to(*asked))
        step.tools = [replace(write, result="The user doesn't want to proceed.", is_error=True)]
        assert not list(edits_to(*asked))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "utf-32-be"])
def test_a_secret_in_wide_text_is_redacted(encoding):
    redactor = Redactor({"DB_PASSWORD": "möönlight77x"})
    text = redactor.file(f"é {PLANTED_KEY} möönlight77x\n".encode(encoding)).decode(encoding)
    assert text.startswith("é ") and text.count("[REDACTED") == 2
    assert redactor.file(plain := "nothing to hide\n".encode(encoding)) == plain


def test_wide_secrets_reach_no_patch_or_export_and_an_undo_names_a_redaction(shop, monkeypatch):
    (shop.work / "old").write_text(PLANTED_KEY, "utf-16")
    shop.commit("echo pin_1234 > pin")
    (shop.work / ".env").write_text("DB_PASSWORD=moonlight77x\n", "utf-16")
    shop.record(["cp old new; echo more >> pin; iconv -f utf-16 .env > copied"])
    assert b"+DB_PASSWORD=[REDACTED]" in patch_of("last", "--path", "copied")
    assert patch_of("last", "--path", "new").startswith(b"# diff")
    har = json.loads(witty("export", "last", "--format", "har", "--include", "files").stdout)
    kept = {one["path"]: one["content"] for one in har["log"]["_witty_files"]["committed"]}
    assert "[REDACTED" in base64.b64decode(kept["old"]).decode("utf-16")

    witty(*RESTORE, "--path", "pin")
    (patterns := shop.folder / "secrets.txt").write_text("pin_[0-9]+\n")
    monkeypatch.setenv("WITTY_INSIGHT_SECRETS", str(patterns))
    witty("rebuild", "--redact")
    assert "a secret in it was redacted" in witty("restore", "--undo", "--yes", status=1).stderr


def test_a_restore_that_is_stopped_or_run_again_stays_whole(shop):
    def stopped(number, *words):
        script = KILLED_RESTORE.replace("getpid(), 9)", f"getpid(), {number:d})").replace(
            'file.name == "c"', 'file.name == "c" and not (seen.append(1) or seen[1:])'
        )
        return subprocess.run([sys.executable, "-c", f"seen = []{script}", *words], capture_output=True)

    shop.commit("for name in a b c; do echo old > $name; done")
    start = tree(shop.work)
    shop.record(["for name in a b c; do echo new > $name; done"])
    changed = tree(shop.work)
    assert b"nothing was changed, as the restore was stopped" in stopped(signal.SIGTERM, *RESTORE).stderr
    assert tree(shop.work) == changed
    assert stopped(signal.SIGKILL, *RESTORE).returncode == -signal.SIGKILL
    witty(*RESTORE)
    undo = "restore", "--undo", "--yes"
    for expected in (changed, start):
        witty(*undo)
        assert tree(shop.work) == expected
    assert stopped(signal.SIGKILL, *undo).returncode == -signal.SIGKILL
    for expected in (start, changed):
        witty(*undo)
        assert tree(shop.work) == expected


def test_lines_come_back_from_a_stash(either):
    either.commit(CART)
    either.sh("echo mine >> cart.py; sleep 0.1")
    commands = [
        "echo first >> cart.py",
        "echo second >> cart.py; git stash -q",
        "git stash pop -q",
        "git stash -q",
        "sed -i '1i top' cart.py; git commit -qam top",
        "git stash pop -q",
    ]
    either.record(commands)
    steps = either.steps()
    lines = {text: step for text, (step, _) in blamed("cart.py").items()}
    assert lines == {"top": steps[4], "first": steps[0], "second": steps[1]}


def test_lines_are_followed_out_of_a_worktree_once_it_is_merged(shop):
    shop.commit(CART)
    shop.sh("git worktree add -q ../feature")
    shop.record(["echo agent >> cart.py; git commit -qam more"], under=("env", "-C", "../feature"))
    shop.sh("echo agent >> cart.py")
    assert blamed("cart.py") == {}
    shop.sh("git checkout -q .; sed -i '1i top' cart.py; git commit -qam top; git merge -q feature -m both")
    shop.sh("git worktree remove ../feature")
    assert list(blamed("cart.py")) == ["agent"]


def test_the_net_result_names_the_step_that_created_a_file():
    def effect(step, action, path, **more):
        return Effect(kind="file", time="", pid=1, step_id=step, action=action, path=path, **more)

    effects = [
        effect(4, "created", "/w/a"),
        effect(4, "created", "/w/b"),
        effect(5, "deleted", "/w/b"),
        effect(13, "created", "/w/b"),
        effect(13, "created", "/w/draft"),
        effect(13, "renamed", "/w/a", old_path="/w/draft", overwrote=True),
    ]
    assert [(one.step_id, one.action) for one in net_result(effects).files] == [
        (4, "created"),
        (13, "created"),
    ]
