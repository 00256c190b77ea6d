"""What is special to an agent, as data. docs/profiles.md describes the files."""

import os
import re
import tomllib
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from witty_insight.errors import WittyError
from witty_insight.model.call import Call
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


class RuleReader:
    """Applies rules to one call. Each source is read once, however many rules look at it."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self.headers = dict(reversed(call.exchange.request_headers))
        self._values: dict[str, list[str]] = {}

    def first(self, rules: Sequence[Rule]) -> str:
        """The value of the first rule that finds one."""
        for rule in rules:
            source = rule.source
            values = (
                self._read(source)
                if isinstance(source, str)
                else next(filter(None, map(self._read, source)), [])
            )
            if values and (value := self._matched(rule, values)):
                return value
        return ""

    def _matched(self, rule: Rule, values: list[str]) -> str:
        request = self._call.request
        if (rule.without_tools and (request.tools or request.history.tools)) or (
            rule.when and not self.first([rule.when])
        ):
            return ""
        for value in values:
            if not rule.match:
                return value
            if (
                found := (_found_again if rule.source == "system" else _found)(rule.match, value)
            ) is not None:
                return found
        return ""

    def _read(self, source: str) -> list[str]:
        if (values := self._values.get(source)) is None:
            values = self._values[source] = self._values_of(*_parsed(source))
        return values

    def _values_of(self, kind: str, name: str, keys: tuple[str, ...]) -> list[str]:
        call = self._call
        if kind == "header" and "*" in name:
            value = next((text for key, text in self.headers.items() if _fits(key, name)), None)
        elif kind in ("header", "body"):
            value = (self.headers if kind == "header" else call.fields).get(name)
        elif kind == "command":
            value = " ".join(call.exchange.process.command) if call.exchange.process else None
        else:
            parts = (part for message in _messages(call, kind) for part in message.parts)
            return [part.text for part in parts if isinstance(part, Text) and part.text]
        return [text] if value and (text := _field(value, keys)) else []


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
    summary_requests: tuple[Rule, ...]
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
    typed_queries: tuple[str, ...]
    nudges: tuple[str, ...]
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
    folder: tuple[str, ...]
    branch: tuple[str, ...]
    advice: dict[str, str]
    fixed_tools: str

    def check(self) -> None:
        """Raises ValueError. It compiles every pattern, which is slow, so a test does it for our own profiles."""
        _check_patterns([self.context_tags, self.query_tags, *self.injected, *self.summaries, *self.actions])
        _check_patterns([*self.results, *self.query_headings, *self.flattened_results, *self.volatile])
        _check_patterns(
            [self.closing_tools, *self.final_answers, *self.interruptions, *self.acknowledgements]
        )
        _check_patterns([*self.result_noise, *self.failures, *self.varying])
        _check_patterns([self.handoff_tools, self.general_tools, self.fixed_tools])
        _check_patterns([*self.labels, *self.possible_actions, *self.outputs, self.result_block])
        _check_patterns([*self.typed_queries, *self.nudges, *self.folder, *self.branch])
        for name in ("typed_queries", "folder", "branch"):
            if not all(compiled(pattern).groups for pattern in getattr(self, name)):
                raise ValueError(f"each of `{name}` needs a group for the words that it finds")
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
                    if folder != _BUILT_IN:
                        profile.check()
                    if not profile.name or not profile.recognise:
                        raise ValueError("it needs `name` and `recognise`")
                except (OSError, ValueError) as error:
                    raise WittyError(f"the profile {path} is not valid: {error}; mend or remove it") from None
                self._by_name.setdefault(profile.name, profile)

    def of(self, rules: RuleReader) -> Profile:
        return next((known for known in self._by_name.values() if rules.first(known.recognise)), self.default)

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


def starts(patterns: Sequence[str], text: str) -> bool:
    start = text.lstrip() if patterns else ""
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


def _found(pattern: str, text: str) -> str | None:
    found = compiled(pattern).search(text)
    return (found[1] if found.lastindex else found[0]) if found else None


# A system prompt is long, and comes again with every call.
_found_again = lru_cache(maxsize=256)(_found)


@cache
def _parsed(source: str) -> tuple[str, str, tuple[str, ...]]:
    kind, name, *keys = [*source.split("."), *[""] * ("." not in source)]
    return kind, name.lower() if kind == "header" else name, tuple(keys)


@lru_cache(maxsize=4096)
def _fits(header: str, pattern: str) -> bool:
    """The id of a parent is never taken for the call's own."""
    return fnmatchcase(header, pattern) and ("parent" in header) == ("parent" in pattern)


def _messages(call: Call, kind: str) -> Sequence[Message]:
    request = call.request
    if kind == "system":
        return request.system + request.history.preamble
    said = (message for _, message in request.history.backwards() if message.role != "system")
    return list(said)[-1:] if kind == "first_message" else list(islice(said, 1))


def _field(value: Any, keys: Sequence[str]) -> str:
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
