"""A response of OpenAI's Responses or Realtime API, put together from its events."""

import re
from typing import Any

from msgspec.structs import replace

from witty_insight.dialects import common
from witty_insight.dialects.events import Events
from witty_insight.dialects.openai_items import read_item
from witty_insight.dialects.openai_usage import read_billing, read_usage
from witty_insight.model.call import Billing, Reply
from witty_insight.model.json_text import Json, as_count, as_dict, as_dicts, as_str
from witty_insight.model.message import Message, Unknown

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")
# Where each kind of delta belongs in its item: a field, or a list of texts with the event's index into it.
_DELTAS = {
    "response.output_text.delta": ("message", "content", "content_index"),
    "response.text.delta": ("message", "content", "content_index"),
    "response.output_audio_transcript.delta": ("message", "content", "content_index"),
    "response.audio_transcript.delta": ("message", "content", "content_index"),
    "response.refusal.delta": ("message", "content", "content_index"),
    "response.reasoning_text.delta": ("reasoning", "content", "content_index"),
    "response.reasoning.delta": ("reasoning", "content", "content_index"),
    "response.reasoning_summary_text.delta": ("reasoning", "summary", "summary_index"),
    "response.function_call_arguments.delta": ("function_call", "arguments", ""),
    "response.mcp_call_arguments.delta": ("mcp_call", "arguments", ""),
    "response.code_interpreter_call_code.delta": ("code_interpreter_call", "code", ""),
    "response.custom_tool_call_input.delta": ("custom_tool_call", "input", ""),
}
# Events that tell of progress or limits, or of what the finished item holds too.
_ADDS_NOTHING = re.compile(
    r"response\.(\w+_call|mcp_list_tools|compaction)"
    r"\.(in_progress|searching|interpreting|generating|partial_image|compacting|completed|failed)"
    r"|response\.(content_part|reasoning_summary_part|shell_call_command|shell_call_output_content)"
    r"\.(added|delta|done)"
    r"|response\.(output_audio\.done|steer\.(accepted|pending|failed)|metadata)"
    r"|keepalive|ping|codex\.(rate_limits|response\.metadata)|responsesapi\.websocket_timing"
)
_IN_BACKGROUND = "It ran in the background, and no fetch of its finished reply was recorded."


class _ItemDraft:
    """An output item. Its deltas count only if the stream never gives it whole."""

    def __init__(self, item: Json) -> None:
        self.item = item
        self.is_done = False
        self.annotations: list[Json] = []
        self._fragments: dict[tuple[str, int | None], list[str]] = {}

    def add(self, field: str, index: int | None, fragment: str) -> None:
        self._fragments.setdefault((field, index), []).append(fragment)

    def whole(self) -> Json:
        item = dict(self.item)
        lists: dict[str, list[Json]] = {}
        for (field, index), fragments in self._fragments.items():
            if self.is_done and self.item.get(field):
                continue
            if index is None:
                item[field] = "".join(fragments)
            else:
                lists.setdefault(field, []).append({"text": "".join(fragments)})
        if "content" in lists:
            lists["content"][-1]["annotations"] = self.annotations
        return item | lists


