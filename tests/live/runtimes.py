"""A client in each runtime. All of them follow a plan, which is this JSON:

    {"transport": "h2", "rounds": [[{"url": ..., "headers": {...}, "body": PATH}, ...], ...]}

The requests of a round are sent at once on h2 and in turn otherwise. On websocket, each is a message.
"""

import json
import os
import re
import shlex
import shutil
import struct
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from tests.live.go_programs import BUILT, CLIENT, INSTALLED, go_program
from tests.live.stage import NODE, VENV
from tests.support.parts import require
from tests.support.product import succeed

CLIENTS = Path(__file__).parent / "clients"


@dataclass(frozen=True)
class Runtime:
    command: Callable[[Path], list]
    """From a plan's file."""
    tls_file: Path
    """The executable or library that holds its TLS code."""
    variables: dict = field(default_factory=dict)

    def environment(self, authority):
        trust = dict.fromkeys(("SSL_CERT_FILE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"), authority)
        return self.variables | trust


def installed(path):
    require(
        (INSTALLED / path).exists(), f"{path}: run scripts/setup --all with npm, micromamba and .ci/packages"
    )
    return INSTALLED / path


def linked(file, library):
    return Path(re.search(rf"{library}\S* => (\S+)", succeed(["ldd", file]).stdout)[1])


def python(program, static=False):
    where = "import _ssl, sys; print(getattr(_ssl, '__file__', sys.executable), end='')"
    return Runtime(
        lambda plan: [program, CLIENTS / "client.py", plan],
        program if static else linked(succeed([program, "-c", where]).stdout, "libssl"),
        # The libraries for HTTP/2 and WebSocket are pure Python, so any Python can borrow them.
        {"PYTHONPATH": sysconfig.get_path("purelib")},
    )


def javascript(program):
    require(program, "node")
    return Runtime(
        lambda plan: [program, CLIENTS / "client.cjs", plan],
        Path(program),
        {"NODE_PATH": installed("node/node_modules"), "NODE_NO_WARNINGS": 1},
    )


def go():
    program = go_program(CLIENT)
    return Runtime(lambda plan: [program, plan], program)


def curl(program, tls_library):
    def command(plan_file):
        plan = json.loads(plan_file.read_text())
        rounds = plan["rounds"]
        words = [program, "--no-progress-meter"]
        if plan["transport"] != "h2":
            return [*words, *_transfers([request for requests in rounds for request in requests])]
        # A curl is either parallel or not, so each round has its own.
        lines = [shlex.join(map(str, [*words, "--parallel", *_transfers(some)])) for some in rounds]
        return ["sh", "-ec", "\n".join(lines)]

    assert tls_library in succeed([program, "--version"]).stdout
    return Runtime(command, linked(program, {"OpenSSL": "libssl", "GnuTLS": "libgnutls"}[tls_library]))


def _transfers(requests):
    words = []
    for request in requests:
        headers = [word for pair in request["headers"].items() for word in ("--header", ": ".join(pair))]
        words += ["--next", *headers, "--data-binary", f"@{request['body']}", "--output", os.devnull]
        words.append(request["url"])
    return words[1:]


def system_curl():
    require(shutil.which("curl"), "curl")
    return Path(shutil.which("curl"))


def curl_on_gnutls():
    """Debian has libcurl for both TLS libraries but the command for one, so a copy is made to ask for the other."""
    libraries = list(Path("/usr/lib").glob("*/libcurl-gnutls.so.4"))
    require(libraries, "libcurl3-gnutls")
    code = system_curl().read_bytes()
    old, new = b"CURL_OPENSSL_4", b"CURL_GNUTLS_3"
    code = code.replace(old, new + b"\0").replace(_elf_hash(old), _elf_hash(new))
    program = BUILT / "curl-gnutls"
    BUILT.mkdir(parents=True, exist_ok=True)
    program.write_bytes(code)
    program.chmod(0o755)
    succeed([VENV / "bin" / "patchelf", "--replace-needed", "libcurl.so.4", libraries[0].name, program])
    return curl(program, "GnuTLS")


def _elf_hash(name):
    """An ELF file keeps this beside the name of each symbol version that it needs."""
    value = 0
    for byte in name:
        value = (value << 4) + byte
        value = (value ^ (value >> 24 & 0xF0)) & 0x0FFFFFFF
    return struct.pack("<I", value)


RUNTIMES = {
    "python": lambda: python(sys.executable),
    "python-conda": lambda: python(installed("conda-python/bin/python")),
    "python-static": lambda: python(installed("static-python/bin/python"), static=True),
    "curl-openssl": lambda: curl(system_curl(), "OpenSSL"),
    "curl-gnutls": curl_on_gnutls,
    "node": lambda: javascript(NODE),
    "bun": lambda: javascript(installed("bun/node_modules/.bin/bun")),
    "go": go,
}


@cache
def runtime(name):
    return RUNTIMES[name]()


def write_plan(file, transport, rounds):
    """Each request is a URL, its headers and its body."""
    planned = []
    for number, requests in enumerate(rounds):
        planned.append([])
        for place, (url, headers, body) in enumerate(requests):
            body_file = file.with_suffix(f".{number}.{place}")
            body_file.write_bytes(body)
            planned[-1].append({"url": url, "headers": headers, "body": str(body_file)})
    file.write_text(json.dumps({"transport": transport, "rounds": planned}))
    return file
