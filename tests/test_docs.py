"""Every link in the docs leads somewhere, and every file that they name exists."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src/witty_insight"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
# Where a path in the docs may start: in the repository, or in the package.
FOLDERS = {"src", "tests", "docs", "scripts", "bench", "fuzz", "deploy", "examples", ".ci"} | {
    folder.name for folder in PACKAGE.iterdir() if folder.is_dir()
}
MADE_ON_DEMAND = {"fuzz/crashes"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    text = re.sub(r"`[^`\n]*`", "code", prose(page))
    return [target for target in re.findall(r"\]\(([^)\s]+)\)", text) if "://" not in target]


def leads_somewhere(page, target):
    name, _, anchor = target.partition("#")
    file = page.parent / name if name else page
    return file.exists() and (not anchor or anchor in anchors(file))


def missing_paths(text):
    text = re.sub(r"\]\([^)]*\)", "", text)  # Links count from their page, and have a test of their own.
    paths = {path.rstrip(".") for path in re.findall(r"(?<![\w./:-])[\w.]+/[\w./-]*", text)}
    ours = {path for path in paths if path.partition("/")[0] in FOLDERS or path.endswith(".py")}
    return sorted(
        path for path in ours - MADE_ON_DEMAND if not ((ROOT / path).exists() or (PACKAGE / path).exists())
    )


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    assert [target for target in links(page) if not leads_somewhere(page, target)] == []


@each_page
def test_the_files_that_a_page_names_exist(page):
    assert missing_paths(page.read_text("utf-8")) == []


@each_page
def test_the_modules_that_a_page_runs_or_imports_exist(page):
    pattern = r"(?:python -m |from )((?:witty_insight|tests|bench|fuzz)\b[\w.]*)"
    paths = [name.replace(".", "/") for name in re.findall(pattern, page.read_text("utf-8"))]
    assert [
        path
        for path in paths
        if not any((top / f"{path}{end}").exists() for top in (ROOT, ROOT / "src") for end in ("", ".py"))
    ] == []


def test_the_readme_lists_every_page():
    listed = {ROOT / target.partition("#")[0] for target in links(ROOT / "README.md")}
    assert set(PAGES) - listed == {ROOT / "README.md"}


def test_the_chinese_readme_shows_the_same_commands():
    english, chinese = (
        re.findall(
            r"(?m)^((?:witty-insight |scripts/|pip )[^#\n]*?) *(?:#.*)?$", (ROOT / name).read_text("utf-8")
        )
        for name in ("README.md", "README.zh-CN.md")
    )
    assert "witty-insight show last" in english
    assert chinese == english


def test_the_pages_that_the_source_names_exist():
    source = "\n".join(file.read_text("utf-8") for file in PACKAGE.rglob("*.py"))
    assert [name for name in re.findall(r"docs/[\w-]+\.md", source) if not (ROOT / name).exists()] == []


def test_a_dead_link_and_a_moved_file_are_noticed():
    readme = ROOT / "README.md"
    assert not leads_somewhere(readme, "docs/gone.md")
    assert not leads_somewhere(readme, "docs/capture.md#gone")
    assert missing_paths("`wire/gone.py`, `gone/away.py`, `wire/traffic.py` and HTTP/2") == [
        "gone/away.py",
        "wire/gone.py",
    ]
