from urllib.error import HTTPError
from urllib.request import Request

import pytest

from tests.support.browser import chromium, expect
from tests.support.commands import document, witty
from tests.support.fleet import record
from tests.support.product import fetch, serving
from tests.support.stories import recorded_run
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
