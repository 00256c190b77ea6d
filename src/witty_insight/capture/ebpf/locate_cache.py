"""What the locators found in large files, kept on disk between runs.

A false entry would hide calls, or put a probe inside an instruction and crash the program. So the folder must
be the user's alone, and since anybody can copy a build id, each owner's files have entries of their own.
"""

import contextlib
import functools
import hashlib
import json
import os
import pwd
from collections.abc import Iterator
from pathlib import Path

from witty_insight.capture.ebpf.elf import Elf
from witty_insight.capture.ebpf.locate import Located, locate
from witty_insight.capture.ebpf.locators.site import Site

LARGE_BYTES = 4 << 20
"""A smaller file is searched in a few milliseconds."""
_WITNESS_BYTES = 32


def default_folder() -> Path | None:
    """The cache's folder. It ignores `HOME`, which under sudo may be another user's."""
    try:
        return Path(pwd.getpwuid(os.geteuid()).pw_dir, ".cache", "witty-insight", "probes")
    except KeyError:
        return None


def locate_cached(elf: Elf, status: os.stat_result, folder: Path | None) -> Located:
    """Does what `locate` does, through the cache. A cache that cannot be read, written or trusted is skipped."""
    if folder is None or status.st_size < LARGE_BYTES:
        return locate(elf)
    if known := look_up(elf, status, folder):
        return known
    name, located = _entry_name(elf, status), locate(elf)
    entry = json.dumps([*located, _witness(elf, located)])
    with contextlib.suppress(OSError), _private(folder) as trusted:
        temporary = trusted / f"{name}.{os.getpid()}"
        temporary.write_text(entry)
        temporary.replace(trusted / name)
    return located


def look_up(elf: Elf, status: os.stat_result, folder: Path | None) -> Located | None:
    if folder is None:
        return None
    with contextlib.suppress(OSError, ValueError, TypeError), _private(folder) as trusted:
        sites, failures, witness = json.loads((trusted / _entry_name(elf, status)).read_bytes())
        located = Located([Site(*site) for site in sites], failures)
        if witness == _witness(elf, located):
            return located
    return None


@contextlib.contextmanager
def _private(folder: Path) -> Iterator[Path]:
    """Checks that the folder is ours alone, and yields a path to it that no rename can redirect."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        status = os.fstat(fd)
        if status.st_uid != os.geteuid() or status.st_mode & 0o077:
            raise PermissionError
        yield Path(f"/proc/self/fd/{fd}")
    finally:
        os.close(fd)


def _entry_name(elf: Elf, status: os.stat_result) -> str:
    build = elf.build_id or (status.st_dev, status.st_ino, status.st_ctime_ns)
    # Stripping a program, or bundling a script into it, keeps the build id and changes the sections.
    identity = (_locators_version(), status.st_uid, build, status.st_size, elf.sections)
    return hashlib.sha256(repr(identity).encode()).hexdigest()


@functools.cache
def _locators_version() -> bytes:
    here = Path(__file__).parent
    sources = [here / "elf.py", here / "locate.py", *sorted(here.glob("locators/*.py"))]
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).digest()


def _witness(elf: Elf, located: Located) -> str:
    """A hash of the code at the sites. It shows when a file was patched but kept its build id."""
    code = b"".join(elf.data[site.offset : site.offset + _WITNESS_BYTES] for site in located.sites)
    return hashlib.sha256(code).hexdigest()
