"""A call's token counts and billing details as a step's `metrics`."""

import msgspec

from witty_insight.model.call import Reply
from witty_insight.model.json_text import Json

_ATIF_FIELDS = ("prompt_tokens", "completion_tokens", "cached_tokens")


def metrics_of(reply: Reply) -> Json:
    extra: Json = msgspec.to_builtins(reply.usage)
    metrics = {name: extra.pop(name) for name in _ATIF_FIELDS if name in extra}
    return metrics | ({"extra": extra} if extra else {})
