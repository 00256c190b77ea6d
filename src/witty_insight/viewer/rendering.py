"""The templates, and the filters that they format figures with."""

from datetime import datetime
from pathlib import Path

import jinja2
import msgspec

from witty_insight.model.effect import IN_TEXT
from witty_insight.model.group import Group, length_ms, title_of
from witty_insight.model.json_text import dumps
from witty_insight.model.printable import printable, shortened
from witty_insight.model.step import text_of
from witty_insight.render.effects import ending_of, highlights, line_of
from witty_insight.render.figures import dollars, duration, in_unit_of, label_of
from witty_insight.render.transcript import sources_line
from witty_insight.viewer.edits import hunks_of
from witty_insight.viewer.text import contrasted, diff, language, verbatim

STATIC = Path(__file__).with_name("static")


def _number(value: float | None, uncounted_calls: int = 0) -> str:
    return "–" if value is None else f"{value:,.0f}" + "+" * bool(uncounted_calls)


def _short_number(value: float) -> str:
    return (
        f"{value / 1e6:.1f}M" if value >= 1e6 else f"{value / 1e3:.1f}k" if value >= 1e3 else f"{value:.0f}"
    )


def _cost(amount: float | None, unpriced_calls: int = 0) -> str:
    return "–" if amount is None else dollars(amount) + "+" * bool(unpriced_calls)


def _span(group: Group) -> str:
    """An imported trajectory may have no times."""
    return duration(span) if (span := length_ms(group)) else "–"


def folder_name(path: str, with_parent: bool = False) -> str:
    return "/".join(path.rstrip("/").split("/")[-1 - with_parent :]) or path


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    number=_number,
    short_number=_short_number,
    cost=_cost,
    span=_span,
    duration=lambda milliseconds: "–" if milliseconds is None else duration(milliseconds),
    local=lambda timestamp, form="%Y-%m-%d %H:%M": (
        datetime.fromisoformat(timestamp).astimezone().strftime(form)
    ),
    line=lambda content, length=200: printable(shortened(text_of(content), length)),
    size=lambda content: len(text_of(content)),
    words=lambda name: name.replace("_", " "),
    counted=lambda count, noun: f"{count:,} {noun}{'s' * (count != 1)}",
    printable=printable,
    json=dumps,
    indented=lambda value: msgspec.json.format(dumps(value)),
    effect=line_of,
    highlights=highlights,
    ending=ending_of,
    verbatim=verbatim,
    diff=diff,
    hunks=hunks_of,
    contrasted=contrasted,
    language=language,
    label_of=label_of,
    folder_name=folder_name,
    title_of=title_of,
    sources=sources_line,
)
_templates.globals.update(IN_TEXT=IN_TEXT, in_unit_of=in_unit_of)


def render(template: str, **values: object) -> str:
    return _templates.get_template(template).render(**values)
