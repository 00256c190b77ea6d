"""ATIF documents in files, and the files that they refer to."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from witty_insight.atif import validation, versions, walk
from witty_insight.errors import WittyError
from witty_insight.interchange import files
from witty_insight.model.json_text import Json, as_dicts
from witty_insight.trajectory.content import image_kind

LARGEST_MEDIA = 64 << 20
_MEDIA_NAME = re.compile(r"\.(png|jpe?g|gif|webp|wav|mp3|mpga|m4a|mp4|aac|og[ga]|opus|flac|webm|aiff?)", re.I)


class FollowedReference(NamedTuple):
    reference: walk.Reference
    path: Path | None
    problem: str = ""


def looks_like_atif(value: Any) -> bool:
    return isinstance(value, dict) and (
        str(value.get("schema_version")).startswith("ATIF") or {"agent", "steps"} <= value.keys()
    )


def in_order(document: Any) -> Any:
    """Steps that are all there, but shuffled, are put in the order of their ids."""
    steps = as_dicts(document.get("steps")) if isinstance(document, dict) else []
    ids = [step.get("step_id") for step in steps]
    if (
        steps
        and all(isinstance(id, int) for id in ids)
        and set(ids) == set(range(1, len(document["steps"]) + 1))
    ):
        return document | {"steps": sorted(steps, key=lambda step: step["step_id"])}
    return document


def tidy(document: Any) -> Json:
    """With what an export in an older version had put aside. Raises validation.Invalid."""
    plain = validation.read(document)
    try:
        whole = versions.restored(document)
        return plain if whole == document else validation.read(whole)
    except validation.Invalid:
        return plain


def follow(document: Json, file: Path, boundary: Path | None) -> Iterator[FollowedReference]:
    """A URL is passed over, and nothing outside the boundary is looked at."""
    for reference in walk.references(document):
        if walk.is_url(reference.path):
            continue
        found = boundary and files.inside(boundary, file.parent / reference.path)
        where = f"there is no such file within {boundary.resolve()}" if boundary else "stdin has no folder"
        yield FollowedReference(
            reference, found, "" if found else f"{reference.path[:200]} is not followed: {where}"
        )


def read_one(path: Path) -> Any:
    with files.opened(path) as stream:
        value = next(files.values(stream))
        if isinstance(value, ValueError):
            raise value
        return value


def read_media(path: Path) -> tuple[str, bytes]:
    """Its name in a store, and its bytes. A trajectory cannot make us copy just any file."""
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_MEDIA + 1)
    except OSError as error:
        raise WittyError(f"cannot read {path}: {error.strerror}") from None
    kind = image_kind(data)
    if len(data) > LARGEST_MEDIA:
        raise WittyError(f"{path} is larger than {LARGEST_MEDIA >> 20} MB")
    if not kind and not _MEDIA_NAME.fullmatch(path.suffix):
        raise WittyError(f"{path} is neither an image nor a sound")
    return f"{hashlib.sha256(data).hexdigest()}.{kind[1] if kind else path.suffix[1:].lower()}", data
