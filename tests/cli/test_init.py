"""`init` in real shells: the agent behaves as without it, and runs exactly once whatever has become of us."""

import os
import plistlib
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.live.terminal import shell_with_init, terminal
from tests.support.parts import require, require_programs
from tests.support.product import WITTY_INSIGHT, bare_environment, succeed

SHELLS = ["bash", "zsh", "fish"]
NAMES = ["claude", "codex", "gemini", "qwen", "opencode", "pi"]
# It notes each start with its parent's name, and shows all that it was given.
AGENT = """#!/bin/sh
cat /proc/$PPID/comm >> "$HOME/starts"
printf '<%s>' "$@" "$GIVEN"; cat; echo complaint >&2
exit 7
"""


class User:
    def __init__(self, folder, shell):
        require_programs(shell)
        self.shell, self.home, self.bin = shell, folder, folder / "it's my bin"
        self.bin.mkdir()
        (folder / "tmp").mkdir()
        self.witty = self.install("witty-insight", f"#!{sys.executable}\nimport witty_insight.__main__\n")
        self.install("claude", AGENT)
        path = f"{self.bin}{os.pathsep}{os.defpath}"
        self.environment = bare_environment(folder, PATH=path, TMPDIR=folder / "tmp", TERM="xterm")
        self.code = folder / "init"
        self.code.write_text(succeed([self.witty, "init", shell], env=self.environment).stdout)

    def install(self, name, text):
        (self.bin / name).write_text(text)
        (self.bin / name).chmod(0o755)
        return self.bin / name

    def type(self, line, before=""):
        aliases = "shopt -s expand_aliases" * (self.shell == "bash")
        (script := self.home / "script").write_text(f"{aliases}\n{before}\nsource {self.code}\n{line}\n")
        options = {"input": "typed", "capture_output": True, "text": True, "timeout": 60, "cwd": self.home}
        return subprocess.run([self.shell, script], env=self.environment, **options)

    def recorded(self):
        """For each start of the agent, whether a recorder was its parent."""
        return [name == "witty-insight" for name in (self.home / "starts").read_text().split()]


@pytest.fixture(params=SHELLS)
def user(request, tmp_path):
    return User(tmp_path, request.param)


def test_the_agent_gets_its_arguments_input_and_variables_and_keeps_its_status(user):
    done = user.type("GIVEN=yes claude -p 'two words' '' --help -- '*'")
    shown = "<-p><two words><><--help><--><*><yes>typed"
    assert (done.returncode, done.stdout, done.stderr, user.recorded()) == (7, shown, "complaint\n", [True])
    assert list((user.home / "tmp").glob("tmp.*")) == []


def test_each_known_agent_has_a_function(user):
    asking = "functions -q" if user.shell == "fish" else "typeset -f >/dev/null"
    assert user.type("\n".join(f"{asking} {name} && echo {name}" for name in NAMES)).stdout.split() == NAMES


def test_an_alias_keeps_its_options_and_is_recorded(user):
    strict = "set -eu" * (user.shell != "fish")
    done = user.type(f"source {user.code}\nclaude go", before=f"alias claude='claude --mine' \n{strict}")
    assert (done.returncode, done.stdout, user.recorded()) == (7, "<--mine><go><>typed", [True])


def test_a_function_of_the_users_own_is_left_alone(user):
    own = "function claude; echo mine; end" if user.shell == "fish" else "claude() { echo mine; }"
    assert user.type("claude", before=own).stdout == "mine\n"


@pytest.mark.parametrize("trouble", ["gone", "broken", "killed", "store", "no temporary folder"])
def test_the_agent_runs_once_and_one_line_says_that_it_is_unrecorded(user, trouble):
    match trouble:
        case "gone":
            user.witty.unlink()
        case "broken":
            user.install("witty-insight", f"#!{sys.executable}\nimport no_such_module\n")
        case "killed":
            user.install("witty-insight", "#!/bin/sh\nkill -PIPE $$\n")
        case "store":
            (user.home / "store.db").write_text("This is no store. " * 99)
            user.environment["WITTY_INSIGHT_DB"] = str(user.home / "store.db")
        case _:
            (user.home / "tmp").rmdir()
    done = user.type("claude go")
    assert (done.returncode, done.stdout, user.recorded()) == (7, "<go><>typed", [False])
    ours, agents = done.stderr.splitlines()
    assert ours.startswith("witty-insight: claude runs unrecorded") and agents == "complaint"
    assert ("store.db" in ours) == (trouble == "store")


