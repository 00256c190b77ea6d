"""An ATIF document from elsewhere, as a store keeps it."""

from msgspec import Struct

from witty_insight.model.json_text import Json


class Imported(Struct, kw_only=True):
    id: str
    document: Json
    """As the file had it, but for secrets. It is empty if it is damaged in the store."""
    at_ns: int
    """When its file was written. It stands in where the steps have no times."""
    links: dict[str, str] = {}
    """For each path that could be followed, the id of that document or the name of that media file."""
    repeated_calls: set[str] = set()
    """The calls in an export of ours that the store had already."""
