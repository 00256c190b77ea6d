"""The steps of Gemini's Interactions, and the content in them."""

from collections.abc import Iterator
from typing import Any

from witty_insight.dialects import common
from witty_insight.model.json_text import Json, as_dict, as_dicts, as_str, dumps
from witty_insight.model.message import Citation, Message, Part, Reasoning, Role, Text, ToolCall, ToolResult

CONTENT_TYPES = ("text", "image", "audio", "video", "document")

_ROLES: dict[str, Role] = {"user_input": "user", "model_output": "assistant", "system_input": "system"}
_SERVER_TOOLS = (
    "code_execution",
    "file_search",
    "google_maps",
    "google_search",
    "mcp_server_tool",
    "processing",
    "retrieval",
    "tool_search",
    "url_context",
)
# Timings, speakers and facts about an image, which name no source.
_NO_SOURCES = ("audio_timing", "speech_metadata", "word_info", "image_metadata")


def read_tools(tools: Any) -> tuple[Json, ...]:
    return tuple(
        common.function_tool(
            tool.get("name") or tool.get("type"), tool.get("description"), tool.get("parameters")
        )
        for tool in as_dicts(tools)
    )


def read_step(step: Json) -> Message:
    kind = as_str(step.get("type"))
    tool, _, phase = kind.rpartition("_")
    signatures = common.signature_of(step.get("signature"))
    if kind in CONTENT_TYPES:
        return Message("user", tuple(read_content([step])))
    if kind in _ROLES:
        parts = read_content(step.get("content"))
        return Message(_ROLES[kind], tuple(parts), tools=read_tools(step.get("added_tools")))
    if kind == "thought":
        thoughts = read_content(step.get("summary"))
        parts = [Reasoning(part.text) if isinstance(part, Text) else part for part in thoughts]
        return Message("assistant", tuple(parts), signatures)
    if phase not in ("call", "result") or tool not in ("function", *_SERVER_TOOLS):
        return Message("system", (common.unknown("step", kind, step),))
    name, on_server = as_str(step.get("name")), tool != "function"
    if phase == "call":
        arguments = common.arguments_of(step.get("arguments"))
        return Message("assistant", (ToolCall(as_str(step.get("id")), name or tool, arguments, on_server),))
    content = common.contents(_read_result(step.get("result")))
    result = ToolResult(as_str(step.get("call_id")), content, name, step.get("is_error") is True)
    return Message("assistant" if on_server else "user", (result,))


def _read_result(result: Any) -> list[Part]:
    is_content = isinstance(result, list) and all(
        as_dict(item).get("type") in CONTENT_TYPES for item in result
    )
    return read_content(result if is_content or isinstance(result, str | None) else dumps(result))


def read_content(content: Any) -> list[Part]:
    parts: list[Part] = [*common.texts(content)]
    for block in as_dicts(content):
        kind = as_str(block.get("type"))
        media_type = as_str(block.get("mime_type"))
        if kind == "text":
            parts += common.texts(block.get("text"))
        elif kind not in CONTENT_TYPES:
            parts.append(common.unknown("block", kind, block))
        elif block.get("data"):
            parts.append(
                common.embedded(media_type or ("" if kind == "image" else kind), as_str(block["data"]))
            )
        else:
            parts.append(common.at_url(media_type or kind, as_str(block.get("uri"))))
        parts += _read_annotations(block.get("annotations"))
    return parts


def _read_annotations(annotations: Any) -> Iterator[Part]:
    for note in as_dicts(annotations):
        kind = as_str(note.get("type"))
        if kind in ("url_citation", "place_citation", "file_citation"):
            yield Citation(
                url=as_str(note.get("url") or note.get("document_uri")),
                title=as_str(note.get("title") or note.get("name") or note.get("file_name")),
                quote=as_str(note.get("source")),
            )
        elif kind not in _NO_SOURCES:
            yield common.unknown("annotation", kind, note)


class StreamedStep:
    """One step of a stream, put together from its opening event and its deltas."""

    def __init__(self, opening: Json) -> None:
        self._step = dict(opening)
        self._field = "summary" if opening.get("type") == "thought" else "content"
        self._blocks = [dict(block) for block in as_dicts(opening.get(self._field))]
        self._arguments: list[str] = []

    def add(self, delta: Json) -> bool:
        """Adds a delta, and returns False if its kind is unknown."""
        kind = delta.get("type")
        if kind in CONTENT_TYPES or kind == "thought_summary":
            self._add_block(as_dict(delta.get("content")) or delta)
        elif kind in ("text_annotation_delta", "image_annotation_delta"):
            self._add_block({"type": "text", "annotations": delta.get("annotations")})
        elif kind == "arguments_delta":
            self._arguments.append(as_str(delta.get("arguments")))
        elif kind in ("thought_signature", self._step.get("type")):
            self._step |= {
                name: value for name, value in delta.items() if name != "type" and value is not None
            }
        else:
            return False
        return True

    def _add_block(self, block: Json) -> None:
        last = self._blocks[-1] if self._blocks else {}
        if last.get("type") == block.get("type") == "text":
            last["text"] = as_str(last.get("text")) + as_str(block.get("text"))
            last["annotations"] = as_dicts(last.get("annotations")) + as_dicts(block.get("annotations"))
        elif not last.get("type") == block.get("type") == "audio":
            # A sound is only named, so its first fragment stands for all.
            self._blocks.append(dict(block))

    def whole(self) -> Json:
        content = {self._field: self._blocks} if self._blocks else {}
        arguments = {"arguments": common.joined_arguments(self._arguments)} if any(self._arguments) else {}
        return self._step | content | arguments
