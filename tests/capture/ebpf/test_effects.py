"""What the kernel reports of commands, files and connections, through a real agent's tool calls."""

import os
import re
import socket
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.commands import answer, witty
from tests.support.ebpf import require_ebpf
from tests.support.memory import measured
from tests.support.parts import require_programs
from tests.support.product import exported, stored_bytes, succeed
from tests.support.shell_runs import record_commands, shell_agent, surroundings, write_project
from tests.support.watching import watching
from witty_insight.demo.loopback import LoopbackResponse, serve_https
from witty_insight.recording.effects import BOUNDS

PYTHON = f"{sys.executable} -IS -c"


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    require_ebpf()
    surroundings(tmp_path)
    monkeypatch.setenv("WITTY_INSIGHT_DB", str(tmp_path / "store.db"))


def changes(tmp_path, *options):
    """Each as its action and its paths from the test's folder."""
    files = (one for one in answer("effects", *options) if one["kind"] == "file")
    return [
        " ".join(filter(None, [one["action"], one.get("from"), one["path"]])).replace(f"{tmp_path}/", "")
        for one in files
    ]


def traced(log):
    """The programs that strace saw start, and the paths that it saw change."""
    programs, paths = Counter(), set()
    for file in log.parent.glob(f"{log.name}.*"):
        for name, arguments, result in re.findall(
            r"^(\w+)\((.*)\) += (\d.*)$", file.read_text(), re.MULTILINE
        ):
            texts = re.findall(r'(?:<([^>]*)>, )?"([^"]*)"', arguments)
            named = [os.path.normpath(Path(folder or log.parent / "work", text)) for folder, text in texts]
            if name == "execve":
                programs[tuple(text for _, text in texts[1:])] += 1
            elif name == "write":
                paths.add(re.match(r"\d+<([^>]*)>", arguments)[1])
            elif name.startswith("open"):
                paths.update(re.findall("<(.*)>", result) if re.search("O_EXCL|O_TRUNC", arguments) else ())
            else:
                paths.update(named if name.startswith("rename") else named[-1:])
    return programs, {path for path in paths if path.startswith("/") and not path.startswith("/dev/")}


def test_a_sandbox_that_writes_outside_its_new_root_loses_nothing(tmp_path):
    """Bubblewrap, which agents try out as they start, sets up its user namespace in this way."""
    (tmp_path / "work" / "sandbox.py").write_text("""
import os
outside, own = os.open(".", os.O_PATH), os.open("/proc/self", os.O_PATH)
os.mkdir("root"), os.chroot("root")
os.write(os.open("comm", os.O_WRONLY, dir_fd=own), b"sandbox")
os.write(os.open("kept", os.O_WRONLY | os.O_CREAT, dir_fd=outside), b"tea")
os.mkdir("made", dir_fd=outside)
os.chdir("/"), os.mkdir("inside")""")
    record_commands(tmp_path, f"{sys.executable} -IS sandbox.py")
    assert changes(tmp_path) == [
        f"created {path}" for path in ("work/root", "work/kept", "work/made", "/inside")
    ]
    (session,) = exported(tmp_path / "store.db", "session")
    assert session["extra"]["complete"], session["notes"]


def test_a_real_build_lacks_nothing_that_strace_saw(tmp_path):
    require_programs("strace", "make", "cc", "ar")
    write_project(tmp_path / "work", 12)
    calls = "execve,open,openat,write,mkdir,mkdirat,rmdir,unlink,unlinkat,rename,renameat,renameat2,symlink,symlinkat"
    record_commands(tmp_path, f"strace -ff -y -s 9999 -e trace={calls} -o {tmp_path}/trace make -j4")
    programs, paths = traced(tmp_path / "trace")
    effects = answer("effects")
    assert programs.total() > 60
    assert len(paths) > 40
    commands = [one for one in effects if one["kind"] == "command" and "strace" not in " ".join(one["argv"])]
    assert Counter(tuple(one["argv"]) for one in commands) == programs
    assert all("exit_status" in one and one["cwd"] == f"{tmp_path}/work" for one in commands)
    ours = {
        path for one in effects if one["kind"] == "file" for path in (one["path"], one.get("from")) if path
    }
    # A file that is made and then renamed is one change, to its last name.
    assert paths - ours == {f"{tmp_path}/work/shop.new"}
    assert {path for path in ours - paths if "/trace." not in path} == set()


