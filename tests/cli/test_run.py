"""`run` as a user meets it: a command behaves as it does without us, and what goes wrong is said plainly."""

import contextlib
import fcntl
import json
import os
import pty
import re
import select
import shlex
import shutil
import signal
import struct
import subprocess
import sys
import termios
import threading
import time
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
import trustme

from tests.support.dialogue import Wire
from tests.support.ebpf import require_ebpf
from tests.support.parts import require
from tests.support.product import eventually
from witty_insight.capture.source import Batch
from witty_insight.model.stream import Chunk
from witty_insight.recording import recorder as recorder_module

WITTY = [sys.executable, "-m", "witty_insight"]
# Names each signal that it gets, until SIGUSR2.
LISTENER = """
import os, signal
wanted = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("pid", os.getpid(), flush=True)
while (got := signal.sigwaitinfo(wanted).si_signo) != signal.SIGUSR2:
    print(signal.Signals(got).name, flush=True)
"""


@pytest.fixture
def run(tmp_path):
    require_ebpf()
    return [*WITTY, "run", "--db", str(tmp_path / "store.db"), "--capture", "ebpf", "--"]


def finished(command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


@contextlib.contextmanager
def started(command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True, process_group=0) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def helper(recorder, name):
    children = [
        int(pid) for pid in finished(["pgrep", "-P", str(recorder.pid), "-x", f"witty-{name}"]).stdout.split()
    ]
    assert len(children) == 1
    return children[0]


def assert_refused(result, words):
    (line,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, "")
    assert words in line


@pytest.mark.parametrize(
    ("script", "status"), [("exit 0", 0), ("exit 42", 42), ("kill $$", -15), ("kill -9 $$", -9)]
)
def test_the_status_is_the_commands(run, script, status):
    result = finished([*run, "sh", "-c", script])
    assert (result.returncode, result.stdout) == (status, "")
    (line,) = result.stderr.splitlines()
    assert "no model call was seen" in line


@pytest.mark.parametrize(
    "probe",
    [
        ["env"],
        ["grep", "-E", "^(Sig(Blk|Ign)|NoNewPrivs|Umask)", "/proc/self/status"],
        ["ls", "/proc/self/fd"],
        ["cat"],
        ["echo", "--db", "--help", "--", "\udcff"],
    ],
    ids=lambda probe: probe[0],
)
def test_the_command_inherits_what_it_would_without_us(run, probe):
    def unusual_signals():
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGCHLD):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])

    with Path(os.devnull).open() as extra:
        options = {
            "env": {"PATH": os.defpath, "B": "", "A": "="},
            "pass_fds": [extra.fileno()],
            "input": "in",
        }
        options |= {"preexec_fn": unusual_signals, "errors": "surrogateescape"}
        assert finished([*run, *probe], **options).stdout == finished(probe, **options).stdout != ""


def test_each_signal_arrives_once_whether_sent_to_us_or_to_the_group(run):
    with started([*run, sys.executable, "-c", LISTENER]) as recorder:
        recorder.stdout.readline()
        for send, number in [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT), (os.kill, signal.SIGINT)]:
            send(recorder.pid, number)
            assert recorder.stdout.readline() == f"{number.name}\n"
            time.sleep(0.3)  # Time for a second copy to show.
        recorder.send_signal(signal.SIGUSR2)
        assert (recorder.stdout.read(), recorder.wait(30)) == ("", 0)


def witness_of(recorder):
    def found():
        children = psutil.Process(recorder.pid).children()
        return [one for one in children if state(one.pid) != "Z" and one.name() == "signal-witness"]

    eventually(found)
    return found()[0]


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_signals_arrive_once_whatever_befell_the_witness(run, blow):
    with started([*run, sys.executable, "-c", LISTENER]) as recorder:
        recorder.stdout.readline()
        subprocess.run(["sh", "-c", f"kill -{blow.value} {witness_of(recorder).pid}"], check=True)
        time.sleep(0.3)
        witness_of(recorder)
        for send, number in [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)]:
            send(recorder.pid, number)
            assert recorder.stdout.readline() == f"{number.name}\n"
            time.sleep(0.3)  # Time for a second copy to show.
        recorder.send_signal(signal.SIGUSR2)
        assert (recorder.stdout.read(), recorder.wait(30)) == ("", 0)


