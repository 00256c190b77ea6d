"""The files whose reading is recorded: a short list of ours, and the user's own."""

import fnmatch
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from witty_insight import privilege
from witty_insight.errors import WittyError
from witty_insight.model.places import is_within
from witty_insight.paths import read_patterns, settings_folder

_LIST_NAME = "credential-files.txt"
_MOST_PATTERNS = 500
_USUAL = (
    *(
        ".env",
        ".env.*",
        ".envrc",
        ".netrc",
        ".git-credentials",
        ".npmrc",
        ".pypirc",
        ".pgpass",
        ".vault-token",
        ".my.cnf",
    ),
    *(f"secrets/*{word}*" for word in ("pass", "pwd", "secret", "token", "key")),
    *(".secrets/*", "/run/secrets/*", ".vault_pass*", ".vault-pass*"),
    *(".ssh/id_*", ".aws/credentials", ".kube/config", ".docker/config.json", ".cargo/credentials*"),
    *("gcloud/*credentials*", ".azure/*oken*", "gh/hosts.yml", "private-keys-v1.d/*", "serviceaccount/token"),
    *(
        ".claude/.credentials.json",
        ".codex/auth.json",
        "oauth_creds.json",
        "opencode/auth.json",
        "/etc/shadow",
    ),
)
_PUBLIC = re.compile(
    r"\.(?:pub|crt|example|sample|template)$"
    r"|/secrets/(?:.*/)?\w[^/]*\.(?:md|py[ci]?|[cm]?[jt]sx?|map|go|rs|rb|java|class|cs|php|tf)$"
)
_MOSTLY_SETTINGS = ("/.npmrc", "/.pypirc", "/.my.cnf", "/.docker/config.json")
# A reference to a variable is no secret, and neither is a switch such as always-auth=true.
_LOGIN = re.compile(
    rb"""(?i)(?:auth|token|pass\w*|key|secret)["']?[ \t]*[=:][ \t]*+(?!["']?(?:\$\{\w+\??\}|true\b|false\b))|://[^/\s]+@"""
)
_LARGEST_SETTINGS = 1 << 16
_WILDCARD = re.compile(r"[*?[]")


class CredentialFiles:
    def __init__(self, protected: Sequence[str] = ()) -> None:
        """Raises WittyError if the user's list cannot be used. Reads of the protected paths are recorded too."""
        self.protected = protected
        self._own = _read(settings_folder(privilege.user_variables().get("HOME")) / _LIST_NAME)
        self.name_starts = sorted({start for one in (*self._own, *_USUAL) if (start := _name_start(one))})
        """The kernel passes on only the reads of files whose name, or whose folder's after a slash, begins so."""
        if protected:  # Names cannot show what lies deep in a folder, or behind a mount.
            self.name_starts = [b""]

    def hold(self, path: str) -> bool:
        return bool(self._patterns[bool(_PUBLIC.search(path))].search(path))

    @cached_property
    def _patterns(self) -> tuple[re.Pattern[str], re.Pattern[str]]:
        """For most files, and for those whose name says that they are public or source code."""
        return _matching((*self._own, *_USUAL)), _matching(self._own)


def had_only_settings(path: str, at_ns: int) -> bool:
    """Whether a file such as .npmrc is sure to have held no login at that time."""
    with suppress(OSError):
        if path.endswith(_MOSTLY_SETTINGS) and (file := Path(path)).is_file():
            text = file.read_bytes() if file.stat().st_size < _LARGEST_SETTINGS else b"\0"
            return not (b"\0" in text or _LOGIN.search(text)) and file.stat().st_ctime_ns < at_ns
    return False


def _matching(patterns: Sequence[str]) -> re.Pattern[str]:
    ends = (
        r"\A" + fnmatch.translate(one) if one[0] == "/" else fnmatch.translate(f"/{one}") for one in patterns
    )
    return re.compile("|".join(ends) or "(?!)")


def _name_start(pattern: str) -> bytes:
    *folders, name = pattern.split("/")
    if start := _WILDCARD.split(name)[0]:
        return os.fsencode(start) + b"\0" * (start == name)
    folder = folders[-1] if folders else ""
    return os.fsencode(f"/{folder}\0") if folder and not _WILDCARD.search(folder) else b""


def _read(file: Path) -> list[str]:
    patterns = []
    for where, line in read_patterns(file):
        patterns.append(line.removeprefix("~/").removeprefix("./") + "*" * line.endswith("/"))
        if not _name_start(patterns[-1]):
            raise WittyError(
                f"{where} must name a folder or the start of a file's name, as `keys/*.pem` does"
            )
    if len(patterns) > _MOST_PATTERNS:
        raise WittyError(f"{file} has more than {_MOST_PATTERNS} patterns; name their folders instead")
    return patterns


def with_link_targets(paths: Sequence[str]) -> tuple[str, ...]:
    """The absolute paths, and what they and the links in them lead to, unless that holds the working folder."""
    found = {how(path) for path in paths for how in (os.path.abspath, os.path.realpath)}
    waiting = sorted(found)
    for path in waiting:
        inside = (Path(at, name) for at, folders, files in os.walk(path) for name in folders + files)
        for target in map(os.path.realpath, filter(os.path.islink, inside)):
            if not (is_within(str(Path.cwd()), target) or any(is_within(target, one) for one in found)):
                found.add(target)
                waiting.append(target)
    return tuple(sorted(found))
