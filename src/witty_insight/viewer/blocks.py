"""The texts, arguments and images of one step, as HTML."""

import base64
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from markupsafe import Markup

from witty_insight.model.json_text import Json, dumps
from witty_insight.model.message import Text, digest
from witty_insight.model.printable import printable
from witty_insight.model.step import Body
from witty_insight.trajectory.content import media_type_of
from witty_insight.viewer import text
from witty_insight.viewer.edits import changes_in, edit_in, is_patch

Images = Callable[[str], bytes | None]

_STYLES = {"verbatim": text.verbatim, "typed": text.typed, "prose": text.prose, "diff": text.diff}
# A longer text shows this many characters or lines of its start, and a third as much of its end.
_LONGEST = {"verbatim": (700, 12), "typed": (6000, 90), "prose": (12_000, 200), "diff": (2400, 36)}
_MOST_ARGUMENTS = 30
_DEEPEST_ARGUMENTS = 3


class LongText(NamedTuple):
    text: str
    style: str

    def html(self) -> Markup:
        return _STYLES[self.style](self.text)


class Blocks:
    def __init__(self, session: str, anchor: str, images: Images | None) -> None:
        """With `images`, everything is in the page; without, images and long texts come from the server."""
        self._session, self._anchor, self._images = session, anchor, images
        self._names: Counter[str] = Counter()
        self.long_texts: dict[str, LongText] = {}
        """Those so far, by their ids."""

    def id(self, name: str) -> str:
        """It says where a thing is, and not what it holds, so that the browser knows what the reader had opened."""
        self._names[name] += 1
        return f"{self._anchor}.{name}.{self._names[name]}"

    def within(self, name: str, position: int) -> "Blocks":
        """For a part of the step that may come later or grow. Its ids do not shift those of the other parts."""
        part = Blocks(self._session, f"{self._anchor}.{name}{position}", self._images)
        part.long_texts = self.long_texts
        return part

    def content(self, body: Body, style: str = "verbatim") -> Markup:
        parts = [Text(body)] if isinstance(body, str) else body
        return Markup().join(
            self._text(one.text, style) if isinstance(one, Text) else self._image(one.source.path)
            for one in parts
        )

    def arguments(self, arguments: Json, depth: int = 0) -> Markup:
        if len(arguments) > _MOST_ARGUMENTS:
            return self._text(dumps(arguments), "verbatim")
        rows = {
            name: Markup("<dt>{}</dt><dd>{}</dd>").format(printable(name), self._value(value, depth))
            for name, value in arguments.items()
        }
        shown = Markup()
        if edit := edit_in(arguments):
            shown = Markup('{}<details id="{}"><summary>Both texts as written</summary>{}</details>').format(
                self._text(edit.diff, "diff"),
                self.id("edit"),
                _listed(rows.pop(edit.old_name) + rows.pop(edit.new_name)),
            )
        return _listed(Markup().join(rows.values())) + shown

    def _value(self, value: Any, depth: int) -> Markup:
        if isinstance(value, str) and value:
            return self._text(value, "diff" if is_patch(value) else "verbatim")
        written, items = dumps(value), value if isinstance(value, list) else [value]
        # JSON is hard to read once it has objects or escapes.
        is_plain = "\\" not in written and not any(one and isinstance(one, dict) for one in items)
        if is_plain or len(items) > _MOST_ARGUMENTS or depth >= _DEEPEST_ARGUMENTS:
            return self._text(written, "verbatim")
        return Markup().join(
            Markup('<div class="item">{}</div>').format(
                self.arguments(one, depth + 1)
                if one and isinstance(one, dict)
                else self._value(one, depth + 1)
            )
            for one in items
        )

    def _text(self, whole: str, style: str) -> Markup:
        render, (start, end) = _STYLES[style], _start_and_end(whole, style)
        if len(whole) <= len(start) + len(end) + 200:
            return render(whole) if whole else Markup()
        if style == "diff":
            start, end = _start_and_end(changes := changes_in(whole), style)
            start, end = (changes, "") if len(changes) <= len(start) + len(end) + 200 else (start, end)
        self.long_texts[id := self.id("text")] = LongText(whole, style)
        # The address changes with the text, so that a page knows when its copy is out of date.
        url = f"/sessions/{self._session}/texts/{id}?version={digest(style, whole):x}"
        is_offline = self._images is not None
        return Markup(
            '<div class="long" id="{id}">{start}<div class="whole" data-kept>{whole}</div>'
            '<details class="more" id="{id}.more" data-source="{url}">'
            "<summary><span>Show all {size:,} characters</span><span>Show less</span></summary></details>{end}</div>"
        ).format(
            id=id,
            start=render(start),
            whole=render(whole) if is_offline else Markup('<a href="{}">Open the whole text</a>').format(url),
            url="" if is_offline else url,
            size=len(whole),
            # The end may begin inside a piece of code, which Markdown would then turn inside out.
            end=end and (text.typed if style == "prose" else render)(end),
        )

    def _image(self, path: str) -> Markup:
        source = f"/api/export/atif/session/{path}"
        if self._images is not None and (data := self._images(path.removeprefix("images/"))):
            source = f"data:{media_type_of(path)};base64,{base64.b64encode(data).decode()}"
        return Markup(
            '<div class="frame"><button type="button" class="picture" id="{}" aria-pressed="false" title="Enlarge">'
            '<img loading="lazy" alt="A recorded image" src="{}"></button></div>'
        ).format(self.id("image"), source)


def _start_and_end(whole: str, style: str) -> tuple[str, str]:
    characters, lines = _LONGEST[style]
    start = "\n".join(whole[:characters].split("\n")[:lines])
    return start, "\n".join(whole[-(characters // 3) :].rstrip("\n").split("\n")[-(lines // 3) :])


def _listed(rows: Markup) -> Markup:
    return Markup('<dl class="arguments">{}</dl>').format(rows) if rows else rows
