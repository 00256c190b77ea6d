"""Sums up steps into the sessions, traces and conversations that lists show."""

import re
from dataclasses import dataclass, field
from typing import Any

from witty_insight.model.call import total
from witty_insight.model.group import Group
from witty_insight.model.message import Text
from witty_insight.model.step import Step
from witty_insight.model.trajectory import CallSteps

_QUERY_LENGTH = 200
_NAMED_FILE = re.compile(r"^\[[a-z][\w/.+-]*(?:: .*)?\]$", re.MULTILINE)


@dataclass(slots=True)
class _Sums:
    first: Step
    started: str
    ended: str
    calls: int = 0
    failed_calls: int = 0
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    names: dict[str, tuple[int, Any]] = field(default_factory=dict)
    """Each with its rank. The first of the lowest rank stands."""


class Groups:
    def __init__(self, session: str) -> None:
        self._session = session
        self._sums: dict[str, _Sums] = {}
        self.changed: dict[str, None] = {}

    def add(self, step: Step, agent: tuple[str, str], ended: str, model: str = "") -> None:
        """`agent` is a name and a version, and `model` stands in where no reply names one."""
        # The main thread names a group, if it has one.
        rank, usage, call = 4 * (step.thread != "main"), step.metrics.usage, step.call
        names: dict[str, tuple[int, Any]] = {"agent": (rank, agent)}
        if step.source == "user" or step.kind == "earlier_query":
            names["query"] = rank + (step.source != "user"), step
        elif step.source == "agent" and not call.error:
            names["model"] = rank, step.model
        if "model" not in names:
            names["model"] = rank + 1 + (not step.model_name), step.model_name or model
        for id in (self._session, step.trace, step.conversation):
            sums = self._sums.get(id) or self._sums.setdefault(id, _Sums(step, step.timestamp, ended))
            self.changed[id] = None
            sums.started, sums.ended = min(sums.started, step.timestamp), max(sums.ended, ended)
            for name, ranked in names.items():
                if name not in sums.names or ranked[0] < sums.names[name][0]:
                    sums.names[name] = ranked
            if call.call_id:
                sums.calls += call.llm_call_count
                sums.failed_calls += bool(call.error)
                sums.prompt_tokens = total(sums.prompt_tokens, usage.prompt_tokens)
                sums.completion_tokens = total(sums.completion_tokens, usage.completion_tokens)
                sums.cached_tokens = total(sums.cached_tokens, usage.cached_tokens)

    def add_call(self, call: CallSteps, agent: tuple[str, str], ended: str) -> None:
        for step in (*(one for one in call.inputs if one.source == "user" or one.is_copied), call.step):
            self.add(step, agent, ended)

    def get(self, id: str) -> Group | None:
        if (sums := self._sums.get(id)) is None:
            return None
        names = {name: value for name, (_, value) in sums.names.items()}
        return Group(
            id=id,
            session_id=None if id == self._session else self._session,
            thread=sums.first.thread if id == sums.first.conversation else None,
            started=sums.started,
            ended=sums.ended,
            agent=names["agent"][0],
            agent_version=names["agent"][1],
            model=names["model"],
            query=_start_of(names["query"]) if "query" in names else "",
            calls=sums.calls,
            failed_calls=sums.failed_calls,
            prompt_tokens=sums.prompt_tokens,
            completion_tokens=sums.completion_tokens,
            cached_tokens=sums.cached_tokens,
        )

    def take_changed(self) -> list[Group]:
        changed, self.changed = self.changed, {}
        return [group for group in map(self.get, changed) if group]


def _start_of(query: Step) -> str:
    body = query.message
    text = body if isinstance(body, str) else " ".join(part.text for part in body if isinstance(part, Text))
    start = text.lstrip()[: 8 * _QUERY_LENGTH]
    return " ".join((_NAMED_FILE.sub("", start).strip() or start).split())[:_QUERY_LENGTH]
