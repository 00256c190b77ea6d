"""Searches, sources, refusals, billing and unknown parts in Gemini, Bedrock, Cohere, Ollama and DashScope."""

import pytest

from tests.dialects.servers import (
    COHERE,
    CONVERSE,
    DASHSCOPE,
    GEMINI,
    INTERACTIONS,
    OLLAMA,
    Answer,
    gemini_chunk,
)
from tests.dialects.wire import history, read
from tests.support.dialogue import Wire, sessions
from witty_insight.model.call import Billing, Usage
from witty_insight.model.json_text import dumps
from witty_insight.model.message import Citation, Image, Reasoning, Text, ToolCall, ToolResult, Unknown

URL = "https://tides.test/7"
PAGE = Citation(url=URL, title="Tides")
GROUNDED = {
    "webSearchQueries": ["", "tides", "ferry"],
    "groundingChunks": [{"web": {"uri": URL, "title": "Tides"}}],
}


def name_of(server):
    return getattr(server, "dialect", "")


def converse(*content, **more):
    return CONVERSE.reply(
        {"output": {"message": {"content": list(content)}}, "stopReason": "end_turn"} | more
    )


def interaction(*steps, **more):
    return INTERACTIONS.reply({"id": "r1", "status": "completed", "steps": list(steps)} | more)


@pytest.mark.parametrize(
    ("server", "event"),
    [
        (GEMINI, {"hologram": {"text": "x"}}),
        (CONVERSE, {"hologram": {"text": "x"}}),
        (OLLAMA, {"hologram": {"text": "x"}}),
        (DASHSCOPE, {"hologram": {"text": "x"}}),
        (COHERE, {"type": "hologram", "delta": {"message": {"content": {"text": "x"}}}}),
        (INTERACTIONS, {"event_type": "hologram", "index": 1, "delta": {"type": "text", "text": "x"}}),
    ],
    ids=name_of,
)
def test_an_unknown_event_is_kept_and_changes_nothing_else(server, event):
    events = server.stream(Answer(), 9)
    reply = server.reply([*events[:4], event, *events[4:]])
    assert reply.message.parts == (*Answer().parts(), Unknown("event `hologram`", dumps(event)))


def test_an_unknown_part_is_kept_and_is_no_tool_call():
    keyed, typed = {"holo_call": {"name": "x"}}, {"type": "holo_call", "id": "1", "name": "x"}
    assert converse(keyed).message.parts == (Unknown("block `holo_call`", dumps(keyed)),)
    assert interaction(typed).message.parts == (Unknown("step `holo_call`", dumps(typed)),)
    reply = COHERE.reply({"message": {"content": [typed]}, "finish_reason": "COMPLETE"})
    assert reply.message.parts == (Unknown("block `holo_call`", dumps(typed)),)
    part = {"holoCall": {"name": "x"}}
    assert GEMINI.reply(gemini_chunk([part])).message.parts == (Unknown("part `holoCall`", dumps(part)),)


def test_an_unknown_delta_is_kept():
    (part,) = CONVERSE.reply([{"contentBlockDelta": {"delta": {"holo": "kept"}}}]).message.parts
    assert (part.kind, "kept" in part.json) == ("block `holo`", True)
    events = INTERACTIONS.stream(Answer(), 9)
    events.insert(2, {"event_type": "step.delta", "index": 0, "delta": {"type": "holo", "text": "kept"}})
    assert INTERACTIONS.reply(events).message.parts == (
        *Answer().parts(),
        Unknown("delta `holo`", dumps(events[2])),
    )


def test_an_unknown_step_of_a_request_is_not_the_users():
    sent = [{"type": "user_input", "content": "Time?"}, {"type": "holo", "content": "x"}]
    call = read(INTERACTIONS.path, {"model": "m", "input": sent})
    assert history(call) == [("user", Text("Time?"))]
    assert [part.kind for part in call.request.history.unknown] == ["step `holo`"]


@pytest.mark.parametrize(("model", "searches"), [("gemini-2.5-pro", 1), ("gemini-3-pro", 2)])
def test_geminis_grounding_is_a_search_that_the_server_ran(model, searches):
    chunks = [gemini_chunk([{"text": text}], groundingMetadata=GROUNDED) for text in ("At ", "six.")]
    reply = GEMINI.reply([chunk | {"modelVersion": model} for chunk in chunks])
    assert reply.message.parts == (
        Text("At six."),
        ToolCall("google_search_1", "google_search", {"queries": ["tides", "ferry"]}, on_server=True),
        ToolResult("google_search_1", (Text(f"Tides {URL}"),), "google_search"),
        PAGE,
    )
    assert reply.billing == Billing(web_searches=searches)


