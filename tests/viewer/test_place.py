"""The reader's place: links, updates, a reload, Back and search."""

import re
from contextlib import contextmanager

import pytest

from tests.support.browser import expect, firefox
from tests.support.dialogue import Agent, Wire
from tests.support.product import eventually
from tests.viewer.sites import TASK, leave, offline_file, site_of, top_of
from witty_insight.pipeline.ingest import Ingest


def run_with_a_late_subagent(earlier_calls):
    """The main agent goes on while its sub-agent works, whose later steps then come before the main agent's."""
    wire = Wire()
    main = Agent(wire, headers={"x-session-id": "run"}, pid=7).user("Start")
    for number in range(earlier_calls):
        main.read(f"early{number}", "text")
    main.reply(None, ("task", {"prompt": TASK}))
    helper = Agent(wire, "Work.", pid=7).user(TASK).read("notes", "heron")
    main.result("Started").read("log", "line\n" * 200 + "needle in a stack\n" + "line\n" * 200)
    for number in range(8):
        main.read(f"later{number}", f"content{number}")
    return main, helper


def test_a_link_means_its_step_after_the_steps_are_numbered_anew(page, serve):
    main, helper = run_with_a_late_subagent(0)
    site = serve(main.wire.exchanges)
    page.goto(f"{site.url}/sessions/last#step-9")
    expect(page.locator(".step:focus")).to_contain_text("later1")
    expect(page).to_have_url(re.compile(r"/sessions/s-\w+#at-\w+$"))
    link = page.url
    leave(page)
    with Ingest(site.db) as ingest:
        ingest.add(helper.reply("Found").wire.exchanges)
        ingest.add(Agent(Wire("b", main.wire.now_ns)).user("Another run").reply("A").wire.exchanges)
    page.goto(link)
    expect(page.locator("#step-10")).to_be_focused()
    expect(page.locator("#step-10")).to_contain_text("later1")
    page.goto(link + "0")
    expect(page.get_by_role("status")).to_have_text("The step of this link is not in the session.")


def test_a_step_stays_on_the_screen_when_an_image_above_it_arrives_late(site, page):
    held = []
    page.route("**/images/*", lambda route: held.append(route))
    page.goto(f"{site.url}/sessions/story#step-3", wait_until="domcontentloaded")
    expect(page.locator("#step-3")).to_be_focused()
    height, top = page.evaluate("document.body.scrollHeight"), top_of(page.locator("#step-3"))
    eventually(lambda: page.evaluate("true") and held)
    held[0].continue_()
    expect(page.locator("#step-2 img")).to_have_js_property("naturalWidth", 3)
    assert (page.evaluate("document.body.scrollHeight"), top_of(page.locator("#step-3"))) == (height, top)


@pytest.fixture(params=["chromium", "firefox"])
def either_browser(request, tmp_path):
    if request.param == "chromium":
        yield request.getfixturevalue("page")
    else:
        with firefox(tmp_path) as page:
            yield page


# With 33 earlier calls, the new steps push the reader's step onto the next page of steps.
@pytest.mark.parametrize("earlier_calls", [0, 33])
def test_an_update_closes_nothing_keeps_the_focus_and_moves_nothing(either_browser, tmp_path, earlier_calls):
    page, (main, helper) = either_browser, run_with_a_late_subagent(earlier_calls)

    def wait_for(expression):
        eventually(lambda: page.evaluate(f"Boolean({expression})"))

    with site_of(tmp_path, main.wire.exchanges) as site, Ingest(site.db) as ingest:
        page.goto(f"{site.url}/sessions/run")
        wait_for("document.getElementById('session').dataset.mark")
        page.evaluate("(window.more = document.querySelector('.more')).click()")
        wait_for("more.ariaExpanded === 'true'")
        page.evaluate("void [definitions.open = true, document.querySelector('#step-1 details').open = true]")
        page.evaluate("void [document.querySelector('#tag input').value = 'half=typ', more.focus()]")
        page.evaluate(
            "void [more.closest('.step').scrollIntoView(), getSelection().selectAllChildren(more.previousSibling)]"
        )
        state = """[
            Math.round(more.closest('.step').getBoundingClientRect().top), document.activeElement === more,
            more.isConnected, more.ariaExpanded, definitions.open, document.querySelector('#step-1 details').open,
            document.querySelector('#tag input').value, getSelection().toString().includes('needle')
        ]"""
        before, number = page.evaluate(state), page.evaluate("more.closest('.step').id")
        assert all(before[1:])
        helper.read("gone", "Error: gone").read("more", "text").reply("Found")
        ingest.add(main.reply("The end").wire.exchanges)
        wait_for("steps.textContent.includes('The end') && findings.textContent.includes('tool error')")
        assert page.evaluate("more.closest('.step').id") != number
        assert page.evaluate(state) == pytest.approx(before, abs=1)
        numbers = page.evaluate("[...document.querySelectorAll('.step')].map((step) => step.id)")
        assert numbers == [f"step-{number}" for number in range(1, earlier_calls + 20)]
        page.evaluate("follow.click()")
        ingest.add(main.user("Thanks").reply("Bye").wire.exchanges)
        wait_for(
            "steps.textContent.includes('Bye') && steps.lastChild.getBoundingClientRect().top < innerHeight"
        )
        leave(page)


