"""Tells model calls from other traffic, and which dialect a call is in: by path and body, on any host."""

import re
from urllib.parse import unquote

from witty_insight.dialects import ollama, openai_responses
from witty_insight.dialects.common import Dialect
from witty_insight.dialects.events import Events, read_events
from witty_insight.dialects.registry import DIALECTS
from witty_insight.model.exchange import Exchange
from witty_insight.model.json_text import Json, as_dict, as_str
from witty_insight.model.pieces import SplitBody

_NOT_GENERATING = re.compile(
    r"((count|compute)[-_]?tokens(:rawPredict)?|input_tokens|tokenize(r|rs/[\w-]+)?|embed(dings?|contents?)?"
    r"|rerank|/pooling|/classify|/score|moderations|batches|cachedContents|/audio/\w+|/images/\w+|-synthesis"
    r"|/cancel|/api/(show|pull|push|create|copy))$",
    re.IGNORECASE,
)
_SOCKET = re.compile(r"/(responses|realtime)$|BidiGenerateContent\w*$")
# Calls whose requests name no model, or hold no prompt: SageMaker's, and Gemini Live's.
_ALWAYS_GENERATING = re.compile(r"/endpoints/[^/]+/invocations(-response-stream)?$|BidiGenerateContent\w*$")
# Other servers have the paths of OpenAI's Assistants too, so the response decides.
_STARTS_RUN = re.compile(r"/threads(/[^/]+)?/runs(/[^/]+/submit_tool_outputs)?$")
_GENERATING = re.compile(r"chat|complet|generat|predict|invoke|infer|converse", re.IGNORECASE)
_PROMPT_FIELDS = {"messages", "contents", "prompt", "input", "inputs", "inputText", "instances", "message"}
# A request that already holds the answer is a report of a call, sent to a tracing service.
_REPORT_FIELDS = {"usage", "output", "outputs", "completion", "choices"}
_TEXT_SETTINGS = {"system_prompt", "max_tokens", "max_new_tokens"}
_NOT_GENERATING_MODEL = re.compile(r"embed|rerank", re.IGNORECASE)
_HAS_VECTORS = re.compile(rb'"embeddings?"\s*:\s*[\[{]')
_COUNTS_TOKENS = re.compile(rb'(_tokens|Tokens|TokenCount|_token_count|eval_count)"\s*:')
# A format shows within the first few events, after any keep-alives and filter reports.
_OPENING_EVENTS = 8


def path_of(url: str) -> str:
    return unquote(re.sub(r"^\w+://[^/]*", "", url).partition("?")[0]).rstrip("/")


def may_be_call(method: str, url: str) -> bool:
    """Whether a request with this head can be a model call, or open a WebSocket that carries some."""
    path = path_of(url)
    if method == "GET":
        return bool(_SOCKET.search(path) or openai_responses.FETCH.search(path))
    return method == "POST" and bool(openai_responses.FETCH.search(path) or not _NOT_GENERATING.search(path))


def is_model_traffic(exchange: Exchange, request: SplitBody) -> bool:
    """Whether to keep an exchange: either a dialect knows it, or it looks like a model call in another format."""
    if not may_be_call(exchange.method, exchange.url):
        return False
    if exchange.status is not None and 300 <= exchange.status < 400:
        # The client sends the request again where it was told to, and that is the call.
        return False
    path = path_of(exchange.url)
    fields, whole = request.fields()
    if _may_be_piece(path) and openai_responses.is_piece(path, fields, read_events(exchange.response_body)):
        return True
    if (exchange.method == "GET" and exchange.protocol != "websocket") or path.endswith("/cancel"):
        return False
    if dialect := _at_home(path):
        if dialect.is_request(fields):
            return True
        names_model = "model" in fields
        if dialect is ollama:
            # Chat apps use these paths too, and a request with no prompt only loads or unloads a model.
            if names_model and not whole:
                return True
            if whole and not fields.keys() & {"input", "message", "images"}:
                return False
        elif exchange.protocol != "websocket" and (names_model or (not whole and _is_json(request))):
            return True
    if _answering(read_events(exchange.response_body), fields, whole):
        return True
    return _looks_like_call(path, fields, exchange.response_body)


def dialect_of(path: str, fields: Json, whole: bool, events: Events, refused: bool) -> Dialect | None:
    """Chooses the dialect by the bodies before the path, since gateways serve one format at another's path."""
    if _may_be_piece(path) and openai_responses.is_piece(path, fields, events):
        return openai_responses
    if dialect := _answering(events, fields, whole) or _at_home(path):
        return dialect
    return next((dialect for dialect in DIALECTS.values() if refused and dialect.is_request(fields)), None)


def _may_be_piece(path: str) -> bool:
    return bool(openai_responses.FETCH.search(path) or openai_responses.ADDITION.search(path))


def _at_home(path: str) -> Dialect | None:
    return next((dialect for dialect in DIALECTS.values() if dialect.PATH.search(path)), None)


def _answering(events: Events, fields: Json, whole: bool) -> Dialect | None:
    """The dialect that both the request and the response have the shape of."""
    for dialect in DIALECTS.values():
        answers = any(map(dialect.is_event, events.items[:_OPENING_EVENTS]))
        if answers and (not whole or dialect.is_request(fields)):
            return dialect
    return None


def _is_json(request: SplitBody) -> bool:
    """Whether a body that cannot be read may be a damaged call, rather than a form or an upload."""
    return not re.match(rb"--|[\w.%\[\]-]+=", request.join())


def _looks_like_call(path: str, fields: Json, response: bytes) -> bool:
    if _STARTS_RUN.search(path):
        return b'"thread.run"' in response
    if _ALWAYS_GENERATING.search(path):
        return bool(fields) and not _HAS_VECTORS.search(response)
    given = {name for name, value in fields.items() if value}
    if not given & _PROMPT_FIELDS or given & _REPORT_FIELDS or as_dict(fields.get("response")):
        return False
    model = as_str(fields.get("model")) or path.partition("/model")[2]
    # Replicate may name a model only by its version, and then its settings show whether it writes text.
    if fields.get("stream") or as_dict(fields.get("input")).keys() & _TEXT_SETTINGS:
        model = model or as_str(fields.get("version"))
    if _NOT_GENERATING_MODEL.search(model) or _HAS_VECTORS.search(response):
        return False
    return sum(map(bool, (model, _GENERATING.search(path), _COUNTS_TOKENS.search(response)))) >= 2
