"""For each dialect, a request with a system prompt, a tool, an image, a tool call and its result."""

from tests.dialects.servers import DASHSCOPE_PATH

PNG = "iVBORw0KGgo="
PNG_URL = f"data:image/png;base64,{PNG}"
SCHEMA = {"type": "object", "properties": {"zone": {"type": "string"}}}
FUNCTION = {"name": "clock", "description": "Tells the time.", "parameters": SCHEMA}
TOOL = {"type": "function", "function": FUNCTION}
ZONE = {"zone": "UTC"}
_ZONE_TEXT = '{"zone": "UTC"}'
_NAMED = {"name": "clock", "description": "Tells the time."}


def _chat(user, arguments=_ZONE_TEXT):
    call = {"id": "t1", "function": {"name": "clock", "arguments": arguments}}
    return [
        {"role": "system", "content": "Be brief."},
        {"role": "user", **user},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "t1", "content": "noon"},
    ]


REQUESTS = {
    "/openai/deployments/m/chat/completions?api-version=1": {
        "tools": [TOOL],
        "messages": _chat(
            {
                "content": [
                    {"type": "text", "text": "Time?"},
                    {"type": "image_url", "image_url": {"url": PNG_URL}},
                ]
            }
        ),
    },
    "/v1/responses": {
        "model": "m",
        "instructions": "Be brief.",
        "tools": [{"type": "function", **FUNCTION}],
        "input": [
            {
                "role": "user",
                "content": [
                    {"type": "input_text", "text": "Time?"},
                    {"type": "input_image", "image_url": PNG_URL},
                ],
            },
            {"type": "function_call", "call_id": "t1", "name": "clock", "arguments": _ZONE_TEXT},
            {"type": "function_call_output", "call_id": "t1", "output": "noon"},
        ],
    },
    "/v1/projects/p/locations/l/publishers/anthropic/models/m:streamRawPredict": {
        "system": [{"type": "text", "text": "Be "}, {"type": "text", "text": "brief."}],
        "tools": [_NAMED | {"input_schema": SCHEMA}],
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Time?"},
                    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}},
                ],
            },
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "t1", "name": "clock", "input": ZONE}],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "noon"}]},
        ],
    },
    "/v1/projects/p/locations/l/publishers/google/models/m:generateContent": {
        "system_instruction": {"parts": [{"text": "Be "}, {"text": "brief."}]},
        "tools": [{"function_declarations": [_NAMED | {"parameters": SCHEMA | {"type": "OBJECT"}}]}],
        "contents": [
            {"parts": [{"text": "Time?"}, {"inline_data": {"mime_type": "image/png", "data": PNG}}]},
            {"role": "model", "parts": [{"functionCall": {"id": "t1", "name": "clock", "args": ZONE}}]},
            {"role": "user", "parts": [{"functionResponse": {"id": "t1", "response": {"output": "noon"}}}]},
        ],
    },
    "/model/m/converse": {
        "system": [{"text": "Be "}, {"cachePoint": {"type": "default"}}, {"text": "brief."}],
        "toolConfig": {
            "tools": [{"toolSpec": _NAMED | {"inputSchema": {"json": SCHEMA}}}, {"cachePoint": {}}]
        },
        "messages": [
            {
                "role": "user",
                "content": [
                    {"guardContent": {"text": {"text": "Time?"}}},
                    {"image": {"format": "png", "source": {"bytes": PNG}}},
                ],
            },
            {
                "role": "assistant",
                "content": [{"toolUse": {"toolUseId": "t1", "name": "clock", "input": ZONE}}],
            },
            {"role": "user", "content": [{"toolResult": {"toolUseId": "t1", "content": [{"text": "noon"}]}}]},
        ],
    },
    DASHSCOPE_PATH.replace("text", "multimodal"): {
        "model": "m",
        "parameters": {"tools": [TOOL]},
        "input": {"messages": _chat({"content": [{"text": "Time?"}, {"image": PNG_URL}]})},
    },
    "/v2/chat": {
        "model": "m",
        "tools": [TOOL],
        "messages": [
            *_chat(
                {
                    "content": [
                        {"type": "text", "text": "Time?"},
                        {"type": "image_url", "image_url": {"url": PNG_URL}},
                    ]
                }
            )[:-1],
            {
                "role": "tool",
                "tool_call_id": "t1",
                "content": [{"type": "document", "document": {"data": "noon"}}],
            },
        ],
    },
    "/v1beta/interactions": {
        "model": "m",
        "system_instruction": "Be brief.",
        "tools": [{"type": "function", **FUNCTION}],
        "input": [
            {
                "type": "user_input",
                "content": [
                    {"type": "text", "text": "Time?"},
                    {"type": "image", "mime_type": "image/png", "data": PNG},
                ],
            },
            {"type": "function_call", "id": "t1", "name": "clock", "arguments": ZONE},
            {"type": "function_result", "call_id": "t1", "result": "noon"},
        ],
    },
    "/api/chat": {
        "model": "m",
        "tools": [TOOL],
        "messages": _chat({"content": "Time?", "images": [PNG]}, ZONE),
    },
}
