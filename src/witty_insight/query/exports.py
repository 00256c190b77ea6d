"""Documents on their way out, in the version that was asked for, with the files that they refer to."""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple, get_args

from witty_insight.atif import walk
from witty_insight.atif.text import to_bytes
from witty_insight.atif.writing import write, write_embedded
from witty_insight.model.group import Group
from witty_insight.model.json_text import Json
from witty_insight.model.trajectory import Trajectory
from witty_insight.pipeline.reader import LocalReader
from witty_insight.query.ids import find, session_around
from witty_insight.query.reader import Reader

Version = Literal["1.6", "1.7", "1.8"]
VERSIONS: tuple[Version, ...] = get_args(Version)

Attachments = Iterator[tuple[str, Json | str]]
"""Relative paths, each with its document or the name of its media file."""


class Export(NamedTuple):
    document: Json
    is_imported: bool
    attachments: Callable[[], Attachments]
    file: Callable[[str], bytes | None]

    def bytes_of(self, attachment: Json | str) -> bytes | None:
        return self.file(attachment) if isinstance(attachment, str) else to_bytes(attachment, indent=True)


def inner_folders(attachments: Iterable[tuple[str, Json | str]]) -> list[str]:
    """An imported document may refer upwards. Below these folders, all that it refers to stays inside."""
    return ["_"] * max((way.split("/").count("..") for way, _ in attachments), default=0)


def export(reader: Reader, group: Group, version: Version) -> Export:
    """Its functions work only while the reader is reading."""
    if bundle := reader.bundle(group):
        from witty_insight.atif.originals import original, referred_to

        document = original(bundle, group, version, session_around(reader, group).tags)
        return Export(document, True, lambda: referred_to(bundle, group, version), reader.file)

    def read(group: Group) -> Trajectory:
        trajectory = reader.follow(group).trajectory
        return reader.with_token_ids(trajectory) if isinstance(reader, LocalReader) else trajectory

    def conversation(id: str) -> Trajectory:
        return read(find(reader, id, "conversation"))

    whole = read(group)
    document = write(whole) if version == "1.6" else write_embedded(whole, version, conversation)
    return Export(document, False, lambda: _attachments(document, conversation), reader.file)


def _attachments(root: Json, conversation: Callable[[str], Trajectory]) -> Attachments:
    documents, seen = [root], set()
    for document in documents:
        for _, kind, path in walk.references(document):
            if path not in seen and kind == "media":
                yield path, path.removeprefix("images/")
            elif path not in seen:
                documents.append(write(conversation(path.removesuffix(".json"))))
                yield path, documents[-1]
            seen.add(path)
