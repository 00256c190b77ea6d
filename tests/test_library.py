import json
import re
import sys
from pathlib import Path

import pytest

import witty_insight
from tests.support.dialogue import har
from tests.support.product import succeed
from tests.support.stories import recorded_run, write

MANUAL = (Path(__file__).parents[1] / "docs/api.md").read_text()
EXAMPLES = "\n".join(re.findall(r"^```python\n(.*?)^```", MANUAL, re.DOTALL | re.MULTILINE))


@pytest.mark.slow
def test_the_manuals_examples_run_and_are_well_typed(tmp_path):
    write(tmp_path / "traffic.har", har(recorded_run().exchanges))
    (tmp_path / "examples.py").write_text(EXAMPLES)
    printed = succeed([sys.executable, "examples.py"], cwd=tmp_path).stdout.splitlines()
    assert printed[:4] == ["teller 8 16200", "ATIF-v1.7 9", "tool_error 3", "llm_error 9"]
    assert printed[-1].startswith("session not found: no-such-id")
    succeed(
        [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "examples.py"], cwd=tmp_path
    )


def test_a_store_opened_before_it_exists_sees_what_comes(tmp_path):
    traffic = write(tmp_path / "traffic.har", har(recorded_run().exchanges))
    with witty_insight.open_store(tmp_path / "s.db") as store:
        assert store.sessions() == []
        report = store.import_files(traffic, tmp_path / "gone.har")
        (session,) = store.sessions()
        assert (report.session_ids, len(report.errors)) == ([session.id], 1)
        assert [found.thread for found in store.conversations(session.id)] == ["main", "subagent"]
        assert "Thanks" in json.dumps(store.trajectory(store.traces()[1].id))
