"""What is special to an agent, as data. docs/profiles.md describes the files."""

import os
import re
import tomllib
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from witty_insight.errors import WittyError
from witty_insight.model.call import Call
from witty_insight.model.exchange import header
from witty_insight.model.json_text import as_dict, loads
from witty_insight.model.message import Message, Text
from witty_insight.paths import settings_folder

_BUILT_IN = Path(__file__).with_name("profiles")
_SOURCE = re.compile(r"(header|body)(\.[^.]+)+|system|message|first_message|command")

compiled = cache(re.compile)


class Rule(Struct, frozen=True, forbid_unknown_fields=True, rename={"source": "from"}):
    """Takes a value from a call."""

    source: str | tuple[str, ...]
    """Of several, the first that the call has."""
    match: str = ""
    without_tools: bool = False
    when: "Rule | None" = None

    def __post_init__(self) -> None:
        _check_patterns([self.match])
        for source in self.sources():
            if not _SOURCE.fullmatch(source):
                raise ValueError(
                    f"`{source}` is not header.NAME, body.PATH, system, message, first_message or command"
                )

    def sources(self) -> tuple[str, ...]:
        return (self.source,) if isinstance(self.source, str) else self.source

    def apply(self, call: Call) -> str:
        if self.without_tools and (call.request.tools or call.request.history.tools):
            return ""
        if self.when and not self.when.apply(call):
            return ""
        values = next(filter(None, (_read(call, source) for source in self.sources())), [])
        for value in values:
            if not self.match:
                return value
            if found := compiled(self.match).search(value):
                return found[1] if found.lastindex else found[0]
        return ""


