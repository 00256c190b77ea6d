"""Finds how a recorded run began: its command, and its workspace, which is built anew."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from witty_insight.errors import WittyError
from witty_insight.interchange import files
from witty_insight.interchange.har import HarFile
from witty_insight.paths import Place
from witty_insight.query import NoFiles, open_store
from witty_insight.replay.recordings import from_store
from witty_insight.workspace.rebuilding import StartBundle, unpack


class Beginning(NamedTuple):
    command: tuple[str, ...]
    bundle: StartBundle | None


def beginning_in_store(place: Place, id: str, *, with_files: bool) -> Beginning:
    session = from_store(place, id).trajectory
    command = next((tuple(one.command) for one in session.callers), ())
    with open_store(place) as store:
        with suppress(NoFiles), store.files(session.id) as kept:
            command = kept.trackings[0].start.command or command
        return Beginning(command, store.starting_point(session.id) if with_files else None)


def beginning_in_file(file: Path, *, with_files: bool) -> Beginning:
    with files.opened(file) as stream:
        har = HarFile(stream)
        commands = [one.process.command for one in har.exchanges() if one.process]
    if not har.start:
        if with_files:
            raise WittyError(f"{file} holds no workspace; export it with --format har --include files")
        return Beginning(next(iter(commands), ()), None)
    try:
        bundle = msgspec.convert(har.start, StartBundle)
    except msgspec.ValidationError as error:
        raise WittyError(f"the workspace in {file} is damaged: {error}") from None
    return Beginning(bundle.command, bundle if with_files else None)


def build_fresh(bundle: StartBundle) -> Path:
    """Returns the folder in which the command is to run."""
    target = Path(tempfile.mkdtemp(prefix="witty-insight-replay-")).resolve()
    try:
        return unpack(bundle, target)
    except WittyError as error:
        shutil.rmtree(target)
        raise WittyError(f"nothing was run, as {error}") from None
