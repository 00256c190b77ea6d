"""Each part, step, event and count of the pinned google-genai SDK is read, or ignored for a stated reason."""

import pytest
from google.genai import interactions, types

from tests.dialects.sdk_types import fields, kinds, with_value
from tests.dialects.servers import GEMINI, INTERACTIONS, gemini_chunk
from tests.dialects.wire import read
from witty_insight.model.message import Citation, Reasoning, ToolCall, ToolResult, Unknown

AUDIO = [{"modality": "AUDIO", "tokenCount": 3}]
SOUND = [{"modality": "audio", "tokens": 3}]
SOURCE = {"uri": "https://a.test"}
SETTING = "It says how to process the part beside it."
STATISTIC = "It describes the text, and changes neither it nor its price."

PARTS = {
    "audioTranscription": {"text": "x"},
    "codeExecutionResult": {"output": "x"},
    "executableCode": {"code": "x"},
    "fileData": {"fileUri": "gs://x"},
    "functionCall": {"name": "x"},
    "functionResponse": {"name": "x"},
    "inlineData": {"mimeType": "image/png", "data": "eA=="},
    "text": "x",
    "thought": True,
    "thoughtSignature": "c2ln",
    "toolCall": {"toolType": "URL_CONTEXT"},
    "toolResponse": {"id": "x"},
}
IGNORED_PARTS = {
    **dict.fromkeys(("mediaResolution", "mediaProcessing", "videoMetadata", "speechMetadata"), SETTING),
    **dict.fromkeys(("documentMetadata", "spreadsheetMetadata", "audioMetadata", "imageMetadata"), SETTING),
    "partMetadata": "It is the client's own note, which the model does not see.",
}
CANDIDATE = {
    "citationMetadata": {"citations": [SOURCE]},
    "content": {"parts": [{"text": "other"}]},
    "finishMessage": "x",
    "finishReason": "MAX_TOKENS",
    "groundingMetadata": {"webSearchQueries": ["x"]},
    "index": 1,
    "safetyRatings": [{"category": "HARM_CATEGORY_HARASSMENT", "blocked": True}],
    "urlContextMetadata": {"urlMetadata": [{"retrievedUrl": "https://a.test"}]},
}
IGNORED_CANDIDATE = {
    **dict.fromkeys(("avgLogprobs", "logprobsResult"), STATISTIC),
    "tokenCount": "The response's usage has it too.",
    "continuationToken": "It is read from the request that sends it back.",
}
GROUNDING = {
    "groundingChunks": [{"web": SOURCE}],
    **{name: ["x"] for name in ("webSearchQueries", "imageSearchQueries", "retrievalQueries")},
}
IGNORED_GROUNDING = {
    **dict.fromkeys(("groundingSupports", "retrievalMetadata"), STATISTIC),
    **dict.fromkeys(
        ("searchEntryPoint", "googleMapsWidgetContextToken", "sourceFlaggingUris"), "It is for a widget."
    ),
}
USAGE = {
    **{
        f"{name}TokenCount": 7
        for name in ("prompt", "candidates", "cachedContent", "thoughts", "toolUsePrompt")
    },
    **{f"{name}TokensDetails": AUDIO for name in ("prompt", "candidates", "cache", "toolUsePrompt")},
    "totalTokenCount": 30,
    "trafficType": "ON_DEMAND_FLEX",
    "serviceTier": "flex",
}
INTERACTION_USAGE = {
    **{f"total_{name}_tokens": 7 for name in ("input", "output", "cached", "thought", "tool_use")},
    **{f"{name}_tokens_by_modality": SOUND for name in ("input", "output", "cached", "tool_use")},
    "grounding_tool_count": [{"type": "google_search", "count": 2}],
}
IGNORED_INTERACTION_USAGE = {
    "total_tokens": "It is the sum of the others.",
    "initial_input_tokens": "It is a part of the input that has no price of its own.",
    **dict.fromkeys(
        ("total_audio_seconds", "total_audio_video_seconds", "total_standby_seconds"),
        "It is a length of time, which a trajectory has no count for.",
    ),
}
IGNORED_ANNOTATIONS = dict.fromkeys(
    ("audio_timing", "speech_metadata", "word_info", "image_metadata"), STATISTIC
)


def unknown_in(reply):
    return [part.kind for part in reply.message.parts if isinstance(part, Unknown)]


def with_part(more):
    """`thought` only says what the text beside it is."""
    return GEMINI.reply(gemini_chunk([more | ({"text": "a"} if "thought" in more else {})]))


def with_candidate(more):
    chunk = gemini_chunk([{"text": "a"}], finishReason="STOP")
    first = chunk["candidates"][0]
    return GEMINI.reply([chunk, chunk | {"candidates": [first | more]}])


def with_usage(more):
    counts = {"promptTokenCount": 10, "candidatesTokenCount": 20, "thoughtsTokenCount": 5}
    return GEMINI.reply(gemini_chunk([]) | {"usageMetadata": counts | more})


def with_steps(*steps, **more):
    return INTERACTIONS.reply({"id": "r1", "status": "completed", "steps": list(steps), **more})


def with_output(block):
    return with_steps({"type": "model_output", "content": [block]})


