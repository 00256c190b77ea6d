"""The fuzzer leaves each input that crashed in fuzz/crashes, where it becomes a test."""

from pathlib import Path

import pytest

from fuzz.targets import TARGETS
from tests.support.parts import require_programs


@pytest.mark.parametrize("name", TARGETS)
def test_seeds_and_past_crashes_pass(name):
    if name == "elf":
        require_programs("cc")
    target, seeds = TARGETS[name]
    crashes = Path(__file__).parents[2].glob(f"fuzz/crashes/{name}.*")
    inputs = [*seeds(), *(path.read_bytes() for path in crashes)]
    assert inputs
    for data in inputs:
        target(data)
