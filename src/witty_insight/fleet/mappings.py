"""The two indexes. Recorded JSON is only ever a string in `data`, so it can create no field."""

from typing import Literal

from witty_insight.model.counts import Counts
from witty_insight.model.json_text import Json

Name = Literal["summaries", "parts"]
VERSION = 1
LONGEST_KEYWORD = 1000

_KEYWORD = {"type": "keyword"}
_UNREAD = {"type": "keyword", "index": False, "doc_values": False}
_COUNTS = {name: {"type": "double", "index": False} for name in Counts._fields}
SUMMARIES: Json = {
    **dict.fromkeys(("type", "id", "session", "names", "started", "ended", "at", "finding"), _KEYWORD),
    **dict.fromkeys(("host", "pod", "namespace", "project", "agent", "role", "model", "tool"), _KEYWORD),
    **dict.fromkeys(("has_errors", "complete"), {"type": "boolean"}),  # noqa: RUF024
    **dict.fromkeys(("bucket", "position"), {"type": "long"}),  # noqa: RUF024
    **dict.fromkeys(("data", "head", "store"), _UNREAD),
    "counts": {"properties": _COUNTS},
    "tags": _KEYWORD,
}
_PARTS = {
    **dict.fromkeys(("session", "file"), _KEYWORD),
    "call_ids": {"type": "keyword", "doc_values": False},
    "words": {"type": "text", "analyzer": "whitespace", "index_options": "docs", "norms": False},
    "data": _UNREAD,
}


def definition(name: Name, alias: str, shards: int) -> Json:
    mappings = {"dynamic": "strict", "_meta": {"witty_insight": VERSION}, "_routing": {"required": True}}
    if name == "parts":
        # They can be made again from `data`.
        mappings |= {"_source": {"excludes": ["words", "call_ids"]}}
    return {
        "aliases": {alias: {}},
        "settings": {"number_of_shards": shards, "auto_expand_replicas": "0-1"},
        "mappings": mappings | {"properties": _PARTS if name == "parts" else SUMMARIES},
    }
