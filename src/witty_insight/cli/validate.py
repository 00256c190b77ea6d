"""`validate`: what is wrong with ATIF files."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from msgspec import Struct

from witty_insight.atif import validation
from witty_insight.cli.output import json_option, print_json
from witty_insight.errors import WittyError
from witty_insight.interchange import atif_files, files
from witty_insight.interchange.json_stream import LARGEST_VALUE
from witty_insight.model.json_text import Json
from witty_insight.model.printable import printable
from witty_insight.render.terminal import counted, say


class FileFault(Struct):
    file: str
    path: str
    cause: str


@click.command("validate")
@click.argument(
    "paths", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False)
)
@json_option
@click.option("--db", hidden=True, expose_value=False)
def command(paths: tuple[Path, ...], as_json: bool) -> None:
    """Check ATIF against its version's schema, and check its totals, ids and references.

    A FILE may be gzipped, JSON Lines, a folder, or - for stdin. Exits with 1 if there is a fault.
    """
    checker = _Checker()
    for path in paths:
        for file in files.files_in(path) if path.is_dir() else [path]:
            checker.check(
                file, None if path == files.STDIN else path if path.is_dir() else path.parent, file == path
            )
    if as_json:
        print_json(checker.reports)
    for report in () if as_json else checker.reports:
        click.echo(printable(f"{report.file}: {report.path}: {report.cause}"))
    say(f"{counted(len(checker.reports), 'fault')} in {counted(checker.documents, 'document')}")
    if checker.reports or not checker.documents:
        raise SystemExit(1)


class _Checker:
    def __init__(self) -> None:
        self.reports: list[FileFault] = []
        self.documents = 0
        self._continued: dict[Path, dict[Path, Path]] = {}

    def check(self, file: Path, boundary: Path | None, is_named: bool) -> None:
        is_wanted = is_named or file.name.startswith("trajectory")
        try:
            with files.opened(file) as stream:
                if not is_named and files.is_har(stream):
                    return
                for number, value in enumerate(files.values(stream), 1):
                    if not (is_wanted or atif_files.looks_like_atif(value)):
                        return
                    self.documents += 1
                    name = files.name_of(file) + (f", document {number}" if number > 1 else "")
                    self.reports += (FileFault(name, *fault) for fault in self._faults(value, file, boundary))
        except WittyError as error:
            self.reports += [FileFault(files.name_of(file), "$", str(error))] if is_wanted else []

    def _faults(self, value: Any, file: Path, boundary: Path | None) -> Iterator[validation.Fault]:
        if isinstance(value, ValueError):
            yield validation.Fault("$", f"it {value}")
            return
        try:
            document = atif_files.tidy(value)
        except validation.Invalid as error:
            yield from error.faults
            return
        for reference, _, problem in atif_files.follow(document, file, boundary):
            if problem and boundary:
                yield validation.Fault(
                    reference.where, problem.replace("is not followed", "does not resolve")
                )
        if any(validation.inconsistencies(document)):
            # Its totals may cover other files too.
            before = self._before(file) if boundary else []
            earlier = [found for part in before for found in _with_subagents(part, boundary)]
            yield from validation.inconsistencies(
                document, _with_subagents(file, boundary, document)[1:], earlier
            )

    def _before(self, file: Path) -> list[Path]:
        """The files beside it of which it is the continuation."""
        folder = file.parent
        if folder not in self._continued:
            self._continued[folder] = {}
            for path in folder.glob("*.json"):
                with suppress(WittyError, OSError, KeyError, TypeError):
                    if (
                        path.stat().st_size < LARGEST_VALUE
                        and b'"continued_trajectory_ref"' in path.read_bytes()
                    ):
                        self._continued[folder][
                            folder / atif_files.read_one(path)["continued_trajectory_ref"]
                        ] = path
        line = [file]
        while (previous := self._continued[folder].get(line[-1])) and previous not in line:
            line.append(previous)
        return line[1:]


def _with_subagents(file: Path, boundary: Path | None, first: Json | None = None) -> list[Json]:
    """Those that can be read; each is reported when it is checked itself."""
    paths, documents = [file], []
    for path in paths:
        with suppress(WittyError, validation.Invalid):
            documents.append(first if first and path is file else atif_files.tidy(atif_files.read_one(path)))
            for reference, target, _ in atif_files.follow(documents[-1], path, boundary):
                if target and reference.kind == "subagent" and target not in (*paths, file.resolve()):
                    paths.append(target)
    return documents
