"""Gives the command dummies in place of the keys in its environment, so that no real model accepts its calls."""

import hashlib
import os
import re
from collections.abc import Collection, Mapping

from witty_insight.redact.names import hint_of, is_setting
from witty_insight.redact.shaped import shaped_spans
from witty_insight.redact.sources import secrets_in_variables

# Clients choose a provider or a way to log in by the start of a key.
_PREFIX = re.compile(r"sk-(?:ant-[a-z]+\d*-|proj-|or-v1-)?|AIza|A[KS]IA|[a-z]{2,6}_")
_KEY_NAME = re.compile(r"(?i)(?:key|token|secret)\d*\Z")
_NO_KEY = re.compile(r"[/~.]|\w+://|[\d.]*\Z|(?i:true|false|yes|no|on|off|none)\Z")
_SHORTEST_TRACED = 12
"""A shorter dummy could turn up by chance, so it is never turned back into its key."""


class WithheldKeys:
    def __init__(self, environment: Mapping[str, str] | None = None, kept: Collection[str] = ()) -> None:
        """`kept` names the variables that stay as they are."""
        self.variables: dict[str, str] = {}
        """Those that the command gets with another value."""
        self._keys: dict[bytes, bytes] = {}
        for name, value in (environment or {}).items():
            for key in sorted(_keys_in(name, value), key=len, reverse=True) if name not in kept else ():
                self.variables[name] = self.variables.get(name, value).replace(key, dummy := _dummy(key))
                if len(key) >= _SHORTEST_TRACED and key.isascii():
                    self._keys[dummy.encode()] = key.encode()

    def put_back(self, data: bytes) -> bytes:
        """A dummy is as long as its key, so the data keeps its length."""
        for dummy, key in self._keys.items():
            data = data.replace(dummy, key)
        return data


def _keys_in(name: str, value: str) -> set[str]:
    """A password stays, and so does a database's URL: tools need those, and no model takes one."""
    hint, data = hint_of(name), value.encode("utf-8", "replace")
    if hint == "password" or re.match(r"(?!https?:)[\w+]+://", value):
        return set()
    keys = {data[start:end].decode() for start, end in shaped_spans(data, 0)}
    keys |= secrets_in_variables([(name, value)])
    if re.match(r"https?://", value):
        # Git and package managers log in by their URL, where the proxy could not put the key back.
        return {key for key in keys if f"{key}@" not in value and key in value}
    # Headers for the model's server, as in ANTHROPIC_CUSTOM_HEADERS.
    keys.update(re.findall(r"(?i)(?:bearer |api[-_]?key\W{1,4})([\w.~+/-]{12,})", value))
    if hint and not keys and _KEY_NAME.search(name) and not (is_setting(name) or _NO_KEY.match(value)):
        keys.add(value)
    return {key for key in keys if key in value}


def _dummy(key: str) -> str:
    """A long key always gets the same dummy, which an agent may remember. A short one could be guessed from that."""
    prefix = found[0] if (found := _PREFIX.match(key)) and 2 * len(found[0]) <= len(key) else ""
    filler = hashlib.shake_128(key.encode("utf-8", "replace") if len(key) >= 20 else os.urandom(16))
    return f"{prefix}dummy{filler.hexdigest(len(key))}"[: len(key)]
