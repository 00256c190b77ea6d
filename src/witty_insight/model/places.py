"""Sorts a path into an agent's workspace, a place for throwaway files, or the rest of the machine."""

import re
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from witty_insight.model.exchange import Workspace

Place = Literal["workspace", "scratch", "outside"]

_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm", "/run")
_CACHE = re.compile(
    r"/(?:proc|var/cache|dev/(?:mqueue|pts))(?=/)"
    r"|.*?/(?:\.cache|__pycache__|\.npm|\.pnpm-store|\.gradle|\.m2|\.cargo/(?:registry|git|\.[\w-]+)|go/pkg"
    r"|\.bun/install|\.local/state|\.config/go/telemetry|\.wget-hsts|\.\w+_history|\.lesshst)(?=/|$)"
    # Tools make these folders on the way to their caches.
    r"|.*/\.(?:local|local/share|config|config/go|cargo|bun)$",
    re.DOTALL,
)


def is_within(path: str, folder: str) -> bool:
    return bool(folder) and f"{path}/".startswith(f"{folder.rstrip('/')}/")


def below(folder: str, path: str, levels: int) -> str:
    """The start of a path, as far as some levels below a folder that holds it."""
    return "/".join(path.split("/")[: folder.rstrip("/").count("/") + 1 + levels]) or "/"


def place_of(path: str, workspace: "Workspace") -> tuple[Place, str]:
    """Returns the place, and the folder at which that place begins."""
    if is_within(path, workspace.folder):
        return "workspace", workspace.folder
    if cache := _CACHE.match(path):
        return "scratch", cache[0]
    for folder in (workspace.temporary, *_TEMPORARY):
        # What lies beside a workspace or a home is not throwaway, even if someone has put those under /tmp.
        if is_within(path, folder) and not any(
            is_within(kept, below(folder, path, 1)) for kept in (workspace.folder, workspace.home)
        ):
            return "scratch", folder
    return "outside", "/"


def is_agents_state(path: str, workspace: "Workspace", agent: str) -> bool:
    """Agents keep their state under their own name, as in ~/.codex and ~/.local/share/opencode."""
    name = re.escape(agent.partition("-")[0])
    own = rf"/(?:\.|\.config/|\.local/share/){name}\b"
    return bool(name and re.match(re.escape(workspace.home.rstrip("/")) + own, path))
