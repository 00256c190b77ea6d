"""A handshake waits for its probes, and for nothing else: without us, the command runs as it would."""

import contextlib
import os
import shlex
import shutil
import signal
import struct
import subprocess
import sys

import psutil
import pytest

from tests.capture.ebpf.conftest import dialogue, reversal
from tests.support.parts import require
from witty_insight.capture.ebpf.elf import Elf


def shell(client, script):
    """A command that does not show beforehand which program will connect."""
    return ["sh", "-ec", shlex.join(client(script))]


def test_a_library_that_is_loaded_after_the_socket_has_connected(record, port, private_libssl):
    script = f"""
import socket
raw = socket.create_connection(("127.0.0.1", {port}))
import ssl
with ssl._create_unverified_context().wrap_socket(raw) as tls:
    tls.sendall(b"late\\n"); tls.recv(99)"""
    streams = record(["env", sys.executable, "-c", script], env=private_libssl)
    assert (dialogue(streams), record.misses) == ([reversal(b"late")], [])


def test_a_fork_whose_parent_loaded_the_library_and_left(record, client, private_libssl):
    command = shlex.join(client("os.fork() and os._exit(0); say(connect(), b'heir')"))
    streams = record(["sh", "-c", f"{command} | cat"], env=private_libssl)
    assert (dialogue(streams), record.misses) == ([reversal(b"heir")], [])


def test_where_nothing_can_be_delayed_libraries_are_probed_as_they_are_mapped(record, client, private_libssl):
    require(shutil.which("unshare"), "unshare")
    hidden = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /sys/fs/cgroup && exec "$@"', "sh"]
    command = shell(client, "time.sleep(5); say(connect(), b'in time')")
    assert dialogue(record(command, under=hidden, env=private_libssl)) == [reversal(b"in time")]


@contextlib.contextmanager
def waiting(record, command, **options):
    """Gives the recorder and its other processes. The command starts once it is sent a line."""
    words = [*record.command, "sh", "-c", 'echo $$; read line; "$@"; echo status $?', "sh", *command]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options) as run:
        agent = int(run.stdout.readline())
        helpers = [child for child in psutil.Process(run.pid).children() if child.pid != agent]
        try:
            yield run, helpers
        finally:
            for process in [run, *helpers]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("recorder_too", [False, True])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_without_our_processes_programs_start_and_connect(
    record, client, private_libssl, number, recorder_too
):
    command = shell(client, "socket.setdefaulttimeout(30); say(connect(), b'alone')")
    with waiting(record, command, env=private_libssl) as (run, helpers):
        assert helpers
        for process in helpers + [run] * recorder_too:
            process.send_signal(number)
        print(file=run.stdin, flush=True)
        assert run.stdout.readline() == "status 0\n"
    if number == signal.SIGSTOP or not recorder_too:
        assert record.streams() == []
        assert ("ended early" if number == signal.SIGKILL else "could not wait") in " ".join(record.warnings)
        # The library is not at fault.
        assert not any("could not be read" in miss.note for miss in record.misses)


def test_a_handshake_does_not_wait_for_the_search_of_another_program(
    record, client, private_libssl, tmp_path
):
    require(shutil.which("cc"), "a C compiler")
    # It is new to the cache, and its search has 1 GB of constants to read, though they take no room on the disk.
    (tmp_path / "large.c").write_text('int pause(); const char text[] = "x"; int main() { pause(); }')
    subprocess.run(["cc", "-Wl,--build-id=none", "large.c", "-o", "large"], check=True, cwd=tmp_path)
    stretch_constants(tmp_path / "large", 1 << 30)
    call = shlex.join(client("say(connect(), b'prompt')"))
    search = "pgrep -P $(pgrep -P $PPID -x witty-loader)"
    script = f"""./large & trap "kill $!" EXIT
for _ in $(seq 3000); do searcher=$({search}) && break; sleep 0.01; done
kill -STOP $searcher; {call}"""
    streams = record(["sh", "-ec", script], env=private_libssl, cwd=tmp_path)
    assert (dialogue(streams), record.warnings) == ([reversal(b"prompt")], [])


def stretch_constants(program, size):
    """Makes the section .rodata of a program reach this far into a hole at the end of its file."""
    data = bytearray(program.read_bytes())
    (constants,) = Elf(bytes(data)).named(b".rodata")
    at = data.rindex(struct.pack("QQ", constants.offset, constants.size))
    struct.pack_into("Q", data, at + 8, size)
    program.write_bytes(data)
    os.truncate(program, constants.offset + size)


def test_the_loader_is_not_named_like_python(record):
    with waiting(record, ["true"]) as (_, helpers):
        (loader,) = (process for process in helpers if process.name() == "witty-loader")
        assert " ".join(loader.cmdline()).strip() == "witty-loader"


def test_no_library_fails_to_load_under_a_timer(record):
    script = """
import _ctypes, signal
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
for _ in range(20_000):
    _ctypes.dlclose(_ctypes.dlopen("libresolv.so.2"))
signal.setitimer(signal.ITIMER_REAL, 0)"""
    record([sys.executable, "-c", script])
    assert record.warnings == []
