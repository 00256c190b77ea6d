"""The reader's place: links, updates, a reload, Back and search."""

import re
from contextlib import contextmanager

import pytest

from tests.support.browser import expect, firefox
from tests.support.dialogue import START_NS, Agent, Wire
from tests.support.machine import Machine
from tests.support.product import eventually
from tests.viewer.sites import TASK, leave, offline_file, site_of, top_of
from witty_insight.model.exchange import Exit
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
        wait_for("more.open")
        page.evaluate("void [definitions.open = true, document.querySelector('#step-1 details').open = true]")
        page.evaluate(
            "void [document.querySelector('#tag input').value = 'half=typ', more.firstChild.focus()]"
        )
        page.evaluate(
            "void [more.closest('.step').scrollIntoView(), getSelection().selectAllChildren(more.previousSibling)]"
        )
        state = """[
            Math.round(more.closest('.step').getBoundingClientRect().top), document.activeElement === more.firstChild,
            more.isConnected, more.open, definitions.open, document.querySelector('#step-1 details').open,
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


def test_the_effects_of_a_running_command_stay_open_as_they_grow(page, serve):
    machine = Machine()
    machine.shell(a="make all")
    make = machine.run("make", "all")
    site = serve(machine.facts())
    page.goto(f"{site.url}/sessions/last")
    page.locator(".effects summary").click()
    with Ingest(site.db) as ingest:
        for batch in range(2):
            known = len(machine.noted)
            for number in range(20):
                machine.end(
                    machine.run(f"cc{batch}-{number}", f"a-file-with-a-long-name-{number}.c", under=make)
                )
            ingest.add(machine.noted[known:])
            expect(page.locator(".effects .whole:visible")).to_contain_text(f"cc{batch}-10")
        expect(page.locator(".answered")).to_contain_text("None yet")
        end = Exit(pid=1, started_ns=START_NS, at_ns=machine.wire.now_ns + 10**10, signal=9)
        ingest.add([*machine.wire.exchanges, end])
        expect(page.locator(".answered")).to_contain_text("Not recorded.")


def run_with_errors():
    agent = Agent(Wire()).user("Start")
    for number in range(3, 125):
        log = "line\n" * 100 + f"middle{number}\n" + "line\n" * 100
        agent.read(f"file{number}", f"Error: no {number}" if number in (7, 45, 50, 55, 60, 90) else log)
    return agent


def test_a_reload_keeps_open_the_findings_and_the_folds_of_later_pages(page, serve):
    page.goto(f"{serve(run_with_errors().wire.exchanges).url}/sessions/last")
    expect(page.locator("#step-100")).to_be_attached()
    for fold in ("#step-41 .more", "#step-100 .more", "#more-findings"):
        page.locator(f"{fold} summary").click()
    for place in ("#more-findings a", "#step-40"):
        page.locator(place).evaluate("(place) => scrollBy(0, place.getBoundingClientRect().top - 20)")
        page.reload()
        for step in (41, 100):
            expect(page.locator(f"#step-{step} .whole:visible")).to_contain_text(f"middle{step}")
        expect(page.locator("#more-findings a")).to_be_visible()
        assert top_of(page.locator(place)) == pytest.approx(20, abs=2)


def test_no_finding_is_skipped_while_a_session_loads(page, serve):
    site = serve(run_with_errors().wire.exchanges)
    page.route("**/parts*", lambda route: None)
    page.goto(f"{site.url}/sessions/last")
    for keys, step in (("n", 7), ("n", 45), ("nnnn", 90), ("p", 60)):
        page.keyboard.type(keys)
        expect(page.locator(f"#step-{step}")).to_be_focused()


def test_scrolling_up_ends_following(site, page):
    page.set_viewport_size({"width": 360, "height": 800})
    page.goto(f"{site.url}/sessions/long")
    loaded(page)
    page.get_by_label("Follow new steps").check()
    expect(page.locator("#step-122")).to_be_in_viewport()
    expect(page.get_by_label("Follow new steps")).to_be_checked()
    page.mouse.wheel(0, -300)
    expect(page.get_by_label("Follow new steps")).not_to_be_checked()


def test_a_server_that_hangs_is_reported_until_it_answers(site, page):
    held = []
    page.clock.install()
    page.route("**/parts*", lambda route: held.append(route))
    page.goto(f"{site.url}/sessions/story")
    eventually(lambda: page.evaluate("true") and held)
    page.clock.fast_forward(11_000)
    expect(page.locator("#status")).to_have_text("The server has not answered for 10 seconds.")
    held[0].continue_()
    expect(page.locator("#status")).to_be_hidden()


CURRENT_MATCH = """() => [...CSS.highlights.get('current') ?? []].filter((range) => {
    const { top, height } = range.getBoundingClientRect();
    return height && top > 0 && top < innerHeight;
}).map((range) => [`${range}`, range.startContainer.parentElement.closest('.step, #definitions').id])[0]"""


def find(page, text, count):
    page.get_by_role("searchbox").fill(text)
    page.keyboard.press("Enter")
    expect(page.locator("#turns output")).to_have_text(count)
    return page.evaluate(CURRENT_MATCH)


@pytest.mark.parametrize("is_offline", [False, True])
def test_find_covers_all_that_the_page_shows(page, serve, tmp_path, is_offline):
    agent = Agent(Wire(), tools=("run", "never_called")).user("Q")
    many = ["a filler of some length"] * 40
    agent.reply(
        None, ("run", {"argv": ["echo", 'say "hi"', "C:\\tea"], "many": [*many, 'a "b" c\\d', *many]})
    )
    agent.result("ok").fail(500, "The kettle broke")
    choices = [{"index": at, "message": {"content": text}} for at, text in enumerate(("First", "Runner-up"))]
    agent.wire.send(agent.request(), {"choices": choices})
    site = serve(agent.wire.exchanges)
    page.goto(offline_file(site.db, "last", tmp_path) if is_offline else f"{site.url}/sessions/last")
    for text in ('say "hi"', "C:\\tea", r"a \"b\" c\\d"):
        assert find(page, text, "1 of 1 match") == [text, "step-3"]
    assert find(page, 'A "B" c\\d', "1 of 1 match") == [r"a \"b\" c\\d", "step-3"]
    assert find(page, "kettle broke", re.compile("1 of")) == ["kettle broke", "step-4"]
    assert find(page, "runner-up", "1 of 1 match") == ["Runner-up", "step-5"]
    assert find(page, '"name": "never_called"', "1 of 1 match")[1] == "definitions"


def test_find_goes_through_every_match_and_takes_in_new_steps(page, serve):
    agent = Agent(Wire()).user("Start")
    for number in range(210):
        agent.read(f"file{number}", "line\n" * 100 + f"heron {number} heron\n" + "line\n" * 100)
    site = serve(agent.reply("Done").wire.exchanges)
    page.goto(f"{site.url}/sessions/last")
    assert find(page, "heron", "1 of 420 matches") == ["heron", "step-3"]
    expect(page.locator("#matches a")).to_have_count(210)
    for key, number, step in (("Shift+Enter", 420, 212), ("Enter", 1, 3), ("Enter", 2, 3), ("Enter", 3, 4)):
        page.keyboard.press(key)
        expect(page.locator("#turns output")).to_have_text(f"{number} of 420 matches")
        assert page.evaluate(CURRENT_MATCH) == ["heron", f"step-{step}"]
    with Ingest(site.db) as ingest:
        ingest.add(agent.user("And a heron").reply("A").wire.exchanges[-1:])
    expect(page.locator("#turns output")).to_have_text("3 of 421 matches")
    page.set_viewport_size({"width": 360, "height": 800})
    page.get_by_role("button", name="Next match").click()
    expect(page.locator("#turns output")).to_have_text("4 of 421 matches")
    expect(page.locator("#turns")).to_be_in_viewport()
