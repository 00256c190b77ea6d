import pytest
from msgspec.structs import replace

from tests.support.dialogue import Agent, Wire
from tests.support.product import PLANTED_KEY, stored_bytes
from witty_insight.model.exchange import Process
from witty_insight.pipeline.ingest import Ingest
from witty_insight.redact import Redactor

SECRET = "PLANTED0123456789"
HEADERS = [
    "authorization",
    "proxy-authorization",
    "x-api-key",
    "api-key",
    "apikey",
    "x-goog-api-key",
    "x-amz-security-token",
    "ocp-apim-subscription-key",
    "cf-access-client-secret",
    "x-auth",
    "cookie",
    "set-cookie",
]


def call():
    wire = Wire()
    Agent(wire).user("Q").reply("A")
    return wire.exchanges[0]


def holds_secret(tmp_path, exchange):
    with Ingest(tmp_path / "store.db") as ingest:
        ingest.add([exchange])
        assert ingest.summary().calls == 1
        return SECRET.encode() in stored_bytes(tmp_path / "store.db")


@pytest.mark.parametrize(
    "change",
    [
        *({"request_headers": ((name, SECRET),), "response_headers": ((name, SECRET),)} for name in HEADERS),
        {"request_headers": (("x-anything", f"Bearer {SECRET}"),)},
        {"request_headers": (("x-anything", PLANTED_KEY),)},
        {"request_headers": (("sec-websocket-protocol", f"realtime, openai-insecure-api-key.{SECRET}"),)},
        {"request_headers": ((":path", f"/v1/chat/completions?key={SECRET}"),)},
        {"request_headers": (("referer", f"https://app.test/#access_token={SECRET}"),)},
        *(
            {"url": f"https://llm.test/v1/chat/completions?alt=sse&{name}={SECRET}"}
            for name in (
                "key",
                "api_key",
                "api%2Dkey",
                "apiKey",
                "access_token",
                "X-Amz-Signature",
                "sig",
                "code",
            )
        ),
        {"url": f"https://user:{SECRET}@llm.test/v1/chat/completions"},
        *(
            {"process": Process(pid=1, started_ns=1, command=("agent", *words))}
            for words in (
                ["--api-key", SECRET],
                [f"--token={SECRET}"],
                ["-H", f"Authorization: Bearer {SECRET}"],
            )
        ),
        {
            "request_headers": (("authorization", f"Bearer {PLANTED_KEY}"),),
            "request_body": call().request_body.replace(b'"Q"', f'"KEY={PLANTED_KEY}"'.encode()),
            "status": 401,
            "response_body": f'{{"error": "Incorrect key: {PLANTED_KEY}"}}'.encode(),
        },
    ],
)
def test_a_credential_reaches_neither_the_store_nor_its_wal(tmp_path, change):
    assert not holds_secret(tmp_path, replace(call(), **change))


def test_the_search_does_find_what_is_stored(tmp_path):
    assert holds_secret(tmp_path, replace(call(), request_headers=(("x-request-id", SECRET),)))


def test_what_is_no_credential_stays():
    headers = ((":authority", "llm.test"), ("x-ratelimit-remaining-tokens", "9"), ("x-session-id", "abc"))
    exchange = replace(
        call(),
        url="https://llm.test/v1/chat/completions?api-version=2025-01-01",
        request_headers=headers,
        process=Process(pid=1, started_ns=1, command=("agent", "--max-tokens", "9", "fix the key")),
    )
    assert Redactor().exchange(exchange) == exchange


def test_a_stand_in_key_is_not_cut_out_of_prompts():
    exchange = replace(call(), request_headers=(("authorization", "Bearer files"),))
    assert b"You read files." in Redactor().exchange(exchange).request_body
