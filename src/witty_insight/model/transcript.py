"""What the store keeps of an agent's own history file."""

import hashlib
from typing import NamedTuple

from msgspec import Struct


class Identity(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Which transcript a file holds. It comes from the content, so that a moved or copied file is the same one."""

    agent: str
    session: str
    """The id that the agent gave the session."""
    part: str = ""
    """Tells a sub-agent's transcript from its session's own."""
    folder: str = ""
    project: str = ""
    """The root of the repository that held the folder when the file was first read."""

    @property
    def id(self) -> str:
        return id_for(self.agent, self.session, self.part)


class StoredLines(NamedTuple):
    """Records that were read together."""

    data: bytes
    """Redacted JSON Lines, compressed."""
    broken_lines: int = 0


class CallMark(NamedTuple):
    """What a transcript's call is recognised by, in a copy of that transcript and on the wire."""

    id: str
    at_ns: int
    prompt_tokens: int | None
    completion_tokens: int | None
    response_id: int
    """A digest, or 0."""


def id_for(*names: str) -> str:
    """It has the form of a recorded call's id."""
    return hashlib.blake2b("\n".join(names).encode("utf-8", "replace"), digest_size=10).hexdigest()
