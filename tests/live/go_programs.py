"""Builds the tests' Go programs. `python -m tests.live.go_programs MACHINE` builds all, and prints their paths."""

import os
import sys
import zlib
from pathlib import Path

from tests.support.parts import require
from tests.support.product import succeed

INSTALLED = Path(sys.prefix, "runtimes")
BUILT = INSTALLED / "clients"
CLIENT = Path(__file__).parent / "clients/client.go"
REVERSE = Path(__file__).parents[1] / "capture/ebpf/reverse.go"
_PACKAGES = Path("/usr/share/gocode")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def go_program(source, mode="exe", machine=None, stripped=True):
    """One that is built already is used, so a guest needs no compiler."""
    machine = machine or os.uname().machine
    program = BUILT / f"{source.stem}-{mode}-{machine}-{stripped}-{zlib.crc32(source.read_bytes()):x}"
    if not program.exists():
        require((go := INSTALLED / "go/bin/go").exists(), "Go: run scripts/setup --all with micromamba")
        require(
            (_PACKAGES / "src/github.com/gorilla/websocket").is_dir(), "golang-github-gorilla-websocket-dev"
        )
        settings = {
            "GO111MODULE": "off",
            "GOPATH": _PACKAGES,
            "GOCACHE": BUILT / "go-cache",
            "CGO_ENABLED": "0",
        }
        build = [go, "build", f"-buildmode={mode}", *["-ldflags=-s -w"] * stripped, "-o", program, source]
        succeed(build, env=settings | {"GOARCH": _ARCHITECTURES[machine]}, timeout=600)
    return program


if __name__ == "__main__":
    for arguments in ((CLIENT, "exe"), (REVERSE, "exe"), (REVERSE, "pie")):
        print(go_program(*arguments, sys.argv[1]))