@pytest.mark.parametrize(
    "sender",
    ["kill $PPID", 'sh -c "kill $PPID"', '( (sleep 0.3; sh -c "kill $PPID; sleep 0.3") & )'],
    ids=["the command", "a child that ends at once", "an orphan"],
)
def test_a_signal_from_inside_is_not_passed_back(run, sender):
    script = f"for n in 1 2 3 4 5 6 7 8; do {sender}; sleep 0.05; done; sleep 1.2; echo alive"
    result = finished([*run, "sh", "-c", script])
    assert (result.stdout, result.returncode) == ("alive\n", 0)


def test_a_signal_from_a_stranger_that_has_ended_is_passed_on(run):
    with started([*run, sys.executable, "-c", LISTENER]) as recorder:
        recorder.stdout.readline()
        subprocess.run(["sh", "-c", f"kill {recorder.pid}"], check=True)
        assert recorder.stdout.readline() == "SIGTERM\n"


def test_we_answer_neither_to_python_nor_to_the_commands_words(run):
    with started([*run, sys.executable, "-c", LISTENER]) as recorder:
        recorder.stdout.readline()
        ours = [psutil.Process(recorder.pid), witness_of(recorder)]
        assert [(one.name(), " ".join(one.cmdline()).strip()) for one in ours] == [
            ("witty-insight", "witty-insight run"),
            ("signal-witness", "signal-witness"),
        ]


@pytest.mark.parametrize("status", [0, 7])
@pytest.mark.parametrize("redirection", ["", "2>&-", "2>/dev/full"])
def test_the_status_is_kept_when_stderr_takes_nothing(run, redirection, status):
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", *run, "sh", "-c", f"read _; exit {status}"]
    with started(command) as recorder:
        recorder.stderr.close()
        recorder.stdin.close()
        assert recorder.wait(30) == status


def test_we_stop_and_continue_with_the_command(run):
    with started([*run, sys.executable, "-c", LISTENER]) as recorder:
        command = int(recorder.stdout.readline().split()[1])
        for stopped, continued in [(command, command), (command, recorder.pid)]:
            os.kill(stopped, signal.SIGSTOP)
            eventually(lambda: state(recorder.pid) == "T")
            os.kill(continued, signal.SIGCONT)
            eventually(lambda: state(recorder.pid) != "T" != state(command))
        os.kill(command, signal.SIGUSR2)
        assert recorder.wait(30) == 0


def test_job_control_in_a_real_shell(run):
    require(shutil.which("bash"), "bash")
    shell, terminal = pty.fork()
    if shell == 0:
        os.execvpe("bash", ["bash", "--norc", "-i"], {"PATH": os.defpath, "PS1": "prompt>", "HISTFILE": ""})

    def press(keys, expected):
        os.write(terminal, keys.encode())
        seen = ""
        while not re.search(expected, seen, re.DOTALL):
            assert select.select([terminal], [], [], 30)[0], seen
            seen += os.read(terminal, 4096).decode()

    try:
        press("", "prompt>")
        press(shlex.join([*run, "sed", "s/^/got:/"]) + "\n", "\n")
        press("one\n", "got:one")
        press("\x1a", "Stopped.*prompt>")
        press("echo status=$?\n", "status=148")
        press("fg\n", "sed.*\n")
        press("two\n", "got:two")
        press("\x03", "no model call.*prompt>")
        press("echo status=$?\n", "status=130")
    finally:
        os.close(terminal)
        os.waitpid(shell, 0)


def test_a_new_window_size_reaches_the_command_once(run):
    script = LISTENER.replace("signal.SIGHUP", "signal.SIGWINCH").replace(
        ".name,", ".name, *os.get_terminal_size(),"
    )
    recorder, terminal = pty.fork()
    if recorder == 0:
        os.execv(run[0], [*run, sys.executable, "-c", script])
    with os.fdopen(terminal) as screen:
        command = int(screen.readline().split()[1])
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 31, 97, 0, 0))
        assert screen.readline() == "SIGWINCH 97 31\n"
        time.sleep(0.3)  # Time for a second copy to show.
        os.kill(command, signal.SIGUSR2)
        assert "no model call" in screen.readline()
        assert os.waitpid(recorder, 0)[1] == 0


@pytest.mark.parametrize("victim", ["recorder", "loader"])
def test_killing_us_does_not_harm_the_command(run, victim):
    script = f"echo ready; read line; {shlex.quote(sys.executable)} -c 'import ssl; print(\"alive\")'"
    with started([*run, "sh", "-c", script]) as recorder:
        recorder.stdout.readline()
        loader = helper(recorder, "loader")
        os.kill(loader if victim == "loader" else recorder.pid, signal.SIGKILL)
        eventually(lambda: state(loader) == "Z")
        output, errors = recorder.communicate("go\n", timeout=30)
        assert output == "alive\n"
        assert ("ended early" in errors) == (victim == "loader")


