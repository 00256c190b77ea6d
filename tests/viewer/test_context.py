"""The context at a step, and a plan's quota."""

from tests.insights.test_quota import used
from tests.support.browser import expect
from tests.support.claude_calls import Talk
from tests.support.dialogue import Agent, Wire, tokens
from tests.viewer.sites import assert_accessible


def test_the_prompt_chart_leads_to_what_a_compaction_dropped(page, serve):
    agent = Agent(Wire(), tools=("read", "mcp__mail__send"), headers={"x-session-id": "one"}).user(
        "Find <b>it</b>."
    )
    agent.read("a", "<script>4711", usage=tokens(500)).reply("Found it.", usage=tokens(900))
    summary = "The file a was read, and the code that the user had asked for was found in it."
    agent.fork().user("Summarise the conversation so far.").reply(summary)
    agent.history[:] = [{"role": "user", "content": f"Summary of the conversation so far: {summary}"}]
    page.goto(
        serve(agent.user("Go on.").reply("Done.", usage=tokens(333)).wire.exchanges).url + "/sessions/last"
    )
    page.get_by_role("link", name="Open the context").click()
    expect(page.locator("#fullness")).to_contain_text("sent 333 tokens")
    expect(page.locator("#dropped .preview")).to_have_text(
        ["Find <b>it</b>.", 'read({"path":"a"})', "<script>4711"]
    )
    assert_accessible(page)
    page.locator(".bars a").nth(1).click()
    expect(page.locator("#fullness")).to_contain_text("sent 900 tokens")
    assert sum(map(int, page.locator("#sent > .part > summary .number").all_inner_texts())) == 900
    page.locator("#sent summary", has_text="4711").click()
    page.locator(".part[open]").get_by_role("link", name="From step 3").click()
    page.locator(".step:focus").get_by_role("link", name="Context").click()
    expect(page.locator("h1")).to_have_text("Context at step 3")


def test_usage_shows_each_window_of_a_plan(page, serve):
    talk = Talk(Wire()).turn(1000, headers=used(30)).turn(1000, headers=used(32))
    page.goto(serve(talk.wire.exchanges).url + "/usage")
    expect(page.locator("#quota h3")).to_contain_text("32% used")
    expect(page.locator("#quota .number")).to_have_text(["4.0%", "28.0%", "4.0%"])
    assert_accessible(page)
    page.locator("#quota").get_by_role("link").first.click()
    expect(page.locator(".figures")).to_contain_text("a plan paid")


def test_a_step_that_does_not_exist_is_not_found(page, serve):
    site = serve(Talk(Wire()).turn().wire.exchanges)
    assert page.request.get(f"{site.url}/sessions/last/context?step=999").status == 404
