import json

import pytest
from msgspec.structs import replace

from tests.support.claude_calls import Talk
from tests.support.commands import answer, witty
from tests.support.dialogue import START_NS, Wire
from tests.support.fleet import record
from tests.support.transcripts import Codex

RESET = START_NS // 10**9 + 18_000


def used(percent, reset=RESET, account="org-a"):
    prefix = "anthropic-ratelimit-unified"
    return {
        f"{prefix}-5h-utilization": str(percent / 100),
        f"{prefix}-5h-reset": str(reset),
        f"{prefix}-overage-utilization": "0.5",
        "anthropic-organization-id": account,
    }


def shares(window, name):
    return [one["percent"] for one in window[name]]


def test_a_rise_is_shared_by_cost_and_one_in_a_pause_was_elsewhere():
    wire = Wire()
    heavy, light = (Talk(wire, system=f"Working directory: /work/{name}") for name in ("heavy", "light"))
    light.turn(50_000, headers=used(11))
    for level in (15, 19):
        # The light call is in the same rise, and a parallel call may report an older figure.
        light.turn(50_000, headers=used(level - 5))
        heavy.turn(150_000, headers=used(level))
    light.turn(50_000, pause=3600, headers=used(40))
    record(wire.exchanges)
    (window,) = answer("quota")
    assert (window["plan"], window["window"], window["used_percent"], window["calls"]) == (
        "Claude",
        "5h",
        40,
        6,
    )
    assert shares(window, "sessions") == shares(window, "projects") == pytest.approx([6, 4], abs=0.02)
    assert [one["name"] for one in window["projects"]] == ["/work/heavy", "/work/light"]
    assert window["elsewhere_percent"] == pytest.approx(30, abs=0.02)
    shown = witty("quota")
    assert "40% used" in shown.stdout and "elsewhere" in shown.stdout and "estimates" in shown.stderr
    for command in ("list", "usage"):
        assert "what the API would have cost" in witty(command).stderr
    assert "under a plan" in witty("show").stdout


def test_only_the_latest_period_counts_and_accounts_stay_apart():
    talk = Talk(Wire()).turn(headers=used(90)).turn(headers=used(1, RESET + 18_000), pause=20_000)
    record(talk.turn(headers=used(7, RESET + 18_000, "org-b")).wire.exchanges)
    assert sorted((one["used_percent"], one["calls"]) for one in answer("quota")) == [(1, 1), (7, 1)]
    assert "org-" not in witty("quota").stdout + witty("export", "session", "last").stdout


def test_a_cache_break_has_its_part_of_the_rise():
    talk = Talk(Wire()).turn(0, 0, 100_000, headers=used(0)).turn(0, 100_000, 10, headers=used(1))
    record(talk.turn(0, 0, 100_020, pause=400, headers=used(11)).wire.exchanges)
    assert answer("quota")[0]["cache_breaks_percent"] == pytest.approx(10 * (3.75 - 0.3) / 3.75, abs=0.05)


@pytest.mark.parametrize("source", ["headers", "event", "transcript"])
def test_codex_reports_its_windows_in_three_ways(source, tmp_path):
    limits = {"primary": {"used_percent": 12.5, "window_minutes": 300, "reset_at": RESET}, "secondary": None}
    response = {"id": "resp_1", "object": "response", "status": "completed", "output": [], "model": "gpt-5.5"}
    events = [
        {"type": "codex.rate_limits", "rate_limits": limits},
        {"type": "response.completed", "response": response},
    ]
    headers = tuple(
        (f"x-codex-primary-{name.replace('_', '-')}", str(n)) for name, n in limits["primary"].items()
    )
    exchange = Wire().send(
        {"model": "gpt-5.5", "input": "Q"}, response, path="/v1/responses", response_headers=headers
    )
    if source == "transcript":
        writer = Codex(tmp_path).user("Q").reply(100, "A")
        limits["primary"]["resets_at"] = limits["primary"].pop("reset_at")
        witty("import", writer.line("event_msg", type="token_count", rate_limits=limits).save().path)
    elif source == "event":
        stale = tuple((name.replace("primary", "secondary"), value + "0") for name, value in headers)
        body = "".join(json.dumps(event) + "\n" for event in events).encode()
        record([replace(exchange, protocol="websocket", response_body=body, response_headers=stale)])
    else:
        record([exchange])
    assert [(one["plan"], one["window"], one["used_percent"]) for one in answer("quota")] == [
        ("Codex", "5h", 12.5)
    ]


def test_a_key_of_the_api_has_no_windows_and_nonsense_is_no_reading():
    record(
        Talk(Wire()).turn().turn(headers={"anthropic-ratelimit-unified-5h-utilization": "NaN"}).wire.exchanges
    )
    assert answer("quota") == [] and "plan" not in witty("usage").stderr


def test_a_window_that_the_provider_clears_starts_again():
    talk = Talk(Wire())
    for level in (50, 80, 4, 7):
        talk.turn(headers=used(level))
    record(talk.wire.exchanges)
    assert [(one["used_percent"], one["calls"]) for one in answer("quota")] == [(7, 2)]
