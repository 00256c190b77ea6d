"""The facts behind a trajectory."""

from collections.abc import Iterable
from typing import NamedTuple

from witty_insight.model.exchange import Annotation, Exchange


class Recording(NamedTuple):
    exchanges: Iterable[Exchange]
    """Redacted, each with its id."""
    annotations: list[Annotation]
