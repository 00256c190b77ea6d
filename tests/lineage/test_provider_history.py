"""Histories that the provider keeps or compacts, in Anthropic's Messages and OpenAI's Responses."""

from tests.support.dialogue import Wire, documents, outline, stored

TOOLS = [{"name": "read", "input_schema": {}}]
CALL = {"type": "tool_use", "id": "toolu_1", "name": "read", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "ok"}
SUMMARY = {"type": "compaction", "content": "Short"}


def user(content):
    return {"role": "user", "content": content}


def assistant(*blocks):
    content = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
    return {"role": "assistant", "content": content}


def send(wire, messages, reply, *, status=200, stop="end_turn", **fields):
    """Returns the reply's id."""
    id = wire.new_id("msg")
    whole = {
        "id": id,
        "type": "message",
        "stop_reason": stop,
        "usage": {"input_tokens": 9, "output_tokens": 0},
    }
    request = {"model": "m", "messages": messages, **fields}
    wire.send(request, whole | reply if status == 200 else reply, path="/v1/messages", status=status)
    return id


def after(id):
    return {"type": "continue", "previous_message_id": id}


def only(wire):
    (document,) = documents(wire.exchanges)
    assert [document] == documents(*([exchange] for exchange in wire.exchanges))
    return document


def findings(wire):
    with stored(wire.exchanges) as store:
        return [found.kind for found in store.findings()]


def test_a_thread_is_one_conversation_also_after_it_lapses():
    wire = Wire()
    setup = {"system": "S", "tools": TOOLS, "thread": {"type": "create"}}
    first = send(wire, [user("Q1")], assistant(CALL), **setup)
    second = send(wire, [user([RESULT])], assistant("A1"), thread=after(first))
    lapsed = {"type": "error", "error": {"message": "Gone", "details": {"error_code": "thread_not_found"}}}
    send(wire, [user("Q2")], lapsed, status=404, thread=after(second))
    whole = [user("Q1"), assistant(CALL), user([RESULT]), assistant("A1"), user("Q2")]
    send(wire, whole, assistant("A2"), **setup)
    document = only(wire)
    assert outline(document) == [
        "user: Q1",
        "agent: read()=ok",
        "agent: A1",
        "user: Q2",
        "failed_call: The call failed: Gone",
        "agent: A2",
    ]
    assert len({step["extra"]["conversation_id"] for step in document["steps"]}) == 1
    assert (document["extra"]["complete"], findings(wire)) == (True, [])


def test_a_summary_on_request_is_a_side_call():
    wire = Wire()
    send(wire, [user("Q1")], assistant("A1"))
    send(wire, [user("Q1"), assistant("A1")], assistant(SUMMARY), compaction={"type": "summarize"})
    send(wire, [assistant(SUMMARY), user("Q2")], assistant("A2"))
    document = only(wire)
    expected = ["user: Q1", "agent: A1", "[side] agent: Short", "summary: Short", "user: Q2", "agent: A2"]
    assert outline(document) == expected
    assert document["steps"][-1]["extra"]["compacted"]


def test_a_summary_before_an_answer_is_kept_apart_from_it():
    wire = Wire()
    send(wire, [user("Q1")], assistant(SUMMARY, "A1"))
    send(wire, [assistant(SUMMARY, "A1"), user("Q2")], assistant("A2"))
    document = only(wire)
    assert outline(document) == ["user: Q1", "agent: A1", "summary: Short", "user: Q2", "agent: A2"]
    assert (document["steps"][1]["extra"]["summary"], document["steps"][-1]["extra"]["compacted"]) == (
        "Short",
        True,
    )


def test_a_query_after_an_encrypted_summary_is_a_query():
    wire = Wire()
    sealed = {"type": "compaction", "encrypted_content": "c2VhbGVk"}
    answers = [{"type": "message", "role": "assistant", "content": text} for text in ("A1", "A2")]
    for path, sent, kind, output in [
        ("", [user("Q1")], "response", answers[0]),
        ("/compact", [user("Q1"), answers[0]], "response.compaction", sealed),
        ("", [user("Q1"), sealed, user("Q2")], "response", answers[1]),
    ]:
        response = {"id": wire.new_id("resp"), "object": kind, "output": [output]}
        wire.send({"model": "m", "input": sent}, response, path=f"/v1/responses{path}")
    assert outline(only(wire))[-3:] == ["summary: [encrypted summary]", "user: Q2", "agent: A2"]
    assert len(documents(wire.exchanges, kind="trace")) == 2


def test_filling_the_cache_is_a_side_call_and_no_truncation():
    wire = Wire()
    send(wire, [user("warm")], assistant(), stop="max_tokens", max_tokens=0)
    send(wire, [user("Q")], assistant("A"))
    assert outline(only(wire)) == ["user: Q", "[side] user: warm", "[side] agent: ", "agent: A"]
    assert findings(wire) == []


def test_an_unknown_block_is_kept_and_named_once_and_is_no_query():
    wire = Wire()
    sent, replied = {"type": "tide", "text": "no"}, {"type": "ebb", "id": "1", "name": "no"}
    send(wire, [user("Q1")], assistant(replied, CALL))
    history = [user("Q1"), assistant(replied, CALL), user([RESULT, sent])]
    send(wire, history, assistant("A1"))
    send(wire, [*history, assistant("A1"), user("Q2")], assistant("A2"))
    document = only(wire)
    assert outline(document) == ["user: Q1", "agent: read()=ok", "agent: A1", "user: Q2", "agent: A2"]
    assert [step["extra"].get("unknown") for step in document["steps"]] == [
        None,
        [replied],
        [sent],
        None,
        None,
    ]
    assert not document["extra"]["complete"]
    assert "`ebb`" in document["steps"][1]["extra"]["notes"][0]
    assert "`tide`" in document["notes"]


def test_a_query_that_leaves_its_tools_to_the_server_is_no_side_call():
    wire = Wire()
    first = send(wire, [user("Q1")], assistant("A1"), system="S", tools=TOOLS, thread={"type": "create"})
    send(wire, [user("Q2")], assistant("A2"), thread=after(first))
    assert outline(only(wire)) == ["user: Q1", "agent: A1", "user: Q2", "agent: A2"]


def test_items_that_are_added_before_each_call_are_its_input():
    wire = Wire()
    for number, text in enumerate(("Count the tins.", "And the cups.")):
        items = {"items": [{"role": "user", "content": text}]}
        wire.send(items, {"object": "list", "data": []}, path="/v1/conversations/conv_1/items")
        said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Two"}]}
        done = {"object": "response", "id": f"resp_{number}", "status": "completed", "output": [said]}
        wire.send({"model": "m", "conversation": "conv_1", "input": []}, done, path="/v1/responses")
    (conversation,) = documents(wire.exchanges, kind="conversation")
    assert outline(conversation) == [
        "user: Count the tins.",
        "agent: Two",
        "user: And the cups.",
        "agent: Two",
    ]