def loaded(page):
    expect(page.locator(".step")).to_have_count(122)
    expect(page.locator(".waiting")).to_have_count(0)


def test_a_reload_and_back_return_to_the_place_in_a_long_session(site, page):
    page.goto(f"{site.url}/sessions/long#step-20")
    loaded(page)
    step = page.locator("#step-95")
    step.evaluate("(step) => scrollBy(0, step.getBoundingClientRect().top - 123)")
    step.locator(".anchor").hover()
    page.reload()
    loaded(page)
    assert top_of(step) == pytest.approx(123, abs=2)
    step.get_by_role("link", name="Request and response").click()
    expect(page.get_by_role("link", name="step 95 of “A long run”")).to_be_visible()
    page.go_back()
    loaded(page)
    assert top_of(step) == pytest.approx(123, abs=2)
    page.go_forward()
    page.get_by_role("link", name="step 95 of").click()
    expect(step).to_be_focused()


def test_back_within_a_page_returns_to_where_the_link_was(site, page):
    page.goto(f"{site.url}/sessions/story")
    page.locator("#outline a").last.click()
    expect(page.locator("#step-12")).to_be_focused()
    page.locator(".findings a").first.click()
    expect(page.locator(".step.has-finding:focus")).to_be_in_viewport()
    page.go_back()
    expect(page.locator(".findings")).to_be_in_viewport()


def test_a_page_says_which_steps_it_lacks(site, page):
    page.route("**/steps?page=*", lambda route: None)
    page.goto(f"{site.url}/sessions/long")
    expect(page.locator("#step-122")).to_be_attached()
    expect(page.locator(".waiting")).to_have_text(
        [
            f"Steps {first} to {last} of 122 are not loaded yet."
            for first, last in ((13, 40), (41, 80), (81, 120))
        ]
    )


def test_keys_start_from_what_is_on_the_screen(site, page):
    page.goto(f"{site.url}/sessions/long#step-5")
    loaded(page)
    for key, step in (("j", 91), ("k", 90)):
        page.locator("#step-5").focus()
        page.locator("#step-90").evaluate("(step) => scrollBy(0, step.getBoundingClientRect().top + 10)")
        page.keyboard.press(key)
        expect(page.locator(f"#step-{step}")).to_be_focused()
    page.goto(f"{site.url}/sessions/story")
    page.locator("#step-10").evaluate(
        "(step) => (document.body.style.paddingBottom = '100vh', step.scrollIntoView())"
    )
    page.keyboard.press("p")
    expect(page.locator("#step-9")).to_be_focused()


@pytest.mark.parametrize(
    ("path", "field"),
    [
        ("/?agent=teller", "[name=agent]"),
        ("/usage?agent=teller", "[name=agent]"),
        ("/compare?id=story&id=long", "[name=id] >> nth=0"),
    ],
)
def test_after_back_a_form_shows_what_its_results_are_for(site, page, path, field):
    page.goto(site.url + path)
    earlier = page.locator(field).input_value()
    with page.expect_navigation():
        page.locator(field).fill("last")
        page.keyboard.press("Enter")
    page.go_back()
    expect(page.locator(field)).to_have_value(earlier)


@contextmanager
def finding_the_needle(page):
    yield
    visible = """() => [...CSS.highlights.get('match') ?? []].some((range) => {
        const { top, height } = range.getBoundingClientRect();
        return /^eedle in$/.test(range) && height && top > 0 && top < innerHeight;
    })"""
    page.wait_for_function(visible)


@pytest.mark.parametrize("is_offline", [False, True])
def test_a_search_in_a_session_opens_a_match_deep_in_a_result(page, serve, tmp_path, is_offline):
    site = serve(run_with_a_late_subagent(50)[0].wire.exchanges)
    page.goto(offline_file(site.db, "run", tmp_path) if is_offline else f"{site.url}/sessions/run")
    with finding_the_needle(page):
        page.get_by_role("searchbox").fill("EEDLE  in")
        page.keyboard.press("Enter")
    expect(page.locator("#matches a")).to_have_text(re.compile("57: .*needle"))


def test_hits_in_the_list_are_grouped_by_run_and_open_their_match(page, serve):
    other = Agent(Wire("b")).user("An eedle in a query").reply("An eedle in a reply")
    main = (
        Agent(Wire("c")).user("Start").read("log", "line\n" * 200 + "eedle in\n" + "line\n" * 200).reply("A")
    )
    page.goto(f"{serve(other.wire.exchanges + main.wire.exchanges).url}/?q=eedle+in")
    assert sorted(run.locator("li").count() for run in page.locator(".hits").all()) == [1, 2]
    with finding_the_needle(page):
        page.locator(".hits", has_text="Start").locator("li a").click()
