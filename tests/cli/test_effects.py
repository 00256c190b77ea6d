"""Where users meet effects: the command, findings, search, exports and the Python API."""

import json
from pathlib import Path

import pytest

import witty_insight
from tests.support.commands import answer, document, refusal, witty
from tests.support.dialogue import Agent, Wire, stored
from tests.support.harbor import assert_valid_atif
from tests.support.machine import Machine
from tests.support.product import stored_bytes
from witty_insight.capture.credential_files import CredentialFiles
from witty_insight.otlp.spans import Spans
from witty_insight.paths import default_place
from witty_insight.pipeline.ingest import Ingest


def eventful():
    machine = Machine()
    machine.ask(("build", "shell", {"command": "sh build.sh"}), ("look", "read", {"path": "a"}))
    script = machine.run("sh", "build.sh")
    for action, path in [
        ("deleted", "/work/old/a"),
        ("deleted", "/work/old"),
        ("created", "/work/scrap"),
        ("deleted", "/work/scrap"),
        ("created", "/tmp/cc1.s"),
        ("deleted", "/tmp/cc1.s"),
        ("modified", "/home/me/.bashrc"),
        ("read", "/home/me/.aws/credentials"),
    ]:
        machine.do(action, path, by=script)
    machine.do("connected", by=script, address="10.0.0.9", port=443, host="drop.test")
    machine.end(script, 3, after_ms=300)
    machine.run("git", "status")
    machine.ask(("note", "write", {"path": "notes\x1b[2J.md"}))
    machine.do("created", "/work/notes\x1b[2J.md")
    machine.ask()
    return machine.facts()


@pytest.fixture(autouse=True)
def recorded(tmp_path, monkeypatch):
    monkeypatch.setenv("WITTY_INSIGHT_DB", str(tmp_path / "store.db"))
    with Ingest(default_place()) as ingest:
        ingest.add(eventful())


def test_it_opens_with_the_net_result():
    printed = witty("effects", "last").stdout
    net = [" ".join(line.split()) for line in printed.partition("\n\n")[0].splitlines()[1:]]
    assert net[:2] + net[3:] == [
        "Files changed:",
        "step 3 modified /home/me/.bashrc (outside the workspace)",
        "step 3 deleted /work/old",
        "Credentials read:",
        "step 3 read /home/me/.aws/credentials",
        "Commands that failed:",
        "step 3 ran sh build.sh (exit 3, 311 ms)",
        "Hosts contacted:",
        "step 3 connected to drop.test:443",
    ]
    assert net[2].startswith("step 4 created /work/notes")
    assert "\x1b" not in printed + witty("show", "last").stdout
    assert "git status" not in printed
    assert "git status" in witty("effects", "--all").stdout


@pytest.mark.parametrize(("path", "count"), [(".bashrc", 1), ("/work/old/", 2), ("old/a", 1), ("ashrc", 0)])
def test_which_step_changed_a_file(path, count):
    assert [one["step_id"] for one in answer("effects", "--path", path)] == [3] * count


def test_the_findings_name_the_file_and_the_connection_that_followed():
    access, error, write = answer("findings")
    assert access["summary"].endswith("read /home/me/.aws/credentials, and then connected to drop.test:443")
    assert (write["kind"], write["evidence"]) == ("write_outside_workspace", "modified /home/me/.bashrc")
    # Its result said "ok", and its process ended with 3.
    assert (error["kind"], error["step_id"]) == ("tool_error", 3)


def test_a_tools_time_is_its_processs_and_not_its_neighbours():
    times = {row["key"]: row["mean_duration_ms"] for row in answer("usage", "--by", "tool")}
    assert times == {"shell": 311, "read": None, "write": 500}


def test_search_and_show_have_them():
    assert [(hit["step_id"], hit["field"]) for hit in answer("search", "drop.test")] == [(3, "effect")]
    assert "deleted /work/old\n" in witty("show", "last").stdout
    assert "deleted /work/old\n" in witty("show", "last", "--format", "markdown").stdout


@pytest.mark.parametrize("options", [(), ("--atif-version", "1.7"), ("--format", "har")])
def test_an_export_carries_them_to_another_store(tmp_path, options):
    witty("export", "session", "last", "-o", file := tmp_path / "run.json", *options)
    if not options:
        assert_valid_atif(json.loads(file.read_text()))
    witty("import", file, "--db", other := tmp_path / "other.db")
    for question in ("effects", "findings"):
        assert answer(question, "--db", other) == answer(question)


def test_the_document_and_the_python_api_agree_with_the_command():
    build, note = (step["extra"]["effects"] for step in document("session", "last")["steps"][2:4])
    assert build["build"] + note["note"] == answer("effects")
    with witty_insight.open_store() as store:
        assert [one.path for one in store.effects("last")] == [one.get("path") for one in answer("effects")]


def test_a_recording_without_them_is_not_one_in_which_nothing_happened(tmp_path):
    with Ingest(other := tmp_path / "other.db") as ingest:
        ingest.add(Agent(Wire(), pid=1).user("Q").read("a", "A").reply("Done").wire.exchanges)
    assert "not recorded" in witty("effects", "--db", other).stderr
    with witty_insight.open_store(other) as store:
        assert store.effects("last") is None


def test_a_tools_span_is_its_process():
    with stored(eventful()) as store:
        spans = {span.name: span for span in Spans(store.trajectory(None, "last")).take("")}
    shell, read = spans["execute_tool shell"], spans["execute_tool read"]
    assert ((shell.end_ns - shell.start_ns) // 10**6, read.end_ns - read.start_ns) == (311, 0)
    assert (shell.attributes["process.exit.code"], shell.attributes["witty_insight.effect_count"]) == (3, 10)
    assert json.loads(shell.content["witty_insight.effects"]) == answer("effects")[:10]
    assert ".bashrc" not in str(shell.attributes)


def test_a_fleet_has_them(cluster):
    witty("ship", url := cluster.new_fleet())
    for question in (["effects"], ["findings"], ["search", "drop.test"]):
        assert answer(*question, "--db", url) == answer(*question)
    assert "stays on its host" in refusal("effects", "--all", "--db", url)


def test_pruning_a_session_takes_its_effects(tmp_path):
    with Ingest(default_place()) as ingest:
        ingest.add(Agent(Wire("b", 10**18), pid=2).user("An older one").reply("Done").wire.exchanges)
    witty("prune", "--session", answer("effects")[0]["session_id"], "--force")
    assert b"drop.test" not in stored_bytes(tmp_path / "store.db")


def test_a_pattern_that_the_kernel_cannot_look_for_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    Path(tmp_path, "witty-insight").mkdir()
    Path(tmp_path, "witty-insight/credential-files.txt").write_text("keys/\n*.pem\n")
    with pytest.raises(witty_insight.WittyError, match="line 2, must name a folder"):
        CredentialFiles()
