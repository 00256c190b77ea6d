"""Kinds of keys and ways to spell them. Every key is drawn here, so that no scanner takes one for real."""

import json
import random
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.commands import witty
from tests.support.dialogue import Agent, Wire, har
from tests.support.stories import write
from witty_insight.model.exchange import Process
from witty_insight.redact import Redactor
from witty_insight.redact.secrets import Finder, placeholder

ALNUM = string.ascii_letters + string.digits
SIGNS = "!@#$%^&*"
SPELLINGS = [
    "TOKEN=…",
    "export SEARCH_SERVICE_KEY=…\nexport DEBUG=1",
    "REDIS_PASS=… ./start",
    "ORACLE_PWD=…",
    "PGPASSWORD=… psql",
    "API_KEY_STAGING=…",
    "SIGNING_SECRET ?= …",
    "environ['VENDOR_TOKEN'] = '…'",
    'getenv("VENDOR_API_KEY", "…")',
    'process.env.API_KEY || "…";',
    'client_secret: Optional[str] = "…"',
    'var authToken string = "…"',
    'static const char secret[] = "…";',
    'let token: &str = "…";',
    'webhookSecret := "…"',
    'api_key <- "…"',
    '"password" => "…",',
    'const accessToken =\n  "…";',
    'builder.setPassword("…")',
    'api_key=SecretStr("…")',
    '#define DEVICE_SECRET "…"',
    "secret\t=\t…",
    '{"credentials": {"SessionToken": "…"}}',
    "registry:\n  auth: …\n",
    "token: >-\n  …\n",
    "- name: DB_PASSWORD\n  value: …\n",
    '{"name": "API_TOKEN", "value": "…"}',
    '<add key="Password" value="…" />',
    "<apiKey>…</apiKey>",
    "ENV LICENSE_KEY …",
    "deploy --access-token … --force",
    '["deploy", "--token", "…"]',
    "vault config set client_secret …",
    "machine files.test login bot password …",
    "The API key is ….",
    "**Access token:** `…`",
    "secret_key\uff1a…",
    "密钥\uff1a…。",
    "https://a.test/feed?token=…&page=2",
    "Server=db;Password=…;Pooling=true",
    "curl --user bot:… https://a.test",
    "mysql -u root -p… shop",
    "docker login -u bot -p … registry.test",
    "Cookie: theme=dark; sid=…; lang=en",
    "Authorization: ApiKey …",
    "git clone https://…@git.test/a.git",
]
KINDS = {
    "aws_secret_access_key = …": ("", ALNUM + "+/", 40),
    "-H 'Authorization: Bearer …'": ("", ALNUM + "+/", 44),
    "AccountName=a;AccountKey=…;": ("", ALNUM + "+/", 86),
    "Try … for maps": ("AIza", ALNUM + "-_", 35),
    "Push with … today": ("glpat-", ALNUM + "-_", 20),
    "ADMIN_PASSWORD=…": ("", ALNUM + SIGNS, 24),
    "SECRET_KEY = '…'": ("", string.ascii_lowercase + string.digits + SIGNS + "(-_=+)", 50),
    "amqp://worker:…@queue.test/": ("", ALNUM + "$!*@", 17),
    "hex_token: …": ("", "0123456789abcdef", 32),
    "lower_token: …": ("", string.ascii_lowercase, 40),
    "UPPER_TOKEN=…": ("", string.ascii_uppercase + "234567", 32),
    "long_token: …": ("", ALNUM + "+/", 700),
    "digit_token: '…'": ("", string.digits, 20),
}
ORDINARY = [
    "token = self._tokenizer.next_token(); api_key = config.OAUTH2_CLIENT_KEY",
    'TOKEN_PATTERN = r"[A-Za-z0-9_]{8,}"; _token = r"(?:[^%s]+|\\d{2,4})"',
    "PASSWORD=${DB_PASSWORD_2:-} TOKEN=$(cat /run/x9) PWD=/tmp/tmp.x7Qz91LkPw",
    "password: '{{vault.db2_pw}}'",
    '{"max_tokens": 123456789012345678, "token": 12345678901234567890, "secret": [1.5e-10,2.25e+15]}',
    '{"prompt_cache_key": "…", "next_page_token": "…", "session_id": "…", "signature": "…"}',
    "PUBLIC_KEY=… SECRET_NAME=… monkey=… tokenizer=…",
    "n.token=e[r]||t(q,9),o.password=x.z?k:j",
    "#define CKM_PBE_KEY CKM_PBE_SHA1_RC2_128_CBC",
    "EXPORT sshKeyPtr   sshGcmAppPkcs8LoadBio (const char *file);",
    r'#define MASTER_SECRET_LABEL "\x6d\x61\x73\x74\x65\x72\x20\x73"',
]


