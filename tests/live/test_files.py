"""Real agents edit with their own tools, `sed`, a formatter and git, and each change is kept with its step."""

import shutil
import time
from dataclasses import replace

import pytest

from tests.live.cli_model import CliModel
from tests.live.clis import CLIS
from tests.live.stage import VENV, Stage
from tests.support.commands import answer, witty
from tests.support.ebpf import require_ebpf
from tests.support.parts import require_programs
from tests.support.product import bare_environment, succeed
from tests.support.scripted_model import Reply, ToolCall
from tests.workspace.shop import applied, patch_of, tree

OLD, NEW, NOTES = "PRICE = 12", "PRICE = 15  # dearer", "Tea is dearer now.\n"
START = f"""
printf '{OLD}\\nTINS = 3\\nteas = [ 1,2 ]\\n' > cart.py; seq 5 > stock.txt; echo bye > old.txt
git init -q; git add -A; git -c user.name=A -c user.email=a@b.test commit -qm start; echo 6 >> stock.txt
"""
PATCH = "apply_patch <<'END'\n*** Begin Patch\n*** {}\n*** End Patch\nEND"
# The names of its tools to read, edit and write, and of their arguments for the path and the two texts.
TOOLS = {
    "claude": ("Read", "Edit", "Write", "file_path", "old_string", "new_string"),
    "gemini": ("read_file", "replace", "write_file", "file_path", "old_string", "new_string"),
    "qwen": ("read_file", "edit", "write_file", "file_path", "old_string", "new_string"),
    "opencode": ("read", "edit", "write", "filePath", "oldString", "newString"),
}


def rounds_for(name, work):
    def shell(command):
        return CLIS[name].shell_tool, CLIS[name].shell_arguments(command)

    if name in TOOLS:
        reader, editor, writer, path, old, new = TOOLS[name]
        reason = {"instruction": "Raise the price."} if name == "gemini" else {}
        read = reader, {path: f"{work}/cart.py"}
        edit = editor, {path: f"{work}/cart.py", old: OLD, new: NEW} | reason
        write = writer, {path: f"{work}/notes.md", "content": NOTES}
    else:
        read = shell("cat cart.py")
        edit = shell(PATCH.format(f"Update File: cart.py\n@@\n-{OLD}\n+{NEW}\n TINS = 3"))
        write = shell(PATCH.format(f"Add File: notes.md\n+{NOTES.strip()}"))
    return [
        [read],
        [edit, write],
        [shell("sed -i s/3/4/ cart.py"), shell("mv old.txt new.txt")],
        [shell(f"{VENV}/bin/ruff format --no-cache --isolated cart.py")],
        [shell("git checkout stock.txt")],
        [],
    ]


@pytest.mark.parametrize(
    ("name", "capture"),
    [
        ("claude", "ebpf"),
        ("codex-sse-openssl", "ebpf"),
        ("gemini", "proxy"),
        ("qwen", "proxy"),
        ("opencode", "ebpf"),
    ],
)
def test_the_edits_of_a_cli(tmp_path, monkeypatch, name, capture):
    if capture == "ebpf":
        require_ebpf()
    require_programs("git")
    cli, stage = CLIS[name], Stage(tmp_path, capture)
    cli.version()
    if name == "claude":
        cli = replace(cli, words=["claude", "--allowedTools", "Bash,Edit,Write", "-p"])
    succeed(["sh", "-ec", START], cwd=stage.work, env=bare_environment(stage.home))
    copy = shutil.copytree(stage.work, tmp_path / "copy", ignore=shutil.ignore_patterns(".git"))
    start = tree(copy)
    model = CliModel(
        Reply("On it.", [ToolCall(f"toolu_{number}_{at}", *call) for at, call in enumerate(calls)], 100, 10)
        for number, calls in enumerate(rounds_for(name, stage.work))
    )
    run = cli.record(stage, "Raise the price.", lambda asked: time.sleep(0.15) or model(asked))
    monkeypatch.setenv("WITTY_INSIGHT_DB", str(run.db))

    steps = [step["step_id"] for step in answer("show", "last")["steps"] if step.get("tool_calls")]
    changed = [
        {one["path"]: one["step_ids"] for one in answer("diff", "--step", step)["files"]} for step in steps
    ]
    names = [[], ["cart.py", "notes.md"], ["cart.py", "new.txt"], ["cart.py"], ["stock.txt"]]
    assert changed == [{name: [step] for name in some} for step, some in zip(steps, names, strict=True)]
    for step in steps:
        applied(copy, patch_of("--step", step))
    assert tree(copy) == tree(stage.work)
    lines = answer("blame", stage.work / "cart.py")
    assert [(one["step_id"], one["source"]) for one in lines] == [(step, "contents") for step in steps[1:4]]
    assert "Raise the price." in lines[0]["query"]

    # The agent's transcript alone shows only what its own tools wrote.
    history = "--db", tmp_path / "history.db"
    witty("import", stage.home, *history)
    for file, sources in (("cart.py", ["edit_tool", None, None]), ("notes.md", ["edit_tool"])):
        assert [one.get("source") for one in answer("blame", stage.work / file, *history)] == sources

    witty("restore", "last", "--before", steps[0], "--yes")
    assert tree(stage.work) == start
