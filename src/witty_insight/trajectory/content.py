"""Message parts as the body of a step, and images as files."""

import base64
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from witty_insight.model.message import Attachment, Content, Image, Text
from witty_insight.model.step import Body, ImagePart, ImageSource, text_of

# The four kinds that ATIF allows. The bytes decide, since agents label images wrongly.
_SIGNATURES = {
    b"\x89PNG": ("image/png", "png"),
    b"\xff\xd8\xff": ("image/jpeg", "jpg"),
    b"GIF8": ("image/gif", "gif"),
    b"RIFF": ("image/webp", "webp"),
}
_NAMES_KEPT = 10_000
_names: dict[tuple[int, int], tuple[str, str] | None] = {}
"""The file name and media type of each image, by its hash and length, so that no image is held here."""


class ImageFile(NamedTuple):
    name: str
    media_type: str
    image: Image

    @property
    def data(self) -> bytes:
        return _decoded(self.image)


def image_kind(data: bytes) -> tuple[str, str] | None:
    """Its media type and extension."""
    if data.startswith(b"RIFF") and data[8:12] == b"WAVE":
        return None
    return next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)


def media_type_of(name: str) -> str:
    """Of a stored file."""
    known = {extension: media_type for media_type, extension in _SIGNATURES.values()}
    return known.get(name.rpartition(".")[2], "application/octet-stream")


def image_file(image: Image) -> ImageFile | None:
    """An agent sends all its images again with each call, so each is decoded only the first time."""
    key = (hash(image), len(image.base64))
    if len(_names) >= _NAMES_KEPT:
        _names.clear()
    try:
        named = _names[key]
    except KeyError:
        named = _names[key] = _name_and_type(image)
    return named and ImageFile(*named, image)


def _decoded(image: Image) -> bytes:
    return base64.urlsafe_b64decode(image.base64 + "==")


def _name_and_type(image: Image) -> tuple[str, str] | None:
    try:
        data = _decoded(image)
    except ValueError:
        return None
    by_label = (kind for kind in _SIGNATURES.values() if kind[0] == image.media_type)
    kind = image_kind(data) or next(by_label, None)
    if not data or kind is None:
        return None
    return f"{hashlib.sha256(data).hexdigest()}.{kind[1]}", kind[0]


class Renderer:
    """Keeps what it had to leave out."""

    def __init__(self) -> None:
        self.left_out: list[str] = []

    def content(self, parts: Sequence[Content]) -> Body:
        rendered = [self._part(part) for part in parts]
        return text_of(rendered) if all(isinstance(part, Text) for part in rendered) else rendered

    def _part(self, part: Content) -> Text | ImagePart:
        if isinstance(part, Text):
            return part
        if isinstance(part, Image):
            if file := image_file(part):
                return ImagePart(ImageSource(file.media_type, f"images/{file.name}"))
            part = Attachment(part.media_type or "image")
        if not part.is_opaque:
            self.left_out.append(f"It has content that ATIF cannot hold ({part.kind}), which is only named.")
        return Text(f"[{part.kind}: {part.name}]" if part.name else f"[{part.kind}]")
