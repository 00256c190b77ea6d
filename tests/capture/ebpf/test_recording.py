"""Real programs and real TLS, through the kernel."""

import random
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from tests.capture.ebpf.conftest import dialogue, reversal
from tests.support.parts import require


def test_bytes_times_and_process_are_exact(record, client, tmp_path):
    command = client("c = connect(); say(c, b'one'); say(c, b'two'); print(os.getpid()); time.sleep(0.5)")
    before = time.time_ns()
    with (tmp_path / "pid").open("w") as output:
        (stream,) = record(command, cwd=tmp_path, stdout=output)
    assert dialogue([stream]) == [reversal(b"one", b"two")]
    assert stream.process.pid == int((tmp_path / "pid").read_text())
    assert (stream.process.command, stream.process.cwd) == (tuple(command), str(tmp_path))
    times = [before, stream.process.started_ns, *(event.at_ns for event in record.events[1:]), time.time_ns()]
    assert times == sorted(times)
    assert record.warnings == []


def test_every_size_up_to_8_mb_is_exact(record, client, tmp_path):
    edges = [256, 1024, 4096, 16384, 65536, 262144, 262144 + 65536]
    sizes = [1, *(edge + step for edge in edges for step in (-1, 0, 1)), 8 << 20]
    lines = [random.Random(size).randbytes(size - 1).replace(b"\n", b" ") for size in sizes]
    (tmp_path / "lines").write_bytes(b"\n".join(lines))
    script = "c = connect()\nfor line in open('lines', 'rb').read().split(b'\\n'): say(c, line)"
    assert dialogue(record(client(script), cwd=tmp_path)) == [reversal(*lines)]


def test_a_reused_pointer_is_a_new_connection(record, client):
    streams = record(client("for n in range(20):\n with connect() as c: say(c, b'call %d' % n)"))
    assert dialogue(streams) == [reversal(b"call %d" % n) for n in range(20)]


def test_threads_do_not_mix(record, client):
    script = """
from concurrent.futures import ThreadPoolExecutor
def talk(n):
    c = connect()
    for turn in range(20): say(c, b'%d.%d' % (n, turn))
list(ThreadPoolExecutor(16).map(talk, range(16)))"""
    expected = [reversal(*(b"%d.%d" % (n, turn) for turn in range(20))) for n in range(16)]
    assert sorted(dialogue(record(client(script)))) == sorted(expected)


@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), 9)", "os.execvp('sleep', ['sleep', '1'])"])
def test_a_connection_closes_with_its_program(record, client, ending):
    command = shlex.join(client(f"c = connect(); say(c, b'last'); {ending}"))
    (stream,) = record(["sh", "-c", f"{command}; sleep 1"])
    assert dialogue([stream]) == [reversal(b"last")]
    assert stream.closed_ns - record.events[-2].at_ns < 1e9


def test_a_neighbour_with_the_same_library_is_not_recorded(record, client):
    with subprocess.Popen(
        client("c = connect()\nwhile True: say(c, b'private'); time.sleep(0.005)")
    ) as other:
        try:
            streams = record(client("say(connect(), b'ours'); time.sleep(0.5)"))
            assert other.poll() is None
        finally:
            other.kill()
    assert dialogue(streams) == [reversal(b"ours")]


def test_the_first_call_behind_a_script_with_a_late_library(record, client, private_libssl, tmp_path):
    script = tmp_path / "launch"
    script.write_text("#!/bin/sh\n(" + shlex.join(client("say(connect(), b'first')")) + ") & wait\n")
    script.chmod(0o755)
    assert dialogue(record([script], env=private_libssl)) == [reversal(b"first")]


def test_node_has_openssl_in_its_executable(record, port):
    require(shutil.which("node"), "node")
    script = f"""const c = require('tls').connect({port}, '127.0.0.1', {{rejectUnauthorized: false}},
        () => c.write('node\\n')).on('data', () => c.destroy())"""
    assert dialogue(record(["node", "-e", script])) == [reversal(b"node")]


def test_nested_functions_in_a_static_program_are_recorded_once(record, tmp_path):
    require(shutil.which("cc"), "a C compiler")
    subprocess.run(
        ["cc", "-static", Path(__file__).with_name("nested.c"), "-o", tmp_path / "main"], check=True
    )
    assert dialogue(record([tmp_path / "main"])) == [(b"wrapwrap", b""), (b"abcdef", b"inin"), (b"new", b"")]


def test_a_stalled_recorder_loses_only_what_is_past_the_bound_and_counts_it(record, client):
    record.stall.touch()
    script = f"""
c = connect()
for _ in range(180): say(c, b'x' * (2**20 - 1))
os.unlink({str(record.stall)!r})
os._exit(0)"""
    (stream,) = record(client(script))
    record.output.unlink()
    assert len(stream.sent) == len(stream.received) == 180 << 20
    assert stream.sent.endswith(b"?" * 100) and stream.received.endswith(b"?" * 100)
    assert stream.lost == stream.sent.count(b"?") + stream.received.count(b"?")
    assert 256 << 20 < (360 << 20) - stream.lost < (256 + 64 + 2) << 20


@pytest.mark.parametrize("shift", [86_400, -5])
def test_times_are_right_in_a_time_namespace(record, client, shift):
    require(shutil.which("unshare") and Path("/proc/self/ns/time").exists(), "time namespaces")
    before = time.time_ns()
    (stream,) = record(
        client("c = connect(); say(c, b'now'); os._exit(0)"),
        under=["unshare", "--time", "--fork", f"--boottime={shift}"],
    )
    times = [before, stream.process.started_ns, *(event.at_ns for event in record.events[1:]), time.time_ns()]
    assert times == sorted(times)


def test_recording_inside_a_pid_namespace(record, client):
    require(shutil.which("unshare"), "unshare")
    command = shlex.join(client("say(connect(), b'%d' % os.getpid())"))
    (stream,) = record(["sh", "-c", f"{command}; true"], under=["unshare", "--pid", "--fork", "--mount-proc"])
    assert stream.sent == b"%d\n" % stream.process.pid


def test_a_recording_inside_another_has_its_first_call(record, client, private_libssl):
    outer = [*record.command[:-1], f"{record.output}.outer"]
    streams = record(client("say(connect(), b'inner')"), under=outer, env=private_libssl)
    assert dialogue(streams) == [reversal(b"inner")]
    assert not record.misses


def test_a_connection_that_is_open_when_the_command_ends_shows_no_loss(record, client):
    assert dialogue(record(client("c = connect(); say(c, b'last'); os._exit(0)"))) == [reversal(b"last")]
