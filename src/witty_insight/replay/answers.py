"""Responses of the replay's own: errors in each provider's shape, token counts, lists of models and so on."""

import re
from collections.abc import Collection
from contextlib import suppress

import msgspec
from msgspec import Struct

from witty_insight.dialects import anthropic, bedrock_converse, cohere, dashscope, gemini, ollama, path_of
from witty_insight.model.exchange import Exchange, Headers
from witty_insight.model.json_text import Json, dumps, loads

_JSON = (("content-type", "application/json"),)
_COUNTS_TOKENS = re.compile(r"(?i)(?:count[-_]?tokens(?::rawPredict)?|input_tokens)$")
_MODELS = re.compile(r"/(?:models|api/tags)(?:/([^/]+))?$")
_BYTES_A_TOKEN = 4
_BASE64 = re.compile(rb'(?:(?<=;base64,)|(?<="))[A-Za-z0-9+/\\_-]{1000,}+=*+(?=")')
_TOKENS_OF_FILE = 1600
"""Providers count an image by its pixels, and scale a large one down to about this."""


class Answer(Struct, frozen=True):
    status: int | None
    """None for a call that got no response."""
    headers: Headers = ()
    body: bytes = b""
    """On a WebSocket, a message on each line."""
    is_cut: bool = False
    wait_seconds: float = 0
    body_seconds: float = 0


def refusal(dialect: str, message: str, *, is_socket: bool = False) -> Answer:
    """The status is 400, which no client retries."""
    message = f"witty-insight replay: {message}"
    error = {"type": "invalid_request_error", "message": message}
    shapes: dict[str, Json] = {
        anthropic.NAME: {"type": "error", "error": error},
        gemini.NAME: {"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}},
        bedrock_converse.NAME: {"message": message},
        cohere.NAME: {"message": message},
        dashscope.NAME: {"code": "InvalidParameter", "message": message},
        ollama.NAME: {"error": message},
    }
    body = shapes.get(dialect, {"error": error | {"param": None, "code": "not_recorded"}})
    headers = (*_JSON, ("x-should-retry", "false"), ("x-amzn-errortype", "ValidationException"))
    return Answer(
        400, headers, dumps(body | ({"type": "error", "status": 400} if is_socket else {})).encode()
    )


def work_key(request: Exchange) -> tuple[str, bytes]:
    """Is equal for two requests that ask for the same embedding, count or the like, of whichever server."""
    body = request.request_body
    with suppress(ValueError):
        body = msgspec.json.encode(loads(body), order="sorted")
    return path_of(request.url), body


def count_of_tokens(method: str, path: str, body: bytes) -> Answer | None:
    """An estimate under each provider's name for it, since a store does not keep these requests."""
    if method != "POST" or not _COUNTS_TOKENS.search(path):
        return None
    text, files = _BASE64.subn(b"", body)
    tokens = len(text) // _BYTES_A_TOKEN + 1 + files * _TOKENS_OF_FILE
    counts = dict.fromkeys(("input_tokens", "totalTokens", "inputTokens"), tokens)
    return Answer(200, _JSON, dumps({"object": "response.input_tokens"} | counts).encode())


def new_conversation(id: str) -> Answer:
    return Answer(
        200, _JSON, dumps({"id": id, "object": "conversation", "created_at": 0, "metadata": {}}).encode()
    )


def not_found(request: str) -> Answer:
    return Answer(404, _JSON, refusal("", f"{request} is not in the recording").body)


def list_of_models(method: str, path: str, models: Collection[str]) -> Answer | None:
    if not (found := method == "GET" and _MODELS.search(path)):
        return None
    listed = [
        {"id": name, "name": name, "model": name, "display_name": name, "object": "model", "type": "model"}
        | {"created": 0, "created_at": "1970-01-01T00:00:00Z", "owned_by": "replay"}
        for name in ([found[1]] if found[1] else sorted(models))
    ]
    body = listed[0] if found[1] else {"object": "list", "data": listed, "models": listed, "has_more": False}
    return Answer(200, _JSON, dumps(body).encode())
