"""The benchmark still runs, and its checks for loss pass. Its figures are not judged here."""

import sys
from pathlib import Path

from tests.support.ebpf import require_ebpf
from tests.support.product import succeed


def test_a_small_run_prints_its_rows():
    require_ebpf()
    names = ["streams", "session", "questions", "tags", "next-call", "effects"]
    command = [sys.executable, "-m", "bench", "--pairs=1", "--scale=0.01", *names]
    printed = succeed(command, timeout=600, cwd=Path(__file__).parents[2]).stdout
    assert printed.count(": met") + printed.count("missed") == 16
