import json

import pytest

from tests.support.commands import answer, document, witty
from tests.support.dialogue import Agent, Wire
from tests.support.fleet import record
from tests.support.stories import harbor_job, image_part, recorded_run, write


def chats(*words):
    done = witty("export", *words, "--format", "chat")
    return [json.loads(line) for line in done.stdout.splitlines()], done.stderr


def said(line):
    return [(message["role"], message["content"]) for message in line["messages"]]


def test_a_line_is_the_last_request_with_its_reply():
    agent = Agent(Wire()).user([{"type": "text", "text": "Look"}, image_part()]).read("a", "A").reply("Seen")
    record(agent.user("More").reply("Done").wire.exchanges)
    (line,), stderr = chats("last")
    expected = agent.request()["messages"]
    expected[2] |= {"content": ""}
    expected[2]["tool_calls"][0]["function"]["arguments"] = '{"path":"a"}'
    assert line == {"messages": expected, "tools": agent.request()["tools"]}
    assert stderr == "witty-insight: wrote 1 line\n"


def test_a_compaction_starts_a_line_that_has_what_was_kept():
    agent = Agent(Wire(), headers={"x-session-id": "one"}).user("Read both files")
    agent.read("a", "A").read("b", "B").read("c", "C")
    agent.history[:5] = [{"role": "user", "content": "Summary: a and b were read."}]
    record(agent.reply("Done").wire.exchanges)
    before, after = chats("last")[0]
    assert [content for role, content in said(before) if role != "assistant"][1:] == [
        "Read both files",
        "A",
        "B",
    ]
    assert said(after)[1:] == [
        ("user", "Summary: a and b were read."),
        ("assistant", ""),
        ("tool", "C"),
        ("assistant", "Done"),
    ]


def test_a_history_that_the_provider_keeps_is_put_together():
    wire, tool = Wire(), {"type": "function_call", "call_id": "c1", "name": "read", "arguments": "{}"}
    text = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done"}]}
    result = {"type": "function_call_output", "call_id": "c1", "output": "A"}
    for id, request, item in (
        ("resp_1", {"input": "Read it"}, tool),
        ("resp_2", {"input": [result], "previous_response_id": "resp_1"}, text),
    ):
        response = {"id": id, "object": "response", "status": "completed", "output": [item]}
        wire.send({"model": "m", "instructions": "Be brief."} | request, response, path="/v1/responses")
    record(wire.exchanges)
    assert said(chats("last")[0][0]) == [
        ("system", "Be brief."),
        ("user", "Read it"),
        ("assistant", ""),
        ("tool", "A"),
        ("assistant", "Done"),
    ]


def test_calls_without_ids_are_given_ids_that_their_results_name():
    wire, asked = Wire(), {"role": "user", "parts": [{"text": "Go"}]}
    calls = {"role": "model", "parts": [{"functionCall": {"name": name, "args": {}}} for name in "ab"]}
    results = {
        "role": "user",
        "parts": [{"functionResponse": {"name": n, "response": {"n": n}}} for n in "ba"],
    }
    for contents, reply in (([asked], calls), ([asked, calls, results], {"parts": [{"text": "Done"}]})):
        response = {"candidates": [{"content": reply, "finishReason": "STOP"}]}
        wire.send({"contents": contents}, response, path="/v1beta/models/g:generateContent")
    record(wire.exchanges)
    _, asking, first, second, _ = chats("last")[0][0]["messages"]
    ids = {call["function"]["name"]: call["id"] for call in asking["tool_calls"]}
    assert (first["tool_call_id"], second["tool_call_id"]) == (ids["b"], ids["a"]) != (ids["a"], ids["a"])


