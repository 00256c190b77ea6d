"""What `run` leaves undone until its command has started. The benchmark `start` measures what this saves."""

import re
import sys

from tests.support.claude_calls import Talk
from tests.support.dialogue import Wire
from tests.support.ebpf import require_ebpf
from tests.support.fleet import record
from tests.support.product import exported, succeed


def imported_by(*words):
    said = succeed([sys.executable, "-X", "importtime", *words]).stderr
    return set(re.findall(r"(?m)^import time:.*\| +([\w.]+)$", said))


def test_the_loader_is_started_before_the_data_model_is_imported():
    early = ("cli.run", "capture.ebpf.channel", "capture.ebpf.command_files")
    modules = imported_by("-c", "; ".join(f"import witty_insight.{name}" for name in early))
    assert "click" in modules
    assert "msgspec" not in modules


def test_the_command_does_not_wait_for_the_code_that_derives():
    modules = imported_by("-c", "import witty_insight.cli.run_supervision")
    assert "witty_insight.pipeline.ingest" in modules
    assert (
        not {"witty_insight.trajectory", "witty_insight.lineage.linking", "witty_insight.insights"} & modules
    )


def test_that_code_is_imported_while_the_command_runs_even_before_any_call(tmp_path):
    require_ebpf()
    modules = imported_by("-m", "witty_insight", "run", "--db", tmp_path / "store.db", "--", "sleep", "2")
    assert "witty_insight.insights.examination" in modules


def test_reading_what_was_priced_does_not_import_the_price_library(tmp_path):
    record(Talk(Wire()).turn().wire.exchanges, db := tmp_path / "store.db")
    assert "genai_prices" not in imported_by("-m", "witty_insight", "export", "session", "last", "--db", db)
    assert exported(db, "session")[0]["final_metrics"]["total_cost_usd"] == 0.00018
