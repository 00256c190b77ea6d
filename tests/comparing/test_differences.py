"""Each change to a request is a difference, and what varies between any two runs is none."""

import json
from copy import deepcopy

import pytest

from tests.dialects.servers import SERVERS
from witty_insight import dialects
from witty_insight.comparing.differences import Comparer, Difference
from witty_insight.comparing.inputs import InputReader
from witty_insight.lineage.profile import Profiles
from witty_insight.model.exchange import Exchange
from witty_insight.store.split import Splitter

VARYING = Profiles().default.varying


def use(id, name):
    return {"type": "tool_use", "id": id, "name": name, "input": {"path": "a"}}


def result(id, text):
    return {"type": "tool_result", "tool_use_id": id, "content": text}


PDF = {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0xLjQKJcOkw7zDtsOf"}
REQUEST = {
    "model": "m",
    "system": "Be brief.",
    "max_tokens": 900,
    "metadata": {"user_id": "one"},
    "output_config": {"format": {"schema": {"required": ["title"]}}},
    "tools": [{"name": "read", "input_schema": {}}, {"name": "grep", "input_schema": {}}],
    "messages": [
        {
            "role": "user",
            "content": [{"type": "text", "text": "Count."}, {"type": "document", "source": PDF}],
        },
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"},
                use("a", "read"),
                use("b", "grep"),
            ],
        },
        {"role": "user", "content": [result("a", "12"), result("b", "7")]},
        {"role": "assistant", "content": "More?"},
        {"role": "user", "content": "Go on."},
    ],
}


def differences(old, new, path="/v1/messages"):
    def read(request):
        exchange = Exchange(started_ns=1, method="POST", url=f"https://llm.test{path}")
        return InputReader().read(
            dialects.read_call("", exchange, Splitter().split(json.dumps(request).encode()), b"")
        )

    return [one.what for one in Comparer(VARYING, times=[1798872000]).differences(read(old), read(new))]


def changed(change):
    change(request := deepcopy(REQUEST))
    return differences(REQUEST, request)


def parts(request, at):
    return request["messages"][at]["content"]


def swap_ids(request):
    first, second = parts(request, 2)
    first["tool_use_id"], second["tool_use_id"] = "b", "a"


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda r: parts(r, 0).pop(0), ["a message of the user"]),
        (lambda r: parts(r, 2)[0].update(content="?"), ["the result of read"]),
        (lambda r: parts(r, 2)[1].update(is_error=True), ["the result of grep"]),
        (swap_ids, ["the result of read", "the result of grep"]),
        (lambda r: parts(r, 1)[1].update(input={}), ["the model's reply"]),
        (lambda r: parts(r, 1).pop(0), ["the model's reply", "the reply's signature"]),
        (lambda r: r.update(messages=r["messages"][:3]), ["the model's reply", "a message of the user"]),
        (
            lambda r: parts(r, 0)[1]["source"].update(data="JVBERi0xLjcKJcOkw7zDtsOf"),
            ["the setting attached files"],
        ),
        (
            lambda r: r.update(max_tokens=1, temperature=2),
            ["the setting max_tokens", "the setting temperature"],
        ),
        (lambda r: r.pop("output_config"), ["the setting output_config"]),
        (lambda r: r["tools"][0].update(strict=True), ["the tool read"]),
        (lambda r: r.update(system="", model="n"), ["the system prompt", "the model"]),
    ],
)
def test_a_change_anywhere_is_a_difference(change, expected):
    assert changed(change) == expected


@pytest.mark.parametrize(
    "change",
    [
        lambda r: r["tools"].reverse(),
        lambda r: parts(r, 2).reverse(),
        lambda r: r.update(metadata={"user_id": "two"}, temperature=None),
        lambda r: [
            one.update(cache_control={"type": "ephemeral"}) for one in (r["tools"][1], parts(r, 2)[1])
        ],
        lambda r: [parts(r, 1)[1].update(id="x"), parts(r, 2)[0].update(tool_use_id="x")],
        lambda r: r["messages"][4].update(content=[{"type": "text", "text": "Go on."}]),
    ],
)
def test_another_way_to_send_the_same_is_none(change):
    assert changed(change) == []


@pytest.mark.parametrize("server", SERVERS.values(), ids=SERVERS)
def test_each_dialect_shows_a_changed_query_and_a_new_setting(server):
    other = json.loads(json.dumps(server.request).replace("Time?", "Date?")) | {"seed": 1}
    assert differences(server.request, other, server.path) == ["a message of the user", "the setting seed"]


def differs(old, new):
    return bool(
        differences(*({"model": "m", "messages": [{"role": "user", "content": one}]} for one in (old, new)))
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("task_id: ses_48c1f09a7ffeKq2VbNx81LmWv3", "task_id: ses_48c1e7b21ffdAAbbCCddEEffGG"),
        ("Shell ID: 7f3a9c", "Shell ID: b20e4d"),
        ("It is 06:48 AM", "It is 11:02 PM"),
        ("1/2/2027, 6:48:40 AM (just now)", "12/30/2027, 1:00:00 PM (3 minutes ago)"),
        ("Saturday, January 2, 2027 at 06:48", "Monday, March 1, 2027 at 17:03"),
        ('{"created": 1798872520}', '{"created": 1798872999}'),
        ("/var/tmp/agent-1138-GNIqr9/1.log", "/var/tmp/agent-90-abcdef/1.log"),
        ("Recent commits:\ne1b467b init", "Recent commits:\n35f715b init"),
        ("[main 0a1b2c3] Fix it", "[main 9988776] Fix it"),
        ("/tmp/pytest-of-bob/pytest-3/test_a0", "/tmp/pytest-of-runner/pytest-14/test_a0"),
        ("/tmp/build-7/out", "/tmp/build-8/out"),
        ("at 1798872520123", "at 1798872999.25"),
        ("/home/ann/.agent/notes", "/srv/ci/.agent/notes"),
    ],
)
def test_ids_times_and_temporary_names_may_vary(old, new):
    assert not differs(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("The ferry leaves at 9:30.", "The ferry leaves at 10:30."),
        ("total: 1700000000", "total: 1799999999"),
        ("total: 1798872520", "total: 1799999999"),
        ("/tmp/pytest-of-bob/pytest-3/test_a0", "/tmp/pytest-of-bob/pytest-3/test_b0"),
        ("order_id: 1234", "order_id: 1235"),
        ("1234567 bytes", "7654321 bytes"),
        ("call read_configurationfiles2", "call read_configurationfiles3"),
        ("sha256-" + "a1b2" * 10, "sha256-" + "c3d4" * 10),
        ("a1b2" * 16 + "  app.js", "c3d4" * 16 + "  app.js"),
        ("/tmp/report.txt", "/tmp/result.txt"),
    ],
)
def test_other_numbers_and_names_may_not(old, new):
    assert differs(old, new)


def test_a_diff_shows_each_change_in_a_long_line():
    old, new = (json.dumps({f"key{n}": mark * (n % 40 == 1) for n in range(99)}) for mark in "ab")
    added = [line for line in Difference("it", old, new).diff() if line[0] == "+"]
    assert added == [f'+"key{n}": "b", ' for n in (1, 41, 81)]
