"""Recorded text as HTML that has every one of its characters, and no markup, link or image of its own."""

import re
from collections.abc import Iterator
from os.path import commonprefix

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape
from pygments.lexers import get_lexer_by_name
from pygments.token import STANDARD_TYPES

from witty_insight.model.printable import printable

# A lexer is a heap of regular expressions, so only the well-trodden ones get recorded text, and not much of it.
_LANGUAGES = re.compile(
    "bash|sh|shell|python|py|javascript|js|typescript|ts|json|yaml|toml|diff|go|rust|c|cpp|sql"
)
_LONGEST_CODE = 8000
_SHORT_CELL = 32
_LONGEST_STYLED = 200_000
_HAN = re.compile("[\u4e00-\u9fff]")
_KANA_OR_HANGUL = re.compile("[\u3040-\u30ff\uac00-\ud7af]")
_CHANGED_LINE = re.compile(r"(?m)^[-+].*")
_ODD_SPACE = re.compile("[\r\xa0\u2000-\u200a\u202f\u205f]")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_INLINE = re.compile(r"(`)([^`\n]+)`|(?<![*/A-Za-z0-9])(\*\*)([^*\s/][^*\n]*)(?<!\s)\*\*(?![*A-Za-z0-9])")
_CELL = re.compile(r"\|?(?:`[^`\n]*`|\\\||[^|])+|\|")
_CHANGES = {"+": "added", "-": "removed"}

# The parser only says which lines are a heading, code or a table.
_blocks = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["inline", "reference"])


def language(text: str) -> Markup:
    """An attribute that gets Chinese its own glyphs; a browser otherwise guesses among three scripts."""
    start = text[:2000]
    return Markup(' lang="zh"' if _HAN.search(start) and not _KANA_OR_HANGUL.search(start) else "")


def verbatim(text: str) -> Markup:
    return _block("verbatim", text, escape(printable(text, keep_lines=True)))


def typed(text: str) -> Markup:
    return _block("typed", text, escape(printable(text, keep_lines=True)))


def prose(text: str) -> Markup:
    """Markdown is styled, and its signs stay, since a star may as well be a glob or a product."""
    if len(text) > _LONGEST_STYLED:
        return typed(text)
    return _block("prose", text, Markup().join(_styled(printable(text, keep_lines=True))))


def diff(text: str) -> Markup:
    """In a changed line, a line's ending and an odd space are spelled out, as they may be all that changed."""
    spelled = _CHANGED_LINE.sub(lambda line: _ODD_SPACE.sub(lambda one: ascii(one[0])[1:-1], line[0]), text)
    lines = _LINE.findall(printable(spelled, keep_lines=True))
    return _block("verbatim diff", text, Markup().join(_span(_CHANGES.get(line[0]), line) for line in lines))


def matches_in(text: str, sought: str) -> tuple[int, str]:
    """How often a page would show it in the text, and the words around the first. matches.js has the same rule."""
    words = (re.escape(word).replace("\\\\", r"\\{1,2}").replace('"', r'\\?"') for word in sought.split())
    pattern, shown = re.compile(r"\s+".join(words), re.IGNORECASE), printable(text, keep_lines=True)
    first = pattern.search(shown)
    return (len(pattern.findall(shown)), shown[max(0, first.start() - 12) :][:80]) if first else (0, "")


def contrasted(text: str, other: str) -> Markup:
    """On one line, with the part marked in which it differs from the other."""
    start = len(commonprefix([text, other]))  # noqa: RUF071 - these are texts, not paths
    end = len(text) - len(commonprefix([text[start:][::-1], other[start:][::-1]]))  # noqa: RUF071
    return Markup("{}<mark>{}</mark>{}").format(*map(printable, (text[:start], text[start:end], text[end:])))


def _block(name: str, text: str, html: Markup) -> Markup:
    """HTML drops a first line break, so it is given one to drop."""
    return Markup('<pre class="{}"{}>\n{}</pre>').format(name, language(text), html)


def _span(name: str | None, content: str) -> Markup:
    return Markup('<span class="{}">{}</span>').format(name, content) if name and content else escape(content)


def _styled(text: str) -> Iterator[Markup]:
    lines, done = _LINE.findall(text), 0
    for token in _blocks.parse(text):
        if token.type in ("fence", "table_open", "heading_open") and token.map and token.map[0] >= done:
            yield _inline("".join(lines[done : token.map[0]]))
            own, done = lines[token.map[0] : token.map[1]], token.map[1]
            if token.type == "heading_open":
                yield _span("heading", _inline("".join(own)))
            else:
                yield _code(own, token) if token.type == "fence" else _table(own)
    yield _inline("".join(lines[done:]))


def _inline(text: str) -> Markup:
    html: list[str] = []
    done = 0
    for found in _INLINE.finditer(text):
        tag, sign, inner = ("code", found[1], found[2]) if found[1] else ("strong", found[3], found[4])
        html += (
            text[done : found.start()],
            Markup("{1}<{0}>{2}</{0}>{1}").format(tag, _span("sign", sign), inner),
        )
        done = found.end()
    return Markup().join([*html, text[done:]])


def _code(lines: list[str], fence: Token) -> Markup:
    end = len(lines) - (len(lines) > 1 and fence.markup in lines[-1])
    code, name = "".join(lines[1:end]), fence.info.strip()
    pieces = [escape(code)]
    if _LANGUAGES.fullmatch(name) and len(code) <= _LONGEST_CODE:
        tokens = list(get_lexer_by_name(name).get_tokens_unprocessed(code))
        # Some lexers pass over a last line that has no line break.
        if "".join(text for _, _, text in tokens) == code:
            pieces = [_span(STANDARD_TYPES.get(kind), text) for _, kind, text in tokens]
    return _span(
        "code", Markup().join([_span("sign", lines[0]), *pieces, _span("sign", "".join(lines[end:]))])
    )


def _table(lines: list[str]) -> Markup:
    rows = (_span("row", Markup().join(map(_cell, _CELL.findall(line)))) for line in lines)
    return Markup('<span class="table" tabindex="0">{}</span>').format(Markup().join(rows))


def _cell(text: str) -> Markup:
    """Only a long one may be broken into lines."""
    html = _span("sign", "|" * text.startswith("|")) + _inline(text.removeprefix("|"))
    return _span("long-cell" if len(text.strip("| -:")) > _SHORT_CELL else "cell", html)
