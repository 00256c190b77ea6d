"""Finds cgroups, and tells bpf/watched_cgroups.h which of them to follow."""

import contextlib
import os
import shlex
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from struct import Struct

from witty_insight.capture.ebpf.libbpf import BpfObject
from witty_insight.errors import WittyError

_ID, _PLACE, _STEP = Struct("=Q"), Struct("=I"), Struct("=I256s")
_WATCHED = 0


def find_cgroup(name: str) -> Path:
    """Finds a cgroup's folder from that folder's path, or from the path that /proc/PID/cgroup shows."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text(errors="replace").splitlines()]
    roots = [Path(mount[1]) for mount in mounts if mount[2] in ("cgroup2", "cgroup")]
    folders = [Path(name), *(root / name.lstrip("/") for root in roots)] if name else []
    for folder in folders:
        if is_cgroup(folder):
            return folder.resolve()
    for folder in folders:
        if os.path.exists(folder / "tasks"):  # noqa: PTH110
            listing = f"find {shlex.quote(str(folder))} -name cgroup.procs -exec sed s/^/--pid=/ {{}} +"
            raise WittyError(
                f"{name} is a cgroup of version 1, which eBPF cannot check: "
                f"to watch its processes and their descendants, replace --cgroup with $({listing})"
            )
    raise WittyError(f"there is no cgroup {name}: give --cgroup a path from the 0:: line of /proc/PID/cgroup")


def is_cgroup(folder: Path) -> bool:
    return os.path.exists(folder / "cgroup.controllers")  # noqa: PTH110 - Path.exists raises if access is denied


def cgroup_of(pid: int) -> Path:
    """Raises OSError if the process has ended, and WittyError if its cgroup is not mounted here."""
    path = (b"\n" + Path(f"/proc/{pid}/cgroup").read_bytes()).partition(b"\n0::")[2].removesuffix(b"\n")
    return find_cgroup(os.fsdecode(path))


def way_to(folder: Path) -> list[Path]:
    """The cgroups from the topmost that is mounted down to this one."""
    return [*filter(is_cgroup, reversed(folder.parents)), folder]


def follow(bpf: BpfObject, folders: Sequence[Path]) -> None:
    """Has the kernel watch these cgroups and those below them, also when they are removed and made again."""
    known, paths = bpf.map("cgroups"), bpf.map("cgroup_paths")
    bpf.attach("on_new_cgroup")
    bpf.attach("on_cgroup_end")
    places: dict[Path, int] = {}

    def note(folder: Path, place: int) -> None:
        with contextlib.suppress(FileNotFoundError):  # The kernel will see it come back.
            known.set(_ID.pack(folder.stat().st_ino), _PLACE.pack(place))

    # Each cgroup is noted before those in it are looked at, so the kernel sees any that is made meanwhile.
    for folder in [folder for folder in folders if set(folder.parents).isdisjoint(folders)]:
        way = way_to(folder)
        for above in way[:-1]:
            places.setdefault(above, len(places) + 1)
        for above, below in pairwise(way):
            paths.set(
                _STEP.pack(places[above], os.fsencode(below.name)), _PLACE.pack(places.get(below, _WATCHED))
            )
        for step in way:
            note(step, places.get(step, _WATCHED))
        for outer, names, _ in os.walk(folder):
            for name in names:
                note(Path(outer, name), _WATCHED)