def test_a_descendant_that_outlives_the_command_goes_on(run, tmp_path):
    script = "(until [ -e go ]; do sleep 0.05; done; touch done) >/dev/null 2>&1 &"
    try:
        assert "outlived it" in finished([*run, "sh", "-c", script], cwd=tmp_path).stderr
    finally:
        (tmp_path / "go").touch()
    eventually((tmp_path / "done").exists)


@pytest.mark.parametrize(
    ("text", "mode", "words"),
    [
        (None, 0, "command not found"),
        ("", 0o644, "execute permission"),
        ("#!/no/such\n", 0o755, "interpreter"),
    ],
)
def test_a_command_that_cannot_run(run, tmp_path, text, mode, words):
    if text is not None:
        (tmp_path / "agent").write_text(text)
        (tmp_path / "agent").chmod(mode)
    assert_refused(finished([*run, tmp_path / "agent"]), words)


def test_a_store_that_cannot_be_written_is_refused_before_the_command_starts(tmp_path):
    require_ebpf()
    (tmp_path / "file").touch()
    assert_refused(finished([*WITTY, "run", "--db", tmp_path / "file" / "x.db", "--", "echo", "ran"]), "x.db")


def test_no_privilege(run):
    require(shutil.which("setpriv"), "setpriv")
    assert_refused(finished(["setpriv", "--bounding-set=-all", *run, "echo", "ran"]), "--privileged")


@pytest.mark.parametrize(
    ("hide", "words"),
    [
        ("mount -t tmpfs none /sys/kernel/btf", "CONFIG_DEBUG_INFO_BTF"),
        ("mount --bind /dev/null $(ldconfig -p | awk '/libbpf.so.1 /{print $NF; exit}')", "install it"),
    ],
)
def test_a_missing_part(run, hide, words):
    require(shutil.which("unshare"), "unshare")
    hidden = ["unshare", "--mount", "--propagation=private", "sh", "-c", f'{hide} && exec "$@"', "sh"]
    assert_refused(finished([*hidden, *run, "echo", "ran"]), words)


@pytest.mark.parametrize("arguments", [[], ["--"], ["--capture", "magic", "--", "true"]])
def test_wrong_usage(arguments):
    assert finished([*WITTY, "run", *arguments]).returncode == 2


@pytest.fixture
def agent(tmp_path):
    """Serves a scripted model over TLS from a thread of its own, and asks it once."""
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    script = """
import http.client, http.server, json, ssl, sys, threading
class Model(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_): pass
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        body = json.dumps({"id": "c1", "object": "chat.completion", "model": "m",
            "choices": [{"finish_reason": "stop", "message": {"role": "assistant", "content": "Hi"}}],
            "usage": {"prompt_tokens": 1200, "completion_tokens": 7}}).encode()
        self.send_response(200); self.send_header("content-type", "application/json")
        self.send_header("content-length", len(body)); self.end_headers(); self.wfile.write(body)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER); context.load_cert_chain(sys.argv[1])
server = http.server.HTTPServer(("127.0.0.1", 0), Model)
server.socket = context.wrap_socket(server.socket, server_side=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
client = http.client.HTTPSConnection(*server.server_address, context=ssl._create_unverified_context())
question = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hello"}]})
client.request("POST", "/v1/chat/completions", question, {"content-type": "application/json"})
client.getresponse().read()
print("answered", flush=True); sys.stdin.read()
"""
    return [sys.executable, "-c", script, str(tmp_path / "server.pem")]


def test_the_summary_gives_a_command_that_shows_the_session(agent, tmp_path):
    require_ebpf()
    result = finished([*WITTY, "--db", tmp_path / "my store.db", "run", "--", *agent], input="")
    totals, session = result.stderr.splitlines()
    assert totals == "witty-insight: recorded 1 call, 1,200 prompt and 7 completion tokens, through eBPF"
    shown = finished([*WITTY, *shlex.split(session.partition("with: witty-insight ")[2]), "--json"])
    assert [step["message"] for step in json.loads(shown.stdout)["steps"]] == ["Hello", "Hi"]


def altered(agent, old, new):
    assert old in agent[2]
    return [*agent[:2], agent[2].replace(old, new), *agent[3:]]


