"""Secrets inside prompts, arguments and results. The samples are made here, so that no scanner takes them for real."""

import base64
import json
import random
import re
import string
import sysconfig
from pathlib import Path
from unittest import mock

import pytest
import trustme
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.dialects.servers import SERVERS, Answer
from tests.dialects.wire import encode
from tests.support.commands import all_documents, refusal, witty
from tests.support.dialogue import Agent, Wire, documents, har, outline
from tests.support.product import stored_bytes
from tests.support.stories import query, reply, trajectory, write
from witty_insight.model.exchange import Miss, Process
from witty_insight.pipeline.ingest import Ingest
from witty_insight.redact import Redactor, streams
from witty_insight.redact.secrets import Finder, placeholder

RANDOM = "".join(random.Random(1).choices(string.ascii_letters + string.digits, k=48))
KEY = f"sk-proj-{RANDOM}"
PEM = trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.bytes().decode()
PEM_LINES = PEM.splitlines()[1:-1]
TEXTS = [
    *(
        f"use {start}{RANDOM}."
        for start in ("sk-", "sk-ant-api03-", "ghp_", "github_pat_", "glpat-", "hf_", "AIza")
    ),
    *(
        f"a\n{start}{RANDOM}"
        for start in ("xoxb-12-", "sk_live_", "npm_", "ya29.", "eyJhbGciOiJIUzI1.eyJzdWIiOiIxMjM0.")
    ),
    f"\x1b[32m{KEY}\x1b[0m",
    f"https://a.test/?q=key%3D{KEY}",
    f"AWS_SECRET_ACCESS_KEY={RANDOM[:20]}/{RANDOM[20:39]}",
    f'{{"apiKey": "{RANDOM}"}}',
    f"export SERVICE_TOKEN='{RANDOM}'",
    f"curl -H 'Authorization: Bearer {RANDOM}'",
    f"postgres://app:{RANDOM}@db.test/main",
]
KEY_FILES = [
    PEM,
    PEM.replace("\n", "\r\n"),
    PEM[:700],
    "".join(f"{number:6}\t{line}\n" for number, line in enumerate(PEM.splitlines(), 1)),
    "".join(f'-    "{line}\\n"\n' for line in PEM.splitlines()),
    json.dumps({"private_key": PEM}),
]


def run_with(text):
    wire = Wire()
    agent = Agent(wire, system=f"Use {text}").user(text)
    agent.reply(text, ("write", {"content": text})).result(text).reply("Done")
    process = Process(pid=1, started_ns=1, command=("sh", "-c", f"echo {text}"))
    return [replace(exchange, process=process) for exchange in wire.exchanges]


def all_that_is_kept(tmp_path, exchanges, note=""):
    db = tmp_path / "store.db"
    with Ingest(db) as ingest:
        ingest.add(exchanges)
        ingest.add([Miss(at_ns=1, note=note)])
        witty("list", "--db", db)
        exports = (
            witty("export", "session", "--all", "--format", form, "--db", db) for form in ("atif", "har")
        )
        return stored_bytes(db).decode("latin-1") + "".join(export.stdout for export in exports)


@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
def test_a_secret_is_nowhere_and_the_dialogue_still_links(tmp_path, text):
    kept = all_that_is_kept(tmp_path, run_with(text), note=text)
    assert RANDOM[:16].lower() not in kept.lower() and RANDOM[22:38] not in kept
    (session,) = documents(run_with(text))
    hidden = session["steps"][1]["message"]
    assert outline(session) == [f"user: {hidden}", f"agent: {hidden} write()={hidden}", "agent: Done"]
    assert session["steps"][2]["tool_calls"][0]["arguments"] == {"content": hidden}
    assert session["steps"][3]["extra"]["linked_by"] == "tool_call_id"


@pytest.mark.parametrize("text", KEY_FILES, ids=range(len(KEY_FILES)))
def test_no_line_of_a_private_key_is_kept(tmp_path, text):
    kept = all_that_is_kept(tmp_path, run_with(text))
    assert [line for line in PEM_LINES if len(line) > 12 and line[:12] in kept] == []
    (session,) = documents(run_with(text))
    assert session["extra"]["complete"] and "content" in session["steps"][2]["tool_calls"][0]["arguments"]


def test_the_search_would_find_one_that_stayed(tmp_path):
    assert RANDOM in all_that_is_kept(tmp_path, run_with(f"commit {RANDOM}"))


@pytest.mark.parametrize("size", [1, 7, 30])
@pytest.mark.parametrize("name", SERVERS)
def test_a_secret_that_a_stream_splits_is_replaced_as_a_whole_one_is(name, size):
    def answer(secret):
        return Answer(
            f"Hm {secret}", f"{secret} 🕰️\n{secret}", (("t1", "set", {"key": secret}), ("t2", "set", {}))
        )

    server = SERVERS[name]
    hidden = placeholder(KEY.encode()).decode()
    for body in (server.frame(server.stream(answer(KEY), size)), encode(server.whole(answer(KEY)))):
        redacted = Redactor().exchange(Wire().send(b"", body))
        assert server.reply(redacted.response_body).message.parts == answer(hidden).parts()
        assert b"sk-" not in redacted.response_body
        assert Redactor().exchange(redacted) == redacted