def drawn(rng, alphabet=ALNUM, length=32):
    return "".join(rng.choices(alphabet, k=length))


def hidden(text):
    return Finder().hide(text.encode()).decode()


def exported_after_import(tmp_path, texts):
    wire = Wire()
    for text in texts:
        Agent(wire).user(text).reply("Noted")
    witty("import", write(tmp_path / "a.har", har(wire.exchanges)))
    return witty("export", "session", "--all").stdout


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_only_the_key_goes_at_any_depth_of_json(spelling):
    key = drawn(random.Random(spelling))
    text, expected = (spelling.replace("…", value) for value in (key, placeholder(key.encode()).decode()))
    assert hidden(text) == hidden(expected) == expected
    for _ in range(3):
        text, expected = (json.dumps({"text": one, "more": 1}) for one in (text, expected))
        assert Redactor().json(text.encode()).decode() == expected


def test_no_spelling_reaches_the_store(tmp_path):
    key = drawn(random.Random(1))
    kept = exported_after_import(tmp_path, [spelling.replace("…", key) for spelling in SPELLINGS])
    assert key not in kept and kept.count(placeholder(key.encode()).decode()) >= len(SPELLINGS)


@pytest.mark.parametrize("spelling", KINDS)
def test_at_most_one_in_200_keys_of_a_kind_is_stored(tmp_path, spelling):
    rng, (start, alphabet, length) = random.Random(spelling), KINDS[spelling]
    keys = [start + drawn(rng, alphabet, length) for _ in range(1000)]
    kept = exported_after_import(tmp_path, ["\n".join(spelling.replace("…", key) for key in keys)])
    assert sum(key[-16:] in kept for key in keys) <= 5 and kept.count("[REDACTED") >= 995


@pytest.mark.parametrize("text", ORDINARY)
def test_what_only_mentions_a_secret_stays(text):
    text = text.replace("…", drawn(random.Random(1)))
    assert hidden(text) == text


@pytest.mark.parametrize(
    "words",
    [
        ("aws", "configure", "set", "aws_secret_access_key", "…"),
        ("curl", "-u", "bot:…", "https://a.test"),
        ("mysql", "-u", "root", "-p…"),
        ("sh", "-c", "cd app && agent --api-key … --quiet"),
        ("agent", "--settings", '{"token": "…"}'),
        ("agent", "--env=SERVICE_TOKEN=…"),
    ],
)
def test_a_key_within_a_processs_command(words):
    key = drawn(random.Random(1))
    command, expected = (
        tuple(word.replace("…", value) for word in words)
        for value in (key, placeholder(key.encode()).decode())
    )
    exchange = replace(Wire().send(b"{}", b"{}"), process=Process(pid=1, started_ns=1, command=command))
    assert Redactor().exchange(exchange).process.command == expected


PARTS = ["password", "TOKEN", "--token", "Bearer ", "Cookie: a=", "=", ": ", " ", ">", "</a>", *"\"'\\,\n"]
TEXTS = st.lists(st.sampled_from([*PARTS, drawn(random.Random(1), length=14)]), max_size=7).map("".join)
VALUES = st.recursive(
    TEXTS | st.sampled_from([1.25e-30, 90817263545362718091, None]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXTS, inner, max_size=3),
)


@settings(max_examples=400)
@given(VALUES, st.sampled_from([(",", ":"), (", ", ": ")]))
def test_json_keeps_its_structure_also_within_a_string(value, separators):
    def structure(text):
        return json.loads(text, object_pairs_hook=lambda pairs: [one for _, one in pairs])

    def without_texts(value):
        return list(map(without_texts, value)) if isinstance(value, list) else isinstance(value, str) or value

    text = json.dumps(value, separators=separators)
    (inner,) = json.loads(Redactor().json(json.dumps([text]).encode()))
    for redacted in (Redactor().json(text.encode()), inner):
        assert without_texts(structure(redacted)) == without_texts(structure(text))
