"""`export --format table`: DuckDB and pandas read it, and its sums are those of `usage`."""

import json
import sys

import duckdb
import pandas
import pytest
from msgspec.structs import replace

import witty_insight
from tests.support.commands import all_documents, answer, refusal, witty
from tests.support.dialogue import SECOND, START_NS, Agent, Wire, tokens
from tests.support.fleet import record
from tests.support.stories import recorded_run
from witty_insight.cli import export_table
from witty_insight.model.exchange import Replay

NOTE = '=1;=2, "茶"\n\u200b'
SUMS = ("prompt_tokens", "completion_tokens", "cached_tokens", "cost_usd")


@pytest.fixture(autouse=True)
def store(monkeypatch):
    monkeypatch.setattr(export_table, "_ROW_GROUP", 4)
    wire = Wire("b", START_NS + 9000 * SECOND)
    agent = Agent(wire, body={"metadata": {"side": "new"}})
    agent.model = "gpt-4.1"
    agent.user("Go").fail().read("a", "Error: gone", usage=tokens(900, 300)).reply("Done").user("More").stop()
    replayed = Agent(Wire("c", START_NS + 18000 * SECOND)).user("Again").reply("Yes").wire.exchanges[0]
    record(
        [
            *recorded_run().exchanges,
            *wire.exchanges,
            replace(replayed, replay=Replay(of="s-old", started_ns=START_NS)),
        ]
    )
    witty("tag", "--tag", "side=new", f"note={NOTE}")


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("steps.parquet", pandas.read_parquet),
        ("steps.CSV", pandas.read_csv),
        ("steps.jsonl", lambda path: pandas.read_json(path, lines=True)),
    ],
)
def test_each_format_has_every_step_and_the_sums_of_usage(tmp_path, name, read):
    witty("export", "--all", "--format", "table", "-o", path := tmp_path / name)
    usage, frame = answer("usage"), read(path)
    expected = [sum(row[name] or 0 for row in usage) for name in ("calls", *SUMS)]
    assert all(expected)
    columns = ["llm_call_count", *SUMS]
    sums = ", ".join(f"sum({column})" for column in columns)
    assert duckdb.sql(f"SELECT {sums} FROM '{path}'").fetchall()[0] == pytest.approx(expected)
    assert list(frame[columns].sum()) == pytest.approx(expected)
    assert list(zip(frame.session_id, frame.step_id, frame.source, strict=True)) == [
        (one["session_id"], step["step_id"], step["source"])
        for one in all_documents("session")
        for step in one["steps"]
    ]
    notes = f"SELECT DISTINCT tags::JSON->>'note' FROM '{path}' WHERE (tags::JSON->>'side') = 'new'"
    assert duckdb.sql(notes).fetchall() == [(NOTE,)]


def rows(*words):
    return list(map(json.loads, witty("export", *words, "--format", "table").stdout.splitlines()))


def test_python_gives_the_same_rows_and_can_tag_between_them():
    with witty_insight.open_store() as store:
        assert list(store.rows()) == rows("--all")
        found = rows("--tag", "side=new")
        for row, expected in zip(store.rows("side=new"), found, strict=True):
            store.tag(row["session_id"], {"seen": row["step_id"]})
            assert row == expected
    assert [(row["outcome"], row["tools"], row["failed_tools"]) for row in found if row["outcome"]] == [
        ("failed", [], []),
        ("ok", ["read"], ["read"]),
        ("ok", [], []),
        ("cancelled", [], []),
    ]


def test_a_trace_keeps_the_step_numbers_of_its_session():
    assert rows("trace", "--all") == rows("session", "--all")


def test_a_refusal_leaves_the_old_file(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    (old := tmp_path / "old.parquet").write_text("old")
    assert "[table]" in refusal("export", "--all", "--format", "table", "-o", old)
    assert old.read_text() == "old"
    assert ".csv" in witty("export", "--all", "--format", "table", "-o", tmp_path / "a.xlsx", status=2).stderr
