"""The real server, in a process of its own."""

import base64
import http.client
import json
import os
import re
import socket
import subprocess
from urllib.parse import urljoin, urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.dialogue import Agent, Wire
from tests.support.product import WITTY_INSIGHT, free_port, listening, succeed
from witty_insight.pipeline.ingest import Ingest

PNG = b"\x89PNG\r\n\x1a\n..."
TASK = "Read the notes and report."


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    wire = Wire()
    image = {
        "type": "image_url",
        "image_url": {"url": "data:image/png;base64," + base64.b64encode(PNG).decode()},
    }
    main = (
        Agent(wire, headers={"x-session-id": "own/id"}).user([image]).reply(None, ("task", {"prompt": TASK}))
    )
    Agent(wire, "Work.").user(TASK).reply("Found")
    main.result("Found").reply("One").user("Q2").reply("Two").user("Q3").fail().reply("Three")
    for number in range(4):
        Agent(wire, body={"metadata": {"n": number, "odd": number % 2}}).user(f"Other {number}").reply("A")
    with Ingest(folder / "store.db") as ingest:
        ingest.add(wire.exchanges)
    return folder


@pytest.fixture(scope="module")
def base(folder):
    port = free_port()
    command = [*WITTY_INSIGHT, "serve", "--db", folder / "store.db", "--port", str(port)]
    with listening(command, port, env=os.environ | {"XDG_CONFIG_HOME": str(folder)}) as url:
        yield url


def get(url, **headers):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=30)
    try:
        connection.request(
            "GET", f"{parts.path}?{parts.query}", headers={k.replace("_", "-"): v for k, v in headers.items()}
        )
        response = connection.getresponse()
        return response.status, response.read(), response.headers
    finally:
        connection.close()


def get_json(url):
    status, body, _ = get(url)
    return status, json.loads(body)


def pages(url):
    while url:
        _, body, headers = get(url)
        yield json.loads(body)
        following = re.fullmatch(r'<(.+)>; rel="next"', headers.get("Link", ""))
        url = following and following[1]


def cli(folder, *words):
    return succeed([*WITTY_INSIGHT, *words, "--db", folder / "store.db"]).stdout


@pytest.mark.parametrize("kind", ["session", "trace", "conversation"])
def test_an_export_is_the_command_lines_byte_for_byte(base, folder, kind):
    id = json.loads(cli(folder, "list", f"{kind}s", "--json"))[0]["id"]
    status, body, headers = get(f"{base}/api/export/atif/{kind}/{id}")
    assert (status, headers["Content-Type"]) == (200, "application/json")
    assert body.decode() == cli(folder, "export", kind, id)
    assert get_json(f"{base}/api/export/atif/{kind}/nothing") == (404, {"error": f"{kind} not found"})


def test_an_id_of_another_kind_gets_a_hint_that_works(base):
    status, body = get_json(f"{base}/api/export/atif/trace/own%2Fid")
    assert (status, body["error"]) == (404, "trace not found")
    assert get_json(base + body["hint"])[1]["extra"]["kind"] == "session"


def test_lists_are_the_command_lines_in_pages(base, folder):
    sessions = json.loads(cli(folder, "list", "sessions", "--json"))
    assert list(pages(f"{base}/api/sessions?limit=2")) == [sessions[:2], sessions[2:4], sessions[4:]]
    for kinds in ("traces", "conversations"):
        own = [
            found
            for found in json.loads(cli(folder, "list", kinds, "--json"))
            if found["session_id"] == sessions[0]["id"]
        ]
        assert list(pages(f"{base}/api/sessions/{sessions[0]['id']}/{kinds}?limit=1")) == [
            [found] for found in own
        ]
    assert get_json(f"{base}/api/sessions/nothing/traces") == (404, {"error": "session not found"})


def test_the_relative_paths_in_a_document_resolve(base):
    session = get_json(f"{base}/api/sessions")[1][0]["id"]
    conversation = get_json(f"{base}/api/sessions/{session}/conversations")[1][0]["id"]
    url = f"{base}/api/export/atif/conversation/{conversation}"
    steps = get_json(url)[1]["steps"]
    assert get(urljoin(url, steps[1]["message"][0]["source"]["path"]))[:2] == (200, PNG)
    (reference,) = steps[2]["observation"]["results"][0]["subagent_trajectory_ref"]
    assert get_json(urljoin(url, reference["trajectory_path"]))[1]["session_id"] == reference["session_id"]


@pytest.mark.parametrize(
    "query", ["sessions?limit=0", "sessions?limit=x", "export/atif/trace/last?version=9"]
)
def test_a_bad_parameter_is_a_400(base, query):
    status, body = get_json(f"{base}/api/{query}")
    assert (status, "must be" in body["error"]) == (400, True)


def test_a_port_in_use_is_one_line(folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [
            *WITTY_INSIGHT,
            "serve",
            "--db",
            folder / "store.db",
            "--port",
            str(taken.getsockname()[1]),
        ]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, "--port" in line) == (1, True)


@pytest.mark.parametrize(
    ("route", "words"),
    [
        ("usage?by=role", ("usage", "--by", "role")),
        ("usage?by=tool", ("usage", "--by", "tool")),
        ("findings", ("findings",)),
        ("findings/groups", ("findings", "--by", "kind")),
        ("search?q=other&since=2026-05-01", ("search", "other", "--since", "2026-05-01")),
        ("sessions?errors=true", ("list", "--errors")),
        ("sessions/last/tokens", ("usage", "last")),
        ("compare?a=own&b=last", ("compare", "own", "last")),
    ],
)
def test_each_question_has_the_command_lines_answer(base, folder, route, words):
    status, answer = get_json(f"{base}/api/{route}")
    assert (status, answer) == (200, json.loads(cli(folder, *words, "--json")))
    assert answer


def test_the_replay_is_the_command_lines(base, folder):
    expected = cli(folder, "show", "own/id", "--format", "markdown", "--max-chars", "600")
    assert get(f"{base}/api/show/own/id?max_chars=600")[1].decode() == expected


def test_an_ambiguous_id_lists_its_matches(base):
    status, body = get_json(f"{base}/api/export/atif/session/s-")
    assert (status, len(body["matches"])) == (400, 5)


def test_metrics(base):
    families = text_string_to_metric_families(get(f"{base}/metrics")[1].decode())
    values = {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }
    assert values["witty_insight_calls_total", "unknown", "m-1"] == 10
    assert values["witty_insight_failed_calls_total", "unknown", "m-1"] == 1
    assert values["witty_insight_prompt_tokens_total", "unknown", "m-1"] == 900
    assert values["witty_insight_call_duration_seconds_sum", "unknown", "m-1"] == 5
    assert values["witty_insight_findings", "llm_error"] == 1
    assert ("witty_insight_cost_usd_total", "unknown", "m-1") not in values


def test_tags_filter_sum_and_compare(base):
    def found(path):
        return json.loads(get(f"{base}/api/{path}")[1])

    assert [one["tags"] for one in found("sessions?tag=n%3E%3D1&tag=odd%3D0")] == [{"n": "2", "odd": "0"}]
    assert {row["key"]: row["calls"] for row in found("usage?by=tag:odd&tag=n")} == {"0": 2, "1": 2}
    assert [len(pair["b"]) for pair in found("compare/groups?a=odd%3D0&b=odd%3D1")["pairs"]] == [2]
    assert found("savings?tag=n") == []
    paths = ("sessions?tag=n%3E1", "usage?by=tag:", "compare/groups?a=odd%3D0&b=odd%3D2")
    assert [get(f"{base}/api/{path}")[0] for path in paths] == [400, 400, 404]
