"""Where a user's files are."""

import os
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


def settings_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "witty-insight"


def this_host() -> str:
    return os.environ.get("WITTY_INSIGHT_HOST") or os.uname().nodename
