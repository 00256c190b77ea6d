"""Names a sub-agent by its task, and a side call by its purpose."""

import re
from collections import defaultdict
from os.path import commonprefix
from typing import NamedTuple

from witty_insight.lineage.profile import Profile, holds, starts
from witty_insight.model.step import Step, text_of

# The wire does not state a purpose, so it is guessed from the first of these words in the call's instruction.
_PURPOSES = {
    "a title": r"\btitle\b|\bnaming\b|标题",
    "a summary": r"(?<![\w-])summar|\bcompact|\bcondens|state_snapshot|摘要|总结",
    "routing": r"\brout(?:e|er|ing)\b|\bclassif",
    "memory": r"\bmemor(?:y|ies)\b",
    "a suggestion": r"\bsuggestion",
    "a web search": r"\bweb search",
    "a side question": r"\bside question",
    "a commit message": r"\bcommit message",
}
_PURPOSE = re.compile("|".join(f"({words})" for words in _PURPOSES.values()), re.IGNORECASE)
_OPENING = 600
_LONGEST_SHARED_START = 30


class Opening(NamedTuple):
    """What the first step of a conversation says about it."""

    name: str
    purpose: str
    origin: Step | None


class Openings:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._calls: dict[str, Step] = {}
        self._first_steps: dict[str, list[Step]] = defaultdict(list)
        """Of each conversation, up to its first call."""
        self._started_by: dict[str, list[str]] = defaultdict(list)
        self._main_prompt: set[str] = set()

    def add(self, step: Step) -> None:
        first = self._first_steps[step.conversation]
        if not (first and first[-1].is_call):
            first.append(step)
            if step.thread == "subagent" and step.is_call:
                self._started_by[step.call.origin_call_id].append(step.conversation)
        if step.is_call:
            self._calls[step.call.call_id] = step
        elif step.thread == "main" and step.kind == "system_prompt":
            self._main_prompt.update(text_of(step.message).split("\n"))

    def of(self, conversation: str) -> Opening:
        last = self._first_steps[conversation][-1]
        origin = self._calls.get(last.call.origin_call_id)
        name, purpose = (
            self._instruction(conversation) if last.thread == "side" else (self._task(last, origin), "")
        )
        return Opening(": ".join(filter(None, (last.call.role, name))), purpose, origin)

    def _task(self, first_call: Step, origin: Step | None) -> str:
        """The few words that its tool call has for it. Or else its task, from where those beside it differ."""
        for at, use in enumerate(origin.tools if origin else ()):
            described = use.arguments.get("description")
            if at == first_call.call.origin_tool and described and isinstance(described, str):
                return described
        task, beside = self._asked(first_call.conversation), self._started_by[first_call.call.origin_call_id]
        others = {self._asked(one) for one in beside if origin} - {task}
        shared = max((commonprefix([task, other]) for other in others), key=len, default="")  # noqa: RUF071
        if shared == task or len(shared) <= _LONGEST_SHARED_START:
            return task
        return "…" + task[max(shared.rfind(" ", 0, -12), shared.rfind("\n")) + 1 :]

    def _asked(self, conversation: str) -> str:
        return next(
            (text_of(one.message) for one in self._first_steps[conversation] if one.source == "user"), ""
        )

    def _instruction(self, conversation: str) -> tuple[str, str]:
        """With its purpose. It is in what the system prompt has of its own, or else in the last messages."""
        steps = self._first_steps[conversation]
        prompt = (
            line for one in steps if one.kind == "system_prompt" for line in text_of(one.message).split("\n")
        )
        own = (
            line
            for line in prompt
            if line not in self._main_prompt and not starts(self._profile.volatile, line)
        )
        messages = [
            text_of(one.message) for one in reversed(steps) if one.kind != "system_prompt" and not one.is_call
        ]
        texts = [text.strip() for text in ("\n".join(own), *messages) if text.strip()] or [
            text_of(steps[-1].message)
        ]
        compaction = [rule.match for rule in self._profile.compaction if rule.source in ("system", "message")]
        for text in texts:
            if holds(compaction, text[:_OPENING]):
                return text, "a summary"
            if found := _PURPOSE.search(text[:_OPENING]):
                return text, list(_PURPOSES)[(found.lastindex or 1) - 1]
        return texts[0], ""
