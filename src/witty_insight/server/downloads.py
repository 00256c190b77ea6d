"""ATIF to save: one file, or a zip if the document refers to others."""

import io
import posixpath
import re
from zipfile import ZIP_DEFLATED, ZipFile

from starlette.requests import Request
from starlette.responses import Response

from witty_insight.atif.text import to_bytes
from witty_insight.query import Queries
from witty_insight.query.exports import Export, inner_folders
from witty_insight.server.responses import HEADERS


def download(request: Request, store: Queries) -> Response:
    group = store.listed(request.path_params["id"])
    name = re.sub(r"[^A-Za-z0-9_-]", "_", group.id)
    with store.exporting(group.kind, group.id) as exports:
        files = _files(next(exports), name)
    if len(files) == 1:
        return _attachment(files.popitem()[1], name=name, kind="json")
    with ZipFile(data := io.BytesIO(), "w", ZIP_DEFLATED) as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return _attachment(data.getvalue(), name=name, kind="zip")


def _files(export: Export, name: str) -> dict[str, bytes]:
    attachments = list(export.attachments())
    folder = posixpath.join(name, *inner_folders(attachments))
    files = {f"{folder}/{name}.json": to_bytes(export.document, indent=True)}
    for way, found in attachments:
        data = export.bytes_of(found)
        path = posixpath.normpath(posixpath.join(folder, way.replace("\\", "_")))
        if data is not None and path.startswith(f"{name}/"):
            files.setdefault(path, data)
    return files


def _attachment(data: bytes, *, name: str, kind: str) -> Response:
    headers = HEADERS | {"Content-Disposition": f'attachment; filename="{name}.{kind}"'}
    return Response(data, headers=headers, media_type=f"application/{kind}")
