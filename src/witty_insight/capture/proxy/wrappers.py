"""Wrappers for curl and wget, which send a model call on plain HTTP through the proxy, and all else directly.

Both take a proxy for plain HTTP only from `http_proxy`. With that set for all their requests, they could no longer
see a refused connection, and agents use them to find out whether a server is up.
"""

import os
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

# As patterns of the shell: the options that send a body, and the URLs of models.
_SENDING = {
    "curl": "--data* | --json | --upload-file | -[dT]* | -[!-]*[dT] | -[!-]*d[@{]*",
    "wget": "--post-* | --body-*",
}
_MODEL_URL = "*/v[0-9]* | */api/chat* | */api/generate* | */completion* | */responses* | *:11434*"
_SCRIPT = """#!/bin/sh
# Made by `witty-insight run` for its proxy.
is_call() (
    sends= is_model=
    for word; do
        case $word in --retry-connrefused) exit 1 ;; {sending}) sends=yes ;; esac
        case $word in {model_url}) is_model=yes ;; esac
    done
    [ "$sends" ] && [ "$is_model" ]
)
case $HTTP_PROXY in *@127.0.0.1:{port}) is_call "$@" && export http_proxy="${{http_proxy-$HTTP_PROXY}}" ;; esac
exec {program} "$@"
"""


def write_wrappers(folder: Path, port: int, environment: Mapping[str, str]) -> dict[str, str]:
    """Makes the folder, with a wrapper for each program that is installed. Returns the PATH that finds them."""
    path = environment.get("PATH", "")
    programs = {name: found for name in _SENDING if (found := shutil.which(name, path=path))}
    if not programs:
        return {}
    folder.mkdir()
    for name, found in programs.items():
        program = shlex.quote(str(Path(found).absolute()))
        script = _SCRIPT.format(program=program, sending=_SENDING[name], model_url=_MODEL_URL, port=port)
        (folder / name).write_bytes(os.fsencode(script))
        (folder / name).chmod(0o700)
    return {"PATH": f"{folder}{os.pathsep}{path}"}
