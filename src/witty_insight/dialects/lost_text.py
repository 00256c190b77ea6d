"""Marks the places in a reply where the capture lost bytes."""

from witty_insight.dialects import common
from witty_insight.model.message import Message, Part, Text, ToolCall

LOST = "[… lost …]"


def around_gaps(joined: Message, stretches: list[Message]) -> Message:
    """Keeps the fragments on both sides of a gap from joining into a text or argument that was never sent.

    `joined` is read from all the events, and each of `stretches` from those between two gaps.
    """
    first, *later = stretches
    if first.parts and joined.parts == later[-1].parts:
        # The closing event had the whole reply.
        return joined
    parts: list[Part] = list(first.parts)
    for stretch in later:
        rest = [part for part in stretch.parts if not isinstance(part, ToolCall) or _is_whole(part)]
        parts += [Text(LOST), *rest]
    texts = common.joined_texts(part for part in parts if isinstance(part, Text))
    parts = [*texts, *(part for part in parts if not isinstance(part, Text))]
    return Message(joined.role, tuple(parts), joined.signatures)


def _is_whole(call: ToolCall) -> bool:
    return bool(call.name) and common.RAW_ARGUMENTS not in call.arguments