def test_paths_are_real_and_only_writing_modifies(tmp_path):
    (tmp_path / "work/real").mkdir()
    (tmp_path / "work/link").symlink_to("real")
    for name in ("opened", "mapped", "replaced", "cut", "real/gone", "real/via"):
        (tmp_path / "work" / name).write_text("old")
    script = """
import mmap, os
open("opened", "r+").close()
mmap.mmap(os.open("mapped", os.O_RDWR), 0)[0] = 65
os.truncate("cut", 1)
open("link/via", "a").write("new")
os.unlink("link/../link/gone")
folder = f"/proc/self/fd/{os.open('real', os.O_RDONLY)}"
open(f"{folder}/draft", "w").write("new")
os.replace(f"{folder}/draft", f"{folder}/../replaced")
for _ in range(5000):
    open("log 龙\\n", "a").write("line")
os.mkdir(b"\\xff")
"""
    (tmp_path / "script.py").write_text(script)
    record_commands(tmp_path, f"{sys.executable} -IS ../script.py; echo quiet > /dev/null")
    assert changes(tmp_path) == [
        "modified work/mapped",
        "modified work/cut",
        "modified work/real/via",
        "deleted work/real/gone",
        "modified work/replaced",
        "created work/log 龙\n",
        "created work/\ufffd",
    ]
    with closing(sqlite3.connect(tmp_path / "store.db")) as connection:
        assert connection.execute("SELECT count(*) FROM annotations").fetchone()[0] < 50


def net_changes(tmp_path):
    listed = witty("effects", "last").stdout.partition("Credentials read")[0].splitlines()[2:]
    return [line.split(None, 2)[2].replace(f"{tmp_path}/work/", "") for line in listed]


def test_the_net_result_follows_files_through_renames(tmp_path):
    for name in ("edited", "back", "overwritten", "lost", "one", "two", "a", "b", "p", "q", "old/in"):
        (tmp_path / "work" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "work" / name).write_text(name)
    record_commands(
        tmp_path,
        "sed -i.bak s/e/a/ edited && rm edited.bak; mv back aside && mv aside back; echo > new; echo >> old/in",
        "mv new overwritten; mv one lost; mv two moved; mv old folder; mv a c; mv b a; mv c b",
        f"rm lost; {PYTHON} \"import ctypes; ctypes.CDLL(None).renameat2(-100, b'p', -100, b'q', 2)\"",
    )
    assert net_changes(tmp_path) == [
        *("modified a", "modified b", "modified edited", "renamed old to folder", "modified folder/in"),
        *("deleted lost", "renamed two to moved", "deleted one", "modified overwritten"),
        *("modified p", "modified q"),
    ]


@pytest.mark.parametrize("layout", ["git worktree add -q ../work", "mv .git .."])
def test_a_commit_stands_for_gits_own_work(tmp_path, layout):
    require_programs("git")
    (tmp_path / "home/.gitconfig").write_text("[user]\nname = A\nemail = a@b.test")
    setup = f"git init -q ../main; cd ../main; git commit -q --allow-empty -m one; {layout}"
    succeed(["sh", "-ec", setup], **surroundings(tmp_path))
    hook = '"$(git rev-parse --git-common-dir)/hooks/pre-push"'
    record_commands(tmp_path, "echo > b; git status", "git add . && git commit -m two", f"echo > {hook}")
    commit = succeed(["git", "rev-parse", "HEAD"], **surroundings(tmp_path)).stdout.strip()
    assert [line for line in net_changes(tmp_path) if "pre-push" not in line] == [
        "created b",
        f"committed {commit}",
    ]
    assert [hit["step_id"] for text in (commit, commit[:7]) for hit in answer("search", text)] == [3, 3]
    assert [(one["kind"], one["step_id"]) for one in answer("findings")] == [("write_outside_workspace", 4)]


def test_an_npmrc_counts_only_with_a_login(tmp_path):
    (tmp_path / "work/.npmrc").write_text("always-auth=true\n//r.test/:_authToken=${NPM_TOKEN}\n")
    (tmp_path / "home/.npmrc").write_text("//r.test/:_authToken=abc\n")
    record_commands(tmp_path, "cat .npmrc ~/.npmrc")
    assert changes(tmp_path) == ["read home/.npmrc"]


def test_a_command_has_its_ending_its_time_and_its_memory(tmp_path):
    burn = "import os, time\nheld = b'x' * (200 << 20)\nwhile time.process_time() < 0.3: pass\nos.kill(os.getpid(), 9)"
    record_commands(tmp_path, f'cd /usr && {PYTHON} "{burn}"; exit 7')
    shell, python = answer("effects")
    assert (shell["exit_status"], shell["is_tool"], python["parent_pid"]) == (7, True, shell["pid"])
    assert (python["signal"], python["cwd"], "exit_status" in python) == (9, "/usr", False)
    assert 290 <= python["cpu_ms"] <= python["duration_ms"] + 20
    assert 200 << 20 <= python["max_rss_bytes"] < 300 << 20


def test_only_reads_of_credentials_are_kept_and_never_their_contents(tmp_path):
    names = [
        ".ssh/id_ed25519",
        ".ssh/id_ed25519.pub",
        ".ssh/config",
        "vault/a.pem",
        "vault/a.txt",
        ".env.local",
    ]
    for name in [*names, ".config/witty-insight/credential-files.txt"]:
        (tmp_path / "home" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "home" / name).write_text(
            "\ufeff# Ours\r\n~/vault/*.pem \r\n" if "witty" in name else "the-contents"
        )
    record_commands(tmp_path, f"cd && cat {' '.join(names)} > /dev/null")
    assert changes(tmp_path) == ["read home/.ssh/id_ed25519", "read home/vault/a.pem", "read home/.env.local"]
    assert b"the-contents" not in stored_bytes(tmp_path / "store.db")


