"""The real Claude Code and Codex, typed at a terminal after `init`. Each call that was served is stored once."""

import json
import os
import re
import threading
from contextlib import contextmanager

from tests.live.cli_model import STREAMS, CliModel
from tests.live.clis import CLIS, PACKAGES
from tests.live.comparing import on
from tests.live.stage import PATH
from tests.live.terminal import (
    end_all,
    make_tmp_private,
    processes_of,
    recorders_of,
    shell_with_init,
    terminal,
)
from tests.support.commands import witty
from tests.support.network import in_private_network
from tests.support.product import (
    PLANTED_KEY,
    WITTY_INSIGHT,
    bare_environment,
    eventually,
    exported,
    steps,
    stored_bytes,
    succeed,
)
from tests.support.provider import Answer, providing
from tests.support.scripted_model import Reply, ToolCall

PASSWORD = "oolong-Cellar-4471"


class NumberingModel(CliModel):
    """Each reply has tokens of its own. That to the query `tea-2` never ends, and `tea-5` runs a tool first."""

    def __init__(self, cli):
        super().__init__([])
        self.cli, self.served, self.stalled = cli, [], []
        self.is_over, self._lock = threading.Event(), threading.Lock()

    def __call__(self, asked):
        with self._lock:
            stalls = len(self.stalled)
            answer = super().__call__(asked)
            if stalls == len(self.stalled):
                return answer
            (stream,) = (one for end, one in STREAMS.items() if asked.target.partition("?")[0].endswith(end))
            return Answer(self._half_of(stream(self.stalled[-1], "m")))

    def _half_of(self, stream):
        yield stream[: stream.index(b"\n", stream.index(b"~~~~~")) + 3]
        self.is_over.wait()

    def reply_to(self, body):
        text, tokens = json.dumps(body), 1000 + len(self.served) + len(self.stalled)
        is_main = self.cli.shell_tool in (tool.get("name") for tool in body.get("tools", []))
        is_main |= bool(body.get("previous_response_id") or body.get("thread"))
        query = max(re.findall(r"tea-(\d)", text), default="") if is_main else ""
        if query == "2":
            self.stalled.append(Reply("Steeping\n\nfor long ~~~~~~~~~~ and never done", [], tokens, 5))
            return self.stalled[-1]
        tool = ToolCall(
            "toolu_1", self.cli.shell_tool, self.cli.shell_arguments("cut -d= -f2 .env | tee made")
        )
        asks = query == "5" and tool.id not in text
        said = f"Brewed {query}." if query else "Aside"
        self.served.append(Reply("" if asks else said, [tool] * asks, tokens, 5))
        return self.served[-1]


@contextmanager
def user_of(stage, cli, shell):
    """To be entered in a private network."""
    make_tmp_private(stage.folder)
    other, db = stage.home / "other", stage.folder / "store.db"
    other.mkdir()
    (other / ".env").write_text(f"DB_PASSWORD={PASSWORD}\n")
    variables = cli.settle_in(stage) | {"TERM": "xterm-256color", "WITTY_INSIGHT_DB": db}
    settings = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [PLANTED_KEY[-20:]]},
        "projects": {str(folder): {"hasTrustDialogAccepted": True} for folder in (stage.work, other)},
    }
    (stage.home / ".claude.json").write_text(json.dumps(settings))
    if cli.name == "codex":
        (stage.home / ".codex/auth.json").write_text(json.dumps({"OPENAI_API_KEY": PLANTED_KEY}))
        with (stage.home / ".codex/config.toml").open("a") as config:
            config.writelines(f'\n[projects."{one}"]\ntrust_level = "trusted"' for one in (stage.work, other))
            config.write("\n[analytics]\nenabled = false\n")
    environment = bare_environment(stage.home, PATH=f"{PACKAGES / '.bin'}{os.pathsep}{PATH}", **variables)
    # Without that capability, `run` takes the proxy by itself.
    command = ["setpriv", "--bounding-set=-sys_admin"] * (stage.capture == "proxy")
    command += shell_with_init(shell, stage.home)
    model = NumberingModel(cli)
    with providing(model, stage.authority.parent), terminal(command, environment, stage.work) as user:
        try:
            yield user, model
            # The calls are there while the daemons still run.
            eventually(lambda: stored_calls(db) == len(model.served) + len(model.stalled))
            shells = ("witty-", "tmux", shell)
            end_all(one for one in processes_of(stage.home) if not one.name().startswith(shells))
            eventually(lambda: not recorders_of(stage.home))
        finally:
            model.is_over.set()
    sessions = exported(db, "session")
    stored = [step["metrics"]["prompt_tokens"] for step in replies(sessions) if not is_cancelled(step)]
    assert sorted(stored) == [reply.prompt_tokens for reply in model.served]
    assert sum(map(is_cancelled, replies(sessions))) == len(model.stalled)
    assert [session.get("notes") for session in sessions if not session["extra"]["complete"]] == []
    assert {one["extra"].get("recorded_through", "ebpf") for one in sessions} == {stage.capture}
    assert {tuple(one["extra"]["sources"]) for one in sessions} == {("wire", "transcript")}
    assert typed(sessions)[:2] == [
        [("Brew tea-1", False), ("Brew tea-2", True), ("Brew tea-3", False)],
        [("Brew tea-4", False)],
    ]
    witty("import", stage.home, "--db", db)
    assert replies(exported(db, "session")) == replies(sessions)
    witty("import", stage.home, "--db", alone := stage.folder / "alone.db")
    assert typed(exported(alone, "session")) == typed(sessions)


