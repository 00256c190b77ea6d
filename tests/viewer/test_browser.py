"""The viewer in a real browser."""

import json
import re
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support.browser import expect
from tests.support.commands import witty
from tests.support.dialogue import SECOND, START_NS, Agent, Wire, tokens
from tests.support.harbor import assert_valid_atif
from tests.support.product import WITTY_INSIGHT, succeed
from tests.support.stories import doubtful_export, harbor_job
from tests.support.transcripts import Claude, first_turn
from tests.viewer.sites import MARKUP, assert_accessible, leave, offline_file, site_of
from witty_insight.model.exchange import Exit, Miss
from witty_insight.pipeline.ingest import Ingest


def test_a_step_shows_its_role_and_its_doubts_as_text(page, tmp_path):
    given = doubtful_export(MARKUP[:70], MARKUP)
    (tmp_path / "run.json").write_text(json.dumps(given))
    succeed([*WITTY_INSIGHT, "import", tmp_path / "run.json", "--db", tmp_path / "store.db"])
    with site_of(tmp_path, []) as site:
        page.goto(f"{site.url}/sessions/last")
        expect(page.locator(".badge.role")).to_have_text(MARKUP[:70])
        expect(page.locator(".doubt")).to_contain_text("<script>planted()</script>")
        page.get_by_text("1 step placed by a guess").click()
        page.locator("#doubts a").click()
        expect(page.locator(".step:focus .doubt")).to_be_in_viewport()
        page.goto(f"{site.url}/usage")
        expect(page.locator("h2:has-text('By role') + table td.lead")).to_have_text(MARKUP[:70])
        leave(page)


def test_an_empty_store_offers_the_history_which_then_shows_its_project_and_sources(page, tmp_path):
    first_turn(Claude(Path.home(), folder=f"/srv/{MARKUP[:40]}")).user("Never answered.").save()
    with site_of(tmp_path, []) as site:
        page.goto(site.url)
        expect(page.locator(".empty")).to_contain_text("left 1 transcript on this machine")
        witty("import", "--agents", "--db", site.db)
        page.get_by_role("link", name="How much").click()
        expect(page.locator("#project")).to_have_text(f"/srv/{MARKUP[:40]}, on the branch oolong")
        expect(page.locator("#sources")).to_contain_text("The agent's transcript lacks the requests")
        expect(page.locator("#steps")).to_contain_text("Never answered.")
        expect(page.get_by_role("link", name="Request and response")).to_have_count(0)
        expect(page.locator(".key.tool")).to_contain_text("model and tools")
        expect(page.locator("#no-effects")).to_contain_text("Effects were not recorded")
        page.locator("#project a").click()
        expect(page.locator("tbody tr")).to_have_count(1)
        leave(page)


def test_the_list_pages_and_filters(site, page):
    page.goto(site.url)
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(50)
    expect(rows.first).to_contain_text(
        re.compile(r"发布代号是什么？.*incomplete.*teller.*12,800.*\$0\.0\d+\+\s*4", re.DOTALL)
    )
    page.get_by_role("link", name="Older").click()
    expect(rows).to_have_count(7)
    page.get_by_label("With errors").check()
    page.get_by_role("button", name="Apply").click()
    expect(rows).to_have_count(1)


def test_a_search_leads_to_its_step_far_into_a_long_session(site, page):
    page.goto(site.url)
    page.get_by_role("searchbox").fill("content110")
    page.keyboard.press("Enter")
    expect(page.locator("mark")).to_have_text("content110")
    page.locator(".hits li a").click()
    expect(page.locator(".step:focus")).to_contain_text("content110")
    expect(page.locator(".step:focus")).to_be_in_viewport()
    expect(page.locator(".step")).to_have_count(122)
    expect(page.locator(".bars a")).to_have_count(60)


