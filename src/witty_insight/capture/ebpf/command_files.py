"""Finds the files that may hold a command's TLS library, without running the command."""

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from witty_insight.privilege import give_up

_ELF = b"\x7fELF"
_LDD_SECONDS = 10
_FILES_WALKED = 5000
_SMALLEST_BUNDLED_BYTES = 4 << 20


def command_files(name: str) -> list[Path]:
    """Lists the program behind any #! lines, then its libraries. The list is empty for an unknown command."""
    found: list[Path] = []
    scripts: list[Path] = []
    while (place := shutil.which(name)) and (path := Path(place).resolve()) not in scripts:
        head = _head(path)
        if not head.startswith(b"#!"):
            found = [path, *_ssl_modules(path)]
            break
        scripts.append(path)
        words = os.fsdecode(head[2:].partition(b"\n")[0]).split() or [""]
        after_env = (word for word in words[1:] if not word.startswith("-") and "=" not in word)
        name = next(after_env, "") if Path(words[0]).name == "env" else words[0]
    found += [program for script in scripts for program in _bundled_programs(script)]
    return list(dict.fromkeys([*found, *(library for file in found for library in _libraries(file))]))


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(256)
    except OSError:
        return b""


def _ssl_modules(program: Path) -> list[Path]:
    """Finds Python's `_ssl` module, which `ldd` does not list because it is loaded on import."""
    version = re.fullmatch(r"python[\d.]*t?", program.name)
    return sorted(program.parent.parent.glob(f"lib*/{version[0]}*/lib-dynload/_ssl*.so")) if version else []


def _bundled_programs(script: Path) -> Iterator[Path]:
    """Finds the native programs that an npm script may launch, in its package or one named after it."""
    package = next((folder for folder in script.parents if (folder / "package.json").exists()), None)
    if package is None or "node_modules" not in package.parts:
        return
    for home in (package, *package.parent.glob(f"{package.name.removesuffix('-ai')}-linux*")):
        for path in islice(home.rglob("*"), _FILES_WALKED):
            with contextlib.suppress(OSError):
                is_large = path.is_file() and path.stat().st_size >= _SMALLEST_BUNDLED_BYTES
                if is_large and os.access(path, os.X_OK) and _head(path).startswith(_ELF):
                    yield path


def _libraries(file: Path) -> list[Path]:
    try:
        listing = subprocess.run(
            ["ldd", file],
            input=b"",
            capture_output=True,
            timeout=_LDD_SECONDS,
            preexec_fn=give_up,
            check=False,
        )
    except (OSError, subprocess.SubprocessError):
        return []
    return [Path(os.fsdecode(path)).resolve() for path in re.findall(rb"=> (/.*) \(0x", listing.stdout)]