def typed(sessions):
    """The queries of each, with whether they were taken back."""
    asked = (on("main", steps(session, "user")) for session in sessions)
    return [[(step["message"], "abandoned" in step["extra"]) for step in some] for some in asked]


def stored_calls(db):
    har = succeed([*WITTY_INSIGHT, "export", "--db", db, "session", "--all", "--format", "har"]).stdout
    return len(json.loads(har)["log"]["entries"])


def replies(sessions):
    return [step for session in sessions for step in steps(session, "agent")]


def is_cancelled(step):
    return bool(step["extra"].get("cancelled"))


def ask(user, number):
    user.press("C-e", "C-u")
    user.enter(f"Brew tea-{number}")
    user.wait_for("Steeping" if number == 2 else f"Brewed {number}.")
    user.wait_until(lambda screen: number == 2 or "to interrupt" not in screen)


def leave(user, command):
    """Returns what we said."""
    user.enter(command)
    return [line for line in user.wait_for_prompt().splitlines() if line.startswith("witty-insight:")]


def assert_the_second_project_is_its_own(stage):
    db, other = stage.folder / "store.db", stage.home / "other"
    assert (other / "made").read_text() == f"{PASSWORD}\n"
    assert PASSWORD.encode() not in stored_bytes(db)
    assert exported(db, "session")[-1]["extra"]["processes"][0]["cwd"] == str(other)
    if stage.capture == "ebpf":
        effects = json.loads(succeed([*WITTY_INSIGHT, "effects", "last", "--db", db, "--json"]).stdout)
        (made,) = (one for one in effects if one.get("path") == str(other / "made"))
        assert not made.get("outside_workspace")


def test_codex_whose_daemon_makes_the_calls(stage):
    (cli := CLIS["codex-sse-openssl"]).version()

    def work():
        with user_of(stage, cli, "zsh") as (user, _):
            user.enter("codex")
            user.wait_for("Use existing model")
            # It drops the keys that come as the offer appears.
            user.wait_until(lambda screen: "› 2." in screen or user.press("Down"))
            user.press("Enter")
            user.wait_for("GPT-5.5 default")
            ask(user, 1)
            ask(user, 2)
            user.press("Escape")
            user.wait_for("interrupted")
            user.press("Escape", "Escape")
            user.wait_for("rewind")
            user.press("Enter")
            user.wait_for("reverted")
            ask(user, 3)
            user.enter("/clear")
            user.wait_until(lambda screen: "Brewed" not in screen and "GPT-5.5 default" in screen)
            ask(user, 4)
            (line,) = leave(user, "/quit")
            assert "recorded" in line and "in the background" in line
            user.enter("clear; cd ~/other; codex -s danger-full-access")
            user.wait_for("GPT-5.5 default")
            ask(user, 5)
            assert leave(user, "/quit") == []

    in_private_network(work)
    assert_the_second_project_is_its_own(stage)


def test_claude_code_at_a_terminal_and_in_the_background(stage):
    (cli := CLIS["claude"]).version()

    def work():
        with user_of(stage, cli, "bash") as (user, model):
            user.enter("claude --permission-mode default")
            user.wait_for("for shortcuts")
            ask(user, 1)
            ask(user, 2)
            user.press("Escape")
            user.wait_for("Interrupted")
            user.enter("/rewind")
            user.wait_for("(current)")
            user.press("Up", "Enter")
            user.wait_for("Restore conversation")
            user.press("Enter")
            user.wait_until(lambda screen: "Steeping" not in screen and "Restore conversation" not in screen)
            ask(user, 3)
            user.enter("/clear")
            user.wait_until(lambda screen: "Brewed" not in screen)
            ask(user, 4)
            (line,) = leave(user, "/exit")
            assert "recorded" in line
            (line,) = leave(user, "clear; claude --bg 'Brew tea-6'")
            assert "in the background" in line
            eventually(lambda: "Brewed 6." in [reply.text for reply in model.served])
            launch = (
                "clear; cd ~/other; claude --allowedTools=Bash --permission-mode default --bg 'Brew tea-5'"
            )
            assert leave(user, launch) == []
            eventually(lambda: "Brewed 5." in [reply.text for reply in model.served])

    in_private_network(work)
    assert_the_second_project_is_its_own(stage)
