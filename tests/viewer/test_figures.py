"""The viewer's lists, sums, charts and comparisons."""

import re
import time
from itertools import product

import pytest
from msgspec.structs import replace

from tests.support.browser import expect
from tests.support.commands import answer, witty
from tests.support.dialogue import SECOND, START_NS, Agent, Wire, tokens
from tests.support.machine import Machine
from tests.support.transcripts import Claude
from tests.viewer.sites import CASES, assert_accessible
from witty_insight.model.exchange import Replay
from witty_insight.model.group import timestamp
from witty_insight.pipeline.ingest import Ingest

DAY = 86_400 * SECOND


def run(query, model="gpt-4.1", start_ns=START_NS, calls=1, prompt=100):
    agent = Agent(Wire(query, start_ns)).user(query)
    agent.model = model
    for number in range(calls):
        agent.read(f"{query}{number}", f"text{number}", usage=tokens(prompt))
    return agent.wire.exchanges


def titles(page):
    return page.locator("tbody .lead > a")


def test_a_row_of_usage_opens_the_sessions_that_it_counts(page, serve):
    paused = run("paused", "gpt-4.1", START_NS - 2 * DAY, calls=2)
    paused[1] = replace(paused[1], started_ns=START_NS + 2 * DAY, ended_ns=START_NS + 2 * DAY + SECOND)
    site = serve([*run("large"), *run("small", "gpt-4.1-mini"), *paused])
    day = time.strftime("%Y-%m-%d", time.localtime(START_NS // SECOND))
    for row, sessions in (("gpt-4.1", {"large", "paused"}), (day, {"large", "small"})):
        page.goto(f"{site.url}/usage")
        page.get_by_role("link", name=row, exact=True).click()
        expect(titles(page)).to_have_count(2)
        assert set(titles(page).all_inner_texts()) == sessions


def test_usage_covers_the_period_and_no_more_and_says_so(page, serve):
    site = serve([*run("early", calls=10), *run("late", "own", START_NS + 2 * DAY)])
    since, until = timestamp(START_NS + 4 * SECOND), timestamp(START_NS + 3 * DAY)
    page.goto(f"{site.url}/usage?since={since}&until={until}")
    expect(page.locator("#model .total [data-unit=calls]")).to_have_text("8")
    expect(page.locator("#period")).to_contain_text("which is not included")
    expect(page.locator("#lacking")).to_contain_text("The costs lack 1 call")
    for chart in ("Prompt tokens for each day", "Cost for each day"):
        expect(page.get_by_role("group", name=chart).locator("a")).to_have_count(3)
        expect(page.get_by_role("group", name=chart).locator(".date")).to_have_text(
            [re.compile(r"\d\d-\d\d")] * 3
        )
    expect(page.get_by_role("group", name="Cost").locator("title").first).to_contain_text("$0.0020")


def test_a_table_says_how_many_rows_it_leaves_out(page, serve):
    page.goto(f"{serve([one for n in range(53) for one in run(f'q{n}', f'model-{n}')]).url}/usage")
    expect(page.locator("#model tfoot [data-unit=calls]")).to_have_text(["3", "53"])
    page.get_by_role("link", name="3 more: show all").click()
    expect(page.locator("#model tbody tr")).to_have_count(53)


def test_an_empty_usage_page_fills_and_shows_savings(page, serve):
    site = serve()
    page.goto(f"{site.url}/usage")
    expect(page.locator("#results")).to_contain_text("Nothing is recorded yet")
    with Ingest(site.db) as ingest:
        ingest.add(run("uncached", "claude-sonnet-4-5", calls=5, prompt=10_000))
    for path in ("", "/sessions/last"):
        if path:
            page.goto(site.url + path)
        expect(page.locator(".savings")).to_contain_text(
            re.compile(r"Enable cache (for unknown )?\$0\.1005.*cache_control", re.DOTALL)
        )


def test_usage_has_the_savings_of_the_command_and_follows_them(page, serve):
    early = run("early", "claude-sonnet-4-5", calls=5, prompt=10_000)
    site = serve([*early, *(run(f"Filler {n}", start_ns=START_NS + DAY)[0] for n in range(101))])
    page.goto(f"{site.url}/usage")
    expect(page.locator("#savings")).to_contain_text(re.compile(r"\$0\.1005.*102 whole sessions", re.DOTALL))
    with Ingest(site.db) as ingest:
        ingest.add(run("late", "claude-sonnet-4-5", START_NS + 2 * DAY, calls=5, prompt=20_000))
    (saving,) = answer("savings", "--db", site.db)
    assert saving["sessions"] == 2
    expect(page.locator(".savings .loss")).to_have_text(f"${saving['usd']:.4f}, {saving['tokens']:,} tokens")


def test_the_time_chart_of_a_long_session_shows_the_tools_share(page, serve):
    page.goto(f"{serve(run('long', calls=600)).url}/sessions/last")
    lane = page.get_by_role("group", name="Main lane")
    expect(lane.locator("rect.model")).to_have_count(600)
    area = "(all) => all.reduce((sum, one) => sum + one.getBBox().width, 0)"
    for kind in ("model", "tool"):
        share = lane.locator(f"rect.{kind}").evaluate_all(area) / lane.bounding_box()["width"]
        assert share == pytest.approx(0.5, abs=0.03)


def test_the_prompt_chart_of_a_long_session_has_bars_to_see_and_each_mark_opens_its_step(page, serve):
    agent = Agent(Wire()).user("Start")
    for number in range(3, 603):
        agent.fail() if number in (100, 102, 160, 400) else agent.read(
            f"f{number}", "x", usage=tokens(number, 1)
        )
    page.goto(f"{serve(agent.wire.exchanges).url}/sessions/last")
    expect(page.locator(".marks.failure title")).to_have_text(
        ["Step 100 and 1 after it", "Step 160", "Step 400"]
    )
    assert page.locator(".bars .fresh").last.bounding_box()["width"] > 3
    for mark, step in zip(
        [*page.locator(".marks text").all(), page.locator(".bars a").last], (100, 160, 400, 602), strict=True
    ):
        mark.click()
        expect(page.locator(f"#step-{step}")).to_be_focused()


def test_a_compaction_is_not_a_tools_time_and_other_threads_are_named(page, serve):
    wire, headers = Wire(), {"user-agent": "claude-cli/2.1", "x-claude-code-session-id": "run"}
    prompt = "x-anthropic-billing-header: cc_version=2.1.1;\nYou are a coding agent."
    main = Agent(wire, prompt, headers=headers).user("Count the birds of each pond")
    tasks = [
        f"You work in the repository of the bird survey. Count the {bird}." for bird in ("herons", "cranes")
    ]
    named = {
        "prompt": "Look at every pond and count the geese.",
        "description": "Goose census",
        "subagent_type": "Explore",
    }
    main.reply(None, *(("task", {"prompt": task}) for task in tasks), ("task", named))
    for number, task in enumerate([*tasks, named["prompt"]]):
        own = headers | {"x-claude-code-agent-id": str(number)}
        Agent(wire, "Work.", headers=own).user(task).reply(f"Found {number}")
    side = headers | {"x-claude-code-request-class": "title"}
    Agent(wire, f"{prompt}\nYou are naming a coding session.", (), side).user("Count the birds").reply(
        "Birds"
    )
    main.result("Found 0", "Found 1", "Found 2").read("ponds", "Three ponds")
    summary = "The user asked to count the birds of each pond, and three were read."
    main.fork().user("Your task is to create a detailed summary of the conversation.").reply(summary).wait(60)
    main.history.clear()
    main.user(f"This session is being continued from a previous one. {summary}").reply("Done")
    site = serve(wire.exchanges)
    page.goto(f"{site.url}/sessions/run")
    expect(page.locator(".divider h3")).to_have_text(
        [
            "Sub-agent: …survey. Count the herons.",
            "Sub-agent: …survey. Count the cranes.",
            "Sub-agent: Explore: Goose census",
            "Side call, probably for a title",
            "Side call, probably for a summary",
        ]
    )
    expect(page.locator(".instruction").first).to_have_text("You are naming a coding session.")
    expect(page.locator(".lanes title", has_text="read")).to_have_text(re.compile(r"read, 500 ms"))
    page.goto(f"{site.url}/usage")
    expect(page.locator("#tool-read td").last).to_have_text("–")


def test_the_chart_of_usage_holds_every_day_of_the_total(page, serve):
    page.goto(f"{serve([*run('old', start_ns=START_NS - 800 * DAY, prompt=7000), *run('new')]).url}/usage")
    bars = page.get_by_role("group", name="Prompt tokens for each 14 days").locator("a")
    assert sum(int(re.sub(r".*: | prompt.*|,", "", title)) for title in bars.all_text_contents()) == 7100
    expect(page.get_by_label("Since")).to_have_attribute("placeholder", "any time")
    bars.first.click()
    expect(titles(page)).to_have_text(["old"])


def test_the_list_goes_by_project_and_branch_and_names_the_sources(page, serve, tmp_path):
    for name, folder, branch in (("a", "/x/Über", "main"), ("b", "/x/Über", "fix"), ("c", "/y/Über", "main")):
        claude = Claude(tmp_path / "home", name, folder=folder).user(f"Task {name}").reply(100, "A", id=name)
        claude.records = [one | {"gitBranch": branch} for one in claude.records]
        claude.save()
    page.goto(serve(run("Task d"), [tmp_path / "home"]).url)
    expect(page.locator("tr", has_text="Task d").locator(".about")).to_have_text("wire")
    page.get_by_label("Project", exact=True).first.fill("üBER")
    page.keyboard.press("Enter")
    expect(titles(page)).to_have_count(3)
    page.locator("#projects").get_by_text("x/Über").click()
    expect(titles(page)).to_have_count(2)
    page.locator("#branches").get_by_text("fix").click()
    expect(page.locator("tbody .lead")).to_have_text([re.compile(r"Task b\s*Über\s*on fix\s*transcript")])
    page.get_by_role("searchbox").fill("task")
    page.keyboard.press("Enter")
    expect(page.locator(".hits h2 a")).to_have_text(["Task b"])


def test_the_list_sorts_and_shows_the_model(page, serve):
    runs = [
        *run("dear", "claude-opus-4-1", prompt=5000),
        *run("big", "gpt-4.1-mini", prompt=9000),
        *run("slow", calls=5),
    ]
    page.goto(serve(runs).url)
    for order, first in (("highest cost", "dear"), ("most tokens", "big"), ("longest time", "slow")):
        page.get_by_role("link", name=order).click()
        expect(titles(page).first).to_have_text(first)
    expect(page.locator("tbody tr").first).to_contain_text("gpt-4.1")


def test_a_sorted_list_has_pages(site, page):
    page.goto(f"{site.url}/?sort=tokens")
    page.get_by_role("link", name="Next page").click()
    expect(titles(page)).to_have_count(7)


def test_ticks_last_across_pages_and_the_older_run_is_a(site, page):
    page.goto(site.url)
    page.locator("tr", has_text="Filler 53").get_by_role("checkbox").check()
    page.get_by_role("link", name="Older").click()
    page.locator("tr", has_text="Filler 0").get_by_role("checkbox").check()
    page.get_by_role("button", name="Compare two").click()
    expect(page.locator("#sides h2")).to_have_text(["A: Filler 0", "B: Filler 53"])
    expect(page.locator("#divergence mark")).to_have_text(["0", "53"])
    expect(page.locator("#choices option")).to_have_count(57)
    page.get_by_role("link", name="Swap").click()
    expect(page.locator("#sides h2").first).to_have_text("A: Filler 53")


def test_a_comparison_shows_how_the_runs_differ(page, serve):
    page.goto(serve(files=[CASES / "two-runs-one-retry.har"]).url)
    for box in page.locator("tbody input").all():
        box.check()
    page.get_by_role("button", name="Compare two").click()
    page.locator("#divergence a").first.click()
    expect(page.locator("#step-4")).to_be_focused()


def test_a_replay_leads_to_its_comparison_with_the_original_once_that_is_stored(page, serve, tmp_path):
    with Ingest(tmp_path / "other.db") as ingest:
        ingest.add(original := run("first", calls=2))
    (session,) = answer("list", "--db", tmp_path / "other.db")
    mark = Replay(of=session["id"], started_ns=START_NS + DAY)
    again = [
        replace(one, started_ns=one.started_ns + DAY, ended_ns=one.ended_ns + DAY, replay=mark)
        for one in original
    ]
    page.goto((site := serve(again)).url)
    page.locator("tr:has(.badge:text-is('replay')) .lead > a").click()
    expect(page.locator("#step-3 .badge")).to_have_text("replayed")
    expect(page.locator("#original")).to_contain_text("That session is not in this store.")
    expect(page.get_by_role("link", name="Compare with the original")).to_have_count(0)
    with Ingest(site.db) as ingest:
        ingest.add(original)
    page.reload()
    page.get_by_role("link", name="Compare with the original").click()
    expect(page.locator("#sides section").last).to_contain_text("a replay of A")
    expect(page.locator("main")).to_contain_text("They took the same steps.")


def test_two_traces_of_one_session_are_compared_as_the_command_does(page, serve):
    site = serve(Agent(Wire()).user("Herons?").reply("Two").user("Cranes?").reply("Two").wire.exchanges)
    a, b = (one["id"] for one in answer("list", "traces", "--db", site.db))
    page.goto(f"{site.url}/compare?id={a}&id={b}")
    expect(page.locator("#sides h2")).to_have_text(["A: Herons?", "B: Cranes?"])
    differences = [", ".join(one["differences"]) for one in answer("compare", a, b, "--db", site.db)["steps"]]
    expect(page.locator(".aligned td:last-child")).to_have_text(differences)
    page.locator("#divergence a").last.click()
    expect(page.locator(".step:focus")).to_contain_text("Cranes?")


def test_two_groups_have_pass_rates_with_intervals_and_grouped_failures(page, serve):
    facts = []
    for side, task, attempt in product(("base", "new"), range(8), range(2)):
        tags = f"Side={side}", f"{'Task' if attempt else 'task'}=t{task}"
        reward = f"reward={int(task < 7 and (side == 'base' or task + attempt < 2))}"
        agent = Agent(Wire(f"{side} {task} {attempt}")).user(f"Run {side} {task} {attempt}")
        agent.read("a", "ok" if reward == "reward=1" else f"Error: no line {task}").reply("Done")
        facts += (replace(one, tags=(*tags, reward)) for one in agent.wire.exchanges)
    site = serve(facts)
    page.set_viewport_size({"width": 360, "height": 800})
    page.goto(f"{site.url}/compare?id=side%3Dbase&id=side%3Dnew&by=task")
    found = answer("compare", "side=base", "side=new", "--by", "task", "--db", site.db)["statistics"][
        "reward"
    ]
    a, b, change = (
        f"{found[name]['low']:{sign}.3f} to {found[name]['high']:{sign}.3f}"
        for name, sign in (("a", ""), ("b", ""), ("change", "+"))
    )
    expect(page.locator(".score td.number")).to_have_text(
        f"0.875 {a},0.188 {b},-0.688 {change},0.875,0.250,-0.625,0.875,0.125,-0.750".split(",")
    )
    expect(page.locator(".score p")).to_have_text(found["verdict"])
    expect(page.locator("#failures tbody a")).to_have_text(["2 (12.5%)", "13 (81.2%)"])
    expect(page.locator("#failures small")).to_have_text(["reward 0 with, 1 without"] * 2)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    expect(page.locator("main")).to_contain_text("Sum of task means")
    page.locator("#failures a").last.click()
    expect(page.locator(".step:focus")).to_contain_text("Error: no line")


def test_two_groups_are_compared(page, serve):
    facts = []
    for side, prompts in (("base", (100, 100)), ("new", (100, 300, 100))):
        for task, prompt in enumerate(prompts):
            tags = f"side={side}", f"task=t{task}"
            facts += (replace(one, tags=tags) for one in run(f"{side}{task}", prompt=prompt))
    page.goto(f"{serve(facts).url}/compare")
    for field, text in zip(
        page.locator(".filters input").all(), ("side=base", "side=new", "task"), strict=True
    ):
        field.fill(text)
    page.keyboard.press("Enter")
    expect(page.locator(".notice:visible")).to_have_text(["Got worse: t1", "Only in B: t2"])
    expect(page.locator("#pairs .differs")).to_contain_text("110 → 310")
    assert_accessible(page)
    page.get_by_role("link", name="t1").click()
    expect(page.locator("#sides h2")).to_have_text(["A: base1", "B: new1"])


def test_effects_are_under_their_tool_call_and_summed_up_and_on_the_time_chart(page, serve):
    machine = Machine()
    machine.shell(a="make all")
    make = machine.run("make", "all")
    machine.do("created", "/work/out.o", by=make)
    machine.do("connected", by=make, address="192.0.2.7", port=443)
    machine.do("read", "/home/me/.ssh/id_rsa", by=make)
    machine.end(make, status=2, after_ms=200)
    machine.ask()
    page.goto(f"{serve(machine.facts()).url}/sessions/last")
    use = page.locator("#step-3 .tool-use")
    expect(use.locator(".effects > p")).to_contain_text(
        ["id_rsa", "connected to 192.0.2.7:443", "created /work/out.o"]
    )
    expect(use.locator(".answered .label")).to_contain_text("exit 2")
    expect(page.locator("#files li")).to_have_text("created /work/out.o")
    expect(page.get_by_role("group", name="Commands lane").locator("title")).to_contain_text(
        "ran make all (exit 2"
    )
    assert_accessible(page)
    page.locator("#hosts a").click()
    expect(page.locator("#step-3")).to_be_focused()
    page.get_by_role("link", name="Files", exact=True).click()
    expect(page.locator(".notice:visible")).to_contain_text("were not kept")
    expect(page.locator("#failed li")).to_contain_text("make all (exit 2")
    page.locator("#credentials").get_by_role("link", name="id_rsa").click()
    expect(page.locator("#step-3")).to_be_focused()


def test_subagents_are_named_and_tools_defined_and_the_weightiest_finding_is_first(site, page):
    page.goto(f"{site.url}/sessions/story")
    expect(page.locator(".findings .badge")).to_have_text(
        ["cache break", "oversized input", "tool error", "llm error"]
    )
    expect(page.locator(".divider.subagent h3")).to_have_text("Sub-agent: Read the notes and report.")
    page.get_by_role("link", name="started by step 4").click()
    expect(page.locator("#step-4")).to_be_focused()
    page.get_by_text("1 tool definition").click()
    page.locator("#definitions code").click()
    expect(page.locator("#definitions pre")).to_contain_text('"name": "read"')


def test_tags_are_edited_shown_and_filtered_by(page, serve):
    site = serve([*run("other"), *run("tagged", start_ns=START_NS + DAY)])
    page.goto(f"{site.url}/sessions/last")
    page.get_by_label("A tag, as key=value").fill("a<b=1")
    page.keyboard.press("Enter")
    expect(page.locator("#tags [role=alert]")).to_contain_text("'a<b=1' is not KEY=VALUE")
    expect(page.get_by_label("A tag, as key=value")).to_have_value("a<b=1")
    assert "400" in page.troubles.pop()
    for tag in ("Name=<b>A title</b>", "side=新 & old", "gone=1"):
        with page.expect_navigation():
            page.get_by_label("A tag, as key=value").fill(tag)
            page.keyboard.press("Enter")
    page.get_by_role("button", name="Remove the tag gone").click()
    expect(page.locator(".tag")).to_have_count(2)
    assert witty("tag", "last", "--db", site.db).stdout == "name=<b>A title</b>\nside=新 & old\n"
    witty("tag", "last", "score=1", "--db", site.db)
    page.get_by_role("link", name="score=1").click()
    expect(titles(page)).to_have_text("<b>A title</b>")
    expect(page.locator("tbody .badge")).to_have_text(["score=1", "side=新 & old"])
    for text in ("a TITLE", answer("list", "--db", site.db)[-1]["id"][:9]):
        page.goto(f"{site.url}/?q={text}")
        expect(page.locator(".hits h2 a")).to_have_text(["<b>A title</b>"])
