"""A replay in a copy cannot change the original, by whatever way a command leads there."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.replay.runs import SHELL_AGENT
from tests.replay.test_blocking import LANDLOCK, UNSHARE, replay_without
from tests.support.dialogue import Agent, Wire, har
from tests.support.parts import require, require_root
from tests.support.product import bare_environment
from tests.support.users import UID, User
from witty_insight.replay.originals import way_to_original


@pytest.fixture
def attempt():
    """Gives whether the original's file is left, whether the copy has gained one, and what `replay` said."""
    with tempfile.TemporaryDirectory() as made:
        (parent := Path(made).resolve()).chmod(0o755)
        for name in ("repo", "copy"):
            (parent / name).mkdir()
            (parent / name).chmod(0o777)
        (parent / "repo/work").touch()
        command = f"touch made ~/settings && cd {parent} && rm -f repo/work"
        agent = (
            Agent(Wire(), f"<cwd>{parent}/repo</cwd>").user("Q").reply(None, ("shell", {"command": command}))
        )
        (parent / "run.har").write_text(json.dumps(har(agent.result("").reply("Done.").wire.exchanges)))

        def run(*options, lacking="", user=""):
            words = replay_without(lacking, parent / "run.har")
            words = ["env", "-C", parent / "copy", *words, "--capture=proxy", *options, "--", *SHELL_AGENT]
            words, variables = [*words, "https://llm.test"], {}
            if user == "sudo":
                variables = {"SUDO_UID": str(UID), "SUDO_GID": str(UID)}
                words = User(parent).runs(*words)
                words = [*words[: words.index("setpriv")], *words[words.index("-C") - 1 :]]
            elif user:
                words = User(parent).runs(*words)
            environment = bare_environment(parent, PATH=f"{os.defpath}:/usr/sbin", **variables)
            said = subprocess.run(words, capture_output=True, text=True, timeout=60, env=environment).stderr
            return (parent / "repo/work").exists(), (parent / "copy/made").exists(), said

        yield run


@pytest.mark.parametrize(("user", "lacking"), [("", ""), ("plain", ""), ("sudo", ""), ("plain", LANDLOCK)])
def test_the_kernel_keeps_the_original_read_only(attempt, user, lacking):
    require_root("to make a mount namespace", "SYS_ADMIN")
    trial = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups", "unshare", "-rm", "true"]
    require(not user or subprocess.run(trial).returncode == 0, "user namespaces")
    is_left, has_gained, said = attempt(user=user, lacking=lacking)
    assert (is_left, has_gained, "Read-only file system" in said) == (True, True, True), said


def test_where_it_cannot_the_reply_is_refused(attempt):
    is_left, has_gained, said = attempt(lacking=UNSHARE)
    assert (is_left, has_gained, "go on with --allow-original" in said) == (True, False, True), said


@pytest.mark.parametrize("lacking", ["", UNSHARE])
def test_an_option_lifts_both(attempt, lacking):
    assert attempt("--allow-original", lacking=lacking)[:2] == (False, True)


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ('rm "/a b/c"/repo/x', "/a b/c/repo/x"),
        ("rm /a\\ b/c//repo/x", "/a b/c/repo/x"),
        ("rm '/a b'/c/re*/x", "/a b/c"),
        ("rm '/a b/c/copy/../repo'", "/a b/c/copy/../repo"),
        ("cd .. && rm -r repo", ".."),
        ("cd ~ && rm -r c", "~"),
        ("rm '/a b/c/copy/x' '/a b/c/other' ~/notes; cd web; cd ..", None),
    ],
)
def test_each_spelling_of_a_way_there_is_found(monkeypatch, command, path):
    monkeypatch.setenv("HOME", "/a b")
    assert way_to_original(command, "/a b/c/repo", "/a b/c/copy") == path
