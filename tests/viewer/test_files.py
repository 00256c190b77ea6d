"""Each step's diff, and the page of a session's files."""

import re
import shlex

from tests.support.browser import expect
from tests.support.commands import witty
from tests.support.parts import require_programs
from tests.viewer.sites import assert_accessible
from tests.workspace.shop import Shop
from witty_insight.viewer.text import diff

SECRET = "sk-ant-api03-PLANTED0123456789PLANTED0123456789"


def test_a_diff_leads_to_the_files_whose_blame_leads_to_the_step(page, serve, tmp_path):
    require_programs("git")
    shop, name = Shop(tmp_path), "<b id=planted>&#.txt"
    shop.commit(f"printf 'one\\ntwo\\n' > '{name}'; echo {SECRET} > key; echo untouched > other")
    page.goto(serve().url)
    shop.record([f"sed -i s/two/heron/ '{name}'", "echo more >> key"], [f"echo '<script>' >> '{name}'"])
    page.locator("tbody .lead > a").click()
    expect(page.locator(".changes .added")).to_have_text(["+heron", "+more", "+<script>"])
    expect(page.locator("#step-2 .diff")).to_have_text("@@ -1,2 +1,2 @@\n one\n-two\n+heron")
    expect(page.locator("#step-3 .changes")).to_contain_text("a secret in it was redacted")
    page.get_by_role("link", name="Files", exact=True).click()
    expect(page.locator(".change code")).to_have_text([name, "key"])
    expect(page.locator(".change").first.locator(".added")).to_have_text(["+heron", "+<script>"])
    assert_accessible(page)
    files = page.url
    for path, tables in (("key", 1), ("other", 0), (shop.work / "other", 0)):
        assert not re.search("PLANTED|untouched", page.goto(f"{files}?path={path}").text())
        expect(page.locator("#blame")).to_have_count(tables)
    page.goto(files)
    page.get_by_role("link", name="Blame").first.click()
    expect(page.locator("#blame td:last-child")).to_have_text(["Line 1", "heron", "<script>"])
    page.locator("#blame tr", has_text="Task 2").get_by_role("link").click()
    page.locator(".step:focus").get_by_role("link", name="Blame and restore").click()
    expect(page.locator(".added")).to_have_text("+<script>")
    assert (shop.work / name).read_text() == "one\nheron\n<script>\n"
    for address, text in ((page.url, "one\nheron\n"), (files, "one\ntwo\n")):
        page.goto(address)
        witty(
            *shlex.split(page.locator("#restore pre").inner_text())[1:], "--path", shop.work / name, "--yes"
        )
        assert (shop.work / name).read_text() == text


def test_a_changed_line_shows_its_ending_and_its_odd_spaces():
    assert diff(" a\r\n-b\r\n+b\xa0\n").striptags() == r"a -b\r +b\xa0"
