"""Tables, JSON and CSV on stdout."""

import codecs
import csv
import shutil
import sys
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import IO

import click
from wcwidth import wcswidth

from witty_insight.atif.text import to_bytes
from witty_insight.model.printable import printable
from witty_insight.render.figures import UNDER_A_PLAN, dollars
from witty_insight.render.terminal import say

PLUS_MEANS = "a + marks a total that lacks some calls, whose tokens or cost are not known"
_NARROWEST_LAST = 24

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_json(value: object) -> None:
    click.echo(to_bytes(value, indent=sys.stdout.isatty()), nl=False)


def print_table(rows: Sequence[dict[str, str]], text_columns: Collection[str]) -> None:
    """Other columns are numbers, set to the right. At a terminal the last one is cut to fit."""
    lines = [list(rows[0]), *([printable(cell) for cell in row.values()] for row in rows)]
    widths = [max(_width(cell) for cell in column) for column in zip(*lines, strict=True)]
    if sys.stdout.isatty():
        room = shutil.get_terminal_size().columns - sum(width + 2 for width in widths[:-1])
        widths[-1] = min(widths[-1], max(room, _NARROWEST_LAST))
    for line in lines:
        cells = [
            _fitted(cell, width, name in text_columns)
            for cell, width, name in zip(line, widths, lines[0], strict=True)
        ]
        click.secho("  ".join(cells).rstrip(), bold=line is lines[0] or None)


def _width(text: str) -> int:
    return len(text) if text.isascii() else max(0, wcswidth(text))


def _fitted(cell: str, width: int, to_left: bool) -> str:
    while _width(cell) > width:
        cell = cell[: min(width, len(cell) - 1) - 1] + "…"
    padding = " " * (width - _width(cell))
    return cell + padding if to_left else padding + cell


def print_csv(names: Sequence[str], rows: Iterable[Sequence[object]], file: IO[bytes] | None = None) -> None:
    """In UTF-8 whatever the locale, as JSON is."""
    writer = csv.writer(codecs.getwriter("utf-8")(file or sys.stdout.buffer), lineterminator="\n")
    writer.writerow(names)
    writer.writerows([_inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def _inert(cell: str) -> str:
    """A spreadsheet would take it for a formula, also where it splits cells at semicolons."""
    parts = printable(cell).split(";")
    return ";".join(f"'{part}" if part.lstrip(' "')[:1] in tuple("=+-@＝＋－＠") else part for part in parts)


def number(value: float | None, uncounted_calls: int = 0) -> str:
    """A plus says that it lacks some calls."""
    return "-" if value is None else f"{value:,.0f}" + "+" * bool(uncounted_calls)


def cost(amount: float | None, unpriced_calls: int = 0) -> str:
    """A plus says that some calls have no known price."""
    return "-" if amount is None else dollars(amount) + "+" * bool(unpriced_calls)


def say_plan(has_plan_calls: bool) -> None:
    if has_plan_calls:
        say(f"{UNDER_A_PLAN}; `witty-insight quota` shows what they used of it")


def local_time(timestamp: str) -> str:
    return datetime.fromisoformat(timestamp).astimezone().strftime("%Y-%m-%d %H:%M:%S")
