"""Puts streamed chat tool calls together. Servers disagree on what the index, id and name of a fragment mean."""

from msgspec import Struct

from witty_insight.dialects import common
from witty_insight.model.json_text import Json, as_count, as_dict, as_str, dumps
from witty_insight.model.message import ToolCall


class _ToolCallDraft(Struct):
    index: int | None
    id: str = ""
    name: str = ""
    fragments: list[str] = []
    is_custom: bool = False
    """True for a custom tool, whose input is free text instead of JSON."""

    def arguments(self) -> Json:
        return (
            {"input": "".join(self.fragments)} if self.is_custom else common.joined_arguments(self.fragments)
        )

    def has_whole_arguments(self) -> bool:
        text = "".join(self.fragments)
        return text.rstrip().endswith("}") and common.RAW_ARGUMENTS not in common.arguments_of(text)


class ToolDeltas:
    def __init__(self) -> None:
        self._drafts: list[_ToolCallDraft] = []

    def add(self, entries: list[Json], *, whole: bool = False) -> None:
        for entry in entries:
            # Some servers write both, the unused one with empty values.
            is_custom = any(as_dict(entry.get("custom")).values())
            spec = as_dict(entry.get("custom" if is_custom else "function"))
            index, id, name = as_count(entry.get("index")), as_str(entry.get("id")), as_str(spec.get("name"))
            # Mistral's spelling of no id.
            id = "" if id == "null" else id
            arguments = spec.get("arguments", spec.get("input"))
            fragment = (
                arguments if isinstance(arguments, str) else "" if arguments is None else dumps(arguments)
            )
            draft = None if whole else self._continued(index, id, name, fragment)
            if draft is None:
                draft = _ToolCallDraft(index, is_custom=is_custom)
                self._drafts.append(draft)
            draft.id = draft.id or id
            # A server either repeats the whole name, or sends it in fragments like the arguments.
            draft.name = name if name.startswith(draft.name) else draft.name + name
            if fragment:
                draft.fragments.append(fragment)

    def calls(self) -> list[ToolCall]:
        return [
            ToolCall(draft.id, draft.name, draft.arguments())
            for draft in self._drafts
            if draft.name or draft.fragments
        ]

    def _continued(self, index: int | None, id: str, name: str, fragment: str) -> _ToolCallDraft | None:
        """The call that a fragment belongs to, or None if it starts one."""
        newest_first = self._drafts[::-1]
        in_slot = [draft for draft in newest_first if index is None or draft.index == index]
        if id and (same := next((draft for draft in in_slot if draft.id == id), None)):
            return same
        if not in_slot:
            # Some servers count the index up with every fragment; only a name starts a call.
            return newest_first[0] if newest_first and not name and id in ("", newest_first[0].id) else None
        latest = in_slot[0]
        if not name or not latest.name:
            return latest
        if id and latest.id:
            # A fresh id on every fragment is no new call while the arguments are still open.
            still_open = name == latest.name and latest.fragments and not latest.has_whole_arguments()
            return latest if still_open and not fragment.startswith("{") and fragment else None
        starts_another = latest.has_whole_arguments() and (fragment.startswith("{") or name != latest.name)
        return None if starts_another else latest
