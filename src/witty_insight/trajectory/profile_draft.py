"""A profile to start from, drawn from what a session's calls have in common."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from witty_insight.lineage.identity import UNKNOWN, identify, program, stated
from witty_insight.lineage.profile import Profile, Profiles, Rule, RuleReader, starts
from witty_insight.lineage.turns import turns_backwards
from witty_insight.model.call import Call
from witty_insight.model.exchange import header
from witty_insight.model.json_text import as_dict
from witty_insight.model.message import Text
from witty_insight.trajectory.entry import Entry

_OPENING = 60
_SHORTEST_OPENING = 4
_MOST_OFFERED = 12
_SESSION_FIELD = re.compile(
    r"(?ai)[\w.-]*(session|conversation|thread|chat|task|run|ticket)[_-]?(id|key|uuid)|[\w.-]*session"
)
_COMMENTS = {
    "recognise": "Any of these makes a call this agent's. Keep them narrow enough to leave other programs out.",
    "session": "The agent's own session id. Take a rule out if other runs have the same value.",
    "side": "Housekeeping calls. Remove the # before a prompt that is no turn of the dialogue.",
    "compaction": "Calls that ask for a summary to replace the history.",
    "injected": "The agent's words in the user's role. Remove the # before one that was mistaken for a query.",
}


def draft(entries: Sequence[Entry], profiles: Profiles) -> str:
    """TOML. It keeps all of the profile that the agent has now, since a file of the same name replaces that."""
    main = [entry.call for entry in entries if entry.place.thread == "main"] or [entries[0].call]
    base = profiles.of(RuleReader(main[0]))
    name = identify(main[0], base, RuleReader(main[0]))[0]
    strangers = [entry.call for entry in entries if not profiles.of(RuleReader(entry.call)).name]
    injected, maybe_injected = _injected(entries, base)
    found: dict[str, list[Any]] = {
        "recognise": [] if base.name else list(map(_recogniser, strangers)),
        "session": [] if RuleReader(main[0]).first(base.session) else _session_rules(main),
        "side": [],
        "compaction": [],
        "injected": injected,
    }
    for entry, following in zip(entries, [*entries[1:], None], strict=True):
        if entry.place.thread == "side" and not RuleReader(entry.call).first(base.side + base.compaction):
            others = (other for other in entries if other.place.thread != "side")
            key = "compaction" if following and following.place.compacted else "side"
            found[key] += _own_rule(entry, list(others))
    offered: dict[str, list[Any]] = {"injected": maybe_injected, "side": _lone_prompts(entries)}
    lines = [f"name = {_toml('my-agent' if name == UNKNOWN else name)}"]
    for key in Profile.__struct_fields__[1:]:
        value = getattr(base, key)
        if found.get(key) or offered.get(key):
            active = dict.fromkeys([*found[key], *value])
            idle = list(dict.fromkeys(offered.get(key, ())))[:_MOST_OFFERED]
            lines += ["", f"# {_COMMENTS[key]}", *_array(key, active, idle)]
        elif value != getattr(profiles.default, key):
            lines += _array(key, value, ()) if isinstance(value, tuple) else [f"{key} = {_toml(value)}"]
    return "\n".join(lines) + "\n"


def _recogniser(call: Call) -> Rule:
    """The narrowest sign of the agent that the call has."""
    if said := stated(call):
        return Rule(f"header.{said.header}", _literal(said.name))
    if system := _opening(RuleReader(call).first([Rule("system")])):
        return Rule("system", rf"^\s*{system}")
    if (process := call.exchange.process) and process.command:
        return Rule("command", _literal(program(process.command)))
    if client := _opening(header(call.exchange.request_headers, "user-agent")):
        return Rule("header.user-agent", f"^{client}")
    return Rule("body.model", f"^{_literal(call.request.model)}$")


def _session_rules(calls: Sequence[Call]) -> list[Rule]:
    """Fields that are named like a session's id, and have one value throughout."""
    sources = [f"header.{name}" for name, _ in calls[0].exchange.request_headers]
    for key, value in calls[0].fields.items():
        sources += [f"body.{key}", *(f"body.{key}.{inner}" for inner in as_dict(value))]
    rules = (Rule(one) for one in sources if _SESSION_FIELD.fullmatch(one) and ".." not in one)
    return [
        rule
        for rule in rules
        if (id := RuleReader(calls[0]).first([rule]))
        and "redacted" not in id.lower()
        and all(RuleReader(call).first([rule]) == id for call in calls)
    ]


