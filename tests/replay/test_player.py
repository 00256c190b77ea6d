"""Which recorded call answers a request, and whether each dialect reads the replay's own responses."""

import json

import pytest
from msgspec.structs import replace

from tests.dialects.servers import SERVERS
from tests.dialects.servers import Answer as Served
from tests.support.dialogue import Agent, Wire, stored
from witty_insight import dialects
from witty_insight.model.exchange import Exchange
from witty_insight.replay.answers import refusal
from witty_insight.replay.own_replies import WRITERS, OwnCall, OwnReply, body_of
from witty_insight.replay.plan import make_plan
from witty_insight.replay.player import Player
from witty_insight.replay.recordings import Original
from witty_insight.replay.summary import summary_lines
from witty_insight.store.split import Splitter


def player_of(exchanges):
    with stored(exchanges) as store:
        return Player(make_plan(Original(*store.answered_calls("last"))))


def ask(player, exchange):
    return player.answer(replace(exchange, status=None, response_body=b""))


def read(exchange, body, status=200):
    request = Splitter().split(exchange.request_body)
    return dialects.read_call("", replace(exchange, status=status), request, body)


def team():
    main = Agent(wire := Wire(), tools=("task",), pid=1).user("Count the tins of both teas.")
    tasks = [f"Count the tins of {tea} in the cellar." for tea in ("oolong", "sencha")]
    main.reply(None, *(("task", {"prompt": task}) for task in tasks))
    for task in tasks:
        Agent(wire, "You count.", pid=1).user(task).fail().read("shelf", "12").reply(f"12, for: {task}")
    return main.result("12", "12").reply("24").wire.exchanges


def test_subagents_may_come_in_another_order_and_failures_are_repeated():
    exchanges = team()
    player = player_of(exchanges)
    for at in (0, 4, 1, 5, 6, 2, 3, 7):
        answer = ask(player, exchanges[at])
        assert (answer.status, answer.body) == (exchanges[at].status, exchanges[at].response_body)
    assert not player.report().has_failed(is_strict=True)


def test_a_side_call_that_was_not_recorded_takes_no_answer_and_fails_nothing():
    exchanges = team()
    player = player_of(exchanges)
    title = (
        Agent(Wire(), "Write a title.", ())
        .user("Count the tins of both teas.")
        .reply("Tins")
        .wire.exchanges[0]
    )
    assert ask(player, title).status == 400
    assert [ask(player, one).body for one in exchanges] == [one.response_body for one in exchanges]
    assert not player.report().has_failed(is_strict=True)


def test_a_changed_prompt_and_changed_tools_are_each_told_once():
    old, new = (
        Agent(Wire(), system, tools).user("Q").read("a", "A").reply("Done").wire.exchanges
        for system, tools in (("Be brief.", ("read",)), ("Be thorough.", ("read", "grep")))
    )
    player = player_of(old)
    assert [ask(player, one).status for one in new] == [200, 200]
    assert list(summary_lines(player.report(), "s"))[1:] == [
        "step 3: the system prompt differed",
        *(
            f"    {line}"
            for line in ("--- recorded", "+++ replayed", "@@ -1 +1 @@", "-Be brief.", "+Be thorough.")
        ),
        "step 3: the tool grep was added",
        *(f"    {line}" for line in ("--- recorded", "+++ replayed", "@@ -0,0 +1 @@")),
        '    +grep: {"function":{"name":"grep","parameters":{}},"type":"function"}',
    ]


def test_a_secret_in_an_input_is_compared_and_shown_as_its_mark():
    keys = ("sk-ant-api03-" + tail * 9 for tail in ("Zq8vR2mX", "k4Lp9TnW"))
    old, new = (Agent(Wire()).user("Q").read(".env", key).reply("Done").wire.exchanges for key in keys)
    for exchanges, differs in ((old, False), (new, True)):
        player = player_of(old)
        assert [ask(player, one).status for one in exchanges] == [200, 200]
        told = "\n".join(summary_lines(player.report(), "s"))
        assert ("+[REDACTED:" in told, "sk-ant" in told) == (differs, False)


def asked_of(server):
    request = json.dumps(server.request).encode()
    return Exchange(started_ns=1, method="POST", url=f"https://llm.test{server.path}", request_body=request)


@pytest.mark.parametrize("server", SERVERS.values(), ids=SERVERS)
def test_each_dialect_is_replayed_byte_for_byte_and_reads_a_refusal(server):
    body = server.frame(server.stream(Served(), 9))
    exchange = replace(asked_of(server), status=200, response_body=body)
    player = player_of([exchange])
    assert ask(player, exchange).body == body
    again = ask(player, exchange)
    assert "no recorded answer" in read(exchange, again.body, again.status).reply.error
    assert again.status == refusal("", "").status == 400


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("dialect", WRITERS)
def test_ones_own_reply_reads_back_as_it_was_written(dialect, is_streamed):
    exchange = next(one for one in map(asked_of, SERVERS.values()) if read(one, b"", None).dialect == dialect)
    own = OwnReply("先看.", [OwnCall("read", {"path": "a"}), OwnCall("list")])
    reply = read(exchange, body_of(own, (dialect, False, is_streamed), "m", "id", "?alt=sse")).reply
    calls = [OwnCall(call.name, call.arguments) for call in reply.message.tool_calls]
    assert (OwnReply(reply.message.text, calls), reply.finished, reply.problems) == (own, True, ())