def test_a_search_that_geminis_parts_show_is_not_added_again():
    part = {"toolCall": {"id": "s1", "toolType": "GOOGLE_SEARCH_WEB"}}
    reply = GEMINI.reply(gemini_chunk([part], groundingMetadata=GROUNDED))
    assert reply.message.parts == (
        ToolCall("s1", "google_search_web", {}, on_server=True),
        ToolResult("s1", (Text(f"Tides {URL}"),), "google_search"),
        PAGE,
    )


@pytest.mark.parametrize(("status", "failed"), [("SUCCESS", False), ("PAYWALL", True)])
def test_a_page_that_gemini_could_not_fetch_is_a_failed_tool(status, failed):
    pages = {"urlMetadata": [{"retrievedUrl": URL, "urlRetrievalStatus": f"URL_RETRIEVAL_STATUS_{status}"}]}
    call, result = GEMINI.reply(gemini_chunk([], urlContextMetadata=pages)).message.parts
    assert (call.arguments, result.call_id, result.is_error) == ({"urls": [URL]}, call.id, failed)


@pytest.mark.parametrize(
    ("ending", "refused", "detail"),
    [
        ({"finishReason": "MALFORMED_FUNCTION_CALL", "finishMessage": "print("}, False, "print("),
        (
            {
                "finishReason": "SAFETY",
                "safetyRatings": [{"category": "A"}, {"category": "B", "blocked": True}],
            },
            True,
            "B",
        ),
        ({"finishReason": "STOP"}, False, ""),
    ],
)
def test_gemini_says_why_it_stopped(ending, refused, detail):
    reply = GEMINI.reply(gemini_chunk([], **ending))
    assert (reply.refused, reply.finish_detail) == (refused, detail)


def test_a_blocked_prompt_is_refused_with_its_reason():
    reply = GEMINI.reply(
        {"promptFeedback": {"blockReason": "MODEL_ARMOR", "blockReasonMessage": "A jailbreak."}}
    )
    assert (reply.refused, reply.finish_detail) == (True, "A jailbreak.")


def test_a_continued_reply_answers_one_query_in_one_conversation():
    wire, path = Wire(), GEMINI.path
    asked = GEMINI.request["contents"]
    wire.send({"contents": asked}, gemini_chunk([{"text": "It is"}], finishReason="CONTINUATION"), path=path)
    wire.send(
        {"contents": asked, "continuationToken": "dA"},
        gemini_chunk([{"text": " noon."}], finishReason="STOP"),
        path=path,
    )
    later = [
        {"role": "model", "parts": [{"text": "It is noon."}]},
        {"role": "user", "parts": [{"text": "Thanks."}]},
    ]
    wire.send({"contents": asked + later}, gemini_chunk([{"text": "Bye."}], finishReason="STOP"), path=path)
    assert sessions(wire) == [
        ["user: Time?", "agent: It is", "agent:  noon.", "user: Thanks.", "agent: Bye."]
    ]


def test_interactions_are_linked_by_their_ids_and_continuations():
    def saying(text):
        return {"type": "model_output", "content": [{"type": "text", "text": text}]}

    answered = {
        "model": "m",
        "previous_interaction_id": "r1",
        "input": [{"type": "function_result", "call_id": "t1", "result": "12"}],
    }
    wire = Wire()
    for sent, id, status, step in (
        (
            INTERACTIONS.request,
            "r1",
            "requires_action",
            {"type": "function_call", "id": "t1", "name": "clock"},
        ),
        (answered, "r2", "requires_continuation", saying("It is")),
        (
            {"model": "m", "previous_interaction_id": "r2", "continuation_token": "dA"},
            "r3",
            "completed",
            saying("noon."),
        ),
    ):
        wire.send(sent, {"id": id, "status": status, "steps": [step]}, path=INTERACTIONS.path)
    assert sessions(wire) == [["user: Time?", "agent: clock()=12", "agent: It is", "agent: noon."]]


def test_geminis_sound_is_counted_within_its_totals():
    def details(sound):
        return [{"modality": "TEXT", "tokenCount": 1}, {"modality": "AUDIO", "tokenCount": sound}]

    usage = {
        "promptTokenCount": 9,
        "promptTokensDetails": details(8),
        "cacheTokensDetails": details(4),
        "candidatesTokenCount": 3,
        "candidatesTokensDetails": details(2),
    }
    assert GEMINI.reply({"usageMetadata": usage}).usage == Usage(
        prompt_tokens=9,
        completion_tokens=3,
        input_audio_tokens=8,
        cached_audio_tokens=4,
        output_audio_tokens=2,
    )


