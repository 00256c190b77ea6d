"""What `run` costs the command."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import trustme

from bench.pairs import Cost, adopt_orphans, check, compared, interleave, measure
from tests.live.cli_model import CliModel
from tests.live.clis import CLIS, PACKAGES
from tests.support.network import in_private_network
from tests.support.product import (
    PLANTED_KEY,
    bare_environment,
    exported,
    free_port,
    listening,
    recording,
    steps,
    succeed,
)
from tests.support.provider import Answer, providing
from tests.support.scripted_model import Reply, ToolCall, anthropic_events, openai_events

MITMPROXY = Path(sys.prefix, "mitmproxy")
COUNT_FLOWS = """import sys; from mitmproxy.io import FlowReader
print(sum(flow.response.content.count(b'"content"') for flow in FlowReader(open(sys.argv[1], 'rb')).stream()))"""


def new_store(folder):
    return Path(tempfile.mkdtemp(dir=folder)) / "store.db"


@contextmanager
def fast_server(folder, streams):
    """Gives its URL and its authority. A slow server would hide the cost of recording."""
    authority, files = trustme.CA(), [folder / name for name in ("streams.json", "server.pem")]
    authority.cert_pem.write_to_path(folder / "authority.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(files[1])
    files[0].write_text(json.dumps([[event.decode() for event in events] for events in streams]))
    # It must not be our child, since `measure` waits for them all.
    adopt_orphans(False)
    command = ["setsid", "--fork", "node", Path(__file__).with_name("streaming_server.js"), *files]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as starter:
        starter.wait()
        yield f"https://127.0.0.1:{int(starter.stdout.readline())}", folder / "authority.pem"


@contextmanager
def sdk_client(folder, count, form):
    """Gives the texts that are served, the authority, and a function that times the client under a command."""
    # An event carries five characters. No two events of a stream are alike, nor any two streams.
    texts = ["".join(f"{(n + e) % 10_000:04} " for e in range(300)) for n in range(count)]
    prepared = [openai_events(Reply(text, completion_tokens=300), "scripted") for text in texts]
    client = [sys.executable, Path(__file__).with_name("streaming_client.py"), str(count), form]
    with fast_server(folder, prepared) as (url, authority):
        environment = bare_environment(
            folder, SSL_CERT_FILE=authority, OPENAI_BASE_URL=f"{url}/v1", OPENAI_API_KEY=PLANTED_KEY
        )

        def read(under=(), **variables):
            cost = measure([*under, *client], environment | variables, alone=not variables)
            check(int(cost.stdout) == sum(map(len, texts)), "the client did not get every event")
            return cost

        yield texts, authority, read


def streams(folder, count, scaled, form="objects"):
    with sdk_client(folder, scaled(200), form) as (texts, _, read):

        def recorded():
            cost = read(recording(db := new_store(folder), []))
            sessions = exported(db, "session")
            stored = [step["message"] for session in sessions for step in steps(session, "agent")]
            check(
                sorted(stored) == sorted(texts) and all(one["extra"]["complete"] for one in sessions),
                "events",
            )
            return cost

        pairs = interleave(read, recorded, count)
    compared(
        f"OpenAI SDK, {len(texts)} streams of 300 events as {form}, under `run`: wall",
        pairs,
        "wall",
        most=1.12 if form == "objects" else 1.3,
    )
    compared("The same: CPU of client and recorder", pairs, "cpu", most=1.25 if form == "objects" else None)


def mitmproxy(folder, count, scaled, form="objects"):
    if not (MITMPROXY / "bin/mitmdump").exists():
        uv = Path(sys.prefix, "bin/uv")
        succeed([uv, "venv", "--clear", "--python", sys.executable, MITMPROXY])
        succeed([uv, "pip", "install", "--python", MITMPROXY, "mitmproxy==11.0.2"], timeout=900)
    with sdk_client(folder, scaled(200), form) as (texts, authority, read):

        def proxied():
            port, flows = free_port(), new_store(folder)
            settings = [f"confdir={folder}", f"ssl_verify_upstream_trusted_ca={authority}"]
            command = [
                MITMPROXY / "bin/mitmdump",
                "-q",
                "-w",
                flows,
                "--listen-host=127.0.0.1",
                f"--listen-port={port}",
            ]
            addon = ["-s", Path(__file__).with_name("mitmproxy_streaming.py")]
            with listening([*command, *addon, *(f"--set={setting}" for setting in settings)], port) as url:
                proxy = max(psutil.Process().children(), key=psutil.Process.create_time)
                before = sum(proxy.cpu_times()[:2])
                cost = read(HTTPS_PROXY=url, SSL_CERT_FILE=str(folder / "mitmproxy-ca-cert.pem"))
                used = sum(proxy.cpu_times()[:2]) - before
            saved = succeed([MITMPROXY / "bin/python", "-c", COUNT_FLOWS, flows]).stdout
            check(int(saved) == 300 * len(texts), "mitmproxy's flows")
            return Cost(cost.wall, cost.cpu + used)

        pairs = interleave(read, proxied, count)
    compared(f"Those {form} through mitmproxy, already started, saving its flows: wall", pairs, "wall")
    compared("The same: CPU of client and mitmproxy", pairs, "cpu")


class PacedModel(CliModel):
    def __call__(self, asked):
        if not asked.target.partition("?")[0].endswith("/messages"):
            return super().__call__(asked)
        body = json.loads(asked.body)
        return Answer(paced(anthropic_events(self.reply_to(body), body["model"])))


def paced(events):
    start = time.monotonic()
    for number, event in enumerate(events):
        time.sleep(max(0, start + number / 100 - time.monotonic()))
        yield event


def agent(folder, count, scaled):
    claude, calls = CLIS["claude"], scaled(30)
    turns = [
        Reply(
            f"{n:04} " * 100,
            [ToolCall(f"toolu_{n}", "Bash", {"command": f"cat {n}.txt"})] * (n < calls),
            99,
            100,
        )
        for n in range(1, calls + 1)
    ]
    for number in range(calls):
        (folder / f"{number}.txt").write_text(f"File {number}")
    (folder / "tmp").mkdir()
    authority = folder / "trusted/authority.pem"
    variables = {
        k: v.format(authority=authority, authority_folder=authority.parent)
        for k, v in claude.variables.items()
    }
    command = [PACKAGES / ".bin/claude", *claude.words[1:], "Read the files."]

    def work(under=()):
        environment = bare_environment(tempfile.mkdtemp(dir=folder), SHELL="/bin/bash", **variables)
        shutil.rmtree(authority.parent, ignore_errors=True)
        with providing(PacedModel(turns), authority.parent, False):
            cost = measure([*under, *command], environment, cwd=folder, input="")
        check(turns[-1].text.strip() in cost.stdout, "the agent did not finish")
        return cost

    def recorded():
        cost = work(recording(db := new_store(folder), []))
        (session,) = exported(db, "session")
        said = [step["message"] for step in steps(session, "agent") if step["extra"]["thread"] == "main"]
        check(said == [turn.text for turn in turns] and session["extra"]["complete"], "calls")
        return cost

    pairs = in_private_network(lambda: interleave(work, recorded, count))
    compared(
        f"Claude Code, {calls} calls of about 100 events at 100 a second: wall", pairs, "wall", most=1.005
    )


def programs(folder, count, scaled):
    runs = scaled(3000)
    loop = ["sh", "-ec", f"for _ in $(seq {runs}); do git --version; done"]

    def work(under=()):
        cost = measure([*under, *loop], bare_environment(folder))
        check(cost.stdout.count("git version") == runs, "programs")
        return cost

    pairs = interleave(work, lambda: work(recording(new_store(folder), [])), count)
    compared(f"{runs:,} runs of `git --version`, under `run`: wall", pairs, "wall", most=1.12)


def start(folder, count, scaled):
    environment = bare_environment(folder)

    def added():
        under, bare = (
            measure([*words, "true"], environment) for words in (recording(folder / "store.db", []), [])
        )
        return Cost(under.wall - bare.wall, under.cpu - bare.cpu)

    pairs = interleave(lambda: measure([sys.executable, "-c", ""], environment), added, 3 * count)
    compared("What `run` adds to `true`, against a bare Python start: wall", pairs, "wall", most=15)
