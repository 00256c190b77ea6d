"""A recording in the newer versions of ATIF, as a folder, and as HAR."""

import pytest

from tests.support.commands import all_documents, answer, document, witty
from tests.support.dialogue import SECOND, START_NS
from tests.support.harbor import harbor_errors
from tests.support.stories import recorded_run
from witty_insight.model.exchange import Exit, Miss
from witty_insight.paths import default_store
from witty_insight.pipeline.ingest import Ingest

KINDS = ("session", "trace", "conversation")


@pytest.fixture(autouse=True)
def recording(here):
    exchanges = recorded_run().exchanges
    with Ingest(default_store()) as ingest:
        ingest.add(exchanges)
        ingest.add([Exit(pid=7, started_ns=START_NS, at_ns=START_NS + 9 * SECOND, signal=11)])
        ingest.add([Miss(at_ns=START_NS + SECOND, process=exchanges[0].process, note="One was unread.")])


@pytest.mark.parametrize("version", ["1.7", "1.8"])
def test_a_subagent_is_embedded_under_the_call_that_started_it(version):
    newer, flat = document("session", "last", "--atif-version", version), document("session", "last")
    (child,) = newer["subagent_trajectories"]
    (result,) = [
        result
        for step in newer["steps"]
        for result in step.get("observation", {}).get("results", [])
        if "subagent_trajectory_ref" in result
    ]
    assert (result["content"], result["subagent_trajectory_ref"][0]["trajectory_id"]) == (
        "Found heron",
        child["trajectory_id"],
    )
    for total in ("total_steps", "total_prompt_tokens"):
        assert newer["final_metrics"][total] + child["final_metrics"][total] == flat["final_metrics"][total]


@pytest.mark.parametrize("version", ["1.6", "1.7", "1.8"])
def test_a_folder_passes_harbor_and_every_reference_resolves(here, version):
    for kind in KINDS:
        witty("export", kind, "--all", "-o", kind, "--atif-version", version)
        witty("validate", kind)
    files = sorted(here.glob("*/*.json"))
    assert harbor_errors(version, files) == [[]] * 5


@pytest.mark.parametrize("version", ["1.6", "1.7"])
def test_our_own_export_imports_with_the_same_sums_and_never_twice(version):
    witty("export", "session", "--all", "-o", "out", "--atif-version", version)
    before = answer("usage")
    for db in (default_store(), "second.db"):
        witty("import", "out", "--db", db)
        assert answer("usage", "--db", db) == before


def test_a_har_gives_the_same_trajectories():
    witty("export", "session", "last", "--format", "har", "-o", "bug.har")
    witty("import", "bug.har", "--db", "second.db")
    for kind in KINDS:
        assert all_documents(kind, "--db", "second.db") == all_documents(kind)
    assert "8 already stored" in witty("import", "bug.har").stderr