@pytest.mark.parametrize(
    ("server", "setting"),
    [
        (GEMINI, {"generation_config": {"thinking_config": {"thinking_level": "LOW"}}}),
        (INTERACTIONS, {"generation_config": {"thinking_level": "low"}}),
        (CONVERSE, {"outputConfig": {"effort": "low"}}),
        (CONVERSE, {"additionalModelRequestFields": {"output_config": {"effort": "low"}}}),
        (CONVERSE, {"additionalModelRequestFields": {"reasoning_effort": "low"}}),
        (CONVERSE, {"additionalModelRequestFields": {"reasoningConfig": {"maxReasoningEffort": "low"}}}),
        (OLLAMA, {"think": "low"}),
        (DASHSCOPE, {"parameters": {"reasoning_effort": "low"}}),
    ],
    ids=name_of,
)
def test_reasoning_effort(server, setting):
    assert read(server.path, server.request | setting).request.reasoning_effort == "low"


def test_the_blocks_that_an_interaction_is_sent_are_one_message():
    sent = [{"type": "text", "text": "What?"}, {"type": "image", "mime_type": "image/png", "data": "eA=="}]
    call = read(INTERACTIONS.path, {"model": "m", "input": sent})
    assert history(call) == [("user", Text("What?"), Image("image/png", "eA=="))]


def test_an_interactions_reply_leaves_out_its_input_and_keeps_its_texts_apart():
    steps = [("user_input", "Time?"), ("model_output", "One."), ("model_output", "Two.")]
    reply = interaction(
        *({"type": kind, "content": [{"type": "text", "text": text}]} for kind, text in steps)
    )
    assert reply.message.parts == (Text("One."), Text("Two."))


def test_an_interactions_failures_are_marked():
    assert interaction(status="failed", errors=[{"message": "No."}]).error == "No."
    (result,) = interaction({"type": "url_context_result", "call_id": "u1", "is_error": True}).message.parts
    assert result.is_error


def test_an_interaction_without_its_reply_says_so():
    waiting = {"id": "r1", "object": "interaction", "status": "in_progress"}
    call = read(INTERACTIONS.path, INTERACTIONS.request | {"background": True}, waiting)
    assert "background" in call.reply.problems[0]
    assert "`outputs`" in interaction(outputs=[{"type": "text", "text": "x"}]).problems[0]


def test_bedrocks_cited_text_is_one_text_with_its_sources():
    citation = {"title": "Tides", "location": {"web": {"url": URL}}}
    whole = converse(
        {"text": "At "},
        {"citationsContent": {"content": [{"text": "six"}], "citations": [citation]}},
        {"text": "."},
    )
    deltas = [(0, {"text": "At "}), (1, {"citation": citation}), (1, {"text": "six"}), (2, {"text": "."})]
    streamed = CONVERSE.reply(
        [{"contentBlockDelta": {"contentBlockIndex": at, "delta": delta}} for at, delta in deltas]
    )
    assert whole.message.parts == streamed.message.parts == (Text("At six."), PAGE)
    assert converse({"text": "One."}, {"text": "Two."}).message.parts == (Text("One."), Text("Two."))


def test_bedrocks_guardrail_is_a_refusal():
    reply = converse(stopReason="guardrail_intervened", trace={"guardrail": {"actionReason": "Blocked."}})
    assert (reply.refused, reply.finish_detail) == (True, "Blocked.")


def test_coheres_plan_is_reasoning_and_its_sources_are_citations():
    citation = {"sources": [{"type": "document", "id": "d0", "document": {"url": URL, "title": "Tides"}}]}
    whole = COHERE.reply(
        {"message": {"tool_plan": "I will look.", "citations": [citation]}, "finish_reason": "COMPLETE"}
    )
    deltas = [
        ("tool-plan-delta", {"tool_plan": "I will"}),
        ("tool-plan-delta", {"tool_plan": " look."}),
        ("citation-start", {"citations": citation}),
    ]
    streamed = COHERE.reply([{"type": kind, "delta": {"message": message}} for kind, message in deltas])
    assert whole.message.parts == streamed.message.parts == (Reasoning("I will look."), PAGE)


def test_dashscopes_search_is_shown_once():
    output = {
        "text": "At six.",
        "finish_reason": "stop",
        "search_info": {"search_results": [{"url": URL, "title": "Tides"}]},
    }
    reply = DASHSCOPE.reply({"output": output, "usage": {"plugins": {"search": {"count": 1}}}})
    _, call, result, source = reply.message.parts
    assert (call.on_server, result.call_id, source, reply.billing.web_searches) == (True, call.id, PAGE, 1)