def wire_kinds(union, tag="type"):
    """The SDK adds a kind of its own to each union, for what it does not know."""
    return sorted(kinds(union, tag).keys() - {"UNKNOWN"})


@pytest.mark.parametrize(
    ("shape", "samples", "ignored", "reply_with"),
    [
        (types.Part, PARTS, IGNORED_PARTS, with_part),
        (types.Candidate, CANDIDATE, IGNORED_CANDIDATE, with_candidate),
        (
            types.GroundingMetadata,
            GROUNDING,
            IGNORED_GROUNDING,
            lambda more: with_candidate({"groundingMetadata": more}),
        ),
        (
            types.GroundingChunk,
            {
                "web": SOURCE,
                "maps": SOURCE,
                "retrievedContext": SOURCE,
                "image": {"sourceUri": "https://a.test"},
            },
            {},
            lambda more: with_candidate(with_value({}, "groundingMetadata.groundingChunks", [more])),
        ),
        (types.GenerateContentResponseUsageMetadata, USAGE, {}, with_usage),
        (
            interactions.Usage,
            INTERACTION_USAGE,
            IGNORED_INTERACTION_USAGE,
            lambda more: with_steps(usage=more),
        ),
    ],
    ids=["part", "candidate", "grounding", "source", "usage", "interaction-usage"],
)
def test_each_field_changes_the_reply_or_is_ignored(shape, samples, ignored, reply_with):
    assert fields(shape).keys() == samples.keys() | ignored.keys()
    for name, value in samples.items():
        reply = reply_with({name: value})
        assert reply != reply_with({}), name
        assert not unknown_in(reply), name
    for name in ignored:
        assert reply_with({name: {"a": 1}}) == reply_with({}), name


def test_a_thought_is_not_the_answer():
    assert with_part({"thought": True}).message.parts == (Reasoning("a"),)


@pytest.mark.parametrize("kind", wire_kinds(interactions.Step))
def test_each_step_is_read(kind):
    text = [{"type": "text", "text": "x"}]
    step = {"type": kind, "id": "t1", "call_id": "t1", "content": text, "summary": text, "result": text}
    call = read(INTERACTIONS.path, {"model": "m", "input": [step]})
    (part,) = call.request.history.message.parts
    if kind.endswith("_call"):
        assert (type(part), part.id, part.on_server) == (ToolCall, "t1", kind != "function_call")
    elif kind.endswith("_result"):
        assert (type(part), part.call_id, part.content[0].text) == (ToolResult, "t1", "x")
    else:
        assert part.text == "x"


@pytest.mark.parametrize("kind", wire_kinds(interactions.Content))
def test_each_block_is_read(kind):
    (part,) = with_output({"type": kind, "text": "x", "uri": "gs://x"}).message.parts
    assert not isinstance(part, Unknown)


@pytest.mark.parametrize(
    "kind", sorted({*wire_kinds(interactions.Annotation), *wire_kinds(interactions.ImageAnnotation)})
)
def test_each_annotation_is_a_citation_or_is_ignored(kind):
    reply = with_output({"type": "text", "annotations": [{"type": kind, "url": "https://a.test"}]})
    assert reply.message.parts == (() if kind in IGNORED_ANNOTATIONS else (Citation(url="https://a.test"),))


@pytest.mark.parametrize("kind", wire_kinds(interactions.StepDeltaData))
def test_each_delta_changes_its_step(kind):
    of_other_steps = {
        "arguments_delta": "function_call",
        "thought_signature": "thought",
        "thought_summary": "thought",
    }
    step = kind if kind in wire_kinds(interactions.Step) else of_other_steps.get(kind, "model_output")
    delta = {
        "type": kind,
        "text": "x",
        "arguments": '{"a": 1}',
        "result": "x",
        "signature": "c2ln",
        "annotations": [{"type": "url_citation", "url": "https://a.test"}],
        "content": {"type": "text", "text": "x"} if kind == "thought_summary" else None,
    }
    start = {"event_type": "step.start", "index": 0, "step": {"type": step}}
    reply = INTERACTIONS.reply([start, {"event_type": "step.delta", "index": 0, "delta": delta}])
    assert not unknown_in(reply)
    # A client's own result, told back to it, is no part of the reply.
    assert (reply.message == INTERACTIONS.reply([start]).message) == (kind == "function_result")


@pytest.mark.parametrize("kind", wire_kinds(interactions.InteractionSSEEvent, "event_type"))
def test_each_event_changes_the_reply(kind):
    usage = {"usage": {"total_input_tokens": 7}}
    bodies = {
        "error": {"error": {"message": "No."}},
        "interaction.created": {"interaction": {"id": "r1"}},
        "interaction.status_update": {"status": "cancelled"},
        "interaction.completed": {"interaction": usage},
        "step.start": {"index": 1, "step": {"type": "function_call", "name": "clock"}},
        "step.delta": {"index": 0, "delta": {"type": "text", "text": "x"}},
        "step.stop": usage,
    }
    before = [{"event_type": "step.start", "index": 0, "step": {"type": "model_output"}}] * 2
    reply = INTERACTIONS.reply([*before, {"event_type": kind} | bodies[kind]])
    assert reply != INTERACTIONS.reply(before)
    assert not unknown_in(reply)
