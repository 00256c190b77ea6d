"""Reads the files in which agents keep their own history. Nothing in this package touches a file.

A transcript is a list of JSON records. Each agent has one reader, which says what is worth storing of a record, and
turns the stored records into an `AgentLog`. `steps` turns the logs of a session into the steps that the wire would
give, and `joining` lays those over the wire's own. CONTRIBUTING.md has the recipe for another reader.
"""

from pathlib import PurePath
from typing import Protocol

from witty_insight.lineage.profile import Profile
from witty_insight.model.json_text import Json
from witty_insight.model.transcript import Identity
from witty_insight.transcripts import claude, codex, gemini, opencode, pi, qwen
from witty_insight.transcripts.log import AgentLog


class TranscriptReader(Protocol):
    NAME: str
    LACKS: str
    """What the agent never writes down, as the end of the sentence "It lacks …"."""

    def companion(self, path: PurePath) -> PurePath | None:
        """A small file whose text comes before the transcript's own records, as {"companion": TEXT}."""

    def identify(self, opening: list[Json], path: PurePath) -> Identity | None:
        """Takes the first records of a file. None if they are not this agent's."""

    def keep(self, record: Json) -> Json | None:
        """The record without what the file only repeats. It may change the record in place."""

    def unknown_kind(self, record: Json) -> str:
        """The kind of a stored record that `read` passes over because it is new, or else an empty string."""

    def read(self, records: list[Json], identity: Identity, profile: Profile) -> AgentLog: ...


READERS: dict[str, TranscriptReader] = {
    reader.NAME: reader for reader in list[TranscriptReader]([qwen, claude, codex, gemini, pi, opencode])
}


def identify(opening: list[Json], path: PurePath) -> Identity | None:
    return next(filter(None, (reader.identify(opening, path) for reader in READERS.values())), None)
