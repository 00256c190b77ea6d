"""Header parsing that several protocols share."""

from witty_insight.model.exchange import Headers


def header_tokens(headers: Headers, name: str) -> list[str]:
    """The items of a comma-separated header, from all its lines, in lower case."""
    items = (item.strip().lower() for key, value in headers if key == name for item in value.split(","))
    return [item for item in items if item]
