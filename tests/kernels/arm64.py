"""`scripts/test-kernel arm64` names this file to pytest first."""

import math
import os

import pytest

from tests.live.stage import VENV
from witty_insight.capture.ebpf.elf import ARM64, Elf
from witty_insight.capture.ebpf.file_bytes import FileBytes
from witty_insight.capture.ebpf.locate_cache import default_folder, locate_cached


@pytest.mark.parametrize("program", ["runtimes/bun/node_modules/.bin/bun", "clis/node_modules/.bin/claude"])
def test_a_large_program_is_searched_into_the_cache(program):
    """In the emulator the search takes longer than the loader allows, so the later tests need its result."""
    with (VENV / program).open("rb") as file:
        elf = Elf(FileBytes(file.fileno(), math.inf))
        located = locate_cached(elf, os.fstat(file.fileno()), default_folder())
    assert (elf.machine, len(located.sites), located.failures) == (ARM64, 5, [])
