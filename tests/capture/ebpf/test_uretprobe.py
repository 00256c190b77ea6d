"""Return probes never crash a program that has a seccomp filter."""

import os
import signal
import sys

import pytest

from tests.support.ebpf import require_ebpf
from tests.support.parts import require
from tests.support.product import succeed
from witty_insight.capture.ebpf import launch, loader, requirements, uretprobe
from witty_insight.errors import WittyError

GETPPID = 110
FILTER = "from witty_insight.capture.ebpf import uretprobe\nassert uretprobe.refuse({})\n"


@pytest.fixture(autouse=True)
def on_x86_64():
    require(os.uname().machine == "x86_64", "an x86-64 machine")


@pytest.fixture
def release(monkeypatch):
    def pretend(name):
        system = os.uname()
        monkeypatch.setattr(os, "uname", lambda: os.uname_result((*system[:2], name, *system[3:])))

    return pretend


@pytest.fixture
def filtered_call(monkeypatch):
    """An ordinary call is filtered on every kernel, as `uretprobe` is on a faulty one."""
    monkeypatch.setattr(uretprobe, "CALL", GETPPID)


def test_a_program_whose_filter_refuses_the_call_is_recorded_unharmed(record, client):
    (stream,) = record(client(FILTER.format(uretprobe.CALL) + "say(connect(), b'alive')"))
    assert stream.received == b"evila\n"


def test_the_filter_refuses_one_call_and_no_other():
    script = FILTER.format(GETPPID) + "import os; print(os.getppid() < 0, os.getpid() > 0)"
    assert succeed([sys.executable, "-c", script]).stdout == "True True\n"


@pytest.mark.parametrize("on_child", [signal.SIG_DFL, signal.SIG_IGN])
def test_a_kernel_that_has_the_fix_passes_whatever_its_number(release, on_child):
    require(tuple(map(int, os.uname().release.split(".")[:2])) >= (6, 14), "Linux 6.14 or later")
    release("6.11.0-29-generic")
    before = signal.signal(signal.SIGCHLD, on_child)
    try:
        assert "do not harm" in requirements.seccomp()
    finally:
        signal.signal(signal.SIGCHLD, before)


@pytest.mark.parametrize("start", [launch.loader_command, loader.load])
@pytest.mark.parametrize("name", ["6.11.0-9-generic", "6.12.13", "6.13.2-arch1-1"])
def test_a_kernel_that_filters_the_call_is_refused_with_the_remedy(release, filtered_call, name, start):
    require_ebpf()
    release(name)
    with pytest.raises(WittyError, match=f"Linux {name}.*seccomp.*update.*--capture proxy"):
        start()
    assert os.getppid() >= 0, "the filter must stay in the child"


def test_an_older_kernel_is_tested_only_if_it_has_the_call(release, filtered_call, monkeypatch, tmp_path):
    release("5.14.0-570.el9.x86_64")
    monkeypatch.setattr(requirements, "_BTF", types := tmp_path / "vmlinux")
    types.write_bytes(b"\0__x64_sys_read\0")
    assert "do not harm" in requirements.seccomp()
    types.write_bytes(b"\0__x64_sys_uretprobe\0")
    with pytest.raises(WittyError):
        requirements.seccomp()
