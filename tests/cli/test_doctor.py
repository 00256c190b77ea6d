import json
import os
import subprocess
import sys

import pytest

from tests.live.clis import CLIS, PACKAGES
from tests.support.ebpf import require_ebpf
from tests.support.parts import require
from tests.support.product import WITTY_INSIGHT


def doctor(*words):
    require_ebpf()
    done = subprocess.run([*WITTY_INSIGHT, "doctor", "--json", *words], capture_output=True, text=True)
    checks = {check["name"]: check for check in json.loads(done.stdout)}
    assert done.returncode == (not all(check["ok"] for check in checks.values()))
    return checks


def test_a_sound_machine_passes_and_no_store_is_made(tmp_path):
    checks = doctor("--db", tmp_path / "store.db")
    assert {name: check["ok"] for name, check in checks.items()} == dict.fromkeys(
        ["kernel", "BTF", "libbpf", "seccomp", "privilege", "store"], True
    )
    assert not list(tmp_path.iterdir())


def test_a_file_that_is_no_store(tmp_path):
    (tmp_path / "notes").write_text("a shopping list\n" * 100)
    assert "name a Witty-Insight store" in doctor("--db", tmp_path / "notes")["store"]["detail"]


def test_a_script_is_followed_to_its_interpreter_and_is_not_run(tmp_path):
    script = tmp_path / "agent"
    script.write_text(f"#!/usr/bin/env -S {sys.executable} -u\nopen({str(tmp_path / 'ran')!r}, 'w')\n")
    script.chmod(0o755)
    assert "can read OpenSSL in" in doctor(script, "--an-option")["TLS"]["detail"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("name", "library"), [("claude", "BoringSSL"), ("codex-sse-rustls", "rustls")])
def test_the_program_behind_an_npm_command(name, library):
    CLIS[name].version()
    assert f"{library} in" in doctor(PACKAGES / ".bin" / CLIS[name].words[0])["TLS"]["detail"]


def test_tls_that_cannot_be_read_comes_with_its_remedy(tmp_path):
    require(os.access("/usr/bin/gcc", os.X_OK), "gcc")
    compile_c = ["gcc", "-x", "c", "-", "-x", "none", "-o"]
    subprocess.run(
        [*compile_c, tmp_path / "libwolfssl.so", "-shared"], input=b"int f(){return 0;}", check=True
    )
    linking = [f"-L{tmp_path}", "-lwolfssl", f"-Wl,-rpath,{tmp_path}"]
    subprocess.run(
        [*compile_c, tmp_path / "agent", *linking], input=b"int f(); int main(){return f();}", check=True
    )
    check = doctor(tmp_path / "agent")["TLS"]
    assert not check["ok"] and "wolfSSL" in check["detail"] and "--capture proxy" in check["detail"]
    assert "was not found" in doctor("no-such-agent")["TLS"]["detail"]
