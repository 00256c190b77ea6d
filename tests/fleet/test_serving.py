import re
from urllib.error import HTTPError
from urllib.request import Request

import pytest
from msgspec.structs import replace

from tests.support.browser import chromium, expect
from tests.support.commands import answer, document, witty
from tests.support.dialogue import SECOND, START_NS, Wire
from tests.support.fleet import record
from tests.support.product import fetch, serving
from tests.support.stories import recorded_run
from witty_insight.model.group import timestamp
from witty_insight.server.access import load_token


def test_a_fleets_server_needs_the_token_and_shows_its_sessions(fleet, monkeypatch):
    monkeypatch.setenv("WITTY_INSIGHT_HOST", "builder-7")
    record(recorded_run().exchanges)
    witty("ship", fleet)
    bearer = {"Authorization": f"Bearer {load_token()}"}
    with serving(fleet) as url, chromium() as browser:
        with pytest.raises(HTTPError, match="401"):
            fetch(f"{url}/api/sessions")
        assert fetch(Request(f"{url}/api/export/atif/session/last", headers=bearer)) == document(
            "session", "last"
        )
        page = browser.new_page(extra_http_headers=bearer)
        assert "witty_insight_sessions 1.0" in page.goto(f"{url}/metrics").text()
        page.goto(f"{url}/usage")
        page.get_by_role("link", name="builder-7").click()
        expect(page.get_by_role("cell", name="builder-7")).to_be_visible()
        page.get_by_text("发布代号").click()
        expect(page.get_by_text("It is heron.").first).to_be_visible()
        expect(page.locator("main img")).to_have_js_property("naturalWidth", 3)
        expect(page.get_by_text("Request and response")).to_have_count(0)


def test_the_list_usage_and_comparison_of_a_fleet(fleet):
    runs = [recorded_run(Wire(name, START_NS + at * 60 * SECOND)).exchanges for at, name in enumerate("ab")]
    record(
        [replace(one, tags=(f"side={side}",)) for side, run in zip("ab", runs, strict=True) for one in run]
    )
    witty("ship", fleet)
    since = timestamp(START_NS + 3 * SECOND)
    for by in ("session", "model", "role", "tool", "day", "tag:side"):
        words = "usage", "--by", by, "--since", since, "--model", '"gpt-4.1"'
        assert answer(*words, "--db", fleet) == answer(*words) != []
    with serving(fleet) as url, chromium() as browser:
        page = browser.new_page(extra_http_headers={"Authorization": f"Bearer {load_token()}"})
        page.goto(f"{url}/usage?since={since}")
        expect(page.locator("#model .total [data-unit=calls]")).to_have_text("14")
        expect(page.locator("#savings")).to_contain_text("2 whole sessions")
        page.get_by_role("link", name="gpt-4.1").click()
        page.get_by_role("link", name="highest cost").click()
        expect(page).to_have_url(re.compile("sort=cost"))
        page.wait_for_load_state()
        for box in page.locator("tbody input").all():
            box.check()
        page.get_by_role("button", name="Compare two").click()
        expect(page.locator("#sides .badge")).to_have_text(["side=a", "side=b"])
        page.goto(f"{url}/compare?id=side=a&id=side=b")
        expect(page.locator("#pairs tbody tr")).to_contain_text("8 → 8")
        page.goto(f"{url}/sessions/last")
        expect(page.locator("#tags")).to_have_text("side=b")
        expect(page.locator("#tags form")).to_have_count(0)
        assert page.request.post(f"{url}/sessions/last/tags", form={"tag": "a=b"}).status == 405
