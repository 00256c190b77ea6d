"""Effects as lines of text."""

from witty_insight.insights.net_effects import net_result
from witty_insight.model.effect import Effect
from witty_insight.render.figures import duration

NOT_RECORDED = "effects were not recorded; `run` and `watch` record them with eBPF, but not with the proxy"
_HEAD, _TAIL = 50, 120
_HIGHLIGHTS = 8


def line_of(effect: Effect, *, full: bool = False) -> str:
    text = effect.text
    if effect.kind == "command" and not full:
        # An agent's preamble comes first, and the command itself last.
        text = " ".join(text.split())
        text = text if len(text) <= _HEAD + _TAIL else f"{text[:_HEAD]} … {text[-_TAIL:]}"
    if effect.protected:
        return f"{text} (protected)"
    if effect.duration_ms is None:
        return text + " (outside the workspace)" * (effect.outside_workspace and effect.action != "read")
    return f"{text} ({ending_of(effect)})"


def ending_of(effect: Effect) -> str:
    ending = f"signal {effect.signal}" if effect.signal else f"exit {effect.exit_status}"
    return f"{ending}, {duration(effect.duration_ms or 0)}"


def highlights(effects: list[Effect]) -> list[str]:
    """A tool call's net result in a few lines, with ordinary files last."""
    net = net_result(effects)
    shown = sorted(
        (*net.credentials, *net.servers, *net.failed_commands, *net.files),
        key=lambda one: (
            one.kind == "file"
            and not (one.outside_workspace or one.protected or one.commit or one.action == "read")
        ),
    )
    lines = [line_of(one) for one in shown if not one.is_tool]
    if len(lines) > _HIGHLIGHTS:
        lines[_HIGHLIGHTS:] = [f"and {len(lines) - _HIGHLIGHTS:,} more"]
    return lines
