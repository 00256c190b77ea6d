"""Where a user's files are."""

import hashlib
import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from witty_insight.errors import WittyError

Place = Path | str
"""A store's file, or a fleet's URL."""


def place_of(name: "str | os.PathLike[str]") -> Place:
    return name if isinstance(name, str) and "://" in name else Path(name).expanduser()


def own_store(place: Place) -> Path:
    if isinstance(place, str):
        raise WittyError("a fleet can only be read; name this host's store with --db, and `ship` from that")
    return place


def default_place() -> Place:
    return place_of(named) if (named := os.environ.get("WITTY_INSIGHT_DB")) else default_store()


def default_store() -> Path:
    return (
        Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
        / "witty-insight"
        / "store.db"
    )


def read_patterns(file: Path, *, is_required: bool = False) -> list[tuple[str, str]]:
    """The lines of a user's list without their comments, each after words that say where it stands."""
    try:
        lines = file.read_text("utf-8-sig").splitlines() if is_required or file.exists() else []
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not text in UTF-8"
        raise WittyError(f"cannot read the patterns in {file}: {cause}") from None
    patterns = []
    for number, line in enumerate(lines, 1):
        where, pattern = f"{file}, line {number},", re.split(r"^#|\s#+(?:\s|$)", line.strip())[0].strip()
        if re.search(r"\s#+[^\W\d]", pattern):
            raise WittyError(
                f"{where} has a # that may start a comment; put a space after it, or write it as [#]"
            )
        patterns += [(where, pattern)] if pattern else []
    return patterns


def _aside_candidates() -> list[Path]:
    shared = [
        Path(name) for name in (os.environ.get("TMPDIR") or "/tmp", "/dev/shm") if os.access(name, os.W_OK)
    ]
    name = f"witty-insight-aside-{os.geteuid()}"
    folders = [folder / name for folder in shared]
    with suppress(RuntimeError):  # The user may have no home folder.
        folders.insert(0, default_store().with_name("aside"))
    return folders


def aside_folders() -> list[Path]:
    """Where facts may wait for a store, best first. They are likely to be on different disks."""
    folders = _aside_candidates()
    with suppress(FileNotFoundError, RuntimeError):
        # An agent may clear out its working tree. The home folder and those above it are none.
        if not Path.home().is_relative_to(here := Path.cwd()):
            return [folder for folder in folders if not folder.resolve().is_relative_to(here)]
    return folders


def aside_prefix(store: Path) -> str:
    return hashlib.sha256(os.fsencode(os.path.realpath(store))).hexdigest()[:16] + "-"


def asides_of(store: Path) -> list[Path]:
    """The folders in which facts wait for a store."""
    private = filter(is_private, _aside_candidates())
    return sorted(aside for folder in private for aside in folder.glob(f"{aside_prefix(store)}*"))


def is_private(folder: Path) -> bool:
    """In a shared folder, another user could have made it first."""
    try:
        status = folder.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o077


def settings_folder(home: str | None = None) -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path(home or Path.home(), ".config")) / "witty-insight"


def this_host() -> str:
    return os.environ.get("WITTY_INSIGHT_HOST") or os.uname().nodename
