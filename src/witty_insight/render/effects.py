"""Effects as lines of text."""

from witty_insight.model.effect import Effect
from witty_insight.render.figures import duration

NOT_RECORDED = "effects were not recorded; `run` and `watch` record them with eBPF, but not with the proxy"
_HEAD, _TAIL = 50, 120


def line_of(effect: Effect, *, full: bool = False) -> str:
    text = effect.text
    if effect.kind == "command" and not full:
        # An agent's preamble comes first, and the command itself last.
        text = " ".join(text.split())
        text = text if len(text) <= _HEAD + _TAIL else f"{text[:_HEAD]} … {text[-_TAIL:]}"
    if effect.duration_ms is None:
        return text + " (outside the workspace)" * (effect.outside_workspace and effect.action != "read")
    return f"{text} ({ending_of(effect)})"


def ending_of(effect: Effect) -> str:
    ending = f"signal {effect.signal}" if effect.signal else f"exit {effect.exit_status}"
    return f"{ending}, {duration(effect.duration_ms or 0)}"