def test_the_replay(site, page):
    page.goto(f"{site.url}/sessions/story")
    expect(page.locator("#step-1 pre")).to_be_hidden()
    expect(page.locator("#step-2 .typed")).to_have_attribute("lang", "zh")
    expect(page.locator("#step-2 img")).to_have_js_property("naturalWidth", 3)
    expect(page.locator("#step-3 .tool-use.failed")).to_contain_text(
        re.compile(r"read.*path.*gone.*Error: gone", re.DOTALL)
    )
    expect(page.locator(".subagent.depth-1 .step")).to_have_count(4)
    expect(page.locator("#step-9 .error")).to_contain_text("Failed with status 429: Slow down")
    expect(page.locator("#step-11 strong")).to_have_text("heron")
    expect(page.locator("#step-11 .cell", has_text="2")).to_be_visible()
    expect(page.locator("#step-11 .finding")).to_contain_text('"You read files." became "Changed."')
    expect(page.locator("#step-13")).to_contain_text("incomplete 9 bytes were lost.")
    expect(page.locator(".notice").first).to_contain_text("Step 13: 9 bytes were lost.")
    expect(page.locator("#outline li")).to_have_count(2)
    page.locator("#step-3").get_by_role("link", name="Request and response").click()
    expect(page.locator("pre").first).to_contain_text('"content": "You read files."')
    expect(page.locator("pre").last).to_contain_text('"finish_reason": "tool_calls"')


def test_a_result_of_megabytes_is_loaded_on_request(site, page):
    assert len(page.goto(f"{site.url}/sessions/story").body()) < 100_000
    page.get_by_text("Show all 3,000,007 characters").click()
    page.wait_for_function("() => document.querySelector('#step-7 .whole')?.textContent.endsWith('THE END')")


def test_keys_step_through_and_jump_to_findings(site, page):
    page.goto(f"{site.url}/sessions/story#step-1")
    page.keyboard.press("o")
    expect(page.locator("#step-1 pre")).to_be_visible()
    for key, step in zip("jjknnnp", (2, 3, 2, 3, 7, 9, 7), strict=True):
        page.keyboard.press(key)
        expect(page.locator(f"#step-{step}")).to_be_focused()
        expect(page.locator(f"#step-{step}")).to_be_in_viewport()


@pytest.mark.parametrize(
    ("mark", "step"),
    [
        (".marks.cache-break text", 11),
        (".lanes svg:nth-of-type(2) rect.tool", 7),
        (".shares a:has-text('tool result')", 7),
    ],
)
def test_a_click_on_a_chart_goes_to_the_step(site, page, mark, step):
    page.goto(f"{site.url}/sessions/story")
    page.locator(mark).click()
    expect(page.locator(".step:focus")).to_have_id(f"step-{step}")
    expect(page.locator(".step:focus")).to_be_in_viewport()


def downloaded(page, link, folder):
    with page.expect_download() as download:
        link.click()
    download.value.save_as(file := folder / download.value.suggested_filename)
    if file.suffix == ".zip":
        shutil.unpack_archive(file, folder)
    return file


@pytest.mark.parametrize(
    ("kind", "which", "suffix", "files"),
    [("session", 0, ".zip", 2), ("trace", 1, ".json", 1), ("conversation", 0, ".zip", 3)],
)
def test_a_download_has_all_that_it_refers_to(site, page, tmp_path, kind, which, suffix, files):
    page.goto(f"{site.url}/sessions/story")
    link = page.get_by_role("link", name=f"{kind.capitalize()} as ATIF").nth(which)
    file = downloaded(page, link, tmp_path)
    (root,) = tmp_path.rglob(f"{file.stem}.json")
    assert_valid_atif(document := json.loads(root.read_text()))
    assert (document["extra"]["kind"], document["session_id"], file.suffix) == (kind, file.stem, suffix)
    assert len([one for one in root.parent.rglob("*") if one.is_file()]) == files
    witty("validate", root)


def test_the_download_of_an_imported_job_is_whole(page, serve, tmp_path):
    files = harbor_job(tmp_path / "job")
    page.goto(f"{serve(files=[tmp_path / 'job']).url}/sessions/last")
    downloaded(page, page.get_by_role("link", name="Session as ATIF"), tmp_path / "saved")
    assert len([one for one in (tmp_path / "saved/trial").rglob("*") if one.is_file()]) == len(files)
    witty("validate", tmp_path / "saved/trial")