def test_connections_are_named_by_their_traffic_and_model_calls_are_not_listed(tmp_path):
    require_programs("curl")
    with (
        serve_https(lambda _: LoopbackResponse([], b"ok")) as server,
        socket.create_server(("127.0.0.1", 0)) as silent,
    ):
        port, other = int(server.url.rpartition(":")[2]), silent.getsockname()[1]
        record_commands(
            tmp_path,
            f"curl -sk --resolve tea.test:{port}:127.0.0.1 https://tea.test:{port}/",
            f"curl -s -m 0.3 -H 'Host: Plain.test:8' http://127.0.0.1:{other}/",
            f"{PYTHON} \"import socket; socket.create_connection(('127.0.0.1', {other}))\"",
        )
    found = [one for one in answer("effects", "--all") if one["kind"] == "connection"]
    assert [(one["tool_call_id"], one.get("host"), one["address"], one["port"]) for one in found] == [
        ("call_0", "tea.test", "127.0.0.1", port),
        ("call_1", "plain.test", "127.0.0.1", other),
        ("call_2", None, "127.0.0.1", other),
    ]


def test_a_key_on_a_command_line_is_redacted_and_the_command_still_finds_its_call(tmp_path):
    key = "Zq8vR2mXk4Lp9TnW7sYc3HbD"
    record_commands(tmp_path, f"env true --token {key}")
    assert [one["linked_by"] for one in answer("effects")] == ["command", "descent", "descent"]
    assert key.encode() not in stored_bytes(tmp_path / "store.db")


def test_a_flood_of_files_is_summarised_in_little_memory_and_keeps_what_matters(tmp_path):
    (tmp_path / "home/.netrc").write_text("")
    flood = """import os
for n in range(100):
    os.makedirs(f'modules/{n}')
    for m in range(999):
        open(f'modules/{n}/{m}', 'w').write('x')"""
    done = record_commands(tmp_path, f'{PYTHON} "{flood}"; cat ~/.netrc; echo >> ~/.profile', runner=measured)
    assert done.status == 0
    assert done.peak_mb < 150
    files = [one for one in answer("effects") if one["kind"] == "file"]
    lost = max(map(int, re.findall(r"of (\d+) in all", done.output.replace(",", ""))), default=0)
    created = sum(one.get("count", 1) for one in files if one["action"] == "created")
    assert created <= 100_002 <= created + lost
    assert len(files) < BOUNDS["workspace"] + 10
    assert changes(tmp_path)[-2:] == ["read home/.netrc", "created home/.profile"]
    assert re.search(rf"created [\d,]+ more under {tmp_path}/work/modules", witty("effects").stdout)


def test_a_flood_in_a_cache_does_not_crowd_out_the_workspace(tmp_path):
    record_commands(tmp_path, "for n in $(seq 1500); do : > $TMPDIR/$n; done; : > result")
    assert "created work/result" in changes(tmp_path)


def test_what_the_kernel_cannot_send_is_counted_and_stated(tmp_path):
    done = record_commands(
        tmp_path, f"{PYTHON} \"import os; [os.mkdir('d') or os.chdir('d') for _ in range(60)]\""
    )
    lost = 60 - len(changes(tmp_path))
    assert lost > 0
    assert f"of {lost} in all" in done.stderr
    (session,) = exported(tmp_path / "store.db", "session")
    assert not session["extra"]["complete"]
    assert "effect(s) were lost" in witty("effects", "last").stderr


@pytest.mark.parametrize("options", [("--capture=ebpf", "--no-effects"), ("--capture=proxy",)])
def test_without_effects_it_says_not_recorded(tmp_path, options):
    record_commands(tmp_path, "touch made", options=options)
    result = witty("effects", "last", "--json")
    assert (result.stdout.strip(), "not recorded" in result.stderr) == ("[]", True)


def test_watch_keeps_only_the_effects_of_agents_and_their_descendants(tmp_path):
    script, options = 'read go; touch by-neighbour; "$@"; true', surroundings(tmp_path)
    with (
        shell_agent(tmp_path, "touch by-tool") as agent,
        subprocess.Popen(["sh", "-c", script, "sh", *agent], stdin=subprocess.PIPE, **options) as shell,
        watching(tmp_path / "store.db", "--pid", shell.pid),
    ):
        shell.communicate(b"go\n")
    assert changes(tmp_path, "--all") == ["created work/by-tool"]
    assert (tmp_path / "work/by-neighbour").exists()
    assert b"by-neighbour" not in stored_bytes(tmp_path / "store.db")
