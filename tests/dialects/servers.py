"""One answer, as each kind of server gives it: whole, or streamed in fragments of a given size."""

import base64
import json
from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

from tests.dialects.wire import aws_events, encode, json_lines, read, sse
from witty_insight.model.message import Reasoning, Text, ToolCall


class Answer(NamedTuple):
    reasoning: str = "The clock\u2028first."
    text: str = "现在几点 🕰️ data: [DONE]\n\nLet me look."
    calls: tuple = (("t1", "clock", {"zone": "北京", "n": [1, {}]}), ("t2", "clock", {"zone": "UTC"}))
    prompt: int = 120
    cached: int = 100
    completion: int = 30

    def parts(self):
        said = [kind(text) for kind, text in ((Reasoning, self.reasoning), (Text, self.text)) if text]
        return (*said, *(ToolCall(*call) for call in self.calls))


def cut(text, size):
    return [text[at : at + size] for at in range(0, len(text), size)]


def chat_usage(answer, prompt="prompt", completion="completion"):
    return {
        f"{prompt}_tokens": answer.prompt,
        f"{completion}_tokens": answer.completion,
        "total_tokens": answer.prompt + answer.completion,
        f"{prompt}_tokens_details": {"cached_tokens": answer.cached},
    }


def chat_message(answer, arguments=json.dumps):
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": arguments(value)}}
        for id, name, value in answer.calls
    ]
    return {
        "role": "assistant",
        "reasoning_content": answer.reasoning,
        "content": answer.text,
        "tool_calls": calls,
    }


def chat_deltas(answer, size, grow=iter):
    yield {"role": "assistant", "content": ""}
    yield from ({"reasoning_content": text} for text in grow(cut(answer.reasoning, size)))
    yield from ({"content": text} for text in grow(cut(answer.text, size)))
    for index, (id, name, value) in enumerate(answer.calls):
        function = {"name": name, "arguments": ""}
        yield {"tool_calls": [{"index": index, "id": id, "type": "function", "function": function}]}
        for text in grow(cut(json.dumps(value), size)):
            yield {"tool_calls": [{"index": index, "function": {"arguments": text}}]}


def chat_whole(answer):
    choice = {"index": 0, "message": chat_message(answer), "finish_reason": "stop"}
    return {"id": "r1", "model": "m", "choices": [choice], "usage": chat_usage(answer)}


def chat_stream(answer, size):
    head = {"id": "r1", "model": "m", "object": "chat.completion.chunk", "created": 1}
    return [
        *(head | {"choices": [{"index": 0, "delta": delta}]} for delta in chat_deltas(answer, size)),
        head | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
        head | {"choices": [], "usage": chat_usage(answer)},
    ]


def responses_whole(answer):
    summary = [{"type": "summary_text", "text": answer.reasoning}]
    content = [{"type": "output_text", "text": answer.text, "annotations": []}]
    output = [
        {"type": "reasoning", "id": "rs", "summary": summary},
        {"type": "message", "id": "msg", "role": "assistant", "content": content},
        *(
            {
                "type": "function_call",
                "id": f"fc_{id}",
                "call_id": id,
                "name": name,
                "arguments": json.dumps(value),
            }
            for id, name, value in answer.calls
        ),
    ]
    head = {"id": "r1", "object": "response", "model": "m", "status": "completed"}
    return head | {"output": output, "usage": chat_usage(answer, "input", "output")}


def responses_stream(answer, size):
    whole = responses_whole(answer)
    events = [
        {
            "type": "response.created",
            "response": whole | {"status": "in_progress", "output": [], "usage": None},
        }
    ]
    for index, item in enumerate(whole["output"]):
        field, delta, text = {
            "reasoning": ("summary", "reasoning_summary_text", answer.reasoning),
            "message": ("content", "output_text", answer.text),
            "function_call": ("arguments", "function_call_arguments", item.get("arguments")),
        }[item["type"]]
        where = {"output_index": index, "item_id": item["id"], "content_index": 0, "summary_index": 0}
        events.append(where | {"type": "response.output_item.added", "item": item | {field: item[field][:0]}})
        if field == "content":
            events.append(
                where | {"type": "response.content_part.added", "part": item[field][0] | {"text": ""}}
            )
        events += [where | {"type": f"response.{delta}.delta", "delta": piece} for piece in cut(text, size)]
        events.append(where | {"type": "response.output_item.done", "item": item})
    return [*events, {"type": "response.completed", "response": whole}]