def test_two_chosen_sessions_are_compared_and_usage_leads_back_to_the_list(site, page):
    page.goto(f"{site.url}/?agent=filler")
    for box in page.locator("tbody input").all()[:2]:
        box.check()
    page.get_by_role("button", name="Compare two").click()
    expect(page.locator("#divergence")).to_contain_text(
        re.compile("Filler 52.*Filler 53.*message", re.DOTALL)
    )
    page.get_by_role("link", name="Usage").click()
    page.get_by_role("link", name="gpt-4.1").click()
    expect(page.locator("tbody tr")).to_have_count(1)


def test_an_empty_store_says_how_to_record_and_then_sessions_appear_and_grow(tmp_path, page):
    with site_of(tmp_path, []) as site, Ingest(site.db) as ingest:
        page.goto(site.url)
        expect(page.locator("#results")).to_contain_text(f"witty-insight demo --db {site.db}")
        assert_accessible(page)
        agent = Agent(Wire()).user("Live query").reply(None, ("read", {"path": "a"}))
        ingest.add(agent.wire.exchanges)
        page.get_by_role("link", name="Live query").click()
        expect(page.locator("#step-3")).to_contain_text("None yet. The tool is still running")
        page.locator("#step-1 summary").click()
        page.evaluate("document.getElementById('step-1').kept = true")
        ingest.add(agent.result("Error: late").reply("Live answer").wire.exchanges)
        expect(page.locator("#step-4")).to_contain_text("Live answer")
        expect(page.locator("#step-3 .answered")).to_contain_text("Error: late")
        expect(page.locator(".findings")).to_contain_text("1 finding")
        expect(page.locator("#step-1")).to_have_js_property("kept", True)
        expect(page.locator("#step-1 pre")).to_be_visible()
        leave(page)


def test_the_offline_file_needs_nothing_else(site, page, tmp_path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url := offline_file(site.db, "story", tmp_path))
    expect(page.locator("#step-2 img")).to_have_js_property("naturalWidth", 3)
    expect(page.locator(".step").first).to_have_css("display", "grid")
    page.keyboard.press("n")
    expect(page.locator("#step-3")).to_be_focused()
    assert page.locator("#step-7 .whole pre").text_content().endswith("THE END")
    assert page.locator("a:not([href^='#'])").count() == 0
    assert [found for found in requests if not found.startswith((url, "data:"))] == []


@pytest.mark.parametrize("has_script", [False, True])
def test_the_offline_file_opens_a_long_text_with_no_script_or_no_storage(site, browser, tmp_path, has_script):
    with browser.new_context(java_script_enabled=has_script) as context:
        context.add_init_script(
            "Object.defineProperty(window, 'localStorage', { get() { throw Error('denied') } })"
        )
        page = context.new_page()
        page.goto(offline_file(site.db, "log", tmp_path))
        for is_open in (True, False):
            page.locator(".more summary").click()
            expect(page.get_by_text("needle")).to_be_visible(visible=is_open)
        if has_script:
            page.keyboard.press("k")
            expect(page.locator(".step:focus")).to_have_count(1)