def exported(tmp_path):
    return json.loads(finished([*WITTY, "export", "session", "last", "--db", tmp_path / "store.db"]).stdout)


def test_a_plain_call_is_exported_with_its_process_and_how_it_ended(run, agent, tmp_path):
    agent = altered(agent, "server.socket = ", "# ")
    agent = altered(
        agent, "SConnection(*server.server_address, context=", "Connection(*server.server_address) #"
    )
    result = finished([*run, *altered(agent, "sys.stdin.read()", "sys.exit(3)")], cwd=tmp_path)
    _, findings, _ = result.stderr.splitlines()
    assert result.returncode == 3 and "1 finding (1 agent_crash)" in findings
    (process,) = exported(tmp_path)["extra"]["processes"]
    assert (process["cwd"], process["exit_status"]) == (str(tmp_path), 3)


def test_tls_that_no_probe_read_is_in_the_summary_and_the_export(run, agent, tmp_path):
    unprobed = """
import os, socket
for name in ["a.example"] * 3 + ["b.example"]:
    with socket.create_connection(server.server_address) as raw:
        with ssl._create_unverified_context().wrap_socket(raw, server_hostname=name) as tls:
            os.write(tls.fileno(), b"\\x17\\x03\\x03\\x01\\x00" + bytes(256))
"""
    agent = altered(agent, "sys.stdin.read()", "server.handle_error = lambda *_: None" + unprobed)
    _, line, _ = finished([*run, *agent]).stderr.splitlines()
    assert f"4 TLS connections of {Path(sys.executable).name} to a.example, b.example" in line
    document = exported(tmp_path)
    assert not document["extra"]["complete"] and document["notes"].count("a.example") == 1


@pytest.mark.parametrize(
    ("busy_seconds", "lag_seconds", "expected"),
    [(0, 0, [1, 3, 5, 7]), (30, 0, [1, 11, 21, 30]), (20, 5, [20, 22, 24, 26])],
    ids=["at once when idle", "with pauses while bytes arrive", "not while bytes are waiting"],
)
def test_a_backlog_is_derived_in_slices_and_memory_is_released_later(
    monkeypatch, busy_seconds, lag_seconds, expected
):
    clock = Mock(now=0.0)
    monkeypatch.setattr(recorder_module.time, "monotonic", lambda: clock.now)
    slices = []

    def batches(_):
        for number in range(1200):
            clock.now += 0.1
            chunk = Chunk(1, False, b"data", time.time_ns() - lag_seconds * 10**9)
            yield Batch([chunk] * (number == 0 or clock.now < busy_seconds), [])

    def derive_some():
        slices.append(clock.now)
        clock.now += 2
        return len(slices) < 4

    storing = Mock(derive_some=derive_some, catch_up=bool)
    recorder = recorder_module.Recorder(Mock(batches=batches), storing, Mock(), Mock())
    recorder.traffic = Mock(feed=lambda _: [Wire().send({}, {})], take_misses=list, close=lambda *_, **__: [])
    recorder.record()
    assert [round(at) for at in slices] == expected
    assert storing.release_memory.call_count == 1


def test_calls_are_counted_while_the_store_is_busy():
    counted, has_all = [], threading.Event()

    def count(exchanges, _):
        counted.extend(exchanges)
        if len(counted) == 50:
            has_all.set()

    def add(_):
        assert has_all.wait(20)

    source = Mock(batches=lambda _: (Batch([number], []) for number in range(50)))
    recorder = recorder_module.Recorder(source, Mock(add=add, catch_up=bool), Mock(), Mock())
    recorder.traffic = Mock(feed=lambda _: [Wire().send({}, {})], take_misses=list, close=lambda *_, **__: [])
    recorder.count = count
    recorder.record()


def test_a_call_can_be_exported_while_the_command_runs(run, agent, tmp_path):
    with started([*run, *agent]) as recorder:
        assert recorder.stdout.readline() == "answered\n"
        export = [*WITTY, "export", "session", "last", "--db", tmp_path / "store.db"]
        eventually(lambda: "Hello" in finished(export).stdout)


@pytest.mark.parametrize("stored", [0, 1])
def test_the_end_derives_only_if_a_call_was_stored(stored):
    storing, source = Mock(stored=stored), Mock(batches=lambda _: (batch for batch in ()))
    recorder_module.Recorder(source, storing, Mock(), Mock(), contents=Mock(take=lambda *_: [])).record()
    assert storing.derive_some.call_count == stored