def anthropic_whole(answer):
    content = [
        {"type": "thinking", "thinking": answer.reasoning, "signature": "c2ln"},
        {"type": "text", "text": answer.text},
        *({"type": "tool_use", "id": id, "name": name, "input": value} for id, name, value in answer.calls),
    ]
    usage = {
        "input_tokens": answer.prompt - answer.cached,
        "cache_read_input_tokens": answer.cached,
        "output_tokens": answer.completion,
    }
    head = {"type": "message", "id": "r1", "model": "m", "role": "assistant"}
    return head | {"content": content, "stop_reason": "end_turn", "usage": usage}


def anthropic_stream(answer, size):
    whole = anthropic_whole(answer)
    opening = whole | {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": opening}, {"type": "ping"}]
    for index, block in enumerate(whole["content"]):
        if block["type"] == "tool_use":
            blank = {"input": {}}
            deltas = [
                {"type": "input_json_delta", "partial_json": text}
                for text in cut(json.dumps(block["input"]), size)
            ]
        else:
            blank = {field: "" for field in block if field != "type"}
            deltas = [
                {"type": f"{field}_delta", field: text}
                for field in blank
                for text in ([block[field]] if field == "signature" else cut(block[field], size))
            ]
        events.append({"type": "content_block_start", "index": index, "content_block": block | blank})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    closing = {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": answer.completion}}
    return [*events, {"type": "message_delta", **closing}, {"type": "message_stop"}]


def bedrock_chunks(events):
    return aws_events({"chunk": {"bytes": base64.b64encode(encode(event)).decode()}} for event in events)


def gemini_parts(answer, size):
    return [
        *({"text": text, "thought": True} for text in cut(answer.reasoning, size)),
        *({"text": text} for text in cut(answer.text, size)),
        *({"functionCall": {"id": id, "name": name, "args": value}} for id, name, value in answer.calls),
    ]


def gemini_chunk(parts, **candidate):
    content = {"role": "model", "parts": parts}
    return {"responseId": "r1", "modelVersion": "m", "candidates": [{"content": content, **candidate}]}


def gemini_usage(answer, completion):
    counts = {"promptTokenCount": answer.prompt, "cachedContentTokenCount": answer.cached}
    return {"usageMetadata": counts | {"candidatesTokenCount": completion}}


def gemini_whole(answer):
    return gemini_chunk(gemini_parts(answer, 10**6), finishReason="STOP") | gemini_usage(
        answer, answer.completion
    )


def gemini_stream(answer, size):
    return [
        *(gemini_chunk([part]) | gemini_usage(answer, 1) for part in gemini_parts(answer, size)),
        gemini_chunk([{"text": ""}], finishReason="STOP") | gemini_usage(answer, answer.completion),
    ]


def converse_whole(answer):
    content = [
        {"reasoningContent": {"reasoningText": {"text": answer.reasoning, "signature": "c2ln"}}},
        {"text": answer.text},
        *({"toolUse": {"toolUseId": id, "name": name, "input": value}} for id, name, value in answer.calls),
    ]
    usage = {
        "inputTokens": answer.prompt - answer.cached,
        "cacheReadInputTokens": answer.cached,
        "outputTokens": answer.completion,
    }
    return {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": "end_turn",
        "usage": usage,
    }


def converse_stream(answer, size):
    def delta(index, **delta):
        return {"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}}

    events = [
        {"messageStart": {"role": "assistant"}},
        *(delta(0, reasoningContent={"text": text}) for text in cut(answer.reasoning, size)),
        delta(0, reasoningContent={"signature": "c2ln"}),
        *(delta(1, text=text) for text in cut(answer.text, size)),
    ]
    for index, (id, name, value) in enumerate(answer.calls, 2):
        start = {"toolUse": {"toolUseId": id, "name": name}}
        events.append({"contentBlockStart": {"contentBlockIndex": index, "start": start}})
        events += [delta(index, toolUse={"input": text}) for text in cut(json.dumps(value), size)]
        events.append({"contentBlockStop": {"contentBlockIndex": index}})
    return [
        *events,
        {"messageStop": {"stopReason": "end_turn"}},
        {"metadata": {"usage": converse_whole(answer)["usage"]}},
    ]


def dashscope_event(answer, message, reason):
    output = {"choices": [{"message": message, "finish_reason": reason}]}
    return {"request_id": "r1", "output": output, "usage": chat_usage(answer, "input", "output")}


def dashscope_whole(answer):
    return dashscope_event(answer, chat_message(answer), "stop")


def dashscope_stream(answer, size, grow=iter):
    running = answer._replace(completion=1)
    events = [dashscope_event(running, delta, "null") for delta in chat_deltas(answer, size, grow)]
    return [*events, dashscope_event(answer, {"content": ""}, "stop")]


def ollama_whole(answer):
    message = chat_message(answer, arguments=dict)
    message["thinking"] = message.pop("reasoning_content")
    counts = {
        "prompt_eval_count": answer.prompt,
        "prompt_eval_cached_count": answer.cached,
        "eval_count": answer.completion,
    }
    return {"model": "m", "message": message, "done": True, "done_reason": "stop", **counts}


def ollama_stream(answer, size):
    whole = ollama_whole(answer)
    deltas = [
        *({"thinking": text} for text in cut(answer.reasoning, size)),
        *({"content": text} for text in cut(answer.text, size)),
        *({"tool_calls": [call]} for call in whole["message"]["tool_calls"]),
    ]
    return [
        *({"model": "m", "message": delta, "done": False} for delta in deltas),
        whole | {"message": {"content": ""}},
    ]


def cohere_whole(answer):
    content = [{"type": "thinking", "thinking": answer.reasoning}, {"type": "text", "text": answer.text}]
    message = {"role": "assistant", "content": content, "tool_calls": chat_message(answer)["tool_calls"]}
    tokens = {"input_tokens": float(answer.prompt), "output_tokens": answer.completion}
    usage = {
        "billed_units": {"input_tokens": 1, "output_tokens": 1},
        "tokens": tokens,
        "cached_tokens": answer.cached,
    }
    return {"id": "r1", "message": message, "finish_reason": "COMPLETE", "usage": usage}


def cohere_stream(answer, size):
    def event(kind, index, **message):
        return {"type": kind, "index": index, "delta": {"message": message}}

    whole = cohere_whole(answer)
    events = [
        {"type": "message-start", "id": "r1", "delta": {"message": {"role": "assistant", "content": []}}}
    ]
    for index, block in enumerate(whole["message"]["content"]):
        kind = block["type"]
        events.append(event("content-start", index, content=block | {kind: ""}))
        events += [event("content-delta", index, content={kind: text}) for text in cut(block[kind], size)]
        events.append({"type": "content-end", "index": index})
    for index, (id, name, value) in enumerate(answer.calls):
        events.append(
            event(
                "tool-call-start", index, tool_calls={"id": id, "function": {"name": name, "arguments": ""}}
            )
        )
        events += [
            event("tool-call-delta", index, tool_calls={"function": {"arguments": text}})
            for text in cut(json.dumps(value), size)
        ]
        events.append({"type": "tool-call-end", "index": index})
    return [*events, {"type": "message-end", "delta": {"finish_reason": "COMPLETE", "usage": whole["usage"]}}]


def interaction_whole(answer):
    steps = [
        {"type": "thought", "signature": "c2ln", "summary": [{"type": "text", "text": answer.reasoning}]},
        {"type": "model_output", "content": [{"type": "text", "text": answer.text}]},
        *(
            {"type": "function_call", "id": id, "name": name, "arguments": value}
            for id, name, value in answer.calls
        ),
    ]
    usage = {
        "total_input_tokens": answer.prompt,
        "total_cached_tokens": answer.cached,
        "total_output_tokens": answer.completion,
    }
    return {
        "id": "r1",
        "object": "interaction",
        "model": "m",
        "steps": steps,
        "usage": usage,
        "status": "completed",
    }


def interaction_stream(answer, size):
    whole = interaction_whole(answer)
    thought = [
        {"type": "thought_summary", "content": {"type": "text", "text": text}}
        for text in cut(answer.reasoning, size)
    ]
    steps = [
        ({"type": "thought"}, [*thought, {"type": "thought_signature", "signature": "c2ln"}]),
        ({"type": "model_output"}, [{"type": "text", "text": text} for text in cut(answer.text, size)]),
    ]
    for call in whole.pop("steps")[2:]:
        deltas = [
            {"type": "arguments_delta", "arguments": text}
            for text in cut(json.dumps(call["arguments"]), size)
        ]
        steps.append((call | {"arguments": {}}, deltas))
    events = [{"event_type": "interaction.created", "interaction": {"id": "r1", "status": "in_progress"}}]
    for index, (step, deltas) in enumerate(steps):
        events.append({"event_type": "step.start", "index": index, "step": step})
        events += [{"event_type": "step.delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"event_type": "step.stop", "index": index})
    return [*events, {"event_type": "interaction.completed", "interaction": whole}]


class Server(NamedTuple):
    dialect: str
    path: str
    request: dict
    whole: Callable
    stream: Callable
    frame: Callable = sse

    def reply(self, body, status=200):
        """To a body, or to a list of events."""
        return read(
            self.path, self.request, self.frame(body) if isinstance(body, list) else body, status
        ).reply


MESSAGES = {"model": "m", "messages": [{"role": "user", "content": "Time?"}]}
CONTENTS = {"contents": [{"role": "user", "parts": [{"text": "Time?"}]}]}
DASHSCOPE_PATH = "/api/v1/services/aigc/text-generation/generation"
DASHSCOPE_INPUT = {"model": "m", "input": {"messages": MESSAGES["messages"]}}

CHAT = Server("openai-chat", "/v1/chat/completions", MESSAGES, chat_whole, chat_stream)
RESPONSES = Server(
    "openai-responses", "/v1/responses", {"model": "m", "input": "Time?"}, responses_whole, responses_stream
)
ANTHROPIC = Server("anthropic", "/v1/messages", MESSAGES, anthropic_whole, anthropic_stream)
GEMINI = Server("gemini", "/v1beta/models/m:streamGenerateContent", CONTENTS, gemini_whole, gemini_stream)
CONVERSE = Server(
    "bedrock-converse",
    "/model/m/converse-stream",
    {"messages": [{"role": "user", "content": [{"text": "Time?"}]}]},
    converse_whole,
    converse_stream,
    aws_events,
)
DASHSCOPE = Server(
    "dashscope",
    DASHSCOPE_PATH,
    DASHSCOPE_INPUT | {"parameters": {"incremental_output": True}},
    dashscope_whole,
    dashscope_stream,
)
OLLAMA = Server("ollama", "/api/chat", MESSAGES, ollama_whole, ollama_stream, json_lines)
COHERE = Server("cohere", "/v2/chat", MESSAGES, cohere_whole, cohere_stream)
INTERACTIONS = Server(
    "gemini-interactions", "/v1beta/interactions", RESPONSES.request, interaction_whole, interaction_stream
)
SERVERS = {
    **{
        server.dialect: server
        for server in (CHAT, RESPONSES, ANTHROPIC, GEMINI, CONVERSE, DASHSCOPE, OLLAMA, COHERE, INTERACTIONS)
    },
    "responses-on-a-websocket": RESPONSES._replace(frame=json_lines),
    "anthropic-on-bedrock": ANTHROPIC._replace(
        path="/model/us.anthropic.m/invoke-with-response-stream", frame=bedrock_chunks
    ),
    "nova-on-bedrock": CONVERSE._replace(
        path="/model/us.amazon.nova-pro-v1:0/invoke-with-response-stream", frame=bedrock_chunks
    ),
    "gemini-as-an-array": GEMINI._replace(frame=lambda events: json.dumps(events, indent=2).encode()),
    "gemini-in-code-assist": GEMINI._replace(
        path="/v1internal:streamGenerateContent",
        request={"model": "m", "request": CONTENTS},
        frame=lambda events: sse([{"response": event} for event in events]),
    ),
    "dashscope-cumulative": DASHSCOPE._replace(
        request=DASHSCOPE_INPUT, stream=lambda answer, size: dashscope_stream(answer, size, accumulate)
    ),
}