def test_markup_in_every_recorded_field_stays_text(tmp_path, page):
    wire = Wire()
    headers = {"user-agent": "claude-cli/" + "".join(MARKUP.split()), MARKUP.lower(): MARKUP}
    agent = Agent(wire, MARKUP, (MARKUP,), headers, pid=1).user(MARKUP).invent(MARKUP)
    agent.history[-1]["tool_calls"] = [{"id": "x", "function": {"name": MARKUP, "arguments": MARKUP}}]
    agent.model = MARKUP
    agent.user(MARKUP).reply(MARKUP, (MARKUP, {MARKUP: MARKUP}), ids=[MARKUP], usage=tokens(5000, 4000))
    agent.result(f"Error: {MARKUP}").fail(500, MARKUP).system += MARKUP
    agent.reply([{"type": "thinking", "thinking": MARKUP}], finish=MARKUP, usage=tokens(5000, 0))
    process = replace(wire.exchanges[0].process, command=(MARKUP,), cwd=MARKUP)
    exchanges = [
        replace(found, process=process, url=f"{found.url}?{MARKUP}", losses=(MARKUP,))
        for found in wire.exchanges
    ]
    with site_of(tmp_path, exchanges) as site:
        with Ingest(site.db) as ingest:
            ingest.add(exchanges)
            ingest.add([Exit(pid=1, started_ns=START_NS, at_ns=START_NS + 9 * SECOND, signal=9)])
            ingest.add([Miss(at_ns=START_NS, process=process, note=MARKUP)])
        page.goto(f"{site.url}/sessions/last")
        call = page.get_by_role("link", name="Request and response").first.get_attribute("href")
        paths = ["/", "/?q=script>planted", "/sessions/last", "/usage", "/compare?id=last&id=last", call]
        for url in [*(site.url + path for path in paths), offline_file(site.db, "last", tmp_path)]:
            page.goto(url)
            assert "<script>planted()</script>" in page.locator("body").text_content(), url
            assert (
                page.locator("body :is(script, img, #planted, planted, [onerror], .prose a)").count() == 0
            ), url
        reply = page.request.get(f"{site.url}{call}/request")
        assert reply.headers["content-type"].startswith("text/plain")
        assert "default-src 'none'; script-src 'self'" in reply.headers["content-security-policy"]


PATHS = ["/", "/?q=heron", "/sessions/story", "/usage", "/compare?id=story&id=long"]


@pytest.mark.parametrize(("theme", "width"), [("light", 1280), ("dark", 360)])
@pytest.mark.parametrize("path", PATHS)
def test_each_page_is_accessible_and_fits(site, page, path, theme, width):
    page.emulate_media(color_scheme=theme)
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(site.url + path)
    page.evaluate("document.querySelectorAll('details').forEach((fold) => (fold.open = true))")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert_accessible(page)


def test_the_list_fits_every_width_and_its_button_is_near_the_ticks(page, serve):
    facts = []
    for number in range(30):
        agent = Agent(Wire(str(number)), headers={"x-agent-name": "an-agent-with-a-very-long-name"})
        agent.model = "claude-sonnet-4-5-20250929"
        facts += agent.user(f"Query {number} " * 20).read("a", "b", usage=tokens(123_456_789)).wire.exchanges
    site = serve(facts)
    for path in ("/usage", "/"):
        page.goto(site.url + path)
        for width in (360, 801, 900, 1060):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, path
            assert page.locator(".lead").first.bounding_box()["width"] > 100
    page.get_by_role("checkbox", name="to compare").first.check()
    expect(page.get_by_role("button", name="Compare two")).to_be_in_viewport()


def test_the_chosen_theme_lasts(site, page):
    page.emulate_media(color_scheme="light")
    page.goto(site.url)
    page.get_by_role("button", name="Switch between").click()
    page.goto(f"{site.url}/usage")
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 22, 26)")


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/sessions/<b>nothing", 404, "Nothing here has the id &lt;b&gt;nothing"),
        ("/sessions/s-", 400, "Several ids start like this one"),
        ("/calls/nothing", 404, "All sessions"),
        ("/sessions/story/steps/99/0", 404, "step not found"),
        ("/?since=soon", 400, "an age such as 30m"),
    ],
)
def test_a_wrong_address_gets_a_helpful_page(site, page, path, status, words):
    reply = page.request.get(site.url + path)
    assert (reply.status, words in reply.text()) == (status, True)


def test_an_imported_job_looks_like_a_recording(page, tmp_path):
    harbor_job(tmp_path / "job")
    with site_of(tmp_path, []) as site:
        succeed([*WITTY_INSIGHT, "import", tmp_path / "job", "--db", site.db])
        page.goto(site.url)
        page.get_by_text("Fix the heron").click()
        expect(page.get_by_text("Fixed", exact=True)).to_be_visible()
        expect(page.locator("main img")).to_have_js_property("naturalWidth", 3)
        leave(page)