def test_what_is_doubtful_is_left_out_and_counted_unless_it_is_asked_for():
    wire = Wire()
    main = Agent(wire, pid=7).user("Why is the build red today?").reply("A test fails.")
    Agent(wire, "Generate a short title.", tools=(), pid=7).user("Why is the build red today?").reply(
        "Red build"
    )
    main.user("Which one?").fail()
    cut = Agent(wire, "Lossy.").user("Lost")
    cut.options["losses"] = ("Some bytes were lost.",)
    record(cut.reply("Partly").wire.exchanges)
    lines, stderr = chats("--all")
    assert [said(line)[-1] for line in lines] == [("assistant", "A test fails.")]
    assert all(f"left out 1 {what};" in stderr for what in ("side call", "failed call", "incomplete session"))
    lines, stderr = chats("--all", "--include", "side", "--include", "failed", "--include", "incomplete")
    assert [said(line)[-1][1] for line in lines] == ["Which one?", "Red build", "Partly"]
    assert "left out" not in stderr


def test_an_imported_export_gives_the_lines_of_its_recording(tmp_path):
    record(recorded_run().exchanges)
    witty("export", "last", "-o", tmp_path / "out.json")
    witty("import", tmp_path / "out.json", "--db", other := tmp_path / "other.db")
    lines, stderr = chats("last", "--db", other)
    assert lines == chats("last")[0] and "made 2 lines without the requests" in stderr
    assert len(chats("last")[0]) == 2


def test_another_systems_trajectories_make_lines_too(tmp_path):
    harbor_job(tmp_path / "job")
    witty("import", tmp_path / "job")
    main, child, continued = chats("--all")[0]
    assert said(child) == [("user", "Look around"), ("assistant", "Seen")]
    assert ("tool", "Done") in said(main) and said(continued)[-1] == ("assistant", "Fixed")


def trained(line):
    return [one["content"] for one in line["messages"] if one["role"] == "assistant" and "weight" not in one]


def test_steps_that_no_model_made_in_this_run_are_mere_context(tmp_path):
    steps = [
        {"source": "user", "message": "Count.", "is_copied_context": True},
        {"source": "agent", "message": "Copied", "is_copied_context": True},
        {"source": "user", "message": "Again."},
        {"source": "agent", "message": "Scripted", "llm_call_count": 0},
        {"source": "user", "message": "Go on."},
        {"source": "agent", "message": "Nine"},
    ]
    steps = [step | {"step_id": number} for number, step in enumerate(steps, 1)]
    file = {"schema_version": "ATIF-v1.8", "agent": {"name": "a", "version": "1"}, "steps": steps}
    witty("import", write(tmp_path / "t.json", file))
    (line,), stderr = chats("last")
    assert (len(line["messages"]), trained(line)) == (6, ["Nine"])
    assert "gave weight 0 to 2 turns" in stderr


def test_a_trace_trains_only_on_its_own_replies():
    record(Agent(Wire()).user("One").reply("First").user("Two").reply("Second").wire.exchanges)
    assert [trained(line) for line in chats("trace", "--all")[0]] == [["First"], ["Second"]]


def test_calls_are_as_the_model_wrote_them():
    written = "<tool_call>\n<function=read>\n<parameter=path>\na\n</parameter>\n</function>\n</tool_call>"
    wire, cut = Wire(), {"id": "c1", "function": {"name": "read", "arguments": '{"path": "/tm'}}
    Agent(wire).user("Read a").reply(written)
    reply = {"choices": [{"message": {"role": "assistant", "tool_calls": [cut]}, "finish_reason": "length"}]}
    wire.send(Agent(wire, "Other.").user("Read b").request(), reply)
    record(wire.exchanges)
    first, second = (line["messages"][-1] for line in chats("--all", "--include", "truncated")[0])
    assert first == {"role": "assistant", "content": written}
    assert second["tool_calls"][0]["function"] == cut["function"]


@pytest.mark.parametrize("is_sent_back", [True, False])
def test_reasoning_and_tags_are_added_when_they_are_asked_for(is_sent_back):
    agent = Agent(Wire(), body={"metadata": {"reward": 1}}).user("One")
    message = {"role": "assistant", "content": "First", "reasoning_content": "Hm."}
    agent.wire.send(agent.request(), {"choices": [{"message": message, "finish_reason": "stop"}]})
    agent.history.append(message if is_sent_back else {"role": "assistant", "content": "First"})
    record(agent.user("Two").reply("Second").wire.exchanges)
    (plain,), (*before, full) = chats("last")[0], chats("last", "--include=reasoning", "--include=tags")[0]
    plain["messages"][2] |= {"reasoning_content": "Hm."} if is_sent_back else {"weight": 0}
    assert [line["messages"][-1] for line in before] == ([] if is_sent_back else [message])
    assert full == plain | {"session_id": answer("list")[0]["id"], "tags": {"reward": "1"}}
    assert "Hm." not in witty("export", "last", "--format", "chat").stdout


