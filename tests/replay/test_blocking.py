"""A client that ignores the proxy does not reach its model, and tools still reach the user's other servers."""

import json
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support.dialogue import Agent, Wire, har
from tests.support.parts import require, require_root
from tests.support.product import WITTY_INSIGHT, bare_environment
from tests.support.users import User
from witty_insight.demo.loopback import LoopbackResponse, serve_https
from witty_insight.replay import landlock

# Runs a command on a kernel that lacks some system calls.
WITHOUT = """
import ctypes, os, struct, sys
rules = [(0x20, 0, 0, 0)]
for number in filter(None, sys.argv[1].split(",")):
    rules += [(0x15, 0, 1, int(number)), (6, 0, 0, 0x50026)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in [*rules, (6, 0, 0, 0x7FFF0000)]))
libc = ctypes.CDLL(None)
libc.prctl(38, *map(ctypes.c_ulong, (1, 0, 0, 0)))
assert libc.prctl(22, ctypes.c_ulong(2), struct.pack("HP", len(rules) + 1, ctypes.addressof(code))) == 0
os.execv(sys.argv[2], sys.argv[2:])
"""
LANDLOCK, UNSHARE = "444", {"x86_64": "272"}.get(platform.machine(), "97")
# It swallows its errors, as many agents do.
CLIENT = """
import ssl, sys, urllib.request as u
for url in sys.argv[1:]:
    way, _, url = url.partition("=")
    proxies = u.ProxyHandler({} if way == "direct" else None)
    opener = u.build_opener(proxies, u.HTTPSHandler(context=ssl._create_unverified_context()))
    try:
        print(opener.open(url, b'{"model": "m-1", "messages": [{"role": "user", "content": "Q"}]}').status)
    except OSError:
        print("blocked")
"""


def replay_without(lacking, recording):
    return [sys.executable, "-IS", "-c", WITHOUT, lacking, *WITTY_INSIGHT, "replay", recording]


@pytest.fixture
def attempt():
    """Gives the command's end, and what the model and another service received."""
    seen = []

    def server(name):
        return serve_https(lambda _: seen.append(name) or LoopbackResponse([], b"{}"))

    with tempfile.TemporaryDirectory() as made, server("model") as model, server("service") as service:
        (folder := Path(made)).chmod(0o755)
        call = f"{model.url}/v1/chat/completions"
        (exchange,) = Agent(Wire(), "", ()).user("Q").reply("A").wire.exchanges
        (folder / "run.har").write_text(json.dumps(har([replace(exchange, url=call)])))
        urls = {"direct": f"direct={call}", "proxied": f"proxied={call}", "service": f"direct={service.url}/"}

        def run(*ways, lacking="", as_user=False, options=(), names_service=""):
            words = replay_without(lacking, folder / "run.har")
            words += [
                "--capture=proxy",
                *options,
                "--",
                sys.executable,
                "-IS",
                "-c",
                CLIENT,
                *map(urls.get, ways),
            ]
            words = User(folder).runs(*words) if as_user else words
            variables = {names_service: service.url} if names_service else {}
            environment = bare_environment(folder, PATH=f"{os.defpath}:/usr/sbin", **variables)
            return subprocess.run(
                words, capture_output=True, text=True, timeout=60, cwd=folder, env=environment
            ), seen

        yield run


@pytest.mark.parametrize("as_user", [False, True])
@pytest.mark.parametrize("lacking", ["", LANDLOCK], ids=["landlock", "namespace"])
def test_the_model_is_reached_only_through_the_replay_and_a_service_directly(attempt, lacking, as_user):
    if lacking:
        require_root("to make a network namespace", "SYS_ADMIN", "NET_ADMIN")
    else:
        require(landlock.is_usable(), "Landlock's rules for ports, from Linux 6.7")
    done, seen = attempt("direct", "service", "proxied", lacking=lacking, as_user=as_user)
    assert (done.stdout.split(), seen, done.returncode) == (["blocked", "200", "200"], ["service"], 0), (
        done.stderr
    )


@pytest.mark.parametrize("how", [{"lacking": f"{LANDLOCK},{UNSHARE}"}, {"options": ["--allow-direct"]}])
def test_with_no_block_a_replay_that_answered_nothing_fails(attempt, how):
    done, seen = attempt("direct", **how)
    assert (seen, done.returncode, "no call reached the replay" in done.stderr) == (["model"], 1, True)


def test_a_gateway_that_the_environment_names_is_blocked_too(attempt):
    require(landlock.is_usable(), "Landlock's rules for ports, from Linux 6.7")
    done, seen = attempt("service", names_service="OPENAI_BASE_URL")
    assert (done.stdout, seen, done.returncode) == ("blocked\n", [], 1)