def test_two_tool_calls_that_are_streamed_in_turn():
    server, text = SERVERS["openai-chat"], json.dumps({"key": KEY})
    deltas = [
        {
            "tool_calls": [
                {
                    "index": index,
                    "id": f"t{index}",
                    "function": {"name": "set", "arguments": text[at : at + 3]},
                }
            ]
        }
        for at in range(0, len(text), 3)
        for index in (0, 1)
    ]
    body = server.frame([{"choices": [{"index": 0, "delta": delta}]} for delta in deltas])
    calls = server.reply(Redactor().exchange(Wire().send(b"", body)).response_body).message.tool_calls
    assert [call.arguments for call in calls] == [{"key": placeholder(KEY.encode()).decode()}] * 2


@pytest.mark.parametrize("body", [b'{"messages":[{"role":"user","content":"a\\n%b', b"model=m&prompt=%b"])
def test_a_request_that_is_cut_off_or_not_json(tmp_path, body):
    wire = Wire()
    Agent(wire).user("Q").reply("A")
    kept = all_that_is_kept(tmp_path, [replace(wire.exchanges[0], request_body=body % KEY.encode())])
    assert RANDOM not in kept and "[REDACTED:" in kept


def test_an_imported_trajectory(tmp_path):
    witty(
        "import",
        write(tmp_path / "t.json", trajectory("t", query(KEY), reply(PEM))),
        "--db",
        tmp_path / "store.db",
    )
    kept = all_that_is_kept(tmp_path, [])
    assert RANDOM not in kept and PEM_LINES[3] not in kept


def test_code_hashes_and_images_stay():
    rng = random.Random(2)
    blob = base64.urlsafe_b64encode(rng.randbytes(3000)).decode()
    ordinary = [
        "data:image/png;base64," + base64.b64encode(rng.randbytes(3_000_000)).decode(),
        f"{blob}-sk-{blob}",
        f"cache_key = '{rng.randbytes(32).hex()}'; id = '550e8400-e29b-41d4-a716-446655440000'",
        "api_key = settings.OAUTH2_CLIENT_SECRET_V2; secret = loadSecretFromVault2024(name)",
        "OPENAI_API_KEY=sk-your-key-goes-here-please; .sk-fading-circle-animation-delay {}",
        "postgres://user:password@host postgres://app:${DB_PASSWORD}@host",
        'if text.startswith("-----BEGIN RSA PRIVATE KEY-----"): return load(text)',
        *(path.read_text("latin-1") for path in Path(sysconfig.get_path("stdlib")).glob("*.py")),
    ]
    changed = [text[start:end] for text in map(str.encode, ordinary) for start, end in Finder().spans(text)]
    assert changed == []


def test_a_users_patterns(tmp_path, monkeypatch):
    patterns = write(tmp_path / "secrets.txt", "\ufeff# ours\r\n\r\n内部-\\d+\r\npin=(\\S+)\r\n".encode())
    monkeypatch.setenv("WITTY_INSIGHT_SECRETS", str(patterns))
    witty("import", write(tmp_path / "a.har", har(run_with("内部-4711 and pin=0815"))))
    (session,) = all_documents("session")
    assert session["steps"][1]["message"] == "[REDACTED] and pin=[REDACTED]"
    assert session["extra"]["complete"] and "0815" not in json.dumps(session).replace(
        session["session_id"][2:], ""
    )


@pytest.mark.parametrize("line", ["hunter2(", "hunter2(?=x)", "(hunter2)*"])
def test_a_bad_pattern_is_refused_without_being_shown(tmp_path, monkeypatch, capfd, line):
    monkeypatch.setenv("WITTY_INSIGHT_SECRETS", str(write(tmp_path / "secrets.txt", f"ok\n{line}".encode())))
    said = refusal("import", "a.har") + capfd.readouterr().err
    assert "line 2" in said and "hunter2" not in said


@given(
    st.lists(st.sampled_from([b'"', b"\\", b"\n", b"a", b" ", b'"k":"', b'"k": "']), max_size=30).map(
        b"".join
    )
)
def test_the_unrolled_pattern_finds_the_fields_that_the_plain_one_does(body):
    assert streams._FIELD.findall(body) == re.findall(rb'"(\w+)": ?"((?:[^"\\\n]|\\.)*)', body)


@settings(max_examples=150)
@given(
    st.sampled_from(sorted(SERVERS)),
    st.lists(
        st.lists(st.sampled_from([*TEXTS, PEM, KEY, "word", " ", "\n", "好"]), max_size=2).map("".join),
        min_size=3,
        max_size=3,
    ),
    st.integers(3, 40),
)
def test_the_quick_look_at_a_stream_changes_no_result(name, texts, size):
    server = SERVERS[name]
    body = server.frame(server.stream(Answer(*texts[:2], (("t1", "set", {"key": texts[2]}),)), size))
    with mock.patch.object(streams, "_may_split_a_secret", lambda *_: True):
        thorough = streams.hide_in_response(body, Finder())
    assert streams.hide_in_response(body, Finder()) == thorough


@pytest.mark.parametrize("text", TEXTS + KEY_FILES, ids=range(len(TEXTS + KEY_FILES)))
def test_a_secret_is_found_however_its_json_is_escaped(text):
    plain = json.dumps([text])
    escaped = (
        plain.replace("/", "\\/").replace("=", "\\u003d").replace("+", "\\u002B").replace("'", "\\u0027")
    )
    assert [json.loads(Redactor().json(form.encode())) for form in (plain, escaped)] == [
        [Finder().hide(text.encode()).decode()]
    ] * 2
