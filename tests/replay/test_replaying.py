"""`replay` through the real proxy, with real clients, and with nothing listening where the model was."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from msgspec.structs import replace

from tests.replay.runs import ASKING, EXAMPLE, ROOT, commands, model_at, record
from tests.support.commands import answer, witty
from tests.support.dialogue import Agent, Wire, har
from tests.support.product import WITTY_INSIGHT, exported, free_port, steps, succeed
from tests.support.scripted_model import Reply, ScriptedModel
from tests.support.shell_runs import surroundings
from tests.support.stories import trajectory
from witty_insight.demo.loopback import LoopbackResponse
from witty_insight.pipeline.ingest import Ingest

pytestmark = pytest.mark.usefixtures("work")


def test_the_example_of_the_docs_passes(tmp_path):
    assert (EXAMPLE / "test_agent.py").read_text() in (ROOT / "docs/replay.md").read_text()
    options = surroundings(tmp_path)
    options["env"]["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"
    succeed([sys.executable, "-m", "pytest", "--noconftest", "-p", "no:cacheprovider", EXAMPLE], **options)


def test_a_changed_file_is_told_as_in_the_docs_and_fails_only_strict(replay, work):
    (work / "prices.txt").write_text("oolong: 9 euros")
    shown = (ROOT / "docs/replay.md").read_text().partition("```text\n")[2].partition("```")[0]
    assert shown in replay().stderr
    assert shown in replay("--strict", status=1).stderr
    assert "no input differed" in replay("--strict", "--ignore", r"\d euros").stderr
    original, *replays = answer("list")
    assert [one["replay_of"] for one in replays] == [original["id"]] * 3
    assert [row["calls"] for row in answer("usage")] == [2]
    assert answer("compare", original["id"], "last")["totals"]["calls"]["change"] == 0


def test_what_varies_passes_strict_and_the_replay_is_a_session_of_its_own(tmp_path, replay):
    varying = (
        "date; date -Ins; pwd; echo pid $$; mktemp -u; cat /proc/sys/kernel/random/uuid; echo took 0.$$ s"
    )
    with model_at(tmp_path, ScriptedModel([*commands(varying, "touch made"), Reply("Done.")])) as agent:
        record(tmp_path, agent)
    (tmp_path / "work/made").unlink()
    for _ in range(2):
        replay("--strict", recording="last", command=agent)
    assert (tmp_path / "work/made").exists()
    original, *replays = answer("list")
    assert [(one["replay_of"], one["calls"], one["cost_usd"]) for one in replays] == [
        (original["id"], 3, 0)
    ] * 2
    assert [row["calls"] for row in answer("usage")] == [3]
    assert answer("compare", original["id"], "last")["totals"]["calls"]["change"] == 0
    witty("rebuild")
    assert answer("list") == [original, *replays]


def test_a_fork_sends_only_the_later_calls_and_only_those_count(tmp_path, replay):
    model = ScriptedModel(
        [*commands("echo one", "echo two"), Reply("Done."), *commands("echo live"), Reply("Other.")]
    )
    with model_at(tmp_path, model) as agent:
        record(tmp_path, agent)
        done = replay("--live-from", 3, recording="last", command=agent)
    assert "replayed 1 call of" in done.stderr
    assert [len(json.loads(one.body)["messages"]) for one in model.requests[3:]] == [3, 5]
    fork = steps(exported(tmp_path / "store.db", "session")[1], "agent")
    assert [step["extra"].get("replayed", False) for step in fork] == [True, False, False]
    assert [row["calls"] for row in answer("usage")] == [5]


def test_a_reply_of_ones_own_takes_the_place_of_one(replay, work):
    (work / "reply.txt").write_text("\ufeffIt is free.\r\n")
    assert replay("--reply", "4=reply.txt").stdout == "It is free.\n"
    (work / "offers.txt").write_text("oolong: 2 euros")
    (work / "reply.json").write_text(
        '{"tool_calls": [{"name": "read", "arguments": {"path": "offers.txt"}}]}'
    )
    assert "+oolong: 2 euros" in replay("--reply", "3=reply.json").stderr
    went_on = replay("--reply", "4=reply.json", status=1)
    assert "no recorded answer; the nearest is step 4" in went_on.stderr
    assert "HTTP Error 400" in went_on.stderr


def test_calls_that_were_never_made_are_named_and_the_status_is_the_commands(replay):
    assert "never asked for: step 3, 4" in replay(command=["sh", "-c", "exit 7"], status=7).stderr
    assert "no call reached the replay" in replay(command=["true"], status=1).stderr


def test_a_model_call_never_reaches_a_server_that_is_up_and_other_requests_do(tmp_path, replay):
    seen = []
    fetch = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1] + '/page').read().decode())"
    with model_at(
        tmp_path, lambda request: seen.append(request.target) or LoopbackResponse([], b"A page")
    ) as agent:
        url = agent[-1]
        assert replay(command=[sys.executable, "-IS", "-c", fetch, url], status=1).stdout == "A page\n"
        assert "7 euros" in replay("--strict", command=["env", f"OPENAI_BASE_URL={url}/v1", *ASKING]).stdout
    assert seen == ["/page"]


def test_replies_come_at_their_recorded_pace_on_request(tmp_path, replay):
    archive = json.loads((EXAMPLE / "price.har").read_text())
    archive["log"]["entries"][1]["time"] = 1500
    (slow := tmp_path / "slow.har").write_text(json.dumps(archive))
    replay("--pace", recording=slow)
    assert steps(exported(tmp_path / "store.db", "session")[1], "agent")[1]["extra"]["duration_ms"] >= 1500


def test_a_port_serves_it_as_a_base_url(tmp_path):
    port, options = free_port(), surroundings(tmp_path)
    words = [*WITTY_INSIGHT, "replay", EXAMPLE / "price.har", "--strict", "--port", str(port)]
    base, opener = f"http://127.0.0.1:{port}/v1", build_opener(ProxyHandler({}))
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert "ready\n" in iter(server.stderr.readline, "")
            assert json.load(opener.open(f"{base}/models"))["data"][0]["id"] == "gpt-4.1"
            assert (
                json.load(opener.open(f"{base}/messages/count_tokens", b'{"messages": []}'))["input_tokens"]
                > 0
            )
            with pytest.raises(HTTPError, match="403"):
                opener.open(
                    Request(
                        f"{base}/models", headers={"Origin": "http://a.test", "Sec-Fetch-Site": "cross-site"}
                    )
                )
            options["env"]["OPENAI_BASE_URL"] = base
            assert "7 euros" in succeed(ASKING, **options).stdout
        finally:
            server.send_signal(signal.SIGINT)
        assert "replayed 2 calls" in server.stderr.read()
    assert server.returncode == 0
    assert [one["calls"] for one in answer("list")] == [2, 2]


def lossy(tmp_path, at):
    exchanges = Agent(Wire()).user("Q").read("a", "A").reply("Done").wire.exchanges
    exchanges[at] = replace(exchanges[at], losses=("9 bytes were lost.",))
    with Ingest(tmp_path / "store.db") as ingest:
        ingest.add(exchanges)
    return "last"


def imported(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(trajectory("a", {"source": "user", "message": "Q"})))
    witty("import", tmp_path / "a.json")
    return "last"


def two_sessions(tmp_path):
    runs = (Agent(Wire(name, at * 10**18)).user(name).reply("Done") for at, name in enumerate("ab", 1))
    (tmp_path / "two.har").write_text(json.dumps(har([run.wire.exchanges[0] for run in runs])))
    return tmp_path / "two.har"


@pytest.mark.parametrize(
    ("recording", "options", "cause"),
    [
        (
            lambda folder: lossy(folder, 0),
            (),
            "step 3 cannot be replayed, as it was not recorded whole (9 bytes",
        ),
        (imported, (), "was imported as ATIF"),
        (two_sessions, (), "holds 2 sessions"),
        (lambda folder: folder / "gone.har", (), "gone.har"),
        (lambda _: "s-0123", (), "not found"),
        (lambda _: EXAMPLE / "price.har", ("--live-from", 9), "no model call from step 9 on"),
        (lambda _: EXAMPLE / "price.har", ("--reply", "2=prices.txt"), "step 2 is no model call"),
        (lambda _: EXAMPLE / "price.har", ("--reply", "3=gone.txt"), "cannot read the reply in gone.txt"),
    ],
)
def test_what_cannot_work_is_refused_before_the_command_starts(
    tmp_path, replay, work, recording, options, cause
):
    (line,) = replay(
        *options, recording=recording(tmp_path), command=["touch", "ran"], status=1
    ).stderr.splitlines()
    assert cause in line
    assert not (work / "ran").exists()


def test_with_a_later_gap_it_says_how_far_it_can_go(tmp_path, replay):
    assert (
        "only work up to a gap: step 4"
        in replay(recording=lossy(tmp_path, 1), command=["true"], status=1).stderr
    )


EMBEDDING = """
import sys, urllib.error, urllib.request as u
try:
    print(u.urlopen("https://api.openai.com/v1/embeddings", sys.argv[1].encode()).read().decode())
except urllib.error.HTTPError as error:
    print(error.status)
"""


def test_an_embedding_is_answered_from_a_har_or_else_is_named_and_fails_strict(tmp_path, replay):
    archive = json.loads((EXAMPLE / "price.har").read_text())
    vector = Wire().send(
        {"model": "e", "input": "tea"}, {"data": [{"embedding": [0.25]}]}, path="/v1/embeddings"
    )
    archive["log"]["entries"] += har([vector])["log"]["entries"]
    (recording := tmp_path / "embedding.har").write_text(json.dumps(archive))

    def embedding(text):
        asked = json.dumps({"input": text, "model": "e"})
        return [
            "sh",
            "-c",
            f"{shlex.join([sys.executable, '-IS', '-c', EMBEDDING, asked])}; {shlex.join(map(str, ASKING))}",
        ]

    assert "0.25" in replay("--strict", recording=recording, command=embedding("tea")).stdout
    missed = replay("--strict", recording=recording, command=embedding("coffee"), status=1)
    assert "answered with 404: POST /v1/embeddings" in missed.stderr
