"""The values that say how much of a store to keep."""

import re

import click


def size_option(context: click.Context, parameter: click.Parameter, text: str | None) -> int | None:
    found = text and re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([KMGT])(?:I?B)?", text.strip().upper())
    if text is not None and not (found and float(found[1]) >= 0.001):
        raise click.BadParameter("give a size with its unit, such as 500M or 2G")
    return int(float(found[1]) * 1024 ** (1 + "KMGT".index(found[2]))) if found else None


def age_option(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    text = text and text.strip().lower()
    if text is not None and not re.fullmatch(r"[1-9]\d{0,3}[mhdw]", text):
        raise click.BadParameter("give an age such as 12h or 30d")
    return text
