"""What eBPF needs of a machine. Each check returns what it found, or raises WittyError with the remedy."""

import contextlib
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

from witty_insight.capture.ebpf import uretprobe
from witty_insight.capture.ebpf.libbpf import find_library
from witty_insight.errors import WittyError

_BTF = Path("/sys/kernel/btf/vmlinux")
_LOCKDOWN = Path("/sys/kernel/security/lockdown")
_OLDEST = (5, 10)
_URETPROBE_CALL_ADDED, _URETPROBE_CALL_EXEMPTED = (6, 11), (6, 14)


def object_file() -> Path:
    return Path(__file__).with_name("bpf") / f"{os.uname().machine}.bpf.o"


def _version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


def kernel() -> str:
    if sys.platform != "linux":
        raise WittyError("eBPF needs Linux: here, use `run --capture proxy`")
    system = os.uname()
    if _version() < _OLDEST:
        raise WittyError(f"Linux {system.release} is too old: eBPF capture takes 5.10 or later")
    if not object_file().exists():
        raise WittyError(f"there is no BPF program for {system.machine}: it takes x86_64 or aarch64")
    with contextlib.suppress(OSError):
        if "[confidentiality]" in _LOCKDOWN.read_text():
            raise WittyError(
                "the kernel is locked down (confidentiality), which forbids tracing: "
                "boot with lockdown=integrity, or use `run --capture proxy`"
            )
    return f"Linux {system.release} on {system.machine}"


def btf() -> str:
    if not _BTF.exists():
        raise WittyError(f"the kernel has no BTF ({_BTF}): use one built with CONFIG_DEBUG_INFO_BTF=y")
    return str(_BTF)


def libbpf() -> str:
    return find_library()[0]


def seccomp() -> str:
    if _may_filter_return_probes() and uretprobe.is_filtered():
        raise WittyError(
            f"on Linux {os.uname().release}, a return probe would crash programs that have a seccomp filter, "
            "such as containers and services: update to 6.12.14, 6.13.3 or later, or use `run --capture proxy`"
        )
    return "return probes do not harm programs that have a filter"


def _may_filter_return_probes() -> bool:
    if sys.platform != "linux" or os.uname().machine != "x86_64" or _version() >= _URETPROBE_CALL_EXEMPTED:
        return False
    # A distribution may have added the call to an older kernel.
    return _version() >= _URETPROBE_CALL_ADDED or (_BTF.exists() and b"sys_uretprobe\0" in _BTF.read_bytes())


CHECKS: dict[str, Callable[[], str]] = {"kernel": kernel, "BTF": btf, "libbpf": libbpf, "seccomp": seccomp}
