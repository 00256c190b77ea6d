"""Finds which folder of the replay takes the place of which folder of the recorded run."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NamedTuple

from witty_insight.comparing.inputs import Input, stated_folder
from witty_insight.comparing.renaming import dashed
from witty_insight.model.exchange import Process

_PATH = re.compile(r"(?<![\w.~/:-])(?:/[\w.@+-]+){1,12}")
_HOME = re.compile(r"/(?:home|Users)/[^/]+|/root\b")
_NEEDS_QUOTES = re.compile(r"[^\w./@+:,=%-]")
_BREAKS_QUOTES = frozenset("\"'`$\\\n")


class Whereabouts(NamedTuple):
    """Where an agent works, as far as one of its calls shows that."""

    cwd: str = ""
    stated: str = ""
    """The folder that it tells its model of."""
    command: tuple[str, ...] = ()


def whereabouts(process: Process | None, sent: Input) -> Whereabouts:
    stated = stated_folder(sent)
    return Whereabouts(process.cwd, stated, process.command) if process else Whereabouts(stated=stated)


def moved_folders(old: Whereabouts, new: Whereabouts, here: str) -> dict[str, str]:
    """Each recorded folder with the present one, in all its spellings. `here` is where `replay` was started."""
    # If we cannot see the agent, it may have gone down to its old folder by itself.
    cwd = new.cwd or new.stated or (old.cwd if PurePath(old.cwd).is_relative_to(here) else here)
    pairs = [(old.stated, new.stated), (old.cwd or old.stated, cwd)]
    if len(old.command) == len(new.command):
        words = zip(old.command[1:], new.command[1:], strict=True)
        named = ((word.rpartition("=")[2], other.rpartition("=")[2]) for word, other in words)
        pairs += ((one, other) for one, other in named if one != other and os.path.isdir(other))  # noqa: PTH112
    pairs = [(one.rstrip("/"), other.rstrip("/")) for one, other in pairs]
    pairs = [(one, other) for one, other in pairs if one[:1] == other[:1] == "/"]
    pairs += [root for pair in pairs for root in _repositories(*pair)]
    pairs.sort(key=lambda pair: pair[0] == pair[1])
    return dict(reversed([spelled for pair in pairs for spelled in _spellings(*pair)]))


def _spellings(old: str, new: str) -> Iterator[tuple[str, str]]:
    yield old, new
    if old == new:
        return
    if old.count("/") > 1:
        yield dashed(old), dashed(new)
    name, new_name = PurePath(old).name, PurePath(new).name
    if PurePath(old).parent == PurePath(new).parent and not os.path.lexists(f"{new}/{name}"):
        yield f"../{name}", f"../{new_name}"
    recorded_home = _HOME.match(old)
    for home in {os.environ.get("HOME", "").rstrip("/"), recorded_home[0] if recorded_home else ""}:
        if home and old.startswith(f"{home}/"):
            yield from ((name + old.removeprefix(home), new) for name in ("~", "$HOME", "${HOME}"))


def other_names(text: str, moved: dict[str, str], here: str) -> dict[str, str]:
    """The paths in a reply that lead to a recorded folder through a link, each with the present folder.

    If the recording names no folder, one of which `here` looks like a copy is taken for it.
    """
    paths = {PurePath(path) for path in _PATH.findall(text)}
    names = {}
    for folder in sorted({str(one) for path in paths for one in (path, *path.parents[:-1])} - moved.keys()):
        real = os.path.realpath(folder)
        if real != folder and moved.get(real, real) != real:
            names[folder] = moved[real]
        elif not moved and real != here and _is_copy(here, real):
            names[folder] = here
    return names


def breaks_command(before: str, old: str, new: str) -> bool:
    """Whether a shell would read the new folder's name otherwise than it read the old. `before` precedes it."""
    added = set(_NEEDS_QUOTES.findall(new)) - set(_NEEDS_QUOTES.findall(old))
    is_value = re.fullmatch(r"(?i)\w*(?:path|file|dir|directory|folder|cwd)\w*: ", before)
    return bool(added) and not is_value and bool(added & _BREAKS_QUOTES or not before.endswith(("'", '"')))


def _repositories(old: str, new: str) -> Iterator[tuple[str, str]]:
    """An agent that starts deep in a repository also works above that folder."""
    for one, other in zip(PurePath(old).parents[:-1], Path(new).parents, strict=False):
        if os.path.lexists(f"{new}/.git") or PurePath(old).relative_to(one) != PurePath(new).relative_to(
            other
        ):
            return
        if os.path.lexists(other / ".git"):
            yield str(one), str(other)
            return


def _is_copy(copy: str, original: str) -> bool:
    with suppress(OSError):
        names, others = ({one.name for one in Path(folder).iterdir()} for folder in (copy, original))
        return 2 * len(names & others) > len(names | others)
    return False