def test_the_agent_does_not_run_again_if_the_recorder_dies_under_it(user):
    user.install("claude", '#!/bin/sh\ncat /proc/$PPID/comm >> "$HOME/starts"; kill -9 $PPID\n')
    assert (user.type("claude").returncode, user.recorded()) == (137, [True])


def test_an_agent_that_is_not_installed_fails_as_ever(user):
    done = user.type("qwen")
    assert done.returncode == 127 and "witty-insight:" not in done.stderr


def test_an_agent_that_a_recorded_agent_starts_gets_no_second_recorder(user):
    inner = f"source {user.code}; claude"
    if user.shell != "fish":  # Claude Code copies functions one by one into a snapshot.
        inner = f'eval "$(source {user.code}; typeset -f claude)"; claude'
    user.install("codex", f"#!/bin/sh\n{user.shell} -c {shlex.quote(inner + '; exit')}\n")
    done = user.type("codex")
    assert (done.returncode, done.stderr, user.recorded()) == (7, "complaint\n", [False])


def test_the_terminal_and_job_control(user):
    user.install(
        "claude", '#!/bin/sh\ntest -t 0 -a -t 1 -a -t 2 && echo "at a terminal"\nexec sed s/^/got:/\n'
    )
    status = "$status" if user.shell == "fish" else "$?"
    shell = shell_with_init(user.shell, user.home, witty=[user.witty])
    with terminal(shell, user.environment, user.home) as typist:
        typist.enter("claude")
        typist.wait_for("at a terminal")
        typist.press("C-z")
        typist.wait_for_prompt()
        typist.enter("fg")
        typist.enter("tea")
        typist.wait_for("got:tea")
        typist.press("C-c")
        typist.wait_for_prompt()
        typist.enter(f"echo status={status}")
        screen = typist.wait_until(lambda screen: screen.count("status=") == 2)
    assert screen.count("at a terminal") == 1 and "witty-insight:" not in screen
    assert "status=130" in screen or user.shell == "fish", screen  # Its `fg` does not pass the status on.


def test_the_code_for_a_shell_takes_no_library_but_click():
    report = succeed([sys.executable, "-X", "importtime", "-m", "witty_insight", "init", "zsh"]).stderr
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in report.splitlines()}
    assert "click" in imported and not imported & {"msgspec", "psutil", "sqlite3", "pydantic", "wcwidth"}


def service(kind, home):
    environment = bare_environment(home, CODEX_HOME='/my "codex" 100%', OPENAI_API_KEY="sk-planted")
    text = succeed([*WITTY_INSIGHT, "init", kind], env=environment).stdout
    assert "sk-planted" not in text
    return text


def test_the_job_for_launchd(tmp_path):
    job = plistlib.loads(service("launchd", tmp_path).encode())
    *program, command, agents, follow = job["ProgramArguments"]
    assert [command, agents, follow] == ["import", "--agents", "--follow"]
    assert "witty-insight" in succeed([*program, "--version"], env={}).stdout
    assert job["EnvironmentVariables"] == {"CODEX_HOME": '/my "codex" 100%'}
    assert job["RunAtLoad"] and job["LowPriorityIO"] and job["Nice"] > 0


def test_systemd_reads_the_unit_as_it_was_meant(tmp_path):
    require(shutil.which("systemd-analyze"), "systemd-analyze")
    (unit := tmp_path / "witty-insight-import.service").write_text(service("systemd", tmp_path))
    verifying = ["systemd-analyze", "verify", "--user", unit]
    environment = bare_environment(tmp_path, XDG_RUNTIME_DIR=tmp_path)
    verified = succeed(verifying, env=environment)
    assert verified.stdout + verified.stderr == ""
    read = succeed(verifying, env=environment | {"SYSTEMD_LOG_LEVEL": "debug"}).stdout
    assert 'Environment: CODEX_HOME=/my "codex" 100%\n' in read and "Nice: 19" in read
    assert f"{Path(sys.executable)} -P -m witty_insight import --agents --follow" in read
