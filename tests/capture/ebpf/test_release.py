"""Probes go when their file is no longer used, or is overwritten."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.capture.ebpf.conftest import dialogue, reversal
from tests.support.parts import require

ROUNDS = 4
CALL = "say(connect(), b'call')"
EVENTUALLY = "eventually() { for _ in $(seq 600); do eval $1 && return; sleep 0.1; done; false; }\n"


@pytest.fixture
def rounds(client, private_libssl, tmp_path):
    """A script in which a new copy of libssl makes a call and is deleted, and a condition must then come true."""
    (library,) = Path(private_libssl["LD_LIBRARY_PATH"]).glob("libssl*")
    (tmp_path / "place").mkdir()
    call = shlex.join(client(CALL))
    lines = f"cp {library} place; LD_LIBRARY_PATH=place {call}; rm place/*\n"
    return lambda condition: EVENTUALLY + f"{lines}eventually {shlex.quote(condition)}\n" * ROUNDS


def test_deleted_libraries_give_back_their_space_and_their_mount(record, rounds, tmp_path):
    require(shutil.which("unshare"), "unshare")
    is_empty = "[ $(df --output=used place | tail -1) = 0 ]"
    script = f"mount -t tmpfs none place\n{rounds(is_empty)}eventually 'umount place'"
    streams = record(["sh", "-ec", script], under=["unshare", "--mount"], cwd=tmp_path)
    assert dialogue(streams) == [reversal(b"call")] * ROUNDS


@pytest.mark.parametrize("use", ["truncate -s +0 place/libssl*", "umount place && mount --bind kept place"])
def test_an_idle_library_is_free_for_others_and_is_probed_again(
    record, client, private_libssl, tmp_path, use
):
    require(shutil.which("unshare"), "unshare")
    call = f"LD_LIBRARY_PATH=place {shlex.join(client(CALL))}\n"
    # A writer would end the lease by asking for the file, so the test waits for the loader to let go by itself.
    is_free = "! ls -l /proc/$(pgrep -P $PPID -x witty-loader)/fd | grep -q place/libssl"
    script = "mkdir kept place; cp libssl* kept; mount --bind kept place\n" + EVENTUALLY
    script += f"{call}eventually {shlex.quote(is_free)}\n{use}\n{call}"
    streams = record(["sh", "-ec", script], under=["unshare", "--mount"], cwd=tmp_path)
    assert (dialogue(streams), record.misses) == ([reversal(b"call")] * 2, [])


def test_no_call_is_lost_at_any_stage_of_a_release(record, client, private_libssl):
    pauses = [0.3, 0.5, 0.6, 0.7, 0.8, 1]
    script = "".join(f"{shlex.join(client(CALL))}; sleep {pause}\n" for pause in pauses)
    streams = record(["sh", "-ec", script], env=private_libssl)
    assert (dialogue(streams), record.misses) == ([reversal(b"call")] * len(pauses), [])


def test_a_library_keeps_its_probes_while_only_a_later_thread_lives(record, client, private_libssl):
    script = """
import ctypes, threading
connection = connect()
threading.Thread(target=lambda: (time.sleep(2), say(connection, b'late'), os._exit(0))).start()
ctypes.CDLL(None).pthread_exit(None)"""
    assert dialogue(record(client(script), env=private_libssl)) == [reversal(b"late")]


def test_deleted_libraries_give_back_their_descriptors(record, rounds, tmp_path):
    count = "$(ls /proc/$(pgrep -P $PPID -x witty-loader)/fd | wc -l)"
    script = f"before={count}\n" + rounds(f"[ {count} -le $before ]")
    assert dialogue(record(["sh", "-ec", script], cwd=tmp_path)) == [reversal(b"call")] * ROUNDS
    assert record.warnings == []


def test_a_low_limit_on_open_files_does_not_bind_the_loader(record, rounds, tmp_path):
    require(shutil.which("prlimit"), "prlimit")
    streams = record(["sh", "-ec", rounds("true")], under=["prlimit", "--nofile=32:"], cwd=tmp_path)
    assert (dialogue(streams), record.warnings) == ([reversal(b"call")] * ROUNDS, [])


def test_a_program_that_is_overwritten_in_place_runs_without_the_old_probes(record, tmp_path):
    require(shutil.which("cc"), "a C compiler")
    # It stays for long enough to be probed.
    (tmp_path / "wait.c").write_text("int sleep(int); __attribute__((constructor)) void stay() { sleep(5); }")
    subprocess.run(
        ["cc", Path(__file__).with_name("nested.c"), "wait.c", "-w", "-o", "main"], check=True, cwd=tmp_path
    )
    # It fails if its code in memory has a breakpoint, and this code lies wherever the other's did.
    (tmp_path / "new.c").write_text(
        'extern unsigned char code[]; asm(".text; code: .fill 65536, 1, 0x90");'
        "int main() { for (int at = 0; at < 65536; at++) if (code[at] != 0x90) return 1; }"
    )
    subprocess.run(["cc", "new.c", "-o", "new"], check=True, cwd=tmp_path)
    streams = record(["sh", "-ec", "./main; cp new main; ./main"], cwd=tmp_path)
    assert len(streams) == 3
