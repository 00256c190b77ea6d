"""Which recorded call answers a request, and whether each dialect reads the replay's own responses."""

import json
import pickle

import pytest
from msgspec.structs import replace

from tests.dialects.servers import SERVERS
from tests.dialects.servers import Answer as Served
from tests.support.dialogue import SECOND, Agent, Wire, stored
from witty_insight import dialects
from witty_insight.model.exchange import Exchange
from witty_insight.replay.answers import count_of_tokens, refusal
from witty_insight.replay.keys import WithheldKeys
from witty_insight.replay.own_replies import WRITERS, OwnCall, OwnReply, body_of
from witty_insight.replay.plan import make_plan
from witty_insight.replay.player import Player
from witty_insight.replay.recordings import Original
from witty_insight.replay.redacted import Secrets
from witty_insight.replay.serving import Model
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


def told(player):
    return [line for line in summary_lines(player.report(), "s") if not line.startswith(" ")][1:]


def test_every_difference_is_told_once_with_its_step_and_its_diff():
    old, new = (
        Agent(Wire()).user("Q").read("a", a).read("b", "B").read("c", c).reply("Done").wire.exchanges
        for a, c in (("one", "two"), ("uno", "dos"))
    )
    player = player_of(old)
    assert [ask(player, one).status for one in new] == [200] * 4
    assert told(player) == [f"step {step + 1}: the result of read in step {step} differed" for step in (3, 5)]
    assert {"    +uno", "    +dos"} <= set(summary_lines(player.report(), "s"))


def test_twin_requests_that_differ_only_in_their_schema_get_their_own_answers():
    wire = Wire()
    Agent(wire, pid=1).user("Plan a day on the island.").reply("Take the ferry.")
    for name in ("title", "ideas"):
        Agent(wire, "", (), pid=1, body={"response_format": {"name": name}}).user(
            "Plan a day on the island."
        ).reply(name)
    player = player_of(wire.exchanges)
    for at in (0, 2, 1):
        assert ask(player, wire.exchanges[at]).body == wire.exchanges[at].response_body
    assert not player.report().has_failed(is_strict=True)


def test_a_side_call_whose_schema_changed_fails_strict():
    def run(schema):
        main = Agent(Wire(), pid=1).user("Count the tins of both teas.").reply("24")
        side = Agent(main.wire, "Write a title.", (), pid=1, body={"response_format": schema})
        return side.user("Count the tins of both teas.").reply("Tins").wire.exchanges

    player = player_of(run("old"))
    assert [ask(player, one).status for one in run("new")] == [200, 200]
    assert "(a side call): the setting response_format differed" in told(player)[0]
    assert [player.report().has_failed(is_strict=strict) for strict in (False, True)] == [False, True]


@pytest.mark.parametrize(
    ("header", "retried_after", "repeated"),
    [
        ("3600", None, "3600"),
        ("20", None, "20"),
        ("20", 20, ""),
        ("3600", 3600, ""),
        ("3600", 5, "3600"),
        ("Thu, 28 May 2026 21:26:41 GMT", None, "3600"),
    ],
)
def test_retry_after_is_repeated_unless_the_client_sat_it_out(header, retried_after, repeated):
    agent = Agent(Wire(), pid=1).user("Count the tins.").fail()
    if retried_after:
        agent.wire.now_ns += retried_after * SECOND
        agent.reply("12")
    failed, *rest = agent.wire.exchanges
    player = player_of([replace(failed, response_headers=(("retry-after", header),)), *rest])
    assert dict(ask(player, failed).headers).get("retry-after", "") == repeated


def test_later_replies_name_the_ids_and_processes_of_the_present_run():
    def run(folder, pid):
        agent = Agent(Wire()).user("Q").read("start", f"{pid}\nlog in /tmp/{folder}/out, 4242 lines")
        return agent.read(f"kill -9 {pid}; head -n 1234 /tmp/{folder}/out", "ok").reply("Done").wire.exchanges

    old, new = run("job-Ab3xQ9", 1234), run("job-zzzzzz", 77)
    player = player_of(old)
    assert b"kill -9 77; head -n 1234 /tmp/job-zzzzzz/out" in [ask(player, one).body for one in new[:2]][1]


def test_a_secret_that_only_the_recorder_knew_is_no_difference_and_is_not_shown():
    old, new = (
        Agent(Wire()).user("Q").read("a", text).reply("Done").wire.exchanges
        for text in ("log in with [REDACTED] today\n1", "log in with plum-tree-7 today\n2")
    )
    player = player_of(old)
    assert [ask(player, one).status for one in new] == [200, 200]
    shown = "\n".join(summary_lines(player.report(), "s"))
    assert ("+2" in shown, "plum" in shown) == (True, False)


def test_input_that_is_added_to_a_conversation_is_compared_and_an_empty_one_can_be_made():
    def run(text):
        wire, done = Wire(), {"object": "response", "id": "resp_1", "status": "completed", "output": []}
        items = {"items": [{"role": "user", "content": text}]}
        wire.send(items, {"object": "list", "data": []}, path="/v1/conversations/conv_1/items")
        wire.send({"model": "m", "conversation": "conv_1", "input": "Go."}, done, path="/v1/responses")
        return wire.exchanges

    with stored(run("Count the tins.")) as store:
        model = Model(make_plan(Original(*store.answered_calls("last"))), (), "", Secrets(), WithheldKeys())
    made = model.answer(Exchange(started_ns=1, method="POST", url="https://llm.test/v1/conversations"))
    assert json.loads(made.body)["id"] == "conv_1"
    assert [ask(model, one).status for one in run("Count the cups.")] == [200, 200]
    assert "    +Count the cups." in summary_lines(model.report(), "s")


def test_a_count_of_tokens_takes_an_image_for_an_image():
    body = json.dumps({"messages": [{"text": "word " * 800}, {"data": "iVBORw0K" * 100_000}]}).encode()
    assert (
        2500
        < json.loads(count_of_tokens("POST", "/v1/messages/count_tokens", body).body)["input_tokens"]
        < 2700
    )


def test_the_plan_of_a_long_history_reaches_the_proxy():
    agent = Agent(Wire())
    for number in range(1500):
        agent.user(f"Q{number}").invent(f"A{number}")
    with stored(agent.user("Last").reply("Done").wire.exchanges) as store:
        plan = pickle.loads(pickle.dumps(make_plan(Original(*store.answered_calls("last")))))
    assert plan.calls[0].request.input.turns.number == 1500


def test_only_the_answer_to_a_query_waits():
    exchanges = Agent(Wire()).user("Q").read("a", "A").reply("Done").wire.exchanges
    player = player_of(exchanges)
    assert [ask(player, one).wait_seconds for one in exchanges] == [0.2, 0]
