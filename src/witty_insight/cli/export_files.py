"""Writes exports, with the files that they refer to."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from witty_insight.atif.text import to_bytes
from witty_insight.errors import WittyError
from witty_insight.query.exports import Export, inner_folders
from witty_insight.render.terminal import say


class Output:
    def __init__(self, store: Path | str) -> None:
        self._store = Path(store)

    @contextmanager
    def opened(self, path: Path | None) -> Iterator[IO[bytes]]:
        """None is stdout."""
        if path is None:
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
            return
        with _explained(path):
            if path.exists() and os.path.exists(self._store) and path.samefile(self._store):  # noqa: PTH110
                raise WittyError(f"{path} is the store itself; give -o another name")
            # An export holds the same prompts and code as the store.
            with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                yield file

    def one(self, export: Export, path: Path | None) -> None:
        with self.opened(path) as file:
            file.write(to_bytes(export.document, indent=True))
        if path and path.is_file():
            self._attach(export, path, path.parent, documents=True)

    def lines(self, exports: Iterable[Export], path: Path | None, *, with_referred: bool) -> None:
        with self.opened(path) as file:
            for export in exports:
                file.write(to_bytes(export.document, indent=False))
                for _, found in export.attachments() if export.is_imported and with_referred else ():
                    if not isinstance(found, str):
                        file.write(to_bytes(found, indent=False))
                if path and path.is_file() and not export.is_imported:
                    self._attach(export, path, path.parent, documents=False)

    def folder(self, exports: Iterable[Export], folder: Path) -> None:
        """An imported document keeps its own paths, which those of others could clash with, so it gets a folder."""
        with _explained(folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for export in exports:
            path = folder / f"{export.document['session_id']}.json"
            if export.is_imported:
                path = Path(path.with_suffix(""), *inner_folders(export.attachments()), "trajectory.json")
                with _explained(path):
                    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self.opened(path) as file:
                file.write(to_bytes(export.document, indent=True))
            self._attach(export, path, folder, documents=export.is_imported)

    def _attach(self, export: Export, path: Path, boundary: Path, *, documents: bool) -> None:
        for way, found in export.attachments():
            if not (documents or isinstance(found, str)):
                continue
            data = export.bytes_of(found)
            target = (path.parent / way).resolve()
            with _explained(target):
                # The path came with an imported file, so it may not leave the folder, nor replace what is there.
                if target == path.resolve() or data is None:
                    continue
                is_taken = export.is_imported and target.exists() and target.read_bytes() != data
                if not target.is_relative_to(boundary.resolve()) or is_taken:
                    why = "another file has that name" if is_taken else "it lies outside the folder"
                    say(f"{way} was not written, as {why}; export with --all -o into a new folder")
                    continue
                target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self.opened(target) as file:
                file.write(data)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WittyError(
            f"cannot write {error.filename or path}: {error.strerror}; give -o another place"
        ) from None
