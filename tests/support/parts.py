"""What a test needs beyond Python: root, a system program, or something that `scripts/setup --all` installs.

A test that asks for such a part is not in the quick tier. In the whole run, a missing part fails the test in CI
and skips it elsewhere.
"""

import os
import shutil
from pathlib import Path

import pytest

LEFT_OUT = "needs more than Python"
CAPABILITIES = {"CHOWN": 0, "DAC_OVERRIDE": 1, "SETGID": 6, "SETUID": 7, "NET_ADMIN": 12, "SYS_ADMIN": 21}

# Set by the option --python-only.
python_only = False


def beyond_python():
    if python_only:
        pytest.skip(LEFT_OUT)


def require(present, reason):
    beyond_python()
    if present:
        return
    if os.environ.get("CI"):
        pytest.fail(f"missing in CI: {reason}", pytrace=False)
    pytest.skip(reason)


def require_programs(*names):
    for name in names:
        require(shutil.which(name), f"the program {name}")


def require_root(purpose, *capabilities):
    """Being root is not enough: a container's root lacks capabilities, or has them only in its user namespace."""
    wanted = " and ".join(f"CAP_{name}" for name in capabilities)
    require(_is_root_with(capabilities), f"root with {wanted}, {purpose}")


def _is_root_with(capabilities):
    status, users = Path("/proc/self/status"), Path("/proc/self/uid_map")
    if os.geteuid() != 0 or not status.exists():
        return False
    if users.exists() and users.read_text().split() != ["0", "0", str(2**32 - 1)]:
        return False
    effective = int(status.read_text().partition("CapEff:")[2].split()[0], 16)
    return all(effective >> CAPABILITIES[name] & 1 for name in capabilities)
