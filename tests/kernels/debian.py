"""The booted Debian of the `clean` and `systemd` guests, where alice may use sudo and bob may not."""

import re
import shutil
import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


def clone_for(user):
    """Copies what a clone has and an install needs, unless it is there already."""
    assert "witty.guest" in Path("/proc/cmdline").read_text().split(), "this would change the host"
    clone = Path("/home", user, "witty-insight")
    if not clone.exists():
        for name in ("src", "scripts", "deploy"):
            built = shutil.ignore_patterns("__pycache__", "*.bpf.o")
            shutil.copytree(CHECKOUT / name, clone / name, ignore=built)
        for name in ("pyproject.toml", "hatch_build.py", "README.md", "LICENSE"):
            shutil.copy(CHECKOUT / name, clone)
        subprocess.run(["chown", "-R", f"{user}:", clone], check=True)
    return clone


def typed_by(user, script, status=0):
    """What the lines print, when the user types them in their clone."""
    command = ["runuser", "--login", user, "-c", f"set -e; cd {clone_for(user)}\n{script}"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == status, done.stdout
    return done.stdout


def documented(heading):
    """The blocks of commands under a heading of the page on hosts."""
    section = (CHECKOUT / "docs/hosts.md").read_text().split(f"# {heading}\n")[1].split("\n#")[0]
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
