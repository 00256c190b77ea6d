"""Puts together function calls whose arguments Vertex streams as values at JSON paths."""

import re
from typing import Any

from witty_insight.model.json_text import Json, as_dict, as_dicts, as_str

_STEP = re.compile(r"""\.([^.\[]+)|\[(\d{1,9})\]|\[['"](.*?)['"]\]""")


def with_whole_calls(parts: list[Json]) -> list[Json]:
    """Merges each function call that says `willContinue` with the function-call parts after it."""
    whole: list[Json] = []
    open_call: Json | None = None
    for part in parts:
        call = part.get("functionCall")
        if not isinstance(call, dict):
            whole.append(part)
            continue
        if open_call is None or call.get("name") not in (None, "", open_call["functionCall"].get("name")):
            open_call = part | {"functionCall": dict(call)}
            whole.append(open_call)
        elif "thoughtSignature" in part:
            open_call.setdefault("thoughtSignature", part["thoughtSignature"])
        target = open_call["functionCall"]
        if call.get("args"):
            target["args"] = call["args"]
        for fragment in as_dicts(call.get("partialArgs")):
            steps = [
                int(at) if at else name or key
                for name, at, key in _STEP.findall(as_str(fragment.get("jsonPath")))
            ]
            if steps:
                target["args"] = _with_value(as_dict(target.get("args")), steps, fragment)
        if not call.get("willContinue"):
            open_call = None
    return whole


def _with_value(known: Any, steps: list[Any], fragment: Json) -> Any:
    if not steps:
        if "stringValue" in fragment:
            return as_str(known) + as_str(fragment["stringValue"])
        return (
            None if "nullValue" in fragment else fragment.get("numberValue", fragment.get("boolValue", known))
        )
    step, *rest = steps
    if isinstance(step, str):
        return as_dict(known) | {step: _with_value(as_dict(known).get(step), rest, fragment)}
    items = known if isinstance(known, list) else []
    item = _with_value(items[step] if step < len(items) else None, rest, fragment)
    return [*items[:step], item, *items[step + 1 :]]
