"""Starts the loader, with the least privilege that will do."""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import witty_insight
from witty_insight import privilege
from witty_insight.capture.ebpf import requirements
from witty_insight.errors import WittyError

_SUDO_SECONDS = 20


def loader_script() -> Path:
    """The script that a sudo rule for the loader has to name."""
    import sysconfig

    return Path(sysconfig.get_path("scripts"), "witty-insight-loader")


def loader_command() -> list[str]:
    """The command that starts the loader. Raises WittyError if this machine or user cannot load eBPF."""
    for check in requirements.CHECKS.values():
        check()
    if privilege.can_load_bpf():
        return _isolated_loader()
    if not os.geteuid():
        raise WittyError(
            "root lacks CAP_SYS_ADMIN here, so it cannot load eBPF: give the container --privileged"
        )
    # Asking what is allowed, unlike trying it, is not an incident that sudo reports.
    if sudo := shutil.which("sudo"):
        with contextlib.suppress(subprocess.SubprocessError):
            asking = [sudo, "-n", "-l", str(loader_script())]
            subprocess.run(asking, input=b"", capture_output=True, timeout=_SUDO_SECONDS, check=True)
            return [sudo, "-n", str(loader_script())]
    raise no_privilege()


def no_privilege() -> WittyError:
    return WittyError(
        "no privilege to load eBPF: run this under sudo, or have a sudo rule allow "
        f"{loader_script()} without a password"
    )


def _isolated_loader() -> list[str]:
    """A command for the loader that ignores the environment, the current folder and all other packages."""
    code = f"import sys; sys.path.append(sys.argv.pop(1)); from {__package__}.loader import main; main()"
    return [sys.executable, "-I", "-S", "-c", code, str(Path(witty_insight.__file__).parent.parent)]


def start_loader(command: Sequence[str], stdin: int, stdout: int) -> None:
    # Its own session keeps the terminal's signals from it, and it inherits no pipe that anyone waits on.
    subprocess.Popen(
        command,
        stdin=stdin,
        stdout=stdout,
        stderr=subprocess.DEVNULL,
        cwd="/",
        # A user who may run all of witty-insight as root is not limited to their own processes.
        env={name: value for name, value in os.environ.items() if name != "SUDO_UID"},
        start_new_session=True,
    )
