"""Each export of a real CLI, recorded live over HTTPS, is what its model served and received."""

import pytest

from tests.live.cli_model import CliModel
from tests.live.clis import CLIS
from tests.live.comparing import on, served, told
from tests.live.stage import endings
from tests.support.commands import document, witty
from tests.support.harbor import assert_valid_atif
from tests.support.product import PLANTED_KEY, exported, results, steps, stored_bytes
from tests.support.scripted_model import Reply, ToolCall

QUERY = "How much 龙井 tea is left, and what is it worth?"
FILES = {"stock.txt": "龙井: 12 tins", "prices.txt": "a tin: 7 €", "orders.txt": "none open 🍵"}
# OpenSSL and BoringSSL offer it. rustls has no CBC.
CBC_SUITE = 0xC013


def script(cli):
    stock, prices, orders = (
        ToolCall(f"toolu_{number}", cli.shell_tool, cli.shell_arguments(f"cat {name}"))
        for number, name in enumerate(FILES)
    )
    return [
        Reply("先看 the stock and the prices.", [stock, prices], 2100, 41, 0),
        Reply("", [orders], 2300, 17, 2048),
        Reply("12 tins of 龙井, worth 84 € 🍵", [], 2450, 23, 2176),
    ]


@pytest.mark.parametrize("cli", CLIS.values(), ids=CLIS)
def test_the_export_is_what_the_model_served(stage, cli):
    version, turns = cli.version(), script(cli)
    for name, text in FILES.items():
        (stage.work / name).write_text(text)
    model = CliModel(turns)
    run = cli.record(stage, QUERY, model)
    assert turns[-1].text in run.stdout
    with_results = [asked for asked in run.asked if b"tins" in asked.body]
    assert {asked.transport for asked in with_results} == {cli.transport}
    if stage.capture == "ebpf":
        assert {CBC_SUITE not in asked.cipher_suites for asked in with_results} == {cli.rustls}

    sessions = exported(run.db, "session")
    assert len(sessions) == 1, run.stderr
    (session,) = sessions
    assert_valid_atif(session)
    assert (session["agent"]["name"], session["agent"]["version"]) == (cli.name, version)
    assert [step["message"] for step in on("main", steps(session, "user"))] == [QUERY]

    replies = steps(session, "agent")
    assert [told(step) for step in on("main", replies)] == [served(turn) for turn in turns]
    assert sorted(map(told, on("side", replies))) == sorted(map(served, model.side_replies))
    every_reply = turns + model.side_replies
    assert len(replies) == len(every_reply)
    for kind in ("prompt_tokens", "completion_tokens", "cached_tokens"):
        assert session["final_metrics"][f"total_{kind}"] == sum(getattr(reply, kind) for reply in every_reply)

    paired = dict(results(session))
    in_order = [paired[call["tool_call_id"]] for step in replies for call in step.get("tool_calls", [])]
    assert len(results(session)) == len(FILES)
    assert sorted(in_order) == sorted(model.results.values())
    assert all(text in result for text, result in zip(FILES.values(), in_order, strict=True))

    assert session["extra"]["complete"], session.get("notes")
    # The proxy learns only how the command itself ended, and most of these are launchers.
    unknown = {(str(stage.work), None)} if stage.capture == "proxy" else None
    assert endings(session) in ({(str(stage.work), 0)}, unknown)
    assert PLANTED_KEY.encode() not in stored_bytes(run.db)

    assert list(session["extra"]["sources"]) == ["wire", "transcript"]
    assert session["extra"]["project"] == str(stage.work)
    witty("import", stage.home, "--db", run.db)
    assert exported(run.db, "session") == [session]
    witty("import", stage.home, "--db", alone := stage.folder / "alone.db")
    (logged,) = exported(alone, "session")
    assert_valid_atif(logged)
    assert [step["message"] for step in on("main", steps(logged, "user"))] == [QUERY]
    assert [step["metrics"]["prompt_tokens"] for step in on("main", steps(logged, "agent"))] == [
        2100,
        2300,
        2450,
    ]
    assert [step["metrics"]["completion_tokens"] for step in on("main", steps(logged, "agent"))] == [
        41,
        17,
        23,
    ]
    assert all(any(text in result for _, result in results(logged)) for text in FILES.values())
    assert document("session", logged["session_id"], "--db", run.db) == session
