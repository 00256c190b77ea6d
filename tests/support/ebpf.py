"""Whether this machine can record with eBPF."""

import ctypes.util
from pathlib import Path

from tests.support.parts import require, require_root


def require_ebpf():
    """Asks the machine and not the product, so that a broken product fails its tests instead of skipping."""
    require(Path("/sys/kernel/btf/vmlinux").exists(), "a Linux kernel with BTF")
    require_root("to load eBPF", "SYS_ADMIN")
    require(ctypes.util.find_library("bpf") == "libbpf.so.1", "libbpf.so.1")
