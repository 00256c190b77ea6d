"""Types for the values of options."""

from collections.abc import Callable, Sequence

import click


class Parsed(click.ParamType):  # type: ignore[type-arg]  # Earlier releases of click take no argument here.
    """A text that a function reads. The function raises ValueError with the reason."""

    name = "text"

    def __init__(self, parse: Callable[[str], object], choices: Sequence[str] = ("",)) -> None:
        """`choices` are the fixed words among what it takes."""
        self._parse, self.choices = parse, choices

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(str(error), param, ctx)


class Word(click.Choice[str]):
    """One of some words, in any case and with any space around it."""

    def normalize_choice(self, choice: object, ctx: click.Context | None) -> str:
        return str(choice).strip().lower()
