"""The first five minutes on a bare Debian. Each test goes on from the one before."""

import re

from tests.kernels.debian import typed_by


def export_of(said):
    """Runs the command that the demo ends with."""
    return typed_by("alice", ".venv/bin/" + re.search(r"witty-insight export .*", said)[0])


def follow_the_remedy_in(said):
    typed_by("alice", "sudo " + re.search(r"apt install [\w.-]+", said)[0] + " -y")


def test_without_venv_the_demo_names_the_command_that_installs_it():
    follow_the_remedy_in(typed_by("alice", "scripts/demo", status=1))


def test_without_root_or_libbpf_the_demo_records_through_the_proxy():
    said = typed_by("alice", "scripts/demo")
    assert "proxy" in said
    assert '"complete": true' in export_of(said)


def test_as_root_without_libbpf_the_demo_records_and_names_the_command_for_ebpf():
    said = typed_by("alice", "sudo scripts/demo")
    assert '"complete": true' in export_of(said)
    follow_the_remedy_in(said)


def test_with_both_the_demo_records_with_ebpf():
    said = typed_by("alice", "sudo scripts/demo")
    assert "proxy" not in said
    assert "`witty-insight effects` shows" in said
    assert '"complete": true' in export_of(said)