class _ResponseState:
    """The state of a response, as far as its events have been read."""

    def __init__(self) -> None:
        self.response: Json = {}
        self.usage: Json = {}
        self.error: Any = None
        self.finished = False
        self.refused = False
        self.unknown: dict[str, Unknown] = {}
        """The first event of each unknown type."""
        self._drafts: list[_ItemDraft] = []
        self._by_key: dict[object, _ItemDraft] = {}

    def add(self, event: Json, is_whole: bool) -> None:
        kind = as_str(event.get("type"))
        if kind in _DELTAS:
            item_type, field, index = _DELTAS[kind]
            draft = self._draft_for(event, {"type": item_type, "role": "assistant"}, event.get("item_id"))
            draft.add(field, (as_count(event.get(index)) or 0) if index else None, as_str(event.get("delta")))
            self.refused |= kind == "response.refusal.delta"
        elif kind in ("response.output_item.added", "response.output_item.done"):
            item = as_dict(event.get("item"))
            draft = self._draft_for(event, item, item.get("id"))
            draft.item, draft.is_done = item, kind.endswith(".done")
        elif kind == "response.output_text.annotation.added":
            if self._drafts and (annotation := as_dict(event.get("annotation"))):
                self._drafts[-1].annotations.append(annotation)
        elif snapshot := as_dict(event.get("response")) or (event if "output" in event and is_whole else {}):
            self.response |= {name: value for name, value in snapshot.items() if value}
            common.merge_usage(self.usage, snapshot.get("usage"))
            self.finished |= kind in _LAST_EVENTS or snapshot is event
            error = snapshot.get("error") or as_dict(snapshot.get("status_details")).get("error")
            if error or snapshot.get("status") == "failed" or kind == "response.failed":
                self.error = error or self.error or "The response failed."
        elif _ADDS_NOTHING.fullmatch(kind) or kind.removesuffix("done") + "delta" in _DELTAS:
            return
        elif kind == "error" or event.get("error"):
            self.error = event
        elif kind:
            self.unknown.setdefault(kind, common.unknown("event", kind, event))

    def items(self) -> list[Json]:
        # Some servers close with an empty or a shortened list of items.
        listed = as_dicts(self.response.get("output"))
        is_all = not self._drafts or (self.finished and len(listed) >= len(self._drafts))
        items = listed if is_all else [draft.whole() for draft in self._drafts]
        if self.response.get("object") == "response.compaction":
            return [item for item in items if item.get("type") != "message"]
        return items

    def _draft_for(self, event: Json, item: Json, item_id: Any) -> _ItemDraft:
        """Finds the item that an event belongs to. Servers name it by id or by index, and some change both."""
        keys = [
            key for key in (as_str(item_id), as_count(event.get("output_index"))) if key not in ("", None)
        ]
        draft = next((self._by_key[key] for key in keys if key in self._by_key), None)
        if draft is None and not keys and self._drafts:
            draft = self._drafts[-1]
        is_same = (
            draft
            and draft.item.get("type") == item.get("type")
            and (not draft.is_done or (keys and keys[0] == draft.item.get("id")))
        )
        if draft is None or not is_same or event["type"] == "response.output_item.added":
            draft = _ItemDraft(item)
            self._drafts.append(draft)
        self._by_key.update(dict.fromkeys(keys, draft))
        return draft


def read_output(events: Events) -> Reply:
    output = _ResponseState()
    for event in events.items:
        output.add(event, events.done or len(events.items) == 1)
    response, items = output.response, output.items()
    finished = output.finished and not (events.unreadable and len(events.items) == 1)
    messages = [
        read_item({"role": "assistant", **item} if item.get("type") in (None, "message") else item)
        for item in items
    ]
    reason = as_dict(response.get("incomplete_details") or response.get("status_details")).get("reason")
    chunks = (chunk for item in items for chunk in as_dicts(item.get("content")))
    is_queued = response.get("status") in ("queued", "in_progress") and events.done and len(events.items) == 1
    return Reply(
        id=as_str(response.get("id")),
        model=as_str(response.get("model")),
        message=Message(
            "assistant",
            (*(part for message in messages for part in message.parts), *output.unknown.values()),
            tuple(signature for message in messages for signature in message.signatures),
        ),
        items={
            signature: message
            for item, message in zip(items, messages, strict=True)
            for signature in common.signature_of(item.get("id"))
        },
        finish_reason=as_str(reason or (finished and response.get("status"))),
        finish_detail=_filtered(response),
        refused=output.refused or reason == "content_filter" or any(c.get("refusal") for c in chunks),
        usage=read_usage(output.usage),
        billing=_with_searches(read_billing(output.usage, response.get("service_tier")), items),
        cache_miss=as_str(as_dict(response.get("prompt_cache_diagnostics")).get("reason")),
        error=None if output.error is None else common.error_message(output.error),
        history_lapsed=common.has_lapsed(as_dict(output.error)),
        finished=finished,
        problems=(_IN_BACKGROUND,) if is_queued else (),
    )


def _filtered(response: Json) -> str:
    """The categories for which Azure blocked a response."""
    filters = (found for found in as_dicts(response.get("content_filters")) if found.get("blocked"))
    results = (pair for found in filters for pair in as_dict(found.get("content_filter_results")).items())
    return ", ".join(name for name, result in results if as_dict(result).get("filtered"))


def _with_searches(billing: Billing, items: list[Json]) -> Billing:
    """Opening a page, or looking through one, is no search and has no fee."""
    kinds = [
        item.get("type")
        for item in items
        if item.get("status") != "failed" and as_dict(item.get("action")).get("type") in (None, "search")
    ]
    return replace(
        billing,
        web_searches=billing.web_searches or kinds.count("web_search_call"),
        file_searches=billing.file_searches or kinds.count("file_search_call"),
    )
