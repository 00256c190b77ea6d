"""The commands on the pages that walk through a job run, and print what those pages show."""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.support.ebpf import require_ebpf
from tests.support.product import bare_environment, succeed

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(("page", "start"), [("walkthrough.md", "# "), ("findings.md", "## Savings")])
def test_the_walkthrough(tmp_path, page, start):
    require_ebpf()
    section = (ROOT / "docs" / page).read_text().partition(start)[2]
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", section, re.DOTALL | re.MULTILINE)
    script = "".join(text for language, text in blocks if language == "sh")
    shown = [line for language, text in blocks if not language for line in text.splitlines()]
    environment = bare_environment(
        tmp_path, TMPDIR=tmp_path, PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"
    )
    printed = succeed(["sh", "-ec", script], cwd=ROOT, env=environment).stdout.splitlines()
    printed = [re.sub(rf"{re.escape(str(tmp_path))}/[^/]+", "…", line) for line in printed]
    printed = [re.sub(r"such as s-\w+", "such as s-…", line) for line in printed]
    assert len(shown) > 5
    assert [line for line in shown if line.split() not in map(str.split, printed)] == []