@pytest.mark.parametrize(
    ("kind", "start", "rest", "reason"),
    [("truncated", "", "It is", "length"), ("empty", "", "", "stop"), ("prefilled", "It is", " 42.", "stop")],
)
def test_a_reply_that_is_not_whole_or_not_all_the_models_is_left_out(kind, start, rest, reason):
    asked = {"role": "user", "content": "Q", "name": "alice"}
    messages = [asked] + [{"role": "assistant", "content": start}] * bool(start)
    choice = {"message": {"role": "assistant", "content": rest}, "finish_reason": reason}
    request = {"model": "m", "messages": messages, "continue_final_message": bool(start)}
    record([Wire().send(request, {"choices": [choice]})])
    lines, stderr = chats("last")
    assert not lines and f"left out 1 {kind} call" in stderr
    (line,), _ = chats("last", "--include", kind)
    assert line["messages"] == [asked, {"role": "assistant", "content": start + rest}]


def test_a_reply_to_what_a_chat_cannot_hold_is_left_out():
    file = {"type": "file", "file": {"file_id": "file-1"}}
    record(Agent(Wire()).user("Hello").reply("Hi").user([file]).reply("It is a bill.").wire.exchanges)
    (line,), stderr = chats("last")
    assert trained(line) == ["Hi"] and "left out 1 opaque call" in stderr
    assert trained(chats("last", "--include", "opaque")[0][0]) == ["Hi", "It is a bill."]


def test_an_export_takes_several_ids_or_filters_and_needs_no_kind():
    wire = Wire()
    for name in "abc":
        Agent(wire, name, body={"metadata": {"task": name}}).user(f"Query {name}").reply("Done")
    record(wire.exchanges)
    a, b, c = (session["id"] for session in answer("list"))

    def exported(*words):
        return [json.loads(line)["session_id"] for line in witty("export", *words).stdout.splitlines()]

    assert exported(c, a, c) == exported("session", c, a) == [c, a]
    assert exported("--tag", "task=b") == exported("session", "--all", "--tag", "task=b") == [b]
    assert exported("trace", "--tag", "task=b") == [answer("list", "traces", b)[0]["id"]]
    assert json.loads(witty("export", "last").stdout) == document("session", c) == answer("show")
    assert json.loads(witty("export", f"t{a[1:]}").stdout)["extra"]["kind"] == "trace"
    assert "no sessions match" in witty("export", "--tag", "task=d").stderr
    witty("export", a, "--tag", "task", status=2)


@pytest.mark.parametrize(
    ("path", "request_fields"),
    [
        ("/v1/chat/completions", {"temperature": 0, "top_p": 0.9, "max_completion_tokens": 7, "stop": ["x"]}),
        (
            "/v1/messages",
            {"temperature": 0, "top_p": 0.9, "max_tokens": 7, "stop_sequences": ["x"], "seed": None},
        ),
        ("/api/chat", {"options": {"temperature": 0, "top_p": 0.9, "num_predict": 7, "stop": ["x"]}}),
        (
            "/v1beta/models/g:generateContent",
            {
                "generationConfig": {
                    "temperature": 0,
                    "topP": 0.9,
                    "maxOutputTokens": 7,
                    "stopSequences": ["x"],
                }
            },
        ),
    ],
)
def test_sampling_settings_are_exported_under_one_set_of_names(path, request_fields):
    history = {"contents" if "beta" in path else "messages": [{"role": "user", "content": "Q"}]}
    record([Wire().send({"model": "m"} | history | request_fields, {"error": {}}, path=path, status=500)])
    sampling = document("session", "last")["steps"][-1]["extra"]["sampling"]
    assert sampling == {"temperature": 0, "top_p": 0.9, "max_tokens": 7, "stop": ["x"]}
