"""The secrets in a command's environment, where nothing beside them says what they are."""

import json
import random
import string
import sys

import pytest

from tests.dialects.servers import SERVERS, Answer
from tests.support.dialogue import Wire
from tests.support.ebpf import require_ebpf
from tests.support.product import bare_environment, exported, recording, steps, stored_bytes, succeed
from tests.support.scripted_model import Reply, openai_events
from witty_insight.demo.loopback import LoopbackResponse, serve_https
from witty_insight.redact import Redactor
from witty_insight.redact.secrets import placeholder

RANDOM = "".join(random.Random(3).choices(string.ascii_letters + string.digits, k=30))
VALUES = [RANDOM, f'{RANDOM[:9]}"\\ &/é{RANDOM[9:]}', "Plum-Orchard-" + "2031"]
TELLER = """
import json, os, sys, urllib.request
said = f"I found {os.environ['SHOP_TOKEN']} in {os.environ['SHOP_REGION']}"
body = json.dumps({"model": "m", "stream": True, "messages": [{"role": "user", "content": said}]})
urllib.request.urlopen(sys.argv[1], body.encode()).read()
"""


@pytest.mark.parametrize("value", VALUES, ids=range(len(VALUES)))
@pytest.mark.parametrize("name", SERVERS)
def test_a_value_goes_from_a_stream_that_splits_and_escapes_it(name, value):
    def answer(secret):
        return Answer(f"Hm {secret}", f"It is {secret}.", (("t1", "say", {"words": f"a {secret}"}),))

    server, redactor = SERVERS[name], Redactor({"DB_PASSWORD": value})
    redacted = redactor.exchange(Wire().send(b"", server.frame(server.stream(answer(value), 3))))
    hidden = placeholder(value.encode()).decode()
    assert server.reply(redacted.response_body).message.parts == answer(hidden).parts()
    request = json.dumps([value, json.dumps([value])]).replace("&", "\\u0026", 1)
    assert json.loads(redactor.json(request.encode())) == [hidden, json.dumps([hidden])]


@pytest.mark.parametrize("value", [f"postgres://app:{RANDOM}@db.test/a", json.dumps({"secret": RANDOM})])
def test_of_a_url_or_an_object_only_the_secret_goes(value):
    text = f'["app at db.test: {RANDOM}"]'.encode()
    expected = text.replace(RANDOM.encode(), placeholder(RANDOM.encode()))
    assert Redactor({"DB_CREDENTIALS": value}).json(text) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("API_KEY", "ollama"),
        ("API_KEY", "not-needed-for-local-models"),
        ("DB_PASSWORD", "postgres"),
        ("USE_AUTH", "true"),
        ("PASSWORD_HASHER", "argon2id"),
        ("OLDPWD", "/srv/shop-2031"),
        ("TOKEN_FILE", f"secrets/{RANDOM}"),
        ("GOOGLE_APPLICATION_CREDENTIALS", f"/home/me/{RANDOM}.json"),
        ("SSH_AUTH_SOCK", f"/x/{RANDOM}"),
        ("PWD", f"/x/{RANDOM}"),
        ("COMMIT", RANDOM),
    ],
)
def test_a_short_or_ordinary_value_stays(name, value):
    text = json.dumps([f"see {value}"]).encode()
    assert Redactor({name: value}).json(text) == text


@pytest.mark.parametrize("capture", ["ebpf", "proxy"])
def test_run_keeps_them_out_of_the_store(tmp_path, capture):
    def echo(request):
        said = json.loads(request.body)["messages"][0]["content"]
        return LoopbackResponse([("Content-Type", "text/event-stream")], openai_events(Reply(said), "m"))

    if capture == "ebpf":
        require_ebpf()
    db = tmp_path / "store.db"
    with serve_https(echo) as endpoint:
        environment = bare_environment(
            tmp_path, SHOP_TOKEN=RANDOM, SHOP_REGION="eu-west-1", SSL_CERT_FILE=endpoint.authority_file
        )
        command = [sys.executable, "-c", TELLER, f"{endpoint.url}/v1/chat/completions", RANDOM]
        done = succeed(recording(db, command, capture), env=environment)
    (session,) = exported(db, "session")
    said = [step["message"] for source in ("user", "agent") for step in steps(session, source)]
    assert said == [f"I found {placeholder(RANDOM.encode()).decode()} in eu-west-1"] * 2
    assert RANDOM.encode() not in stored_bytes(db) + done.stderr.encode()
