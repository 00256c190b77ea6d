"""Which container a process is in, as far as its cgroup shows."""

import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from witty_insight.model.exchange import Container

POD_LOGS = Path("/var/log/pods")
"""The kubelet keeps a folder NAMESPACE_NAME_UID here for each pod."""

# Docker, containerd, CRI-O and Podman all put the id in the path, with or without systemd's `.scope`.
_CONTAINER_ID = re.compile(r"(?<![0-9a-f])[0-9a-f]{64}(?![0-9a-f])")
_POD_UID = re.compile(r"pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})")


def container_of(pid: int) -> Container | None:
    with suppress(OSError):
        return in_cgroups(Path(f"/proc/{pid}/cgroup").read_text(errors="replace"))
    return None


@lru_cache(maxsize=256)
def in_cgroups(paths: str) -> Container | None:
    ids = _CONTAINER_ID.findall(paths)
    if not ids:
        return None
    if uid := _POD_UID.search(paths):
        for folder in POD_LOGS.glob(f"*_*_{uid[1].replace('_', '-')}"):
            namespace, pod, *_ = folder.name.split("_")
            return Container(ids[-1], pod, namespace)
    return Container(ids[-1])
