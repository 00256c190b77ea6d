"""Recordings of real agents and other systems' trajectories. They are kept outside the repository."""

import os
from pathlib import Path

import pytest

from tests.support.parts import beyond_python


def corpus(pattern):
    beyond_python()
    folder = os.environ.get("WITTY_INSIGHT_CORPUS") or pytest.skip("WITTY_INSIGHT_CORPUS names no folder")
    files = sorted(Path(folder).glob(pattern))
    assert files, f"{folder} has no {pattern}"
    return files