def _injected(entries: Sequence[Entry], base: Profile) -> tuple[list[str], list[str]]:
    """The openings that recur in the user's role: those that no query has, and those that one has."""
    working = [entry for entry in entries if entry.place.thread != "side"]
    sent: Counter[str] = Counter()
    for entry in working:
        if not entry.place.repeats:
            last = next(turns_backwards(entry.call.request.history)).after
            sent.update({_opening(text) for one in last if one.role == "user" for text in _texts(one.parts)})
    inputs = [(new.kind, text) for entry in working for new in entry.inputs for text in _texts(new.parts)]
    queries = [text for kind, text in inputs if kind == "query"]
    taken = (_opening(text) for kind, text in inputs if kind in ("query", "context"))
    recurring = [one for one in dict.fromkeys(taken) if one and sent[one] > 1 and one not in base.injected]
    doubtful = [one for one in recurring if any(starts([one], query) for query in queries)]
    return [one for one in recurring if one not in doubtful][:_MOST_OFFERED], doubtful


def _lone_prompts(entries: Sequence[Entry]) -> list[Rule]:
    """Main conversations of one call with no tools, as a side call is that was not seen to be one."""
    sizes = Counter(entry.place.conversation for entry in entries)
    main = [entry for entry in entries if entry.place.thread == "main"]
    lone = [entry for entry in main if sizes[entry.place.conversation] == 1 and not entry.tools]
    others = [entry for entry in main if entry not in lone]
    return [rule for entry in lone if others for rule in _own_rule(entry, others)]


def _own_rule(entry: Entry, others: Sequence[Entry]) -> list[Rule]:
    """One that holds for this call and for none of the others, if there is one."""
    for source in ("system", "message"):
        if opening := _opening(RuleReader(entry.call).first([Rule(source)])):
            rule = Rule(source, rf"^\s*{opening}")
            if not any(RuleReader(other.call).first([rule]) for other in others):
                return [rule]
    return []


def _texts(parts: Iterable[object]) -> Iterator[str]:
    return (part.text for part in parts if isinstance(part, Text))


def _opening(text: str) -> str:
    """A pattern for the start of the first line, with any numbers. Empty if that is too short to tell by."""
    line = text.lstrip()[:_OPENING].partition("\n")[0].rstrip()
    return r"\d+".join(map(_literal, re.split(r"\d+", line))) if len(line) >= _SHORTEST_OPENING else ""


def _literal(text: str) -> str:
    """Unlike `re.escape`, it leaves spaces readable and spells out what a terminal would act on."""
    return "".join(
        f"\\{char}" if char in r"\.^$*+?{}[]|()" else char if char.isprintable() else _code_point(char)
        for char in text
    )


def _code_point(char: str) -> str:
    """The same in TOML and in a regular expression."""
    return f"\\u{ord(char):04x}" if char <= "\uffff" else f"\\U{ord(char):08x}"


def _array(key: str, active: Iterable[Any], idle: Iterable[Any]) -> list[str]:
    items = [*(f"  {_toml(one)}," for one in active), *(f"  # {_toml(one)}," for one in idle)]
    return [f"{key} = [", *items, "]"] if items else [f"{key} = []"]


def _toml(value: Any) -> str:
    if isinstance(value, Rule):
        fields = ((field.encode_name, getattr(value, field.name)) for field in msgspec.structs.fields(value))
        return "{ " + ", ".join(f"{name} = {_toml(given)}" for name, given in fields if given) + " }"
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml(name)} = {_toml(given)}" for name, given in value.items()) + " }"
    if isinstance(value, tuple):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, str) and value.isprintable() and "'" not in value:
        return f"'{value}'"
    quoted = json.dumps(value, ensure_ascii=False).encode(errors="replace").decode()
    return "".join(char if char.isprintable() else _code_point(char) for char in quoted)