class Profile(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    recognise: tuple[Rule, ...]
    version: tuple[Rule, ...]
    session: tuple[Rule, ...]
    parent_session: tuple[Rule, ...]
    subagent: tuple[Rule, ...]
    side: tuple[Rule, ...]
    compaction: tuple[Rule, ...]
    housekeeping: tuple[Rule, ...]
    role: tuple[Rule, ...]
    role_arguments: tuple[str, ...]
    handoff_tools: str
    general_tools: str
    context_tags: str
    query_tags: str
    injected: tuple[str, ...]
    summaries: tuple[str, ...]
    actions: tuple[str, ...]
    results: tuple[str, ...]
    final_answers: tuple[str, ...]
    closing_tools: str
    interruptions: tuple[str, ...]
    possible_actions: tuple[str, ...]
    labels: tuple[str, ...]
    outputs: tuple[str, ...]
    result_block: str
    acknowledgements: tuple[str, ...]
    query_headings: tuple[str, ...]
    flattened_results: tuple[str, ...]
    volatile: tuple[str, ...]
    knows_injections: bool
    result_noise: tuple[str, ...]
    failures: tuple[str, ...]
    varying: tuple[str, ...]

    def __post_init__(self) -> None:
        _check_patterns([self.context_tags, self.query_tags, *self.injected, *self.summaries, *self.actions])
        _check_patterns([*self.results, *self.query_headings, *self.flattened_results, *self.volatile])
        _check_patterns(
            [self.closing_tools, *self.final_answers, *self.interruptions, *self.acknowledgements]
        )
        _check_patterns([*self.result_noise, *self.failures, *self.varying])
        _check_patterns([self.handoff_tools, self.general_tools])
        _check_patterns([*self.labels, *self.possible_actions, *self.outputs, self.result_block])
        if not all(
            {"name", "result"} <= set(compiled(pattern).groupindex) for pattern in self.flattened_results
        ):
            raise ValueError("each of `flattened_results` needs the groups `name` and `result`")

    def system_prompt(self, messages: Iterable[Message], *, stable: bool = False) -> str:
        """`stable` leaves out the blocks that the agent changes with every call."""
        blocks = [part.text for message in messages for part in message.parts if isinstance(part, Text)]
        return "\n\n".join(block for block in blocks if not (stable and starts(self.volatile, block)))


class Profiles:
    """The user's profiles, then ours. A key that a file leaves out has its value from default.toml."""

    def __init__(self, user_folder: Path | None = None) -> None:
        defaults = _read_file(_BUILT_IN / "default.toml")
        self.default = msgspec.convert(defaults, Profile)
        self._by_name: dict[str, Profile] = {}
        for folder in filter(None, (user_folder, _BUILT_IN)):
            for path in sorted(set(_files(folder)) - {_BUILT_IN / "default.toml"}):
                try:
                    profile = msgspec.convert({**defaults, **_read_file(path)}, Profile)
                    if not profile.name or not profile.recognise:
                        raise ValueError("it needs `name` and `recognise`")
                except (OSError, ValueError) as error:
                    raise WittyError(f"the profile {path} is not valid: {error}; mend or remove it") from None
                self._by_name.setdefault(profile.name, profile)

    def of(self, call: Call) -> Profile:
        return next(
            (known for known in self._by_name.values() if first_value(known.recognise, call)), self.default
        )

    def named(self, name: str) -> Profile:
        return self._by_name.get(name, self.default)


def current_profiles() -> Profiles:
    """Reads the user's files again whenever one of them has changed."""
    folder = user_profile_folder()
    return _loaded(
        folder, frozenset((path, path.stat().st_mtime_ns) for path in _files(folder) if path.exists())
    )


def has_user_profiles() -> bool:
    return bool(_files(user_profile_folder()))


@lru_cache(maxsize=1)
def _loaded(folder: Path, _edits: object) -> Profiles:
    return Profiles(folder)


def _files(folder: Path) -> list[Path]:
    return list(folder.glob("*.[tT][oO][mM][lL]"))


def user_profile_folder() -> Path:
    return Path(os.environ.get("WITTY_INSIGHT_PROFILES") or settings_folder() / "profiles")


def first_value(rules: Sequence[Rule], call: Call) -> str:
    return next((value for rule in rules if (value := rule.apply(call))), "")


def starts(patterns: Sequence[str], text: str) -> bool:
    start = text.lstrip()
    return any(compiled(pattern).match(start) for pattern in patterns)


def holds(patterns: Sequence[str], text: str) -> bool:
    return any(compiled(pattern).search(text) for pattern in patterns)


def _check_patterns(patterns: Iterable[str]) -> None:
    for pattern in patterns:
        try:
            compiled(pattern)
        except re.error as error:
            raise ValueError(f"`{pattern}` is not a regular expression ({error})") from None


def _read_file(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text(encoding="utf-8-sig"))


def _read(call: Call, source: str) -> list[str]:
    kind, _, name = source.partition(".")
    if kind == "header":
        name, *keys = name.split(".")
        values = [_field(header(call.exchange.request_headers, name.lower()), keys)]
    elif kind == "body":
        values = [_field(call.fields, name.split("."))]
    elif kind == "command":
        values = [" ".join(call.exchange.process.command)] if call.exchange.process else []
    elif kind == "first_message":
        first = [message for _, message in call.request.history.backwards()][-1:]
        values = [part.text for message in first for part in message.parts if isinstance(part, Text)]
    else:
        last = (message for _, message in call.request.history.backwards() if message.role != "system")
        messages = (
            call.request.system + call.request.history.preamble if kind == "system" else [next(last, None)]
        )
        values = [
            part.text for message in messages if message for part in message.parts if isinstance(part, Text)
        ]
    return [value for value in values if value]


def _field(value: Any, keys: list[str]) -> str:
    for key in keys:
        # Agents put JSON inside a string to get it past a provider's schema.
        if isinstance(value, str) and value.startswith("{"):
            try:
                value = loads(value.encode())
            except ValueError:
                return ""
        value = as_dict(value).get(key)
    if isinstance(value, str):
        return value
    return str(value).lower() if isinstance(value, int | float) and value is not False else ""
